#!/usr/bin/env bash
# Run by ./dev: builds recipe/recipe.yaml into build/package, which is then a conda channel.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
other_environment_file=$root/recipe/environment.yml
# shellcheck source=scripts/environment.sh
source "$root/scripts/environment.sh"
enter_environment
CPU_COUNT=$(job_count) exec rattler-build build --recipe "$root/recipe" --channel conda-forge --output-dir "$root/build/package"
