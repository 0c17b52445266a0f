"""The user's own code as a model. It runs in the test's process, after the test's fixtures."""

from __future__ import annotations

import importlib
import inspect
import runpy
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from pathlib import Path

from pytest_llmeval.core.backend import Backend
from pytest_llmeval.core.model import Model, ModelWrapper
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.errors import FatalError, ModelError, SettingsError, describe
from pytest_llmeval.models.adapter import AdapterModel, Sharing
from pytest_llmeval.models.calling import as_reply, call
from pytest_llmeval.models.versioned import VersionedModel

_ARGUMENTS: dict[str, Callable[[Request], object]] = {
    "prompt": lambda request: request.prompt,
    "system": lambda request: request.system,
    "messages": lambda request: [{"role": m.role, "content": m.content} for m in request.messages],
    "request": lambda request: request,
}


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
        return as_reply(call(self.wrapped.answer, request), self.name)

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        if type(self.wrapped).answer_all is Model.answer_all:  # It would not await an answer.
            return super().answer_all(requests)
        replies = call(self.wrapped.answer_all, requests)
        if not isinstance(replies, list | tuple) or len(replies) != len(requests):
            raise ModelError(f"{self.name}.answer_all must return a list of {len(requests)}")
        return [as_reply(reply, self.name) for reply in replies]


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
        return as_reply(call(self._function, *first, **named), self.name)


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
        if not self._module or not self._attribute:
            raise SettingsError(f'bad model "{self.name}". Write python:MODULE:FUNCTION.')

    def expect(self, requests: Sequence[Request]) -> None:
        self._expected = requests

    @cached_property
    def wrapped(self) -> Model:
        code = import_object(self._module, self._attribute, self._source.root)
        backend = self._source.backend
        model = own_model(code, self.name, backend, Sharing(backend, self._source.options))
        model.expect(self._expected)
        return model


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


def own_model(code: object, name: str, backend: Backend, sharing: Sharing | None = None) -> Model:
    """`code` as a model, whose replies are cached only if it has a `version`."""
    model = as_model(code, name, sharing or Sharing(backend, name, by_suite=True))
    version = getattr(code, "version", None)
    return VersionedModel(model, (name, version), backend) if isinstance(version, str) else model
