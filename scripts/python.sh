#!/usr/bin/env bash
# Run by ./dev:  python.sh build | archive | wheel | test [PYTEST_ARGUMENTS] | lint | format  in environment-python.yml's environment.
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
  archive | wheel) exec python "python/build_$command.py" build/bin build/package ;;
  test) cd python && exec python -m pytest "$@" ;;
  lint)
    echo "Biome, ruff and mypy"
    biome lint --error-on-warnings server/web/assets/{,*/}*.js
    ruff format --quiet --check --config python/pyproject.toml .
    ruff check --quiet --config python/pyproject.toml .
    cd python && mypy --cache-dir "$cache/mypy"
    exec mypy --cache-dir "$cache/mypy" --python-version 3.10 --no-site-packages src/swarmflow/{data,host}
    ;;
  format)
    ruff check --quiet --config python/pyproject.toml --select I --fix .
    exec ruff format --quiet --config python/pyproject.toml .
    ;;
esac
