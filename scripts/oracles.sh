#!/usr/bin/env bash
# Run by ./dev:  oracles.sh [PYTEST_ARGUMENTS]  in environment-oracles.yml's environment.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
cd "$root"
other_environment_file=$root/environment-oracles.yml
# shellcheck source=scripts/environment.sh
source scripts/environment.sh
enter_environment
cd tests/oracles
exec python -B -m pytest -ra -p no:cacheprovider "$@"
