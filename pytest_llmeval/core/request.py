"""What a model is asked: messages, parameters, tools and files."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

_DEEPEST = 50

Role = Literal["system", "user", "assistant"]
Reasoning = Literal["off", "low", "medium", "high"]


class Image(Struct, frozen=True):
    """A picture, as a judge is shown it.

    Example: `urls = [image.url for image in message.images]`
    """

    media_type: str
    content: bytes

    @property
    def base64(self) -> str:
        return base64.b64encode(self.content).decode()

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


class GivenFile(Struct, frozen=True, omit_defaults=True):
    """A file that a program finds in its working folder.

    Example: `texts = [file.content.decode() for file in request.files]`
    """

    path: str
    content: bytes
    executable: bool = False

    @classmethod
    def read(cls, source: Path, path: str) -> GivenFile:
        return cls(path, source.read_bytes(), bool(source.stat().st_mode & 0o100))


class ToolCall(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A call that an agent made, and what came of it.

    Example: `Reply("We open at 9.", tool_calls=(ToolCall("search", {"q": "hours"}, "9 to 5"),))`
    """

    name: str
    arguments: dict[str, Any] = {}
    result: Any = None
    error: str | None = None
    id: str = ""

    def cleaned(self, clean: Callable[[str], str]) -> ToolCall:
        """Copy the call with each text passed through `clean`, and no nesting too deep to store."""
        return ToolCall(*(_cleaned(part, clean, _DEEPEST) for part in structs.astuple(self)))


def _cleaned(value: Any, clean: Callable[[str], str], depth: int) -> Any:
    if isinstance(value, dict | list) and not depth:
        return "…"
    if isinstance(value, dict):
        return {clean(key): _cleaned(item, clean, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item, clean, depth - 1) for item in value]
    return clean(value) if isinstance(value, str) else value


class ToolDefinition(Struct, frozen=True):
    """A tool as the model is told of it.

    Example: `schemas = {tool.name: json.loads(tool.parameters) for tool in request.tools}`
    """

    name: str
    description: str
    parameters: str
    """A JSON Schema, as text."""


class ToolUse(Struct, frozen=True):
    """A finished call as a model is shown it. All is text, so that a request can be hashed.

    Example: `outcomes = [use.outcome for use in message.tool_uses]`
    """

    id: str
    name: str
    arguments: str
    outcome: str
    failed: bool

    @classmethod
    def of(cls, call: ToolCall) -> ToolUse:
        outcome = call.result if call.error is None else call.error
        text = outcome if isinstance(outcome, str) else json.dumps(outcome, ensure_ascii=False)
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        return cls(call.id, call.name, arguments, text, call.error is not None)


class Message(Struct, frozen=True, omit_defaults=True):
    """One message of a conversation.

    Example: `Request((Message("system", "Be brief."), Message("user", "Hello")))`
    """

    role: Role
    content: str
    tool_uses: tuple[ToolUse, ...] = ()
    """The calls that the assistant made with these words, each with its outcome."""
    images: tuple[Image, ...] = ()
    """For a model that sees."""
    native: str | None = None
    """The `native` of the reply that this message repeats."""


class Params(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How to generate. `None` leaves the choice to the model; local models are then greedy.

    Example: `Request.of("Tell a story.", params=Params(max_tokens=50, temperature=0.7))`
    """

    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    seed: Annotated[int, Meta(ge=0, lt=2**32 - 1)] | None = None
    stop: tuple[Annotated[str, Meta(min_length=1)], ...] | None = None
    reasoning: Reasoning | None = None
    """How much a model that can think does so before it answers."""
    json_schema: str | dict[str, Any] | None = None
    """A JSON Schema that the reply is held to. It is kept as text, so that it can be hashed."""

    def __post_init__(self) -> None:
        if isinstance(self.json_schema, dict):
            structs.force_setattr(self, "json_schema", json.dumps(self.json_schema))

    def over(self, defaults: Params) -> Params:
        """These values, with the unset ones taken from `defaults`."""
        chosen = {name: value for name, value in structs.asdict(self).items() if value is not None}
        return structs.replace(defaults, **chosen)


class Request(Struct, frozen=True, omit_defaults=True):
    """One call to a model.

    Example: `reply = llmeval_model.answer(Request.of("Hello", system="Be brief."))`
    """

    messages: tuple[Message, ...]
    params: Params = Params()
    sample: int = 0
    """Which of a case's repeats this is, from 1. It varies the seed, and the cache key."""
    suite: str = ""
    case_id: str = ""
    """With `suite`, the case that asks. Neither shapes the reply of a real model."""
    json_schema: str | None = None
    """A JSON Schema, as text, that the reply must fit. That of `params` is copied here."""
    tools: tuple[ToolDefinition, ...] = ()
    given_reply: str | None = None
    """For a local model to read in place of writing its own, and give the `logprobs` of."""
    files: tuple[GivenFile, ...] = ()
    """The case's `fixture_files`."""
    inputs: str = ""
    """What the model takes beside the messages, as JSON text, so that a request can be hashed."""
    first_words: tuple[str, ...] = ()
    """A local model then writes nothing. Its `logprobs` tell how likely each is to come first."""

    def __post_init__(self) -> None:
        if self.params.json_schema:
            structs.force_setattr(self, "json_schema", self.params.json_schema)

    @classmethod
    def of(cls, prompt: str, system: str | None = None, params: Params | None = None) -> Request:
        opening = (Message("system", system),) if system else ()
        return cls((*opening, Message("user", prompt)), params or Params())

    @property
    def case(self) -> tuple[str, str]:
        return (self.suite, self.case_id)

    @property
    def vars(self) -> dict[str, Any]:
        """The case's `vars`, if the model names them in its `case_inputs`."""
        return dict(self.input("vars"))

    @property
    def metadata(self) -> dict[str, Any]:
        """The case's `metadata`, if the model names it in its `case_inputs`."""
        return dict(self.input("metadata"))

    def input(self, name: str) -> Any:
        """A fresh copy of one of the `inputs`. One that is not there is empty."""
        return json.loads(self.inputs).get(name, ()) if self.inputs else ()

    def with_inputs(self, inputs: dict[str, Any]) -> Request:
        """Copy the request with these `inputs`. An empty one changes no cache key."""
        given = {name: value for name, value in inputs.items() if value}
        return structs.replace(self, inputs=json.dumps(given) if given else "")

    def unlabelled(self) -> Request:
        """Copy the request with only what shapes the reply."""
        return structs.replace(self, suite="", case_id="")

    def with_instruction(self, instruction: str | None) -> Request:
        """Copy the request with more at the end of its system prompt."""
        if not instruction:
            return self
        first, *rest = self.messages
        if first.role == "system":
            messages = (Message("system", f"{first.content}\n{instruction}"), *rest)
        else:
            messages = (Message("system", instruction), first, *rest)
        return structs.replace(self, messages=messages)

    @property
    def prompt(self) -> str:
        """The last thing that the user said."""
        return next((m.content for m in reversed(self.messages) if m.role == "user"), "")

    @property
    def system(self) -> str | None:
        return next((m.content for m in self.messages if m.role == "system"), None)
