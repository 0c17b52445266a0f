"""Gemini, Azure, Ollama and Bedrock: where each is, and that it gets its own key alone."""

import pytest
from fake_api import Raw
from msgspec import structs

from pytest_llmeval.core.settings.models import ModelSettings
from pytest_llmeval.errors import FatalError, SettingsError
from pytest_llmeval.models.api.endpoint import PROVIDERS, Endpoint

VARIABLES = [provider.key_variable for provider in PROVIDERS.values() if provider.key_variable]


def test_each_gets_its_own_key_and_no_other(api, build, monkeypatch):
    others = ["ANTHROPIC_AUTH_TOKEN", "OPENAI_ORG_ID", "OPENAI_ADMIN_KEY", "GOOGLE_API_KEY"]
    for variable in (*VARIABLES, *others):
        monkeypatch.setenv(variable, f"secret-{variable}")
    for sdk in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{sdk}_CUSTOM_HEADERS", "X-Api-Key: secret-header")
    root = api.url.removesuffix("/v1")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{root}/")
    monkeypatch.setenv("OLLAMA_HOST", root.removeprefix("http://"))
    bedrock = "AWS_BEARER_TOKEN_BEDROCK"
    for spec, path, variable in [
        ("gemini:m", "/gemini/chat/completions", "GEMINI_API_KEY"),
        ("azure:m", "/openai/v1/chat/completions", "AZURE_OPENAI_API_KEY"),
        ("ollama:m:8b", "/v1/chat/completions", None),
        ("bedrock:anthropic.claude", "/bedrock/anthropic/v1/messages", bedrock),
        ("bedrock:openai.gpt-5.4", "/bedrock/openai/v1/chat/completions", bedrock),
        ("bedrock:openai.gpt-oss-20b", "/bedrock/v1/chat/completions", bedrock),
    ]:
        reply = build(spec).ask("Hi")
        seen = api.requests[-1]
        secrets = {name: value for name, value in seen.headers.items() if "secret-" in value}
        assert secrets == ({"authorization": f"Bearer secret-{variable}"} if variable else {}), spec
        assert (reply.text, seen.path, reply.cost == 0) == ("Hi", path, variable is None)


def test_addresses_and_what_is_cached():
    def endpoint(kind, model="m", **environment):
        return Endpoint.of(kind, model, ModelSettings("spec"), environment)

    assert endpoint("ollama").url == endpoint("ollama", OLLAMA_HOST="localhost").url
    bedrock = endpoint("bedrock", "anthropic.claude", AWS_REGION="eu-west-1")
    assert bedrock.url == "https://bedrock-mantle.eu-west-1.api.aws/anthropic"
    azure = endpoint("azure", AZURE_OPENAI_ENDPOINT="https://a.example/openai/v1/")
    assert azure.url == "https://a.example/openai/v1"
    cached = [e.is_default for e in (bedrock, endpoint("gemini"), azure, endpoint("ollama"))]
    assert cached == [True, True, False, False]
    with pytest.raises(SettingsError, match="Set AZURE_OPENAI_ENDPOINT"):
        endpoint("azure")
    for region in ("", "a.example/"):
        with pytest.raises(SettingsError, match="Set AWS_REGION"):
            endpoint("bedrock", AWS_REGION=region)


def test_geminis_own_ways(api, build, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "0123456789")
    usage = {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 112}
    api.script(
        Raw({"choices": [{"message": {"content": "Paris"}}], "usage": usage}),
        Raw({"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}),
        Raw([{"error": {"code": 400, "message": "Please pass a valid API key"}}], 400),
    )
    model = build("gemini:gemini-2.5-flash")
    reply = model.ask("Hi")
    assert (structs.astuple(reply.usage), reply.cost > 0) == ((10, 102), True)
    assert model.ask("Hi").refused
    with pytest.raises(FatalError, match=r"400: Please pass a valid API key\. Check the key in G"):
        model("Hi")
