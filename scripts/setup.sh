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

version=$(sed -n 's/^llama-cpp-python==//p' constraints.txt)
backend=cpu
release=v$version
if [ "$(uname -sm)" = "Darwin arm64" ]; then
  backend=metal
  release+=-metal
elif nvidia-smi -L 2>/dev/null | grep -q '^GPU'; then
  PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
  if command -v nvcc >/dev/null; then
    backend=cuda
    release+=-cu$(nvcc --version | sed -n 's/.*release \([0-9]*\)\.\([0-9]*\).*/\1\2/p')
  else
    echo "There is an NVIDIA GPU but no nvcc, so this sets up for the CPU." >&2
    echo "To use the GPU, install the CUDA toolkit and run: make clean eval" >&2
  fi
fi

# The wheel of llama-cpp-python's makers, unless CMAKE_ARGS asks for a build of your own.
download_wheel() {
  local assets=${LLAMA_WHEELS:-https://github.com/abetlen/llama-cpp-python/releases/expanded_assets}
  [ -z "${CMAKE_ARGS:-}" ] &&
    .venv/bin/python -m pip download --quiet --no-deps --no-index --only-binary :all: \
      --retries 0 --timeout 10 --find-links "$assets/$release" --dest .venv/llama-wheel \
      "llama-cpp-python==$version" 2>/dev/null
}

compile_wheel() {
  echo "==> Compiling llama.cpp for $backend. The first time, that takes about 5 minutes on 2 cores."
  local flags=-DLLAVA_BUILD=OFF cache=
  if [ "$backend" != cpu ]; then
    flags+=" -DGGML_$(tr '[:lower:]' '[:upper:]' <<<"$backend")=on"
    cache=--no-cache-dir # pip's cache would hand back a CPU build, whatever the flags.
  fi
  CMAKE_ARGS="$flags ${CMAKE_ARGS:-}" \
    CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)} \
    .venv/bin/python -m pip wheel --verbose --no-deps $cache --wheel-dir .venv/llama-wheel \
    "llama-cpp-python==$version" 2>&1 |
    tee .venv/llama-build.log |
    while IFS= read -r line; do
      if [[ $line =~ \[[[:space:]]*([0-9]*0/[0-9]+|[0-9]+%)\] ]]; then
        echo "    compiling ${BASH_REMATCH[1]}"
      fi
    done || {
    tail -n 40 .venv/llama-build.log >&2
    echo "The build needs a C++ compiler. Its whole log is .venv/llama-build.log" >&2
    return 1
  }
}

if [ "$(cat .venv/llama-backend 2>/dev/null)" != "$backend" ]; then
  echo "==> Installing the other packages meanwhile. PyTorch is the largest: up to a few GB."
  "${pip[@]}" --quiet --editable '.[semantic,transformers]' &
  rm -rf .venv/llama-wheel
  status=0
  download_wheel || compile_wheel || status=1
  wait $!
  [ $status = 0 ]
  "${pip[@]}" --quiet --no-deps --force-reinstall .venv/llama-wheel/*.whl
  echo "$backend" >.venv/llama-backend
fi
"${pip[@]}" --quiet --editable '.[all]'
