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
from pytest_llmeval.formats.prices import Pricing, Tokens
from pytest_llmeval.models.file_hashes import WithFileHashes, hash_files, source_files
from pytest_llmeval.models.returned_data import plain_number, reply_of_data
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


def reply_to(request: Request, output: object, name: str) -> Reply:
    """Take what the user's code returned for a request."""
    reply = as_reply(output, name)
    if not reply.seal:  # Only our own engines seal a reply, and only they can drift.
        return msgspec.structs.replace(reply, greedy=False)
    return sealed(reply, request)


def as_reply(output: object, name: str) -> Reply:
    try:
        reply = _checked(output) if isinstance(output, Reply) else reply_of_data(output)
    except ValueError as problem:
        raise ModelError(f"{name} returned {problem}") from None
    return reply if reply.model else msgspec.structs.replace(reply, model=name)


def _checked(reply: Reply) -> Reply:
    """Nothing checks a Struct as it is made, and a numpy number would break the report."""
    try:
        return msgspec.convert(msgspec.to_builtins(reply, enc_hook=plain_number), Reply)
    except (msgspec.ValidationError, TypeError) as error:
        raise ValueError(f"a malformed Reply: {error}") from None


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

    def __init__(self, adapter: Any, name: str, sharing: Sharing | None = None) -> None:
        self.name = name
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
            if (batch := self._batch_of.get(request)) is None:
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
        started = time.perf_counter()
        outputs = call(self._adapter.generate, [request.prompt for request in requests])
        share_ms = (time.perf_counter() - started) * 1000 / max(1, len(requests))
        if not isinstance(outputs, list | tuple) or len(outputs) != len(requests):
            raise ModelError(
                f"{self.name}.generate was given {len(requests)} prompts, and must return a list"
                f" of as many answers, not {outputs!r:.80}"
            )
        replies = [reply_to(*pair, self.name) for pair in zip(requests, outputs, strict=True)]
        return [
            msgspec.structs.replace(reply, latency_ms=reply.latency_ms or share_ms)
            for reply in replies
        ]

    def _answer_once(self, batch: Sequence[Request]) -> list[Reply]:
        if self._sharing is None:
            return self.answer_all(batch)
        key = digest("batch", self._sharing.identity, batch)
        return self._sharing.backend.once_all(key, lambda: self.answer_all(batch))


def as_model(code: object, name: str, sharing: Sharing | None = None) -> Model:
    """Take a `Model`, an adapter with `generate(prompts)`, or a function."""
    if isinstance(code, type):
        code = call(code)
    if isinstance(code, Model):
        built_in = type(code).__module__.startswith("pytest_llmeval.")
        return code if built_in else SubclassModel(code, name)
    own_name = getattr(code, "name", None)
    name = own_name if isinstance(own_name, str) else name
    if callable(getattr(code, "generate", None)):
        return AdapterModel(code, name, sharing)
    if callable(code):
        return FunctionModel(code, name)
    raise FatalError(
        f"{name} is {code!r:.80}, which is no model. Give a function that takes the prompt,"
        " an object with generate(prompts), or a pytest_llmeval.Model."
    )


class SubclassModel(ModelWrapper):
    """The user's own `Model`, whose replies are checked like a function's."""

    def __init__(self, wrapped: Model, name: str) -> None:
        super().__init__(wrapped)
        self.name = wrapped.name or name

    def expect(self, requests: Sequence[Request]) -> None:
        call(self.wrapped.expect, requests)

    def answer(self, request: Request) -> Reply:
        return reply_to(request, call(self.wrapped.answer, request), self.name)

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        if type(self.wrapped).answer_all is Model.answer_all:  # It would not await an answer.
            return super().answer_all(requests)
        replies = call(self.wrapped.answer_all, requests)
        if not isinstance(replies, list | tuple) or len(replies) != len(requests):
            raise ModelError(f"{self.name}.answer_all must return a list of {len(requests)}")
        return [reply_to(*pair, self.name) for pair in zip(requests, replies, strict=True)]


class FunctionModel(Model):
    def __init__(self, function: Callable[..., object], name: str) -> None:
        self.name = name
        self._function = function
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # Some built-in functions have no signature.
            parameters = []
        by_name = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self._named = [p.name for p in by_name if p.name in _ARGUMENTS]
        first = parameters[0].name if parameters else ""
        self._prompt_first = "prompt" not in self._named and first not in self._named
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
        named = {name: _ARGUMENTS[name](request) for name in self._named}
        named.update(request.input("args"))
        return reply_to(request, call(self._function, *first, **named), self.name)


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

    def expect(self, requests: Sequence[Request]) -> None:
        self._expected = requests

    def varied(self, request: Request) -> Request:
        return request  # Without the import, which a cached reply does not need.

    def source_files(self) -> list[str]:
        """The file that the spec names, and the one that defines the code, if that is another."""
        defining = source_files(self._code)
        named = getattr(sys.modules.get(self._module), "__file__", None) or self._module
        return [named, *defining]

    @cached_property
    def _code(self) -> object:
        return import_object(self._module, self._attribute, self._source.root)

    @property
    def wrapped(self) -> Model:
        with self._importing:  # Cases that are asked side by side must share one copy of it.
            return self._model

    @cached_property
    def _model(self) -> Model:
        source = self._source
        model = as_model(self._code, self.name, Sharing(source.backend, source.options))
        if args := source.options.args:
            if not isinstance(model, FunctionModel):
                raise FatalError(
                    f'"args" are for a function, and {self.name} is none. Remove them.'
                )
            model.refuse_unknown(args)
        if price := source.options.price:
            model = _Priced(model, price)
        model.expect(self._expected)
        # For blame alone. What the code reads or imports is unknown, so this can be no version.
        hashes = hash_files(source.root, self.source_files())
        return WithFileHashes(model, tuple(h for h in hashes if h[1] and _is_own_file(h[0])))


class _Priced(ModelWrapper):
    """Works out the cost of replies that report only their tokens."""

    def __init__(self, model: Model, price: Price) -> None:
        super().__init__(model)
        self._pricing = Pricing(model.name, price, None)

    def answer(self, request: Request) -> Reply:
        return self._with_cost(self.wrapped.answer(request))

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        return list(map(self._with_cost, self.wrapped.answer_all(requests)))

    def _with_cost(self, reply: Reply) -> Reply:
        if reply.cost is not None or reply.usage is None:
            return reply
        tokens = Tokens(reply.usage.input_tokens, reply.usage.output_tokens)
        return msgspec.structs.replace(reply, cost=self._pricing.cost(tokens))


def _is_own_file(name: str) -> bool:
    return not name.startswith("../") and "-packages/" not in name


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
