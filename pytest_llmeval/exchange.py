"""What is sent to a model, and what comes back."""

from __future__ import annotations

import base64
import contextlib
import json
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, structs

from pytest_llmeval.errors import ModelError

Role = Literal["system", "user", "assistant"]

# Some chat templates open the block themselves, so the reply may hold only its end.
_REASONING = re.compile(r"<think>.*?(?:</think>|\Z)|\A(?:(?!<think>).)*?</think>", re.DOTALL)


TOOL_USE = "tool_use"
"""The `stop_reason` of a reply whose tool calls are yet to be run."""
OUT_OF_TURNS = "max_turns"
"""The `stop_reason` of an agent that was stopped before it had an answer."""


_DEEPEST = 50


class ToolCall(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A call that an agent made, and what came of it."""

    name: str
    arguments: dict[str, Any] = {}
    result: Any = None
    error: str | None = None
    id: str = ""

    def cleaned(self, clean: Callable[[str], str]) -> ToolCall:
        """With each text passed through `clean`, and no nesting too deep to be stored."""
        return ToolCall(*(_cleaned(part, clean, _DEEPEST) for part in structs.astuple(self)))


def _cleaned(value: Any, clean: Callable[[str], str], depth: int) -> Any:
    if isinstance(value, dict | list) and not depth:
        return "…"
    if isinstance(value, dict):
        return {clean(key): _cleaned(item, clean, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item, clean, depth - 1) for item in value]
    return clean(value) if isinstance(value, str) else value


class ToolOffer(Struct, frozen=True):
    name: str
    description: str
    parameters: str
    """A JSON Schema, as text."""


class ToolUse(Struct, frozen=True):
    """A finished call as a model is shown it. All is text, so that a request can be hashed."""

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


class Image(Struct, frozen=True):
    media_type: str
    content: bytes

    @property
    def base64(self) -> str:
        return base64.b64encode(self.content).decode()

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


class GivenFile(Struct, frozen=True, omit_defaults=True):
    """A file that a program finds in its working folder."""

    path: str
    content: bytes
    executable: bool = False

    @classmethod
    def read(cls, source: Path, path: str) -> GivenFile:
        return cls(path, source.read_bytes(), bool(source.stat().st_mode & 0o100))


_IMAGE_TYPES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
}


class WrittenFile(Struct, frozen=True, omit_defaults=True):
    """A file that a program made or changed."""

    path: str
    """From its working folder, with `/`."""
    size: int
    content: bytes = b""
    unread: str | None = None
    """Why `content` is left empty."""
    is_special: bool = False
    """A link, a pipe or the like."""

    @property
    def text(self) -> str | None:
        """`None` unless it is UTF-8 text."""
        if self.unread or b"\0" in self.content:
            return None
        try:
            return self.content.decode("utf-8-sig")
        except UnicodeDecodeError:
            return None

    @property
    def image(self) -> Image | None:
        """Told by its first bytes, whatever its name."""
        kinds = (kind for kind, start in _IMAGE_TYPES.items() if start.match(self.content))
        return next((Image(kind, self.content) for kind in kinds), None)


class Message(Struct, frozen=True, omit_defaults=True):
    role: Role
    content: str
    tool_uses: tuple[ToolUse, ...] = ()
    """The calls that the assistant made with these words, each with its outcome."""
    images: tuple[Image, ...] = ()
    """For a model that sees."""


class Params(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How to generate. `None` leaves the choice to the model; local models are then greedy."""

    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    seed: Annotated[int, Meta(ge=0, lt=2**32 - 1)] | None = None
    stop: tuple[Annotated[str, Meta(min_length=1)], ...] | None = None

    def over(self, defaults: Params) -> Params:
        """These values, with the unset ones taken from `defaults`."""
        chosen = {name: value for name, value in structs.asdict(self).items() if value is not None}
        return structs.replace(defaults, **chosen)


class Request(Struct, frozen=True, omit_defaults=True):
    """One call to a model."""

    messages: tuple[Message, ...]
    params: Params = Params()
    sample: int = 0
    """Which of a case's repeats this is, from 1. It varies the seed, and the cache key."""
    suite: str = ""
    case_id: str = ""
    """With `suite`, the case that asks. Neither shapes the reply of a real model."""
    json_schema: str | None = None
    """A JSON Schema, as text, that the reply must fit. A model that can be held to it is."""
    tools: tuple[ToolOffer, ...] = ()
    given_reply: str | None = None
    """For a local model to read in place of writing its own, and give the `logprobs` of."""
    files: tuple[GivenFile, ...] = ()
    """The case's `fixture_files`."""

    @classmethod
    def of(cls, prompt: str, system: str | None = None, params: Params | None = None) -> Request:
        opening = (Message("system", system),) if system else ()
        return cls((*opening, Message("user", prompt)), params or Params())

    def unlabelled(self) -> Request:
        """Only what shapes the reply."""
        return structs.replace(self, suite="", case_id="")

    def with_instruction(self, instruction: str | None) -> Request:
        """With more at the end of its system prompt."""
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


class Usage(Struct, frozen=True):
    input_tokens: int = 0
    output_tokens: int = 0


class Step(Struct, frozen=True, omit_defaults=True):
    """One call that a router made on the way to an answer, or that was made to judge it."""

    tier: Literal["local", "remote", "judge"]
    model: str
    usage: Usage | None = None
    cost: float | None = None
    latency_ms: float = 0.0
    cached: bool = False
    confidence: float | None = None
    rejected: str | None = None
    """Why its reply would not do."""
    unseen: tuple[str, ...] = ()
    """The written files of which a judge was told only the name."""


class Routing(Struct, frozen=True):
    """Which layer of a router answered, and why."""

    answered_by: str
    """`cache`, `math`, `local` or `remote`."""
    route: str | None
    why: str
    steps: tuple[Step, ...] = ()
    wanted: str | None = None
    """Why it would have escalated, had there been a tier left."""
    version: str = ""
    """Changes whenever the router treats the request in another way."""
    lookup_ms: float | None = None
    tier: int | None = None
    """The place in the chain of the model that answered."""


class RoutedError(ModelError):
    """No tier answered. What the lower ones cost is still accounted for."""

    def __init__(self, message: str, routing: Routing) -> None:
        super().__init__(message)
        self.routing = routing


class Passage(Struct, frozen=True):
    """A memory that was added to the system prompt."""

    source: str
    """Its `file:line`."""
    text: str
    similarity: float


class Reply(Struct, frozen=True, omit_defaults=True):
    """A model's answer. Your own code needs to fill in only `text`."""

    text: str
    stop_reason: str = "stop"
    """`length` when the reply was cut off by `max_tokens` or the end of the context."""
    usage: Usage | None = None
    model: str = ""
    """The model that really answered."""
    latency_ms: float | None = None
    cached: bool = False
    """Whether an earlier run generated it."""
    device: str | None = None
    confidence: float | None = None
    """Mean probability of the reply's tokens, where the model tells."""
    version: str = ""
    """Changes whenever the weights, the engine or their settings do."""
    greedy: bool = False
    """From a local model with no sampling, so that only rounding could have changed it."""
    cost: float | None = None
    """Dollars that it took to generate, or `None` if unknown."""
    routing: Routing | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    turns: int | None = None
    """How often the agent's model spoke on the way. If unset, once, and once for each call."""
    logprobs: tuple[float, ...] | None = None
    """The natural log of each token's probability, where the model tells."""
    sent: tuple[Message, ...] = ()
    """What the model was really given, if a router or retrieval added to the request."""
    retrieved: tuple[Passage, ...] = ()
    files: tuple[WrittenFile, ...] = ()
    """What a program wrote or changed in its working folder."""
    more_files: bool = False
    """It wrote more than `files` may hold."""

    @property
    def wrote_something(self) -> bool:
        return any(file.size for file in self.files)

    @property
    def turn_count(self) -> int:
        return self.turns or 1 + len(self.tool_calls)

    @property
    def answered_by(self) -> str | None:
        return self.routing.answered_by if self.routing else None

    @property
    def cut_off(self) -> bool:
        return self.stop_reason == "length"

    @property
    def answer(self) -> str:
        """The text without a reasoning model's `<think>` block."""
        return _REASONING.sub("", self.text).strip() if "think>" in self.text else self.text


class Session(Struct):
    """The conversation that is under way. It is no part of a request, which keys the cache."""

    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    timeout_ms: float | None = None
    turns_left: int | None = None
    """Of the case's `max_turns`, if it has any."""
    earlier: list[Request] = []
    """What was asked in each user turn before this one."""


SESSION: ContextVar[Session | None] = ContextVar("llmeval_session", default=None)


def refuse_files(model: str, requests: Iterable[Request]) -> None:
    """Or the case would be scored on an answer that never had them."""
    if any(request.files for request in requests):
        raise ModelError(
            f'{model} cannot be given "fixture_files". Use a command: model, or put their text'
            " into the prompt."
        )


def timed_out(limit_ms: float) -> ModelError:
    return ModelError(f"timed out after {limit_ms:g} ms. Raise timeout_ms if it needs longer.")


PARTIAL_REPLY = "llmeval_partial_reply"


@contextlib.contextmanager
def keeping_partial(so_far: Callable[[], Reply]) -> Iterator[None]:
    """Whatever ends the block, an error or a timeout, carries away what had arrived by then."""
    try:
        yield
    except BaseException as error:
        setattr(error, PARTIAL_REPLY, so_far())
        raise


def joined(replies: Sequence[Reply]) -> Reply:
    """The last reply, with the calls, turns, tokens, cost and time of them all."""
    if len(replies) == 1:
        return replies[0]
    routing = replies[-1].routing
    steps = tuple(step for reply in replies if reply.routing for step in reply.routing.steps)
    return structs.replace(
        replies[-1],
        tool_calls=tuple(call for reply in replies for call in reply.tool_calls),
        retrieved=tuple(dict.fromkeys(p for reply in replies for p in reply.retrieved)),
        files=tuple({file.path: file for reply in replies for file in reply.files}.values()),
        more_files=any(reply.more_files for reply in replies),
        turns=sum(reply.turn_count for reply in replies),
        usage=total_usage(reply.usage for reply in replies),
        cost=total_cost(reply.cost for reply in replies),
        latency_ms=sum(reply.latency_ms or 0.0 for reply in replies),
        cached=all(reply.cached for reply in replies),
        greedy=all(reply.greedy for reply in replies),
        routing=structs.replace(routing, steps=steps) if routing else None,
    )


def total_usage(parts: Iterable[Usage | None]) -> Usage | None:
    known = [usage for usage in parts if usage is not None]
    if not known:
        return None
    return Usage(sum(u.input_tokens for u in known), sum(u.output_tokens for u in known))


def total_cost(parts: Iterable[float | None]) -> float | None:
    """Unknown if any part is."""
    costs = list(parts)
    return None if None in costs else float(sum(filter(None, costs)))
