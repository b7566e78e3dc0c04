# shellcheck shell=bash
# Finds or installs the environment that environment.yml describes. Sourced by ./dev.

cache=${SWARMFLOW_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/swarmflow}
environment_file=$(dirname "${BASH_SOURCE[0]}")/../environment.yml
environment_file=${other_environment_file:-$environment_file}
# Named by content, so checkouts that pin different versions can share one cache.
prefix_of() { echo "$cache/env-$(cksum <"$1" | cut -d' ' -f1)"; }
prefix=$(prefix_of "$environment_file")

fail() {
  echo "dev: $*" >&2
  exit 1
}

# One job for each core, as far as there are 1.5 GiB of memory for each.
job_count() {
  if [[ -n ${SWARMFLOW_JOBS:-} ]]; then
    echo "$SWARMFLOW_JOBS"
    return
  fi
  local mib file limit jobs cores
  mib=$(awk '/^MemAvailable/ {print int($2 / 1024)}' /proc/meminfo)
  for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    limit=$(cat "$file" 2>/dev/null) || continue
    if [[ $limit =~ ^[0-9]+$ ]] && ((limit / 1048576 < mib)); then mib=$((limit / 1048576)); fi
  done
  cores=$(env -u OMP_NUM_THREADS nproc)
  jobs=$((mib / 1536))
  echo $((jobs < 1 ? 1 : jobs > cores ? cores : jobs))
}

announce() {
  echo "Swarmflow builds on Linux x86-64 with glibc 2.34 or later, as root or as an ordinary user." >&2
  [[ $(uname -sm) == "Linux x86_64" ]] || fail "this machine is $(uname -sm); use a Linux x86-64 machine or container"
  if [[ ! -f $prefix/.complete ]]; then
    echo "It downloads Clang, LibTorch, gRPC, PostgreSQL and Python from conda-forge (about 0.9 GB," >&2
    echo "4.3 GB installed) into $cache." >&2
  fi
  echo "The first build takes about 10 minutes on two cores, and 15 with the tests. Jobs here: $(job_count)." >&2
}

install_environment() {
  local tool
  tool=$(command -v micromamba || command -v mamba || command -v conda || echo "${MAMBA_EXE:-${CONDA_EXE:-}}")
  [[ -n $tool ]] || fail "micromamba, mamba or conda is needed, and none is on PATH.
micromamba is a single file and needs no root; install it as described at
https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html
and run this command again."
  echo "Installing the environment with $(basename "$tool")..." >&2
  rm -rf "$prefix" # What an interrupted installation left.
  "$tool" env create --yes --quiet --prefix "$prefix" --file "$environment_file" >&2 ||
    fail "the environment could not be installed; check the network and the free space in $cache"
  touch "$prefix/.complete"
}

ensure_environment() {
  [[ ! -f $prefix/.complete ]] || return 0
  mkdir -p "$cache" || fail "cannot create $cache; set SWARMFLOW_CACHE to a writable folder"
  (
    flock 9
    [[ -f $prefix/.complete ]] || install_environment
  ) 9>"$cache/lock"
}

enter_environment() {
  ensure_environment
  export PATH=$prefix/bin:$PATH
  export CCACHE_DIR=$cache/ccache
  export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
  export CCACHE_DEPEND=1
}
