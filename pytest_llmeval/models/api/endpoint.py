"""Where a model's requests go, and which key may go with them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct, structs

from pytest_llmeval.core.masking import add_secret
from pytest_llmeval.core.settings.models import ModelSettings
from pytest_llmeval.core.settings.reading import url_problem
from pytest_llmeval.errors import FatalError, SettingsError

Sdk = Literal["anthropic", "openai"]


class ApiProvider(Struct, frozen=True):
    sdk: Sdk
    url: str
    """Empty where each customer has an address of their own. It may hold `{region}`."""
    key_variable: str | None
    url_variable: str | None = None
    path: str = ""
    """What follows an address that is given without it."""


PROVIDERS = {
    "anthropic": ApiProvider(
        "anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"
    ),
    "openai": ApiProvider(
        "openai", "https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL"
    ),
    "fireworks": ApiProvider(
        "openai", "https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY"
    ),
    "openrouter": ApiProvider("openai", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "gemini": ApiProvider(
        "openai", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"
    ),
    "azure": ApiProvider(
        "openai", "", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT", "/openai/v1"
    ),
    "ollama": ApiProvider("openai", "http://localhost:11434", None, "OLLAMA_HOST", "/v1"),
    "bedrock": ApiProvider(
        "openai", "https://bedrock-mantle.{region}.api.aws", "AWS_BEARER_TOKEN_BEDROCK"
    ),
}


class Endpoint(Struct, frozen=True):
    """Where an API is. It names the variable that holds the key, and never holds the key."""

    kind: str
    url: str
    key_variable: str | None
    custom: bool
    """Whether `url` is from the settings, and so is not known to be the provider's."""
    sdk: Sdk
    is_default: bool
    """Whether it is the provider's own service, where a model's name fixes what answers."""

    @classmethod
    def of(
        cls, kind: str, model: str, options: ModelSettings, environment: Mapping[str, str]
    ) -> Endpoint:
        provider = _bedrock(model) if kind == "bedrock" else PROVIDERS[kind]
        if options.base_url:
            url = _checked(options.base_url, provider, f"base_url of {options.spec}")
        elif given := environment.get(provider.url_variable or "", "").strip():
            given = _ollama_url(given) if kind == "ollama" else given
            url = _checked(given, provider, str(provider.url_variable))
        elif not provider.url:
            raise SettingsError(
                f"{kind}:{model} needs the address of your resource. Set {provider.url_variable}."
            )
        else:
            url = _in_region(provider.url, environment) + provider.path
        custom = bool(options.base_url)
        key_variable = options.api_key_env or (None if custom else provider.key_variable)
        # A name in Ollama, or of a deployment in Azure, can be pointed at other weights.
        is_default = url == provider.url or (kind == "bedrock" and not custom)
        return cls(kind, url, key_variable, custom, provider.sdk, is_default)

    def key(self, environment: Mapping[str, str], model: str) -> str:
        if self.key_variable is None:
            return ""
        key = environment.get(self.key_variable, "").strip()
        if not key:
            raise FatalError(f"{model} needs an API key. Set the variable {self.key_variable}.")
        # The HTTP library would refuse it too, with an error that quotes it.
        if not re.fullmatch(r"[!-~]+", key):
            raise FatalError(
                f"the key in {self.key_variable} holds a space, a line break or a character that"
                " is not ASCII. Copy it again."
            )
        add_secret(key)
        return key


def _bedrock(model: str) -> ApiProvider:
    """Bedrock has a path for Claude, one for OpenAI's closed models, and one for all the rest."""
    provider = PROVIDERS["bedrock"]
    if "anthropic." in model:
        return structs.replace(provider, sdk="anthropic", path="/anthropic")
    is_closed = "openai." in model and "gpt-oss" not in model
    return structs.replace(provider, path="/openai/v1" if is_closed else "/v1")


def _in_region(url: str, environment: Mapping[str, str]) -> str:
    if "{region}" not in url:
        return url
    region = (environment.get("AWS_REGION") or environment.get("AWS_DEFAULT_REGION") or "").strip()
    if not re.fullmatch(r"[a-z]+(-[a-z0-9]+)+", region):
        raise SettingsError("bedrock: needs a region. Set AWS_REGION to one such as us-east-1.")
    return url.format(region=region)


def _ollama_url(host: str) -> str:
    """`OLLAMA_HOST` may lack the scheme, and then the port."""
    if "://" in host:
        return host
    return f"http://{host}" if re.search(r":\d+(/|$)", host) else f"http://{host}:11434"


def _checked(url: str, provider: ApiProvider, source: str) -> str:
    if problem := url_problem(url):
        raise SettingsError(f"{source} {problem}")
    url = url.rstrip("/")
    if not urlsplit(url).path:
        url += provider.path
    # Anthropic's paths start with the version. This way one URL serves both protocols.
    return url.removesuffix("/v1" if provider.sdk == "anthropic" else "")
