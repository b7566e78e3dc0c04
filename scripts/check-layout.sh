#!/usr/bin/env bash
# Run by lint.sh: fails if a file includes a part that it may not depend on, or if a folder has grown too large.
set -euo pipefail
cd "$(dirname "$0")/.."

# A part, and what its files may include besides their own part. A file belongs to the first part that its path begins with.
rules="
common/
migrations/
history/machine/                common/
history/                        common/ migrations/
matching/                       common/
server/                         common/ history/ matching/
worker_sdk/examples/            worker_sdk/include/
worker_sdk/include/
worker_sdk/testing/             common/ worker_sdk/ history/ server/
worker_sdk/                     common/
training_sdk/                   common/ worker_sdk/include/
workflows/examples/             worker_sdk/include/ worker_sdk/examples/ training_sdk/include/ workflows/include/
workflows/                      common/ worker_sdk/include/ training_sdk/
activities/include/             training_sdk/include/
activities/examples/            activities/include/
activities/backends/libtorch/   activities/backends/ activities/include/ training_sdk/include/swarmflow/training/config.h training_sdk/manifest.h training_sdk/model_layout.h training_sdk/portable_math.h
activities/backends/cpu/        activities/backends/values.h training_sdk/include/swarmflow/training/config.h training_sdk/portable_math.h
activities/backends/child/      activities/backends/ common/ training_sdk/
activities/backends/            activities/backends/cpu/ training_sdk/manifest.h training_sdk/model_layout.h
activities/storage/             common/ training_sdk/ activities/backends/values.h
activities/data/                common/ training_sdk/ activities/backends/values.h activities/storage/
activities/formats/             common/ training_sdk/ activities/storage/ activities/data/
activities/client/              common/ training_sdk/ worker_sdk/include/ activities/storage/ activities/data/ activities/formats/
activities/transport/           common/ activities/backends/values.h
activities/stage/               common/ training_sdk/ worker_sdk/include/ activities/backends/backend.h activities/backends/cpu/threads.h activities/storage/ activities/data/ activities/transport/
activities/worker/              common/ training_sdk/ worker_sdk/include/ activities/
cli/                            common/ training_sdk/ worker_sdk/include/ activities/storage/ activities/data/ activities/formats/ activities/client/ workflows/placement/planner.h
"
max_files=22

{
  echo "${rules//$'\n'/$'\n'rule }"
  printf 'public %s\n' {activities,training_sdk,worker_sdk,workflows}/include/swarmflow/{,*/}*.h
  grep -rE '^#include ("|<(ATen|c10|torch)/)' --include='*.h' --include='*.cc' \
    activities cli common history matching migrations server training_sdk worker_sdk workflows | sed 's/:#include / /; s/["<>]//g; s/^/include /'
  find . \( -name '.?*' -o -name build -o -name __pycache__ -o -name v1 \) -prune -o -type f -printf 'file %h\n'
} | awk -v max_files=$max_files '
  function refuse(text) { print text > "/dev/stderr"; failed = 1 }
  function part_of(path,  i) { for (i = 1; i <= count; i++) if (index(path, parts[i]) == 1) return parts[i] }
  $1 == "rule" && NF > 1 { parts[++count] = $2; allowed[$2] = $0 }
  $1 == "public" { name = $2; sub(/.*include\//, "", name); home[name] = $2 }
  $1 == "include" && $3 ~ /^(ATen|c10|torch)\// {
    if ($2 !~ /^activities\/(backends\/libtorch|include|examples)\//) refuse($2 " may not use LibTorch")
    next
  }
  $1 == "include" && $3 !~ /^swarmflow\/v1\// {
    target = $3 in home ? home[$3] : $3
    own = part_of($2)
    ok = index(target, own) == 1
    for (i = split(allowed[own], may, " "); i > 2; i--) ok = ok || index(target, may[i]) == 1
    if (!ok) refuse($2 " may not include " target "; the rules are in scripts/check-layout.sh")
  }
  $1 == "file" && ++files[$2] == max_files + 1 { refuse($2 " has more than " max_files " files; split it into its parts") }
  END { exit failed }'
