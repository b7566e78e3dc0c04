#!/usr/bin/env bash
# Run by ./dev, as root:  check-archive.sh ARCHIVE CACHE PYTORCH  makes a Debian root with only pip's PyTorch, a compiler and
# CMake. There an ordinary user, with no network, unpacks the archive, builds the backend, checks the CPU and trains.
set -euo pipefail
archive=$(realpath "$1") cache=$(realpath "$2") pytorch=$3
debian=$cache/debian
venv=/opt/${pytorch//[^a-zA-Z0-9.]/-}

if ((EUID != 0)) || ! hash debootstrap 2>/dev/null; then
  echo "check-archive: it needs root, and Debian's debootstrap" >&2
  exit 1
fi
if [[ ! -f $debian/.complete ]]; then
  rm -rf "$debian"
  debootstrap --variant=minbase --include=cmake,g++,make,python3-venv,xz-utils bookworm "$debian" >&2
  chroot "$debian" useradd --create-home user
  touch "$debian/.complete"
fi
if [[ ! -f $debian$venv/.complete ]]; then
  # This machine's way to the package index.
  cp --dereference --parents /etc/{hosts,resolv.conf,ssl/certs/ca-certificates.crt} "$debian"
  chroot "$debian" python3 -m venv "$venv"
  chroot "$debian" "$venv/bin/pip" install --quiet --no-cache-dir --cert /etc/ssl/certs/ca-certificates.crt "$pytorch"
  touch "$debian$venv/.complete"
fi

rm -rf "$debian/home/user/swarmflow"*
install -m 644 "$archive" "$debian/home/user/swarmflow.tar.xz"
cat >"$debian/home/user/swarmflow.sh" <<'END'
cd && tar -xf swarmflow.tar.xz
swarmflow/bin/swarmflow-build-backend
swarmflow/bin/swarmflow-check-host --device cpu
swarmflow/bin/swarmctl train local --data swarmflow/LICENSE --set steps=50
END
# shellcheck disable=SC2016
exec unshare --mount --net --pid --fork bash -euc '
  ip link set lo up
  mount -t proc proc "$1/proc"
  mount --rbind /dev "$1/dev"
  mount --rbind /sys "$1/sys"
  chroot --userspec=user:user "$1" /usr/bin/env -i HOME=/home/user PATH="$2/bin:/usr/bin" sh -ex /home/user/swarmflow.sh
' bash "$debian" "$venv"
