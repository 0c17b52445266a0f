"""A variant: a named model with its own `system`, `prompt`, `params`, `args` or `agent.body`.

It only rewrites requests. So the variants of a GGUF share its weights, and are batched as it is.
"""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import msgspec
from msgspec import structs

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.masking import VARIABLE
from pytest_llmeval.core.model import Model, ModelWrapper
from pytest_llmeval.core.node import Mistake, Node, node_of
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Message, Params, Request
from pytest_llmeval.core.settings.reading import place_of_setting
from pytest_llmeval.loading.case_keys import read_params
from pytest_llmeval.loading.includes import named_file, read_prompt_file
from pytest_llmeval.loading.templates import Variables, is_template
from pytest_llmeval.system.serial import short_digest

_LONE_EXPRESSION = re.compile(r"\{\{((?:(?!\{\{|\}\}).)+)\}\}", re.DOTALL)
_FILE_NAME = re.compile(r"(?:file://)?([\w./-]{1,200}\.\w+)")


def with_variant(model: Model, name: str, source: ModelSource) -> Model:
    """Apply a named model's own settings, if it has any that change requests."""
    options = source.options
    varies = options.system is not None or options.prompt or options.params or options.args
    if varies or is_template(str(options.agent.body)):
        return VariantModel(model, name, source)
    return model


def as_planned(case: Case, model: Model) -> Case:
    """The case with the inputs that planning needs, which must not import the project's code."""
    if isinstance(model, VariantModel) and model.template_inputs:
        return structs.replace(case, inputs=model.template_inputs)
    return case


