"""The user's own code as a model: a function, an object with `generate`, or a `Model`.

It runs in the test's process, after the test's fixtures, and may be async.
"""

from __future__ import annotations

import importlib
import inspect
import itertools
import runpy
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from pytest_llmeval.capture.replies import observed, priced
from pytest_llmeval.capture.scope import Upstream, is_recorded, outside_cases
from pytest_llmeval.core.backend import Backend
from pytest_llmeval.core.model import CONVERSATION, ConversationState, Model, ModelWrapper, sealed
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import Price
from pytest_llmeval.errors import (
    FatalError,
    LLMEvalError,
    ModelError,
    SettingsError,
    describe,
    suggestion,
)
from pytest_llmeval.models.app.returned import as_reply
from pytest_llmeval.models.app.upstream import UpstreamModel
from pytest_llmeval.models.app.versions import WithFileHashes, hash_files
from pytest_llmeval.system.background import outcome_of
from pytest_llmeval.system.serial import digest

DEFAULT_BATCH_SIZE = 32

_ARGUMENTS: dict[str, Callable[[Request], object]] = {
    "prompt": lambda request: request.prompt,
    "system": lambda request: request.system,
    "messages": lambda request: [{"role": m.role, "content": m.content} for m in request.messages],
    "request": lambda request: request,
    "vars": lambda request: request.vars,
    "metadata": lambda request: request.metadata,
    "session_id": lambda request: (CONVERSATION.get() or ConversationState()).id,
}
_HOLD_THE_PROMPT = ("prompt", "messages", "request")


class Observer(Struct, frozen=True):
    """What is done with the model calls that the user's code makes."""

    price: Price | None = None
    upstream: Upstream | None = None

    def reply(self, request: Request, name: str, ask: Callable[[], object]) -> Reply:
        """Run the code for one request, and complete its reply from those calls."""
        return observed(
            lambda: _reply_to(request, ask(), name), price=self.price, upstream=self.upstream
        )

    def batch(
        self, requests: Sequence[Request], name: str, outputs: Sequence[object]
    ) -> list[Reply]:
        """Take what the code returned for several requests at once. No call of it is seen."""
        pairs = zip(requests, outputs, strict=True)
        return [priced(_reply_to(request, output, name), self.price) for request, output in pairs]

    @property
    def allows_batches(self) -> bool:
        """A batch's calls belong to no one case, so they can be neither recorded nor rerouted."""
        return self.upstream is None and not is_recorded()


def _reply_to(request: Request, output: object, name: str) -> Reply:
    """Take what the user's code returned for a request."""
    reply = as_reply(output, name)
    if not reply.seal:  # Only our own engines seal a reply, and only they can drift.
        return msgspec.structs.replace(reply, greedy=False)
    return sealed(reply, request)


