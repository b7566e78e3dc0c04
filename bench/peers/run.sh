#!/usr/bin/env bash
# Runs one peer once, and prints its figures as a line of JSON.
#
#   run.sh install | installed
#   run.sh restate-call|restate-run|temporal-eager chain|fanout|many|pipeline
#   run.sh pytorch-revnet|pytorch-1f1b CONFIG
#   run.sh transformers-threads|transformers-ddp|trl-threads|trl-ddp CONFIG
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
other_environment_file=$here/environment.yml
[[ $1 != tr* ]] || other_environment_file=$(realpath "$here/../../environment-oracles.yml")
# shellcheck source=scripts/environment.sh
source "$here/../../scripts/environment.sh"
export HF_HUB_DISABLE_TELEMETRY=1 PATH=$prefix/bin:$PATH NODE_PATH=$prefix/engines/node_modules

start_restate() {
  export RESTATE_DISABLE_TELEMETRY=true RESTATE_LOGGING=ERROR RESTATE_ADMIN__BIND_IP=127.0.0.1 RESTATE_INGRESS__BIND_IP=127.0.0.1
  health=http://127.0.0.1:8080/restate/health
  "$NODE_PATH"/@restatedev/restate-server-linux-x64/bin/restate-server --base-dir "$data/restate" --listen-mode tcp \
    --bind-ip 127.0.0.1 --advertised-host 127.0.0.1 --no-logo --log-filter warn >"$data/log" 2>&1 &
}

# The development server on a synced SQLite file, with its rate limits lifted.
start_temporal() {
  local settings=(frontend.enableServerVersionCheck=false system.enableActivityEagerExecution=true
    matching.numTaskqueue{Read,Write}Partitions=1 {frontend,history,matching}.{rps,persistenceMaxQPS}"=1000000"
    {frontend.namespace{RPS,Count},system.visibilityPersistenceMaxWriteQPS,history.transferProcessorMaxPollRPS}"=1000000")
  health=http://127.0.0.1:7243/api/v1/namespaces/default
  TEMPORAL_VERSION_CHECK_DISABLED=1 temporal server start-dev --headless --ip 127.0.0.1 --http-port 7243 --log-level error \
    --db-filename "$data/temporal.db" --sqlite-pragma journal_mode=WAL --sqlite-pragma synchronous=FULL \
    "${settings[@]/#/--dynamic-config-value=}" >"$data/log" 2>&1 &
}

engine() {
  # Where there is only loopback, it can report to nobody and its fixed ports are free.
  [[ -n ${ISOLATED:-} ]] || ISOLATED=1 exec unshare --map-root-user --net "$0" "$@"
  ip link set lo up
  export DO_NOT_TRACK=1 NO_PROXY=127.0.0.1 no_proxy=127.0.0.1
  data=$(mktemp -d "$here/../../build/peer-XXXXXX")
  if [[ $1 == restate-* ]]; then start_restate; else start_temporal; fi
  export SERVER_PID=$!
  trap 'kill -KILL "$SERVER_PID"; wait; rm -rf "$data"' EXIT
  until curl -sf "$health" >/dev/null; do
    kill -0 "$SERVER_PID"
    sleep 0.05
  done
  timeout 600 node "$here/${1%-*}.js" "$@"
}

case $1 in
  install)
    "$here/../../scripts/oracles.sh" --version >/dev/null
    enter_environment
    # Without scripts, because one of Restate's dependencies reports each installation from its own.
    npm install --ignore-scripts --no-audit --no-fund --prefix "$prefix/engines" \
      @restatedev/restate-sdk@1.17.2 @restatedev/restate-server@1.8.1 @temporalio/{client,worker,workflow}@1.28.0
    ;;
  installed) [[ -d $NODE_PATH/@restatedev/restate-sdk ]] ;;
  restate-* | temporal-*) engine "$@" ;;
  pytorch-*)
    steps=$(python -c 'import json, sys; print(min(json.load(open(sys.argv[1]))["steps"] - 2, 20))' "$2")
    exec timeout 600 python -B "$here/bench.py" "$2" "${1#pytorch-}" "$steps"
    ;;
  transformers-*) PYTHONPATH=$here/../../python/src exec timeout 1200 python -B "$here/causal_lm.py" "$2" "${1#*-}" ;;
  trl-*) exec timeout 1200 python -B "$here/sft.py" "$2" "${1#*-}" ;;
esac
