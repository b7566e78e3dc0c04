#!/usr/bin/env bash
# Run by ./dev, in its environment:  lint.sh BUILD CACHE JOBS  checks, and  lint.sh --format  rewrites.
set -euo pipefail
cd "$(dirname "$0")/.."

sources() { find activities bench cli cmake common demo history matching migrations server tests training_sdk worker_sdk workflows -name "$1" | sort; }
mapfile -t all < <(sources '*.h' && sources '*.cc')

if [[ $1 == --format ]]; then exec clang-format -i "${all[@]}"; fi
build=$1 cache=$2 jobs=$3

echo "layout, clang-format and shellcheck"
scripts/check-layout.sh
clang-format --dry-run --Werror "${all[@]}"
shellcheck --external-sources dev .ci/run scripts/*.sh bench/peers/*.sh deploy/*.sh deploy/{docker,tpu}/*.sh deploy/slurm/*

# Most of clang-tidy's time goes into the libraries' headers, so the sources of a folder and those below
# it are checked as one unit. The LibTorch backend, and each folder of tests or examples, is a unit of its own.
# A unit that was clean is remembered by its content, with every header that it includes.
tidy_folder() {
  local folder=$1 unit=$build/lint/${1//\//_}.cc prefix key
  local members
  mapfile -t members < <(awk -v unit="$folder" '$1 == unit { print $2 }' "$build/lint/units")
  prefix=$(cat "$build/environment")
  local flags=(-std=c++23 -DNDEBUG -DCLI11_COMPILE -DSPDLOG_FMT_EXTERNAL -DSPDLOG_COMPILED_LIB
    -DSWARMFLOW_VERSION='""' -DSWARMFLOW_POSTGRES_BIN='""' -DSWARMFLOW_SOURCE_DIR='""' -DSWARMFLOW_BIN_DIR='""'
    -DSWARMFLOW_CMAKE='""' -DSWARMFLOW_CXX='""' -DSWARMFLOW_ISA=avx2 -DSWARMFLOW_ISA_NAME='""' -DSWARMFLOW_ROUTINES=kAvx2Routines -DSWARMFLOW_WIDTH=8
    -I . -I activities/include -I worker_sdk/include -I workflows/include -I training_sdk/include -isystem "$build/proto" -isystem "$prefix/include"
    -isystem "$prefix/include/torch/csrc/api/include")
  [[ $folder != */simd ]] || flags+=(-mavx2 -mfma)
  printf '#include "%s"  // NOLINT(bugprone-suspicious-include)\n' "${members[@]}" >"$unit"
  key=$({ clang-tidy --version && cat .clang-tidy && clang++ -E -P -C "${flags[@]}" "$unit"; } | sha256sum)
  [[ -e $cache/${key%% *} ]] && return
  echo "clang-tidy $folder"
  clang-tidy --quiet --config-file=.clang-tidy "$unit" -- "${flags[@]}" 2>&1 | { grep -v 'warnings\? generated' || true; }
  touch "$cache/${key%% *}"
}

mkdir -p "$build/lint" "$cache"
export -f tidy_folder
export build cache
sources '*.cc' | awk -F / '{
  unit = $0; sub(/\/[^\/]*$/, "", unit)
  if ($0 ~ /^activities\/backends\/libtorch\/|torch_worker|worker\/main/ && $0 !~ /\/module\//) unit = "activities/backends/libtorch"
  else if ($0 ~ /module_main/) unit = $0
  else if ($0 !~ /^(tests|bench)\/|\/(examples|module|simd|testing)\//) unit = $1
  print unit, $0
}' >"$build/lint/units"
cut -d ' ' -f 1 "$build/lint/units" | sort -u | xargs -P "$jobs" -I {} bash -euo pipefail -c 'tidy_folder {}'
echo "lint passed"
