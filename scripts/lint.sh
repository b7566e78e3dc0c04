#!/usr/bin/env bash
# Run by ./dev, in its environment:  lint.sh BUILD CACHE JOBS  checks, and  lint.sh --format  rewrites.
set -euo pipefail
cd "$(dirname "$0")/.."

sources() { find activities bench cli cmake common demo history matching migrations server tests training_sdk worker_sdk workflows -name "$1" | sort; }
mapfile -t all < <(sources '*.h' && sources '*.cc')

if [[ $1 == --format ]]; then exec clang-format -i "${all[@]}"; fi
build=$1 cache=$2 jobs=$3

echo "clang-format and shellcheck"
clang-format --dry-run --Werror "${all[@]}"
shellcheck --external-sources dev .ci/run scripts/*.sh bench/peers/*.sh deploy/*.sh deploy/{docker,tpu}/*.sh deploy/slurm/*

# Most of clang-tidy's time goes into the libraries' headers, so a folder's sources are checked as one
# unit. A unit that was clean is remembered by its content, with every header that it includes.
tidy_folder() {
  local folder=$1 unit=$build/lint/${1//\//_}.cc prefix key
  prefix=$(cat "$build/environment")
  local flags=(-std=c++23 -DNDEBUG -DCLI11_COMPILE -DSPDLOG_FMT_EXTERNAL -DSPDLOG_COMPILED_LIB
    -DSWARMFLOW_VERSION='""' -DSWARMFLOW_POSTGRES_BIN='""' -DSWARMFLOW_SOURCE_DIR='""' -DSWARMFLOW_BIN_DIR='""'
    -DSWARMFLOW_CMAKE='""' -DSWARMFLOW_CXX='""'
    -I . -I activities/include -I worker_sdk/include -I workflows/include -I training_sdk/include -isystem "$build/proto" -isystem "$prefix/include"
    -isystem "$prefix/include/torch/csrc/api/include")
  printf '#include "%s"  // NOLINT(bugprone-suspicious-include)\n' "$folder"/*.cc >"$unit"
  key=$({ clang-tidy --version && cat .clang-tidy && clang++ -E -P -C "${flags[@]}" "$unit"; } | sha256sum)
  [[ -e $cache/${key%% *} ]] && return
  echo "clang-tidy $folder"
  clang-tidy --quiet --config-file=.clang-tidy "$unit" -- "${flags[@]}" 2>&1 | { grep -v 'warnings\? generated' || true; }
  touch "$cache/${key%% *}"
}

mkdir -p "$build/lint" "$cache"
export -f tidy_folder
export build cache
sources '*.cc' | xargs dirname | sort -u | xargs -P "$jobs" -I {} bash -euo pipefail -c 'tidy_folder {}'
echo "lint passed"
