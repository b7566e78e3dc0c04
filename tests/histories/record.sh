#!/usr/bin/env bash
# Records the histories of today's training workflow again, with the programs in build/bin.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
export PATH=$here/../../build/bin:$PATH
folder=/tmp/run # It is in the histories.
mkdir "$folder"
trap 'jobs -p | xargs -r kill -CONT; jobs -p | xargs -r kill; wait; rm -rf "$folder"' EXIT
cd "$folder"
cp "$here/../../LICENSE" text.txt
cat >run.json <<'END'
{"data": {"path": "text.txt"}, "model": {"layers": 2, "width": 16, "heads": 2, "context": 8},
 "batch": {"microbatches": 2, "microbatch_size": 2}, "eval": {"every_steps": 6, "max_tokens": 64},
 "checkpoint": {"every_steps": 4}, "steps": 13}
END

await() { until "$@" >/dev/null 2>&1; do sleep 0.05; done; }
shows() { swarmctl train describe "$1" --output json | grep -qE "$2"; }
declare -A workers
start_worker() {
  SWARMFLOW_FAULT_DIR=$folder swarmflow-worker --name "$1" --host "$1" --cores 1 2>/dev/null &
  workers[$1]=$!
}
# Waits until a worker has stopped at a fault point, and names it in $stopped.
await_stop() {
  while true; do
    for stopped in "${!workers[@]}"; do [[ $(ps -o state= -p "${workers[$stopped]}") != T ]] || return 0; done
    sleep 0.05
  done
}

swarmflow-server dev --data-dir db --listen 127.0.0.1:0 --ui off 2>/dev/null &
await test -s db/address
SWARMFLOW_ADDRESS=$(cat db/address)
export SWARMFLOW_ADDRESS
start_worker w1
start_worker w2
touch backward-2 backward-10

swarmctl train start run.json --id recovered --set checkpoint.dir=a
await_stop
swarmctl workflow signal recovered --name control --input '"pause"'
kill -CONT "${workers[$stopped]}"
await shows recovered '"status": ?"paused"'
swarmctl train set recovered optimizer.lr=0.001
swarmctl workflow signal recovered --name control --input '"resume"'
await_stop
kill -KILL "${workers[$stopped]}"
unset "workers[$stopped]"
swarmctl train watch recovered
swarmctl workflow show recovered --output json >"$here/train-recovered.json"

start_worker w3
touch backward-9
swarmctl train start run.json --id continued --set checkpoint.dir=b --set steps=100000 --set placement.replicas=2 \
  --set islands.count=2 --set islands.sync_every=4
await_stop
swarmctl workflow signal continued --name control --input '"pause"'
kill -CONT "${workers[$stopped]}"
await shows continued '"status": ?"paused"'
swarmctl train rollback continued --to-step 6 --yes
await shows continued '"checkpoint_step": ?6,.*"rolling_back_to": ?null'
touch backward-10
swarmctl workflow signal continued --name control --input '"resume"'
await_stop
swarmctl workflow cancel continued
kill -CONT "${workers[$stopped]}"
await shows continued '"status": ?"canceled"'
swarmctl workflow show continued --output json >"$here/train-continued.json"
