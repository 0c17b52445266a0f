#!/bin/sh
# Records and replays an agent on each framework that is too slow for the test suite.
# Usage: scripts/check_frameworks.sh [FOLDER for the environments]
set -eu
cd "$(dirname "$0")/.."
folder=${1:-$(mktemp -d)}

# check ENVIRONMENT "FILES of tests/capture/apps" PACKAGE...
check() {
    python=$folder/$1/bin/python apps=$2
    [ -x "$python" ] || python3 -m venv "$folder/$1"
    shift 2
    "$python" -m pip install --quiet --editable . genai-prices "$@"
    APPS=$apps "$python" -m pytest -q tests/capture/test_frameworks.py
}

check frameworks "pydantic_ai_and_mcp langgraph openai_agents google_genai" \
    "pydantic-ai-slim[anthropic,google,mcp]" langgraph langchain-openai langchain-anthropic \
    openai-agents google-genai aiohttp
# LiteLLM pins the releases of many packages.
check litellm litellm litellm
