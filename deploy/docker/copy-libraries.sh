#!/usr/bin/env bash
# copy-libraries.sh ENVIRONMENT ROOT copies what the programs need at run time to the same path under
# ROOT, since their rpath names it. ldd would miss the kernels that the BLAS library loads by itself.
set -euo pipefail
environment=$1 root=$2

mkdir -p "$root$environment/lib"
find "$environment/lib" -maxdepth 1 -name '*.so*' \
  ! -name 'libLLVM*' ! -name 'libclang*' ! -name 'libLTO*' ! -name 'libRemarks*' \
  -exec cp --archive --target-directory "$root$environment/lib" {} +
cp --archive "$environment/ssl" "$root$environment"
