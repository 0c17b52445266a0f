"""The user's Python code as a model: a function, an object with `generate`, or a `Model`.

It is named by `python:MODULE:FUNCTION`, or given by a fixture or a hook. It may be async.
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
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from pytest_llmeval.capture.replies import observed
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
from pytest_llmeval.formats.prices import priced
from pytest_llmeval.models.app.returned import as_reply
from pytest_llmeval.models.app.upstream import UpstreamModel
from pytest_llmeval.models.app.versions import LazyCode, WithFileHashes, hash_files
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


class Sharing(Struct, frozen=True):
    """How a run's workers, each with its own copy of an adapter, generate a batch only once."""

    backend: Backend
    identity: object
    """The same in every worker, and different for another model."""
    by_suite: bool = False
    """Whether each file may have an adapter of its own, as a module-scoped fixture gives."""


def as_model(code: object, name: str, sharing: Sharing | None = None) -> Model:
    """Take a `Model`, an adapter with `generate(prompts)`, or a function."""
    if isinstance(code, type):
        with outside_cases():
            code = _call(code)
    if isinstance(code, Model):
        built_in = type(code).__module__.startswith("pytest_llmeval.")
        return code if built_in else _Subclass(code, name)
    own_name = getattr(code, "name", None)
    name = own_name if isinstance(own_name, str) else name
    if callable(getattr(code, "generate", None)):
        return _Adapter(code, name, sharing)
    if callable(code):
        return _Function(code, name)
    raise FatalError(
        f"{name} is {code!r:.80}, which is no model. Give a function that takes the prompt,"
        " an object with generate(prompts), or a pytest_llmeval.Model."
    )