def call(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    try:
        return outcome_of(partial(function, *args, **kwargs))
    except LLMEvalError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise ModelError(f"{describe(error)} ({frame.filename}:{frame.lineno})") from error


class Sharing(Struct, frozen=True):
    """How a run's workers, each with its own copy of an adapter, generate a batch only once."""

    backend: Backend
    identity: object
    """The same in every worker, and different for another model."""
    by_suite: bool = False
    """Whether each file may have an adapter of its own, as a module-scoped fixture gives."""


class AdapterModel(Model):
    """An object with `generate(prompts)`. It is called ahead, for a batch of cases at once."""

    def __init__(
        self, adapter: Any, name: str, sharing: Sharing | None, observer: Observer
    ) -> None:
        self.name = name
        self._observer = observer
        self._adapter = adapter
        self._sharing = sharing
        size = getattr(adapter, "batch_size", None)
        self._size = size if isinstance(size, int) and size > 0 else DEFAULT_BATCH_SIZE
        self._batch_of: dict[Request, Sequence[Request]] = {}
        self._ready: dict[Request, Reply | ModelError] = {}
        self._lock = threading.Lock()

    def expect(self, requests: Sequence[Request]) -> None:
        by_suite = self._sharing is not None and self._sharing.by_suite
        for _, group in itertools.groupby(requests, lambda request: by_suite and request.suite):
            while batch := list(itertools.islice(group, self._size)):
                self._batch_of.update(dict.fromkeys(batch, batch))

    def answer(self, request: Request) -> Reply:
        with self._lock:
            return self._from_its_batch(request)

    def _from_its_batch(self, request: Request) -> Reply:
        if request not in self._ready:
            batch = self._batch_of.get(request)
            if batch is None or not self._observer.allows_batches:
                return self.answer_all([request])[0]
            for member in batch:
                self._batch_of.pop(member, None)
            try:
                self._ready.update(zip(batch, self._answer_once(batch), strict=True))
            except ModelError as error:
                self._ready.update(dict.fromkeys(batch, error))
        if isinstance(outcome := self._ready.pop(request), ModelError):
            raise outcome
        return outcome

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        if len(requests) == 1 or not self._observer.allows_batches:
            return [
                self._observer.reply(request, self.name, partial(self._generate_one, request))
                for request in requests
            ]
        started = time.perf_counter()
        outputs = self._generate(requests)
        share_ms = (time.perf_counter() - started) * 1000 / max(1, len(requests))
        return [
            msgspec.structs.replace(reply, latency_ms=reply.latency_ms or share_ms)
            for reply in self._observer.batch(requests, self.name, outputs)
        ]

    def _generate_one(self, request: Request) -> object:
        return self._generate([request])[0]

    def _generate(self, requests: Sequence[Request]) -> Sequence[object]:
        outputs = call(self._adapter.generate, [request.prompt for request in requests])
        if not isinstance(outputs, list | tuple) or len(outputs) != len(requests):
            raise ModelError(
                f"{self.name}.generate was given {len(requests)} prompts, and must return a list"
                f" of as many answers, not {outputs!r:.80}"
            )
        return outputs

    def _answer_once(self, batch: Sequence[Request]) -> list[Reply]:
        if self._sharing is None:
            return self.answer_all(batch)
        key = digest("batch", self._sharing.identity, batch)
        return self._sharing.backend.once_all(key, lambda: self.answer_all(batch))


def as_model(
    code: object, name: str, sharing: Sharing | None = None, observer: Observer | None = None
) -> Model:
    """Take a `Model`, an adapter with `generate(prompts)`, or a function."""
    observer = observer or Observer()
    if isinstance(code, type):
        with outside_cases():
            code = call(code)
    if isinstance(code, Model):
        built_in = type(code).__module__.startswith("pytest_llmeval.")
        return code if built_in else SubclassModel(code, name, observer)
    own_name = getattr(code, "name", None)
    name = own_name if isinstance(own_name, str) else name
    if callable(getattr(code, "generate", None)):
        return AdapterModel(code, name, sharing, observer)
    if callable(code):
        return FunctionModel(code, name, observer)
    raise FatalError(
        f"{name} is {code!r:.80}, which is no model. Give a function that takes the prompt,"
        " an object with generate(prompts), or a pytest_llmeval.Model."
    )


class SubclassModel(ModelWrapper):
    """The user's own `Model`, whose replies are checked like a function's."""

    def __init__(self, wrapped: Model, name: str, observer: Observer) -> None:
        super().__init__(wrapped)
        self._observer = observer
        self.name = wrapped.name or name

    def expect(self, requests: Sequence[Request]) -> None:
        with outside_cases():
            call(self.wrapped.expect, requests)

    def answer(self, request: Request) -> Reply:
        return self._observer.reply(request, self.name, partial(call, self.wrapped.answer, request))

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        has_own = type(self.wrapped).answer_all is not Model.answer_all  # Ours would not await.
        if not has_own or not self._observer.allows_batches:
            return super().answer_all(requests)
        replies = call(self.wrapped.answer_all, requests)
        if not isinstance(replies, list | tuple) or len(replies) != len(requests):
            raise ModelError(f"{self.name}.answer_all must return a list of {len(requests)}")
        return self._observer.batch(requests, self.name, replies)


class FunctionModel(Model):
    def __init__(self, function: Callable[..., object], name: str, observer: Observer) -> None:
        self.name = name
        self._observer = observer
        self._function = function
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # Some built-in functions have no signature.
            parameters = []
        by_name = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self._named = {p.name: _ARGUMENTS[p.name] for p in by_name if p.name in _ARGUMENTS}
        first = parameters[0].name if parameters else ""
        self._prompt_first = "prompt" not in self._named and first not in self._named
        if not self._prompt_first and self._named.keys().isdisjoint(_HOLD_THE_PROMPT):
            # As in answer(session_id, text).
            needed = [p.name for p in by_name if p.name not in self._named and p.default is p.empty]
            self._named |= dict.fromkeys(needed[:1], _ARGUMENTS["prompt"])
        self.case_inputs = tuple(name for name in ("vars", "metadata") if name in self._named)
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._open = [p.name for p in by_name if p.name != first or not self._prompt_first]

    def refuse_unknown(self, args: Iterable[str]) -> None:
        """Raise for a model's `args` that the function has no parameter for."""
        for name in args:
            if name not in self._open and not self._takes_any:
                raise FatalError(
                    f'"args" has "{name}", but {self.name} has no such parameter.'
                    f" {suggestion(name, set(self._open) - set(self._named))}"
                )

    def answer(self, request: Request) -> Reply:
        first = [request.prompt] if self._prompt_first else []
        named = {name: value_of(request) for name, value_of in self._named.items()}
        named.update(request.input("args"))
        ask = partial(call, self._function, *first, **named)
        return self._observer.reply(request, self.name, ask)


def import_object(module: str, attribute: str, root: Path) -> object:
    """Import an attribute of a module or a `.py` file. The project's folder is searched too."""
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    first, *rest = attribute.split(".")
    try:
        if module.endswith(".py"):
            found = runpy.run_path(str(root / module))[first]
        else:
            found = getattr(importlib.import_module(module), first)
        return reduce(getattr, rest, found)
    except (Exception, SystemExit) as error:
        raise FatalError(f"cannot import {module}:{attribute}: {describe(error)}") from error


class PythonModel(ModelWrapper):
    """`python:MODULE:FUNCTION`. Even the import waits for the first test's fixtures."""

    # These are read before then, and so must not come from the imported model.
    runs_in_host = stands_in = False
    can_hang = True

    def __init__(self, source: ModelSource) -> None:
        self.name = f"python:{source.argument}"
        self._source = source
        self._module, _, self._attribute = source.argument.rpartition(":")
        self._expected: Sequence[Request] = ()
        self._importing = threading.RLock()
        if not self._module or not self._attribute:
            raise SettingsError(f'bad model "{self.name}". Write python:MODULE:FUNCTION.')
        spec = source.options.upstream
        self.upstream = UpstreamModel(spec, source) if spec else None

    def expect(self, requests: Sequence[Request]) -> None:
        self._expected = requests
        if self.upstream:
            self.upstream.prepare()
        if "_model" in vars(self):  # It is imported already.
            self._model.expect(requests)

    def varied(self, request: Request) -> Request:
        return request  # Without the import, which a cached reply does not need.

    def source_files(self) -> list[str]:
        """The file that the spec names, and the one that defines the code, if that is another."""
        defining = source_files(self._code)
        named = getattr(sys.modules.get(self._module), "__file__", None) or self._module
        return [named, *defining]

    @cached_property
    def _code(self) -> object:
        if self.upstream:  # No `expect` comes before a Python test.
            self.upstream.prepare()
        with outside_cases():
            return import_object(self._module, self._attribute, self._source.root)

    @property
    def wrapped(self) -> Model:
        with self._importing:  # Cases that are asked side by side must share one copy of it.
            return self._model

    @cached_property
    def _model(self) -> Model:
        source = self._source
        upstream = Upstream(self.upstream.name, self.upstream.answer) if self.upstream else None
        observer = Observer(source.options.price, upstream)
        model = as_model(self._code, self.name, Sharing(source.backend, source.options), observer)
        if args := source.options.args:
            if not isinstance(model, FunctionModel):
                raise FatalError(
                    f'"args" are for a function, and {self.name} is none. Remove them.'
                )
            model.refuse_unknown(args)
        model.expect(self._expected)
        # For blame alone. What the code reads or imports is unknown, so this can be no version.
        hashes = hash_files(source.root, self.source_files())
        return WithFileHashes(model, tuple(h for h in hashes if h[1] and _is_own_file(h[0])))


def _is_own_file(name: str) -> bool:
    return not name.startswith("../") and "-packages/" not in name


def source_files(code: object) -> list[str]:
    """The files that define a function or an object's class, and the decorators around it."""
    if isinstance(code, partial):
        return source_files(code.func)
    inner = getattr(code, "__wrapped__", None)
    defined = code if inspect.isroutine(code) or inspect.isclass(code) else type(code)
    try:
        own = [inspect.getfile(defined)]
    except (TypeError, OSError):  # It is built in, or of a script that is no module.
        own = []
    return own + (source_files(inner) if inspect.isroutine(inner) else [])
