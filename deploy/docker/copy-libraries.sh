#!/usr/bin/env bash
# copy-libraries.sh ENVIRONMENT ROOT copies what the programs need at run time to the same path under
# ROOT, since their rpath names it. ldd would miss the kernels that the BLAS library loads by itself.
set -euo pipefail
environment=$1 root=$2

mkdir -p "$root$environment/lib"
find "$environment/lib" -maxdepth 1 -name '*.so*' \
  ! -name 'libLLVM*' ! -name 'libclang*' ! -name 'libLTO*' ! -name 'libRemarks*' \
  -exec cp --archive --target-directory "$root$environment/lib" {} +
# CUDA's libraries in lib are links to these.
if [[ -d $environment/targets ]]; then
  find "$environment"/targets/*/lib -maxdepth 1 -name '*.so*' -exec cp --archive --parents --target-directory "$root" {} +
fi
cp --archive "$environment/ssl" "$root$environment"
