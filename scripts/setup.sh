#!/usr/bin/env bash
# Builds .venv with what `make eval` needs. With the argument "dev", adds the tools of `make test`.
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
  echo "Python 3.11 or newer is needed. Name one: make eval PYTHON=python3.12" >&2
  exit 1
}
[ -x .venv/bin/python ] || "$python" -m venv .venv
pip=(.venv/bin/python -m pip install --constraint constraints.txt)

if [ "${1:-}" = dev ]; then
  "${pip[@]}" --editable '.[all,dev]'
  # Plugins that one test runs beside. Installed as usual, they would shuffle and slow every run.
  "${pip[@]}" --quiet --no-deps --upgrade --target .venv/neighbours \
    coverage pytest-{asyncio,cov,randomly,rerunfailures,timeout}
  exit
fi

"${pip[@]}" --quiet --editable .
echo "==> Installing PyTorch meanwhile: up to a few GB."
"${pip[@]}" --quiet --no-deps torch &
status=0
.venv/bin/llmeval setup || status=$?
wait $!
[ $status = 0 ]
"${pip[@]}" --quiet --editable '.[all]'
