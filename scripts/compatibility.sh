#!/usr/bin/env bash
# Runs the neighbour tests on a base install, with old and new pytest, with and without xdist.
# Usage: scripts/compatibility.sh [PYTEST_REQUIREMENT...]. PYTHON chooses the interpreter.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH
[ $# -gt 0 ] || set -- 'pytest==8.2.*' 'pytest==9.*'

check() {
    (cd "$root" && "$bin/pytest" -q -p no:cacheprovider -p no:randomly -p no:asyncio "$@" \
        tests/plugin/test_neighbours.py)
}

for requirement in "$@"; do
    "${PYTHON:-python3}" -m venv --clear "$work/venv"
    bin=$work/venv/bin
    "$bin/pip" install -q "$requirement" "$root" \
        pytest-cov pytest-timeout pytest-rerunfailures pytest-randomly pytest-asyncio
    "$bin/pip" freeze | grep -i '^pytest'
    check -p no:xdist
    "$bin/pip" uninstall -q -y pytest-xdist execnet
    check
done
