#!/usr/bin/env bash
# Run by ./dev, in its environment:  check-deploy.sh BIN CACHE  checks deploy/ with the tools that read it.
set -euo pipefail
bin=$(realpath "$1") cache=$(realpath -m "$2")
cd "$(dirname "$0")/.."

packages=(kubernetes-server=1.34 kubernetes-client=1.34 etcd=3 kustomize=5 docker-compose=5 go-yq=4 jq=1)
tools=$cache/deploy-tools-$(cksum <<<"${packages[*]}" | cut -d' ' -f1)
work=$(mktemp -d)
servers=()

stop_servers() {
  ((${#servers[@]} > 0)) || return 0
  # They hold nothing worth a clean stop, which takes the API server long.
  { kill -KILL "${servers[@]}" && wait "${servers[@]}"; } 2>/dev/null || true
  servers=()
}
trap 'stop_servers; rm -rf "$work"' EXIT

fail() {
  echo "check-deploy: $*" >&2
  exit 1
}

install_tools() {
  local tool
  tool=$(command -v micromamba || command -v mamba || command -v conda || echo "${MAMBA_EXE:-${CONDA_EXE:-}}")
  [[ -n $tool ]] || fail "micromamba, mamba or conda is needed, and none is on PATH"
  echo "Installing ${packages[*]}"
  rm -rf "$tools"
  "$tool" create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge "${packages[@]}"
  touch "$tools/.complete"
}

# Prints a port below the ephemeral range that no socket has.
free_port() {
  local port
  while port=$((20000 + RANDOM % 12000)) && grep -qs ":$(printf %04X "$port") " /proc/net/tcp{,6}; do :; done
  echo "$port"
}

# serve PROGRAM ARGUMENTS...
serve() {
  "$@" >"$work/$1.log" 2>&1 &
  servers+=($!)
}

# await PROGRAM COMMAND... repeats the command until it succeeds, while the last server started lives.
await() {
  local program=$1 deadline=$((SECONDS + 120))
  shift
  until "$@" >/dev/null 2>&1; do
    if ((SECONDS > deadline)) || ! kill -0 "${servers[-1]}" 2>/dev/null; then
      tail -n 20 "$work/$program.log" >&2
      fail "waited in vain for $program"
    fi
    sleep 0.5
  done
}

check_scripts() {
  echo "Shell scripts"
  shellcheck deploy/*.sh deploy/{docker,tpu}/*.sh deploy/slurm/*.sbatch
  # With the system's OpenSSL where there is one, as an operator would run it.
  PATH=/usr/bin:$PATH deploy/make-credentials.sh "$work/credentials" '*.swarmflow.pod.cluster.local' 127.0.0.1
  openssl verify -CAfile "$work/credentials/ca.crt" -verify_hostname 10-1-2-3.swarmflow.pod.cluster.local \
    "$work/credentials/tls.crt" >/dev/null
}

check_compose() {
  echo "Compose"
  SWARMFLOW_DB_PASSWORD=unused docker-compose --file deploy/docker/compose.yaml --profile '*' \
    config --format json >"$work/compose.json"
  jq --exit-status '[.services[].ports[]?.host_ip] | unique == ["127.0.0.1"]' "$work/compose.json" >/dev/null ||
    fail "compose.yaml publishes a port beyond loopback"
}

check_kubernetes() {
  echo "Kubernetes"
  local keys=$work/credentials etcd api
  kustomize build deploy/kubernetes >"$work/manifests.yaml"

  etcd=http://127.0.0.1:$(free_port)
  serve etcd --data-dir "$work/etcd" --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
    --listen-peer-urls http://127.0.0.1:0
  await etcd etcdctl --endpoints "$etcd" endpoint health

  api=$(free_port)
  echo "$(cat "$keys/operator.token"),operator,1,system:masters" >"$work/users.csv"
  serve kube-apiserver --etcd-servers "$etcd" --bind-address 127.0.0.1 --secure-port "$api" \
    --advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 \
    --tls-cert-file "$keys/tls.crt" --tls-private-key-file "$keys/tls.key" \
    --token-auth-file "$work/users.csv" --authorization-mode RBAC --service-account-issuer swarmflow \
    --service-account-key-file "$keys/tls.crt" --service-account-signing-key-file "$keys/tls.key"
  local kubectl=(kubectl --kubeconfig /dev/null --cache-dir "$work/kubectl" --server "https://127.0.0.1:$api"
    --certificate-authority "$keys/ca.crt" --token "$(cat "$keys/operator.token")")
  await kube-apiserver "${kubectl[@]}" get --raw /readyz
  # A pod template that breaks the namespace's security standard is only a warning.
  "${kubectl[@]}" apply --server-side --validate=strict --warnings-as-errors --filename "$work/manifests.yaml"
  stop_servers
}

check_systemd() {
  if ! command -v systemd-analyze >/dev/null; then
    echo "systemd: skipped, because systemd-analyze is not installed"
    return
  fi
  echo "systemd"
  local complaints
  cp -r deploy/systemd "$work"
  sed -i "s|=/usr/local/bin/|=$bin/|" "$work"/systemd/*.service
  install -D -m 644 deploy/systemd/nvidia.conf "$work/systemd/swarmflow-worker.service.d/nvidia.conf"
  # It exits with 0 after a setting that it does not know.
  if ! complaints=$(cd "$work/systemd" && systemd-analyze verify ./swarmflow-{migrate,worker}.service \
    ./swarmflow-server@{history,matching}.service 2>&1) || [[ $complaints == *swarmflow* ]]; then
    fail "$complaints"
  fi
}

# A Slurm of one node runs the job script, with a real server and worker.
check_slurm() {
  if ! hash munged slurmctld slurmd sbatch 2>/dev/null || ((EUID != 0)); then
    echo "Slurm: skipped, because it needs root, and Debian's munge, slurmctld, slurmd and slurm-client"
    return
  fi
  echo "Slurm"
  local folder=$work/slurm node job
  node=$(hostname --short)
  mkdir "$folder"
  mungekey --create --keyfile "$folder/key"
  serve munged --foreground --force --key-file "$folder/key" --socket "$folder/munge" \
    --pid-file "$folder/munged.pid" --seed-file "$folder/seed"
  await munged test -S "$folder/munge"
  local -x SLURM_CONF=$folder/slurm.conf
  cat >"$SLURM_CONF" <<END
ClusterName=check
SlurmctldHost=$node(127.0.0.1)
SlurmctldPort=$(free_port)
SlurmdPort=$(free_port)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$folder/munge,cred_expire=5
StateSaveLocation=$folder
SlurmdSpoolDir=$folder
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1
NodeName=$node NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
END
  serve slurmctld -D
  await slurmctld sinfo
  serve slurmd -D
  serve swarmflow-server dev --data-dir "$folder/data" --listen 127.0.0.1:0
  await swarmflow-server test -s "$folder/data/address"

  local -x SWARMFLOW_ADDRESS SWARMFLOW_NODE_HOST=127.0.0.1
  SWARMFLOW_ADDRESS=$(cat "$folder/data/address")
  job=$(sbatch --parsable --output "$work/job.log" deploy/slurm/worker.sbatch --allow-root "$folder")
  await job logged 1 "worker slurm-$job connected"
  scancel --batch --signal USR1 "$job" # As a minute before its time limit.
  await job logged 1 "worker slurm-$job shut down"
  await job logged 2 "worker slurm-$job connected"
  scancel --name swarmflow-worker
  await job logged 2 "worker slurm-$job shut down"
  await job no_jobs
  stop_servers
}

# logged COUNT TEXT
logged() { (($(grep -cF "$2" "$work/swarmflow-server.log") == $1)); }
no_jobs() { [[ -z $(squeue --noheader) ]]; }

check_monitoring() {
  echo "Prometheus"
  local metric
  grep -rhoE 'swarmflow_[a-z_]+' deploy/monitoring | sed 's/_bucket$//' | sort -u | while read -r metric; do
    grep -qazxF "$metric" "$bin"/swarmflow-{server,worker} || fail "no program has the metric $metric"
  done

  # The dashboard's queries are loaded as rules, so that they are parsed too. Nothing is scraped.
  cp -r deploy/monitoring "$work"
  jq '{groups: [{name: "dashboard", rules: [.panels[].targets[]?
      | {record: "panel", expr: (.expr | gsub("\\$__rate_interval"; "1m"))}]}]}' \
    deploy/monitoring/dashboard.json >"$work/monitoring/dashboard.yml"
  yq --inplace '.rule_files += ["dashboard.yml"] | .scrape_configs[].static_configs[].targets = []' \
    "$work/monitoring/prometheus.yml"
  serve prometheus --config.file "$work/monitoring/prometheus.yml" --storage.tsdb.path "$work/tsdb" \
    --web.listen-address 127.0.0.1:0
  await prometheus grep -q 'Server is ready' "$work/prometheus.log"
  stop_servers

  if command -v promtool >/dev/null; then
    promtool test rules deploy/monitoring/alerts_test.yml
  else
    echo "The alerts' unit tests: skipped, because promtool is not installed (Debian's prometheus has it)"
  fi
}

# Prints each call of a program on a line. The pods' wrapper and the units' $FLAGS are joined to theirs.
command_lines() {
  jq --raw-output '.services[] | (.command, .healthcheck.test[1:]) | select(.) | join(" ")' "$work/compose.json"
  yq --output-format json "$work/manifests.yaml" | jq --raw-output '.spec.template.spec.containers[]?
    | (.args + [.command[2] // "" | scan("--[a-z-]+")], .readinessProbe.exec.command) | select(.) | join(" ")'
  sed -n 's/^FLAGS=/swarmflow-server start /p' deploy/systemd/{history,matching}.env
  sed -n 's/^FLAGS=/swarmflow-worker /p' deploy/systemd/worker.env
  cat deploy/systemd/*.service deploy/slurm/*.sbatch | sed -z 's/\\\n//g' |
    sed -e 's|^ExecStart=/usr/local/bin/||' -e 's/[$]([^)]*)//g'
}

check_flags() {
  local words word subcommand help count=0
  command_lines | grep -E '^(swarmctl|swarmflow-server|swarmflow-worker) ' >"$work/commands"
  while read -ra words; do
    subcommand=()
    for word in "${words[@]:1}"; do
      [[ $word != -* ]] || break
      subcommand+=("$word")
    done
    help=$("$bin/${words[0]}" --help && "$bin/${words[0]}" "${subcommand[@]}" --help)
    for word in "${words[@]}"; do
      [[ $word != --* ]] || grep -qE -- "^ {1,10}(-[a-z], +)?${word%%=*}([ ,]|$)" <<<"$help" ||
        fail "--help does not list ${word%%=*}, in: ${words[*]}"
    done
    count=$((count + 1))
  done <"$work/commands"
  echo "Flags of $count command lines"
}

mkdir -p "$cache"
(
  flock 9
  [[ -f $tools/.complete ]] || install_tools
) 9>"$cache/deploy-tools.lock"
PATH=$bin:$tools/bin:$PATH

check_scripts
check_compose
check_kubernetes
check_systemd
check_slurm
check_monitoring
check_flags
echo "check-deploy passed"
