import os

import pytest

PROVIDER_PREFIXES = ("ANTHROPIC_", "OPENAI_", "FIREWORKS_", "OPENROUTER_")


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(PROVIDER_PREFIXES) or name == "LOCAL_N_GPU_LAYERS":
            monkeypatch.delenv(name)
