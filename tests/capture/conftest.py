import pytest
from provider import Provider

QUIET = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}
"""These keep the frameworks from calling home."""
KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY")


@pytest.fixture
def provider(monkeypatch, _clean_environment):
    """A provider, to which the SDKs are pointed, with a key that it does not check."""
    with Provider() as provider:
        for name, value in (QUIET | provider.addresses).items():
            monkeypatch.setenv(name, value)
        for name in KEYS:
            monkeypatch.setenv(name, "made-up-key-4f9a27c1")
        yield provider


@pytest.fixture
def lose_keys(monkeypatch):
    return lambda: [monkeypatch.delenv(name) for name in KEYS]
