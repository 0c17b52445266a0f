"""The layers, in order: cache, arithmetic, classifier, handler, and the chain of tiers."""

from __future__ import annotations

import json
import re
import time
import tomllib
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

import msgspec
from msgspec import structs

from pytest_llmeval.capture.scope import is_recorded
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Reply, Routing
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.main import RouterSettings
from pytest_llmeval.core.settings.reading import overridden
from pytest_llmeval.errors import (
    FatalError,
    MissingPackageError,
    ModelError,
    ModelUnavailableError,
    SettingsError,
    suggestion,
)
from pytest_llmeval.models.app.code import as_model, import_object
from pytest_llmeval.models.local.embedding import HostedEmbedder
from pytest_llmeval.models.router.arithmetic import solve
from pytest_llmeval.models.router.cache import EquivalenceCache, normalised_key
from pytest_llmeval.models.router.chain import Escalation, Tier, TierChain, count_words
from pytest_llmeval.models.router.routes import (
    GENERAL,
    LONG_CONTEXT,
    Choice,
    Route,
    handle,
    routes_with,
)
from pytest_llmeval.system.serial import digest, to_json

if TYPE_CHECKING:
    from pytest_llmeval.models.router.classifier import Classifier

LAYERS = ("cache", "arithmetic", "classifier", "handler", "escalation")
PLACES: tuple[Literal["local", "remote"], ...] = ("local", "remote")

_SOURCES = ("classifier.py", "signals.py", "plain_tasks.py", "fitted.json", "examples.toml")


