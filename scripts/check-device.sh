#!/usr/bin/env bash
# check-device.sh [DEVICE] checks the arithmetic on a host's device (default cuda:0), and measures it beside plain
# PyTorch. It needs CMake, a C++20 compiler, and either PyTorch in $PYTHON (default python3) or $LibTorch_ROOT.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
device=${1:-cuda:0} python=${PYTHON:-python3} build=$root/build/device

package=$("$python" -c 'import torch; print(torch.__path__[0])' 2>/dev/null) || package=
libtorch=${LibTorch_ROOT:-$package}
if [[ -z $libtorch ]]; then
  echo "error: $python has no PyTorch; set PYTHON to one that has, or LibTorch_ROOT to a LibTorch" >&2
  exit 1
fi
# PyTorch from conda keeps its headers in the environment, and not in its package.
[[ -e $libtorch/include/ATen/ATen.h || -n ${LibTorch_ROOT:-} ]] || libtorch=$("$python" -c 'import sys; print(sys.prefix)')
cmake -S "$root/bench/device" -B "$build" -U 'LibTorch_*' -DLibTorch_ROOT="$libtorch" >&2
cmake --build "$build" >&2

# Width, layers, heads, context, microbatch size and threads.
sizes=(2048 12 16 1024 8 1)
[[ $device != cpu ]] || sizes=(128 4 4 64 8 1)
"$build/swarmflow-check-device" "$device" "$root/tests/golden/case-a.safetensors" "${sizes[@]}"
if [[ -n $package ]]; then
  "$python" "$root/bench/device/peer.py" "$device" "${sizes[@]}"
else
  echo "$python has no PyTorch, so there is no figure to compare with" >&2
fi
