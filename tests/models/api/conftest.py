import os
from pathlib import Path

import pytest
from api_helpers import DirectBackend
from fake_api import FakeApi
from msgspec import structs

from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import ModelSettings
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.models.api.endpoint import PROVIDERS
from pytest_llmeval.models.catalog import Catalog


@pytest.fixture
def api(monkeypatch):
    """The fake server. In this process it is also every provider's own endpoint."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with FakeApi() as server:
        for kind, provider in PROVIDERS.items():
            url = server.url.replace("/v1", f"/{kind}")
            monkeypatch.setitem(PROVIDERS, kind, structs.replace(provider, url=url))
        yield server


@pytest.fixture
def backend():
    return DirectBackend()


@pytest.fixture
def build(api, backend):
    """Makes a model that runs in this process, with one try for each call."""

    def build(spec, settings=None, **options):
        settings = Settings(models={"it": ModelSettings(spec, **options)}, **(settings or {}))
        return Catalog(Path.cwd(), settings, builtin_registry(), backend, os.environ).build("it")

    return build


@pytest.fixture(params=["anthropic", "openai"])
def kind(request):
    return request.param
