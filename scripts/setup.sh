#!/usr/bin/env bash
# Builds .venv with everything that `make eval` and `make test` need.
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
  echo "Python 3.11 or newer is needed. Name one: make eval PYTHON=python3.12" >&2
  exit 1
}
[ -x .venv/bin/python ] || "$python" -m venv .venv
pip=(.venv/bin/python -m pip install --constraint constraints.txt)

backend=cpu
if [ "$(uname -sm)" = "Darwin arm64" ]; then
  backend=metal
elif nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then
  PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
  if command -v nvcc >/dev/null; then
    backend=cuda
  else
    echo "There is an NVIDIA GPU but no nvcc, so this builds for the CPU." >&2
    echo "To use the GPU, install the CUDA toolkit and run: make clean eval" >&2
  fi
fi

if [ "$(cat .venv/llama-backend 2>/dev/null)" != "$backend" ]; then
  echo "==> Building llama.cpp for $backend. The first time, that takes about 5 minutes on 2 cores."
  flags=-DLLAVA_BUILD=OFF
  rebuild=()
  if [ "$backend" != cpu ]; then
    flags+=" -DGGML_$(tr '[:lower:]' '[:upper:]' <<<"$backend")=on"
    # pip's cache would hand back a CPU build, whatever the flags.
    rebuild=(--force-reinstall --no-cache-dir)
  fi
  CMAKE_ARGS="$flags ${CMAKE_ARGS:-}" \
    CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)} \
    "${pip[@]}" --verbose --no-deps ${rebuild[@]+"${rebuild[@]}"} llama-cpp-python 2>&1 |
    tee .venv/llama-build.log |
    while IFS= read -r line; do
      if [[ $line =~ \[[[:space:]]*([0-9]*0/[0-9]+|[0-9]+%)\] ]]; then
        echo "    compiling ${BASH_REMATCH[1]}"
      fi
    done || {
    tail -n 40 .venv/llama-build.log >&2
    echo "The build needs a C++ compiler. Its whole log is .venv/llama-build.log" >&2
    exit 1
  }
  echo "$backend" >.venv/llama-backend
fi

echo "==> Installing the other packages. PyTorch is the largest: up to a few GB."
"${pip[@]}" --editable '.[all,dev]'

# Plugins that one test runs beside. Installed as usual, they would shuffle and slow every run.
"${pip[@]}" --quiet --no-deps --upgrade --target .venv/neighbours \
  coverage pytest-{asyncio,cov,randomly,rerunfailures,timeout}
