"""The user's own code as a model. It runs in the test's process, after the test's fixtures."""

from __future__ import annotations

import importlib
import inspect
import runpy
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable, Sequence
from functools import cache, cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from pytest_llmeval.errors import FatalError, LLMEvalError, ModelError, SettingsError, describe
from pytest_llmeval.exchange import Reply, Request
from pytest_llmeval.protocols import Backend, Model, timed_answer
from pytest_llmeval.registry import ModelSource
from pytest_llmeval.serial import digest

if TYPE_CHECKING:
    import asyncio

DEFAULT_BATCH_SIZE = 32

_ARGUMENTS: dict[str, Callable[[Request], object]] = {
    "prompt": lambda request: request.prompt,
    "system": lambda request: request.system,
    "messages": lambda request: [{"role": m.role, "content": m.content} for m in request.messages],
    "request": lambda request: request,
}


def as_model(code: object, name: str) -> Model:
    """Take a `Model`, an adapter with `generate(prompts)`, or a function."""
    if isinstance(code, type):
        code = _call(code)
    if isinstance(code, Model):
        built_in = type(code).__module__.startswith("pytest_llmeval.")
        return code if built_in else SubclassModel(code, name)
    own_name = getattr(code, "name", None)
    name = own_name if isinstance(own_name, str) else name
    if callable(getattr(code, "generate", None)):
        return AdapterModel(code, name)
    if callable(code):
        return FunctionModel(code, name)
    raise FatalError(
        f"{name} is {code!r:.80}, which is no model. Give a function that takes the prompt,"
        " an object with generate(prompts), or a pytest_llmeval.Model."
    )


class SubclassModel(Model):
    """The user's own `Model`, whose replies are checked like a function's."""

    def __init__(self, model: Model, name: str) -> None:
        self.name = model.name or name
        self._model = model

    def expect(self, requests: Sequence[Request]) -> None:
        _call(self._model.expect, requests)
        self.stands_in = self._model.stands_in

    def canonical(self, request: Request) -> Request:
        return self._model.canonical(request)

    @property
    def runs_in_host(self) -> bool:
        return self._model.runs_in_host

    def answer(self, request: Request) -> Reply:
        return _as_reply(_call(self._model.answer, request), self.name)

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        return [_as_reply(reply, self.name) for reply in self._model.answer_all(requests)]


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

    def answer(self, request: Request) -> Reply:
        first = [request.prompt] if self._prompt_first else []
        named = {name: _ARGUMENTS[name](request) for name in self._named}
        return _as_reply(_call(self._function, *first, **named), self.name)


class AdapterModel(Model):
    """Having `generate(prompts)` is consent to be called ahead, for a batch of cases at once."""

    def __init__(self, adapter: Any, name: str) -> None:
        self.name = name
        self._adapter = adapter
        size = getattr(adapter, "batch_size", None)
        self._size = size if isinstance(size, int) and size > 0 else DEFAULT_BATCH_SIZE
        self._batch_of: dict[Request, Sequence[Request]] = {}
        self._ready: dict[Request, Reply | ModelError] = {}

    def expect(self, requests: Sequence[Request]) -> None:
        for start in range(0, len(requests), self._size):
            batch = requests[start : start + self._size]
            self._batch_of.update(dict.fromkeys(batch, batch))

    def answer(self, request: Request) -> Reply:
        if request not in self._ready:
            batch = self._batch_of.get(request, [request])
            for member in batch:
                self._batch_of.pop(member, None)
            try:
                self._ready.update(zip(batch, self.answer_all(batch), strict=True))
            except ModelError as error:
                self._ready.update(dict.fromkeys(batch, error))
        if isinstance(outcome := self._ready.pop(request), ModelError):
            raise outcome
        return outcome

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        started = time.perf_counter()
        outputs = _call(self._adapter.generate, [request.prompt for request in requests])
        share_ms = (time.perf_counter() - started) * 1000 / max(1, len(requests))
        if not isinstance(outputs, list | tuple) or len(outputs) != len(requests):
            raise ModelError(
                f"{self.name}.generate was given {len(requests)} prompts, and must return a list"
                f" of as many answers, not {outputs!r:.80}"
            )
        replies = [_as_reply(output, self.name) for output in outputs]
        return [
            msgspec.structs.replace(reply, latency_ms=reply.latency_ms or share_ms)
            for reply in replies
        ]


class PythonModel(Model):
    """`python:MODULE:FUNCTION`. Even the import waits for the first test's fixtures."""

    def __init__(self, source: ModelSource) -> None:
        self.name = f"python:{source.argument}"
        self._source = source
        self._module, _, self._attribute = source.argument.rpartition(":")
        self._expected: Sequence[Request] = ()
        if not self._module or not self._attribute:
            raise SettingsError(f'bad model "{self.name}". Write python:MODULE:FUNCTION.')

    def expect(self, requests: Sequence[Request]) -> None:
        self._expected = requests

    def answer(self, request: Request) -> Reply:
        return self._model.answer(request)

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        return self._model.answer_all(requests)

    @cached_property
    def _model(self) -> Model:
        code = import_object(self._module, self._attribute, self._source.root)
        model = own_model(code, self.name, self._source.backend)
        model.expect(self._expected)
        return model


def import_object(module: str, attribute: str, root: Path) -> object:
    """`module` is a dotted name or a `.py` file, and the project's own folder is searched."""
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


def own_model(code: object, name: str, backend: Backend) -> Model:
    """`code` as a model, whose replies are cached only if it has a `version`."""
    model = as_model(code, name)
    version = getattr(code, "version", None)
    return Versioned(model, (name, version), backend) if isinstance(version, str) else model


class Versioned(Model):
    """Caches a model that could change unseen, on its owner's word that it has not."""

    def __init__(self, model: Model, identity: tuple[str, str], backend: Backend) -> None:
        self.name = model.name
        self._model = model
        self._identity = identity
        self._backend = backend

    def expect(self, requests: Sequence[Request]) -> None:
        self._model.expect(requests)

    def answer(self, request: Request) -> Reply:
        key = digest("versioned", self._identity, request)
        reply = self._backend.remember(key, lambda: timed_answer(self._model, request))
        return msgspec.structs.replace(reply, version=digest(self._identity))


def _as_reply(output: object, name: str) -> Reply:
    if isinstance(output, str):
        return Reply(str(output), model=name)
    if not isinstance(output, Reply):
        raise ModelError(f"{name} returned {output!r:.80}, not text or a Reply")
    try:
        # Nothing checks a Struct as it is made, and a numpy number would break the report.
        plain = msgspec.to_builtins(output, enc_hook=lambda number: number.item())
        reply = msgspec.convert(plain, Reply)
    except (msgspec.ValidationError, AttributeError) as error:
        raise ModelError(f"{name} returned a malformed Reply: {error}") from None
    return reply if reply.model else msgspec.structs.replace(reply, model=name)


def _call(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    try:
        output = function(*args, **kwargs)
        return _wait_for(output) if inspect.isawaitable(output) else output
    except LLMEvalError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise ModelError(f"{describe(error)} ({frame.filename}:{frame.lineno})") from error


def _wait_for(pending: Awaitable[object]) -> object:
    import asyncio

    async def result() -> object:
        try:
            return await pending
        except (SystemExit, KeyboardInterrupt) as error:  # These would end the loop's thread.
            raise ModelError(describe(error)) from error

    return asyncio.run_coroutine_threadsafe(result(), _event_loop()).result()


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One loop for the whole run, since an async client stays tied to its first loop."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="llmeval-async", daemon=True).start()
    return loop