def _call(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    try:
        return outcome_of(partial(function, *args, **kwargs))
    except LLMEvalError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise ModelError(f"{describe(error)} ({frame.filename}:{frame.lineno})") from error


class _Code(Model):
    """Runs the user's code, and makes a reply of what it returns and of the calls that it made."""

    price: Price | None = None
    upstream: Upstream | None = None

    @abstractmethod
    def run(self, request: Request) -> object: ...

    def answer(self, request: Request) -> Reply:
        return observed(
            lambda: self._reply(request, self.run(request)),
            price=self.price,
            upstream=self.upstream,
        )

    @property
    def may_batch(self) -> bool:
        """A batch's calls belong to no one case, so they can be neither recorded nor rerouted."""
        return self.upstream is None and not is_recorded()

    def _answer_batch(
        self, requests: Sequence[Request], run: Callable[[], Sequence[object]]
    ) -> list[Reply]:
        if len(requests) <= 1 or not self.may_batch:
            return [self.answer(request) for request in requests]
        started = time.perf_counter()
        replies = list(map(self._reply, requests, run()))
        share_ms = (time.perf_counter() - started) * 1000 / len(requests)
        return [structs.replace(each, latency_ms=each.latency_ms or share_ms) for each in replies]

    def _run_batch(self, code: object, method: str, inputs: Sequence[object]) -> Sequence[object]:
        outputs = _call(getattr(code, method), inputs)
        if not isinstance(outputs, list | tuple) or len(outputs) != len(inputs):
            raise ModelError(
                f"{self.name}.{method} was given a list of {len(inputs)}, and must return a list"
                f" of as many answers, not {outputs!r:.80}"
            )
        return outputs

    def _reply(self, request: Request, output: object) -> Reply:
        reply = as_reply(output, self.name)
        if reply.cost is None and reply.usage:
            reply = priced(reply, self.price)
        if not reply.seal:  # Only our own engines seal a reply, and only they can drift.
            return structs.replace(reply, greedy=False)
        return sealed(reply, request)


class _Function(_Code):
    def __init__(self, function: Callable[..., object], name: str) -> None:
        self.name = name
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

    def run(self, request: Request) -> object:
        first = [request.prompt] if self._prompt_first else []
        named = {name: value_of(request) for name, value_of in self._named.items()}
        named.update(request.input("args"))
        return _call(self._function, *first, **named)


class _Subclass(_Code, ModelWrapper):
    """The user's own `Model`, whose replies are checked like a function's."""

    def __init__(self, wrapped: Model, name: str) -> None:
        super().__init__(wrapped)
        self.name = wrapped.name or name

    def expect(self, requests: Sequence[Request]) -> None:
        with outside_cases():
            _call(self.wrapped.expect, requests)

    def run(self, request: Request) -> object:
        return _call(self.wrapped.answer, request)

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        if type(self.wrapped).answer_all is Model.answer_all:  # It would not await `answer`.
            return [self.answer(request) for request in requests]
        run = partial(self._run_batch, self.wrapped, "answer_all", requests)
        return self._answer_batch(requests, run)


class _Adapter(_Code):
    """An object with `generate(prompts)`. It is called ahead, for a batch of cases at once."""

    def __init__(self, adapter: Any, name: str, sharing: Sharing | None) -> None:
        self.name = name
        self._generate = partial(self._run_batch, adapter, "generate")
        self._sharing = sharing
        size = getattr(adapter, "batch_size", None)
        self._size = size if isinstance(size, int) and size > 0 else DEFAULT_BATCH_SIZE
        self._batch_of: dict[Request, Sequence[Request]] = {}
        self._ready: dict[Request, Reply | ModelError] = {}
        self._lock = threading.RLock()

    def expect(self, requests: Sequence[Request]) -> None:
        by_suite = self._sharing is not None and self._sharing.by_suite
        for _, group in itertools.groupby(requests, lambda request: by_suite and request.suite):
            while batch := list(itertools.islice(group, self._size)):
                self._batch_of.update(dict.fromkeys(batch, batch))

    def run(self, request: Request) -> object:
        return self._generate([request.prompt])[0]

    def answer(self, request: Request) -> Reply:
        with self._lock:
            if request in self._batch_of and self.may_batch:
                self._work_ahead(self._batch_of[request])
            outcome = self._ready.pop(request, None) or super().answer(request)
        if isinstance(outcome, ModelError):
            raise outcome
        return outcome

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        prompts = [request.prompt for request in requests]
        return self._answer_batch(requests, partial(self._generate, prompts))

    def _work_ahead(self, batch: Sequence[Request]) -> None:
        for request in batch:
            self._batch_of.pop(request, None)
        ask: Callable[[], list[Reply]] = partial(self.answer_all, batch)
        if self._sharing:
            key = digest("batch", self._sharing.identity, batch)
            ask = partial(self._sharing.backend.once_all, key, ask)
        try:
            self._ready.update(zip(batch, ask(), strict=True))
        except ModelError as error:
            self._ready.update(dict.fromkeys(batch, error))


class PythonModel(LazyCode):
    """`python:MODULE:FUNCTION`. Even the import waits for the first test's fixtures."""

    # These are read before then, and so must not come from the imported model.
    runs_in_host = stands_in = False
    can_hang = True
    upstream: UpstreamModel | None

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
        defining = _source_files(self._code)
        named = getattr(sys.modules.get(self._module), "__file__", None) or self._module
        return [named, *defining]

    @property
    def wrapped(self) -> Model:
        with self._importing:  # Cases that are asked side by side must share one copy of it.
            return self._model

    @cached_property
    def _code(self) -> object:
        if self.upstream:  # No `expect` comes before a Python test.
            self.upstream.prepare()
        with outside_cases():
            return import_object(self._module, self._attribute, self._source.root)

    @cached_property
    def _model(self) -> Model:
        source, options = self._source, self._source.options
        model = as_model(self._code, self.name, Sharing(source.backend, options))
        if isinstance(model, _Code):
            model.price, model.upstream = options.price, self.upstream
        if isinstance(model, _Function):
            model.refuse_unknown(options.args)
        elif options.args:
            raise FatalError(f'"args" are for a function, and {self.name} is none. Remove them.')
        model.expect(self._expected)
        # For blame alone. What the code reads or imports is unknown, so this can be no version.
        hashes = hash_files(source.root, self.source_files())
        return WithFileHashes(model, tuple(h for h in hashes if h[1] and _is_own_file(h[0])))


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


def _source_files(code: object) -> list[str]:
    """The files that define a function or an object's class, and the decorators around it."""
    if isinstance(code, partial):
        return _source_files(code.func)
    inner = getattr(code, "__wrapped__", None)
    defined = code if inspect.isroutine(code) or inspect.isclass(code) else type(code)
    try:
        own = [inspect.getfile(defined)]
    except (TypeError, OSError):  # It is built in, or of a script that is no module.
        own = []
    return own + (_source_files(inner) if inspect.isroutine(inner) else [])


def _is_own_file(name: str) -> bool:
    return not name.startswith("../") and "-packages/" not in name
