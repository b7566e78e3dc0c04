#!/usr/bin/env bash
# Run by ./dev, as root:  check-sdk.sh CHANNEL SERVER COMPILER...  installs swarmflow-sdk beside each compiler in a new
# environment. There the account nobody builds the guide's first workflow and the examples, with warnings as errors, and runs them.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
channel=$1 server=$2
shift 2

if ((EUID != 0)); then
  echo "check-sdk: it needs root, to act as another account" >&2
  exit 1
fi
work=$(mktemp -d /var/tmp/swarmflow-sdk.XXXXXX)
chmod 755 "$work"
"$server" dev --data-dir "$work/db" --listen 127.0.0.1:0 --allow-unauthenticated 2>"$work/server.log" &
trap 'kill $!; wait; rm -rf "$work"' EXIT
until [[ -s $work/db/address ]]; do kill -0 $! && sleep 0.1; done

for compiler; do
  echo "== $compiler"
  rm -rf "${work:?}"/{env,home}
  # A cache of its own holds no earlier build of the package, and the other account can read it.
  CONDA_PKGS_DIRS=$work/packages micromamba create --quiet --yes --prefix "$work/env" --override-channels --channel "$channel" --channel conda-forge \
    swarmflow-sdk "$compiler" cmake ninja
  if grep -rlF -e "$root" -e "$HOME/" "$work/env/lib/cmake/swarmflow"; then
    echo "check-sdk: those files name a folder of the machine that built them" >&2
    exit 1
  fi
  mkdir -p "$work/home/worker_sdk"
  cp -r "$root/worker_sdk/examples/hello/." "$root/tests/package/temporaries.cc" "$work/home"
  cp -r "$root/worker_sdk/examples" "$work/home/worker_sdk"
  cat >>"$work/home/CMakeLists.txt" <<'END'
add_executable(temporaries temporaries.cc worker_sdk/examples/actor.cc worker_sdk/examples/approval.cc worker_sdk/examples/saga.cc)
target_include_directories(temporaries PRIVATE .)
target_link_libraries(temporaries PRIVATE swarmflow::testing)
# An imported target's headers would otherwise count as the system's, whose warnings are hidden.
set_target_properties(hello temporaries PROPERTIES NO_SYSTEM_FROM_IMPORTED ON)
END
  chown -R nobody "$work/home"
  [[ $compiler == clang* ]] && cxx=clang++ || cxx=g++
  setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups env -i -C "$work/home" PATH="$work/env/bin:/usr/bin:/bin" CXX="$cxx" \
    CXXFLAGS="-O2 -Wall -Wextra -Werror -I$work/env/include" SWARMFLOW_ADDRESS="$(cat "$work/db/address")" sh -ec '
      cmake -S . -B build -G Ninja && cmake --build build --parallel 2
      build/hello | grep -x "Hello, world!"
      build/temporaries'
done
