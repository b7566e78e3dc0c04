#!/usr/bin/env bash
# Run by ./dev:  python.sh build | wheel | test [PYTEST_ARGUMENTS] | lint | format  in environment-python.yml's environment.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
cd "$root"
other_environment_file=$root/environment-python.yml
# shellcheck source=scripts/environment.sh
source scripts/environment.sh
enter_environment
export PYTHONPATH=$root/python/src

command=$1
shift
[[ $command == format ]] || python python/generate_protos.py

case $command in
  build)
    mkdir -p build/bin
    # shellcheck disable=SC2016
    printf '#!/usr/bin/env bash\nPATH=%q:$PATH PYTHONPATH=%q exec %q -m swarmflow.stages "$@"\n' \
      "$root/build/bin" "$PYTHONPATH" "$prefix/bin/python" >build/bin/swarmflow-jax-worker
    chmod +x build/bin/swarmflow-jax-worker
    ;;
  wheel) exec python python/build_wheel.py build/bin/swarmflow-stage-host build/package ;;
  test) cd python && exec python -m pytest "$@" ;;
  lint)
    echo "ruff and mypy"
    ruff format --quiet --check --config python/pyproject.toml .
    ruff check --quiet --config python/pyproject.toml .
    cd python && exec mypy --cache-dir "$cache/mypy"
    ;;
  format)
    ruff check --quiet --config python/pyproject.toml --select I --fix .
    exec ruff format --quiet --config python/pyproject.toml .
    ;;
esac
