"""Where a model's requests go, and which key may go with them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from pytest_llmeval.core.settings.models import ModelSettings
from pytest_llmeval.core.settings.reading import url_problem
from pytest_llmeval.errors import FatalError, SettingsError

Sdk = Literal["anthropic", "openai"]


class ApiProvider(Struct, frozen=True):
    sdk: Sdk
    url: str
    key_variable: str
    url_variable: str | None = None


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
}


class Endpoint(Struct, frozen=True):
    """Where an API is. It names the variable that holds the key, and never holds the key."""

    kind: str
    url: str
    key_variable: str | None
    custom: bool
    """Whether `url` is from the settings, and so is not known to be the provider's."""

    @classmethod
    def of(cls, kind: str, options: ModelSettings, environment: Mapping[str, str]) -> Endpoint:
        provider = PROVIDERS[kind]
        if options.base_url:
            url = _checked(options.base_url, provider.sdk, f"base_url of {options.spec}")
            return cls(kind, url, options.api_key_env, custom=True)
        url = provider.url
        if provider.url_variable and (given := environment.get(provider.url_variable, "").strip()):
            url = _checked(given, provider.sdk, provider.url_variable)
        return cls(kind, url, options.api_key_env or provider.key_variable, custom=False)

    @property
    def sdk(self) -> Sdk:
        return PROVIDERS[self.kind].sdk

    @property
    def is_default(self) -> bool:
        return self.url == PROVIDERS[self.kind].url

    @property
    def is_sdk_makers(self) -> bool:
        """Whether the headers that the SDK finds in the environment are meant for it."""
        return self.kind == self.sdk and not self.custom

    def key(self, environment: Mapping[str, str], model: str) -> str | None:
        if self.key_variable is None:
            return None
        key = environment.get(self.key_variable, "").strip()
        if not key:
            raise FatalError(f"{model} needs an API key. Set the variable {self.key_variable}.")
        # The HTTP library would refuse it too, with an error that quotes it.
        if not re.fullmatch(r"[!-~]+", key):
            raise FatalError(
                f"the key in {self.key_variable} holds a space, a line break or a character that"
                " is not ASCII. Copy it again."
            )
        return key


def _checked(url: str, sdk: Sdk, source: str) -> str:
    if problem := url_problem(url):
        raise SettingsError(f"{source} {problem}")
    # The anthropic SDK adds the version itself. This way one URL serves both protocols.
    return url.rstrip("/").removesuffix("/v1" if sdk == "anthropic" else "")