class Router(Model):
    """Answers with the cheapest layer that can: cache, arithmetic, a local model or an API.

    Its spec is `router`, or `router:KEY=VALUE,...` with some of its settings changed.

    Example: `reply = make_router(min_confidence=0.6).route("task-1", "What is 2 + 2?")`
    """

    name = "router"

    def __init__(self, source: ModelSource, objects: Mapping[str, Any] | None = None) -> None:
        self._source = source
        self._objects = objects = objects or {}
        self._settings = settings = _settings_of(source, objects)
        self._routes = routes_with(settings.routes)
        chain = [(place, model) for place in PLACES for model in self._models_at(place)]
        self._tiers = [Tier(place, model, number) for number, (place, model) in enumerate(chain)]
        if not self._tiers:
            raise SettingsError('the router has no model. Set "local" or "remote".')
        self._own_layers = any(_is_own(self._chosen(layer)) for layer in LAYERS)
        # The user's layers run only in tests, so the host could not tell what they will ask.
        self.runs_in_host = not self._own_layers
        self._solve = self._layer("arithmetic", solve)
        self._classify = self._layer("classifier", lambda prompt: self._classifier(prompt))
        self._handle = self._layer("handler", handle)
        self._escalation = self._layer("escalation", Escalation(settings.min_confidence))
        key = self._layer("cache", normalised_key)
        self._cache = EquivalenceCache(key, self._answer, self._answer_once)
        self._scope = digest(source.argument, sorted(objects))

    def route(self, task_id: str, prompt: str, *, system: str | None = None) -> Reply:
        """Answer one task. The reply's `routing` says which layer did, and why."""
        return self.answer(structs.replace(Request.of(prompt, system), case_id=str(task_id)))

    def replace(self, **changes: Any) -> Router:
        """A router with other layers (functions), tiers (specs or models) or settings."""
        return Router(self._source, {**self._objects, **changes})

    def expect(self, requests: Sequence[Request]) -> None:
        self._cache.expect(requests)
        if self._own_layers or not all(map(self._sum, requests)):
            for tier in self._tiers:
                tier.model.expect([])
            if self._chosen("classifier") is True:
                _ = self._classifier

    def canonical(self, request: Request) -> Request:
        return self._cache.first(request).unlabelled()

    def answer(self, request: Request) -> Reply:
        return self._cache.answer(request)

    def logprobs(self, request: Request, reply: Reply) -> Sequence[float] | None:
        tier = reply.routing.tier if reply.routing else None
        return None if tier is None else self._tiers[tier].model.logprobs(request, reply)

    def _answer_once(self, request: Request) -> Reply:
        # A recording must hold all the calls of its case, whichever worker asked first.
        if is_recorded() or all(tier.model.runs_in_host for tier in self._tiers):
            return self._answer(request)
        key = digest(self._scope, request)
        return self._source.backend.once_all(key, lambda: [self._answer(request)])[0]

    def _answer(self, request: Request) -> Reply:
        if reply := self._sum(request):
            return reply
        choice = self._choose(request)
        route = self._routes.get(choice.route)
        if route is None:
            advice = suggestion(choice.route, self._routes)
            raise ModelError(f'the classifier chose the unknown route "{choice.route}". {advice}')
        # A handler asks for a direct answer, which would talk the model out of its tools,
        # or for a form that is not the case's own.
        has_form = request.tools or request.params.json_schema
        handled = self._handle(request, route) if self._handle and not has_form else request
        return TierChain(request, handled, route, choice, self._escalation).through(self._tiers)

    def _sum(self, request: Request) -> Reply | None:
        started = time.perf_counter()
        lone_question = sum(message.role != "system" for message in request.messages) == 1
        if not self._solve or not lone_question or request.tools or request.params.json_schema:
            return None
        result = self._solve(request.prompt)
        if result is None:
            return None
        return Reply(
            str(result),
            model="arithmetic",
            latency_ms=(time.perf_counter() - started) * 1000,
            cost=0.0,
            routing=Routing("math", "math", "a plain sum"),
            tool_calls=(),
        )

    def _choose(self, request: Request) -> Choice:
        words = count_words(request)
        if words >= self._settings.long_input_words:
            return Choice(LONG_CONTEXT, f"{words:,} words")
        choice = self._classify(request.prompt) if self._classify else GENERAL
        return choice if isinstance(choice, Choice) else Choice(str(choice))

    @cached_property
    def _classifier(self) -> RememberedClassifier:
        return RememberedClassifier(self._routes, self._source)

    def _chosen(self, key: str) -> Any:
        return self._objects.get(key, getattr(self._settings, key))

    def _models_at(self, place: Literal["local", "remote"]) -> list[Model]:
        chosen = self._chosen(place) or ()
        return [
            self._source.build(given) if isinstance(given, str) else as_model(given, place)
            for given in (chosen if isinstance(chosen, list | tuple) else [chosen])
        ]

    def _layer(self, name: str, built_in: Callable[..., Any]) -> Callable[..., Any] | None:
        chosen = self._chosen(name)
        if not _is_own(chosen):
            return built_in if chosen else None
        if callable(chosen):
            return cast("Callable[..., Any]", chosen)
        kind, _, target = str(chosen).partition(":")
        module, _, attribute = target.rpartition(":")
        if kind != "python" or not module:
            raise SettingsError(
                f'the router\'s "{name}" is "{chosen}". Give true, false or python:MODULE:FUNCTION.'
            )
        load: Callable[[], Any] = cache(lambda: import_object(module, attribute, self._source.root))
        return lambda *arguments: load()(*arguments)


def _is_own(layer: object) -> bool:
    return layer is not None and not isinstance(layer, bool)


_BARE_TEXT = re.compile(
    r"""'[^']*'|"(?:\\.|[^"\\])*"|(?<==)(?!(?:true|false)\s*(?:[,}]|$))([^\W\d][^,}]*)"""
)


def _quoted(match: re.Match[str]) -> str:
    """Put quotes around a value such as `gguf:PATH`. A shell takes away those that were typed."""
    return json.dumps(match[1].strip(), ensure_ascii=False) if match[1] else match[0]


def _settings_of(source: ModelSource, objects: Mapping[str, Any]) -> RouterSettings:
    spec = f"router:{source.argument}"
    try:
        changes = tomllib.loads(f"table = {{{_BARE_TEXT.sub(_quoted, source.argument)}}}")["table"]
    except tomllib.TOMLDecodeError:
        raise SettingsError(
            f'bad model "{spec}". Write settings as in TOML: router:min_confidence=0.6,cache=false'
        ) from None
    plain = {key: value for key, value in objects.items() if key not in (*LAYERS, *PLACES)}
    return overridden(source.settings.router, changes | plain, spec.rstrip(":"))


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
