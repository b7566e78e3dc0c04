#!/usr/bin/env bash
# Run by ./dev:  package.sh NAME...  builds each recipe/NAME.yaml into build/package, which is then a conda channel.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
other_environment_file=$root/recipe/environment.yml
# shellcheck source=scripts/environment.sh
source "$root/scripts/environment.sh"
enter_environment
for name; do
  rm -f "$root"/build/package/linux-64/repodata* # The index would keep the size of an earlier build with the same name.
  CPU_COUNT=$(job_count) rattler-build build --recipe "$root/recipe/$name.yaml" --channel conda-forge --output-dir "$root/build/package"
done
