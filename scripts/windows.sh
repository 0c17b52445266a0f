#!/usr/bin/env bash
# Runs the light install on Windows' CPython under Wine, and checks each command's exit code.
# It needs micromamba and Debian's wine and binutils-mingw-w64-x86-64. It is no part of CI.
# Usage: scripts/windows.sh [FOLDER]. A folder that is given keeps Python and Wine for next time.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mkdir -p "${1:-/tmp/llmeval-windows}" && cd "${1:-/tmp/llmeval-windows}" && pwd)
export WINEPREFIX=$work/wine WINEDEBUG=-all PYTHONUNBUFFERED=1
unset PYTHONPATH PYTHONDONTWRITEBYTECODE PIP_FIND_LINKS
bin=$work/venv/Scripts

# Wine gives a program no usable streams unless they are pipes.
windows() { true | wine "$@" 2>&1 | cat; }

# expect CODE TEXT PROGRAM ARGUMENTS...: it exits with CODE, prints TEXT, and shows no traceback.
expect() {
  local wanted=$1 text=$2 program=$3 code=0 output
  shift 3
  output=$(windows "$bin/$program.exe" "$@") || code=$?
  if [ $code = "$wanted" ] && grep -qaF -- "$text" <<<"$output" &&
    ! grep -qaE 'Traceback|INTERNALERROR' <<<"$output"; then
    echo "ok      $program $*"
  else
    printf 'FAILED  %s: exit code %s, not %s, or no "%s"\n%s\n' \
      "$program $*" $code "$wanted" "$text" "$(tail -n 25 <<<"$output")"
    touch "$project/failed"
  fi
}

if [ ! -d "$work/python" ]; then
  CONDA_OVERRIDE_WIN=10 micromamba create -qy -p "$work/python" --platform win-64 \
    -c conda-forge python=3.11
fi
[ -d "$bin" ] || windows "$work/python/python.exe" -m venv "$(winepath -w "$work/venv")"
# Rust's standard library needs a DLL that Windows 10 has, and Wine 8.0 lacks.
dll=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
if [ ! -f "$dll" ]; then
  printf 'LIBRARY bcryptprimitives\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$work/prng.def"
  x86_64-w64-mingw32-ld --shared -e 0 -o "$dll" "$work/prng.def"
fi
pip=("${PYTHON:-python3}" -m pip --quiet)
"${pip[@]}" wheel --no-deps --wheel-dir "$work/wheels" "$root"
# pip reads markers for this system, and so would leave out colorama.
"${pip[@]}" download --platform win_amd64 --python-version 3.11 --only-binary :all: \
  --dest "$work/wheels" "$work"/wheels/pytest_llmeval-*.whl colorama
if [ -f "$bin/llmeval.exe" ]; then # Its pip is slow, and only the launchers need it.
  "${pip[@]}" install --platform win_amd64 --python-version 3.11 --only-binary :all: --upgrade \
    --no-index --find-links "$work/wheels" --target "$work/venv/Lib/site-packages" pytest-llmeval
else
  windows "$bin/python.exe" -m pip --quiet install --no-index \
    --find-links "$(winepath -w "$work/wheels")" pytest-llmeval
fi
windows "$bin/python.exe" -VV
wine --version

project=$(mktemp -d "$work/my project.XXXX")
trap 'rm -rf "$project"' EXIT
mkdir "$project/temp" "$project/work"
temp=$(winepath -w "$project/temp")
cd "$project/work"
cat >app.py <<'PYTHON'
import os

def answer(prompt):
    return "Sorry." if os.path.exists("broken") else prompt

def teacher(prompt):
    return "Repeat the question."
PYTHON
expect 0 "pytest cases/" llmeval init --app app:answer
rm cases/*.yaml
cat >cases/geo.yaml <<'YAML'
- {id: tromsø, prompt: Tromsø 北京, must: [北京], must_not: [{regex: '(?i)sorry'}], timeout_ms: 60000}
- {id: oslo, prompt: Oslo, must: [Oslo]}
YAML
echo '{"id": "oslo", "output": "Bergen", "label": false}' >labels.jsonl
echo "Be brief." >prompt.md
echo "{prompts: ['{{q}}'], providers: [echo], tests: [{vars: {q: a}}]}" >promptfooconfig.yaml
expect 0 "2 passed" pytest cases --save-baseline main

# Wine spends most of its time waiting, so these run side by side.
expect 0 "2 passed" pytest cases -n 2 --baseline main --junitxml out.xml &
expect 0 "2 passed" llmeval run --suite geo &
expect 4 "unknown suite" llmeval run --suite other &
expect 0 "1 passed" pytest cases --llmeval-shard 1/2 --llmeval-out one &
expect 0 "1 passed" pytest cases --llmeval-shard 2/2 --llmeval-out two &
expect 1 "weak" llmeval audit &
expect 0 "" llmeval calibrate labels.jsonl &
expect 0 "best: round 1" llmeval distill prompt.md --student echo --teacher python:app:teacher &
expect 0 'cd "' llmeval import promptfoo promptfooconfig.yaml --out "../other project" &
expect 0 "" llmeval schema --out schema.json &
expect 0 "No host" llmeval host &
wait
touch broken
expect 1 "2 failed" llmeval run --suite geo &
expect 1 '"cases/geo.yaml::' pytest cases --baseline main --llmeval-out worse &
expect 0 "" llmeval merge one two &
expect 4 "" llmeval frontier &
expect 4 "" llmeval fetch gguf:absent.gguf &

# What Windows lacks is refused in a sentence.
echo "- {prompt: 'x = 1', metric: code_exec, extras: {test: 'assert x'}}" >code.eval.yaml
expect 2 "code_exec" pytest code.eval.yaml &
expect 4 "Linux or macOS" llmeval serve &
expect 4 "Linux or macOS" llmeval watch &
expect 4 "Linux or macOS" pytest cases --llmeval-keep-warm 5 &
expect 4 "Linux or macOS" pytest cases --llmeval-model "command:sort" &
wait
expect 1 "regressed" llmeval compare main worse &
expect 0 "" llmeval runs &
expect 0 "" llmeval report one &
expect 0 "" llmeval history &
expect 0 "" llmeval cache --keep-runs 50 &

# The host, with the tests' fake engine in place of llama.cpp. It must leave no folder behind.
mkdir -p ../hosted/cases && cp cases/geo.yaml ../hosted/cases && cd ../hosted
cp "$root/tests/fake_engine.py" .
echo weights >fake.gguf
cat >sitecustomize.py <<PYTHON
import sys, tempfile
tempfile.tempdir = r"$temp"
if "pytest_llmeval.host" in sys.orig_argv:
    import fake_engine
PYTHON
mkdir llama_cpp_python-0.dist-info
printf 'Name: llama-cpp-python\nVersion: 0\n' >llama_cpp_python-0.dist-info/METADATA
export PYTHONPATH=.
echo "- {prompt: a, must: b}" >cases/wrong.yaml
expect 1 "1 failed, 2 passed" pytest cases -n 2 --llmeval-model gguf:fake.gguf
[ -z "$(find "$project/temp" -mindepth 1 -type d -name 'llmeval-*')" ] || {
  echo "FAILED  the host left its folder behind"
  touch "$project/failed"
}
expect 0 "True" python -c "from pytest_llmeval.system.hardware import _windows_cores as n; print(n() > 0)"

wait
[ ! -e "$project/failed" ]
