"""The built-in classifier behind the cache, so that a warm run need not even import it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.errors import FatalError, MissingPackageError, ModelUnavailableError
from pytest_llmeval.models.embedding import HostedEmbedder
from pytest_llmeval.models.router.routes import Choice, Route
from pytest_llmeval.system.serial import digest, to_json

if TYPE_CHECKING:
    from pytest_llmeval.models.router.classifier import Classifier

_SOURCES = ("classifier.py", "signals.py", "fitted.py", "fitted.json", "examples.toml")


class RememberedClassifier:
    def __init__(self, routes: Mapping[str, Route], source: ModelSource) -> None:
        self._routes = routes
        self._backend = source.backend
        self._name = source.settings.embedding_model
        embedder = HostedEmbedder(self._name, source.backend)
        try:
            version = embedder.prepare()
        except MissingPackageError:
            version = None
        except ModelUnavailableError as error:
            # Routing without it would change the answers whenever the hub is down.
            raise FatalError(
                f"{error}\nThe router's classifier needs it. To do without, set"
                " classifier = false under [tool.llmeval.router]."
            ) from None
        self._embedder = embedder if version else None
        code = [Path(__file__).with_name(name).read_bytes() for name in _SOURCES]
        self._scope = digest("route", code, list(routes.items()), self._name, version)

    def __call__(self, prompt: str) -> Choice:
        key = digest(self._scope, prompt)
        found = self._backend.memo(key, lambda: to_json(self._classifier(prompt)))
        return msgspec.json.decode(found, type=Choice)

    @cached_property
    def _classifier(self) -> Classifier:
        from pytest_llmeval.models.router.classifier import Classifier

        return Classifier(self._routes, self._embedder, self._name)