class VariantModel(ModelWrapper):
    def __init__(self, model: Model, name: str, source: ModelSource) -> None:
        super().__init__(model)
        self._name = name
        self._project = Project.find([source.root], source.root)
        self._options = options = source.options
        self._files: dict[str, str] = {}
        self._system = None if options.system is None else self._text("system", options.system)
        self._prompt = None if options.prompt is None else self._text("prompt", options.prompt)
        if self._prompt and not is_template(self._prompt.text()):
            fix = "Put {{ prompt }} where the case's prompt goes."
            raise self._prompt.mistake(f'the "prompt" of the model "{name}" is no template', fix)
        self._body = dict(_templates(self._setting(options.agent.body, "agent", "body")))
        self.template_inputs: tuple[str, ...] = ()
        if self._body:
            self.template_inputs = ("vars", "metadata")
        elif self._prompt or (self._system and is_template(str(self._system.value))):
            self.template_inputs = ("vars",)
        self._params = Params()
        if options.params:
            self._params = read_params(self._setting(options.params, "params"))

    @cached_property
    def case_inputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys([*self.template_inputs, *self.wrapped.case_inputs]))

    def varied(self, request: Request) -> Request:
        return self._varied(request, self.wrapped.case_inputs)

    def expect(self, requests: Sequence[Request]) -> None:
        self.wrapped.expect([self._varied(request, ()) for request in requests])

    def canonical(self, request: Request) -> Request:
        return self.wrapped.canonical(self._varied(request, ()))

    def answer(self, request: Request) -> Reply:
        asked = self.varied(request)
        return self._with_evidence(self.wrapped.answer(asked), asked)

    def answer_all(self, requests: Sequence[Request]) -> list[Reply]:
        asked = list(map(self.varied, requests))
        return list(map(self._with_evidence, self.wrapped.answer_all(asked), asked))

    def logprobs(self, request: Request, reply: Reply) -> Sequence[float] | None:
        asked = structs.replace(request, messages=reply.sent or request.messages, inputs="")
        return self.wrapped.logprobs(asked, reply)

    def _with_evidence(self, reply: Reply, asked: Request) -> Reply:
        files = (*self._files.items(), *reply.file_hashes)
        return structs.replace(reply, sent=reply.sent or asked.messages, file_hashes=files)

    def _varied(self, request: Request, passed_on: Sequence[str]) -> Request:
        """Rewrite a request. Of the case's inputs, it keeps those in `passed_on`."""
        given = {"vars": request.vars, "metadata": request.metadata}
        try:
            messages = tuple(self._messages(request.messages, given["vars"]))
            body = [
                (path, _filled(node, given["vars"] | given)) for path, node in self._body.items()
            ]
        except Mistake as mistake:
            place = f'the model "{self._name}"'
            if request.suite:
                place += f' for case "{request.case_id}" of suite "{request.suite}"'
            raise mistake.within(place) from None
        inputs: dict[str, Any] = {name: given[name] for name in passed_on}
        inputs |= {"args": msgspec.to_builtins(self._options.args), "body": body}
        params = self._params.over(request.params)
        return structs.replace(request, messages=messages, params=params).with_inputs(inputs)

    def _messages(self, messages: Sequence[Message], values: dict[str, Any]) -> Iterator[Message]:
        if self._system and self._system.value:
            yield Message("system", self._render(self._system, values))
        for message in messages:
            if message.role == "user" and self._prompt:
                wrapped = self._render(self._prompt, values | {"prompt": message.content})
                yield structs.replace(message, content=wrapped)
            elif message.role != "system" or self._system is None:
                yield message

    def _render(self, template: Node, values: dict[str, Any]) -> str:
        if not is_template(template.text()):
            return template.text()
        variables = _variables(values, template)
        if template.file in self._files:
            return variables.render_file(template)
        return variables.render(template)

    def _text(self, key: str, value: object) -> Node:
        """Read `system` or `prompt`, from the settings or from the file that they name."""
        node, root = self._setting(value, key), self._project.root
        name = named_file(node)
        if not name:
            meant = _FILE_NAME.fullmatch(str(value))
            if meant and (root / meant[1]).is_file():
                fix = f'Write {key} = {{file = "{meant[1]}"}}.'
                raise node.mistake(f'"{key}" is the name of a file, and would be sent as text', fix)
            return node
        path = root / name.text().replace("\\", "/")
        if not path.is_file():
            raise name.mistake(f'no file "{name.value}"', "Give its path from this file's folder.")
        prompt = read_prompt_file(path, self._project.display(path), key)
        self._files[prompt.file] = short_digest(prompt.value)
        return prompt

    def _setting(self, value: object, *keys: str) -> Node:
        place = place_of_setting(self._project, ("models", self._name, *keys))
        return node_of(value, *place, keys[-1])


def _variables(values: dict[str, Any], template: Node) -> Variables:
    # With none, braces would be text. In a model's template, a missing variable is a mistake.
    nodes = node_of(values or {"vars": {}}, template.file, template.line).mapping()
    return Variables(nodes)


def _templates(node: Node, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Node]]:
    """Find the fields of an agent's `body` that hold templates."""
    for name, field in node.mapping().items():
        if isinstance(field.value, dict):
            yield from _templates(field, (*path, name))
        elif any(isinstance(n.value, str) and is_template(n.value) for n in field.walk()):
            if VARIABLE.search(str(field.as_typed())):
                fix = "Give the variable a field of its own."
                raise field.mistake(f'"{name}" holds both a template and a ${{VARIABLE}}', fix)
            yield (*path, name), field


def _filled(node: Node, values: dict[str, Any]) -> object:
    """Fill in a field of a body. A lone `{{ expression }}` keeps the type of its value."""
    if isinstance(node.value, list):
        return [_filled(item, values) for item in node.value]
    if isinstance(node.value, dict):
        return {name: _filled(item, values) for name, item in node.value.items()}
    if not is_template(node.value):
        return node.data()
    variables = _variables(values, node)
    text = variables.render(node)  # First as it stands, which words a mistake best.
    if lone := _LONE_EXPRESSION.fullmatch(node.value):
        return json.loads(variables.render(node.with_value(f"{{{{ ({lone[1]}) | tojson }}}}")))
    return text
