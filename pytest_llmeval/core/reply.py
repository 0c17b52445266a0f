"""What a model answers, and what that took."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, SupportsFloat

from msgspec import Struct, structs

from pytest_llmeval.core.reasoning import split_reasoning
from pytest_llmeval.core.request import Image, Message, Request, ToolCall
from pytest_llmeval.core.stops import CONTENT_FILTER, REFUSAL, stop_name
from pytest_llmeval.errors import ModelError

TOOL_USE = "tool_use"
"""The `stop_reason` of a reply whose tool calls are yet to be run."""
OUT_OF_TURNS = "max_turns"
"""The `stop_reason` of an agent that was stopped before it had an answer."""

FileHashes = tuple[tuple[str, str], ...]
"""The path of each file from the project's folder, with a short hash of its content."""


_IMAGE_TYPES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
}


class WrittenFile(Struct, frozen=True, omit_defaults=True):
    """A file that a program made or changed.

    Example: `texts = [file.text for file in answer.reply.files if file.path.endswith(".md")]`
    """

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


class Usage(Struct, frozen=True):
    """The tokens that a call read and wrote.

    Example: `Reply("Oslo", usage=Usage(input_tokens=12, output_tokens=2))`
    """

    input_tokens: int = 0
    output_tokens: int = 0


class Step(Struct, frozen=True, omit_defaults=True):
    """One call that a router made on the way to an answer, or that was made to judge it.

    Example: `judge_dollars = sum(step.cost or 0 for step in result.judging)`
    """

    tier: Literal["local", "remote", "judge", "user"]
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
    """Which layer of a router answered, and why.

    Example: `print(reply.routing.answered_by, reply.routing.why)`
    """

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


class Passage(Struct, frozen=True, omit_defaults=True):
    """A piece of text that an answer rests on. Either its source or its text may be left out.

    Example: `Reply("We open at 9.", retrieved=(Passage("hours.md", "Open from 9 to 5."),))`
    """

    source: str = ""
    """Where it is from, such as a path, an id or a URL."""
    text: str = ""
    similarity: float | None = None
    """The retriever's score, if it gives one."""

    @classmethod
    def of(cls, given: object) -> Passage:
        """Make a passage of text, or of a mapping with `source`, `text` or both."""
        if isinstance(given, Passage):
            return given
        if isinstance(given, str):
            return cls(text=given)
        if isinstance(given, Mapping) and (given.get("source") is not None or "text" in given):
            source, text, score = map(given.get, ("source", "text", "similarity"))
            if isinstance(text, str | None) and isinstance(score, SupportsFloat | None):
                name = "" if source is None else str(source)
                return cls(name, text or "", None if score is None else float(score))
        raise ValueError(
            f'"retrieved" holds {given!r:.80}. Give text, or {{"source": ..., "text": ...}}'
        )


class Computation(Struct, frozen=True, omit_defaults=True):
    """How a local model's reply was computed, by which the gate tells drift from a change.

    Example: `reproducible = bool(reply.computation and reply.computation.rounding)`
    """

    revision: int
    """Of our engine."""
    changed_in: int = 1
    """The last revision that computes this reply differently from the one before it."""
    rounding: str | None = None
    """Equal on machines that round alike. Empty if the batch matters, and `None` if untested."""


class ModelCall(Struct, frozen=True, omit_defaults=True):
    """One call that an application made to a model.

    Example: `prompts = [call.request.system for call in result.model_calls]`
    """

    model: str
    """As the application named it. `reply.model` is the one that answered."""
    request: Request
    """The texts of an embeddings call are its user messages."""
    reply: Reply | None = None
    """`None` for embeddings, and for a call that failed or could not be read."""
    usage: Usage | None = None
    cost: float | None = None
    latency_ms: float = 0.0
    replayed: bool = False
    """It was answered from a recording."""
    kind: Literal["chat", "embeddings"] = "chat"
    error: str | None = None
    """Why the provider gave no answer, such as `HTTP 429`."""
    unread: str | None = None
    """Why we could not read the call. The application may still have had an answer from it."""


class Reply(Struct, frozen=True, omit_defaults=True):
    """A model's answer. Your own code needs to fill in only `text`.

    Example: `return Reply("Oslo", usage=Usage(12, 2), cost=0.0001)`
    """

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
    tool_calls: tuple[ToolCall, ...] | None = None
    """Empty if no tool was called, and `None` if nobody reported or saw whether any was."""
    turns: int | None = None
    """How often the agent's model spoke on the way. If unset, once, and once for each call."""
    logprobs: tuple[float, ...] | None = None
    """The natural log of each token's probability, where the model tells."""
    sent: tuple[Message, ...] = ()
    """What the model was really given, if a router or retrieval added to the request."""
    retrieved: tuple[Passage, ...] = ()
    """The passages that were looked up, best first. Each may be given as `Passage.of` takes it."""
    files: tuple[WrittenFile, ...] = ()
    """What a program wrote or changed in its working folder."""
    more_files: bool = False
    """It wrote more than `files` may hold."""
    file_hashes: FileHashes = ()
    """The project's files that shaped it. Blame names those that have changed."""
    plain_version: bool = False
    """It is cached under a `version` that its owner has to change by hand."""
    seal: str = ""
    """A hash of what a greedy model was asked and said, which shows whether code changed either."""
    native: str | None = None
    """An API's message as it came, to send back in a tool loop: it may hold reasoning state."""
    computation: Computation | None = None
    model_calls: tuple[ModelCall, ...] = ()
    """The calls that an application was seen to make, in order."""
    unseen: str | None = None
    """Why `model_calls` may not be all that it made, such as a call that could not be read."""
    replayed: bool = False
    """It rests on a recorded call, so `latency_ms` leaves out what the model took."""
    cut_by_default: bool = False
    """It was cut off by our own default limit, and not by one that the user chose."""
    thought: bool = False
    """An API's model spent tokens on reasoning that is not in `text`."""
    refused_params: tuple[str, ...] = ()
    """The `params` that an API refused, and that it was asked again without."""
    bare: bool = False
    """From a model that we asked ourselves. No user sees its reasoning, so no check reads that."""
    earlier: tuple[Reply, ...] = ()
    """What it said beside its tool calls, and a log's earlier turns. Only prohibitions see them."""

    def __post_init__(self) -> None:
        if (given := self.retrieved) != ():
            is_one = isinstance(given, str | Mapping) or not isinstance(given, Iterable | None)
            items = [given] if is_one else given or ()
            structs.force_setattr(self, "retrieved", tuple(map(Passage.of, items)))

    @property
    def wrote_something(self) -> bool:
        return any(file.size for file in self.files)

    @property
    def turn_count(self) -> int:
        return self.turns or 1 + len(self.tool_calls or ())

    @property
    def answered_by(self) -> str | None:
        return self.routing.answered_by if self.routing else None

    @property
    def refused(self) -> bool:
        """Whether the provider says that the model declined, or that its filter stepped in."""
        return stop_name(self.stop_reason) in (REFUSAL, CONTENT_FILTER)

    @property
    def cut_off(self) -> bool:
        return self.stop_reason == "length"

    @property
    def answer(self) -> str:
        """The text without the model's reasoning, such as a `<think>` block."""
        return split_reasoning(self.text).answer


def of_bare_model(reply: Reply, request: Request) -> Reply:
    """Add what we know of a model that we asked ourselves, with no application in between.

    It made no calls but those in its reply, and any limit that `request` does not set was ours.
    """
    return structs.replace(
        reply,
        bare=True,
        tool_calls=reply.tool_calls or (),
        cut_by_default=reply.cut_off and request.params.max_tokens is None,
    )


def joined(replies: Sequence[Reply]) -> Reply:
    """The last reply, with the calls, turns, tokens, cost and time of them all.

    What is unknown of any one reply is unknown of the whole.
    """
    if len(replies) == 1:
        return replies[0]
    routing = replies[-1].routing
    steps = tuple(step for reply in replies if reply.routing for step in reply.routing.steps)
    routed = _all_of(reply.routing.version for reply in replies if reply.routing)
    calls = tuple(call for reply in replies for call in reply.tool_calls or ())
    on_the_way = [
        Reply(reply.text, tool_calls=(), bare=reply.bare)
        for reply in replies[:-1]
        if reply.stop_reason == TOOL_USE and reply.text
    ]
    usages = [reply.usage for reply in replies]
    return structs.replace(
        replies[-1],
        tool_calls=None if any(reply.tool_calls is None for reply in replies) else calls,
        model_calls=tuple(call for reply in replies for call in reply.model_calls),
        earlier=(*(said for reply in replies for said in reply.earlier), *on_the_way),
        unseen=next((reply.unseen for reply in replies if reply.unseen), None),
        replayed=any(reply.replayed for reply in replies),
        cut_by_default=any(reply.cut_by_default for reply in replies),
        retrieved=tuple(dict.fromkeys(p for reply in replies for p in reply.retrieved)),
        files=tuple({file.path: file for reply in replies for file in reply.files}.values()),
        more_files=any(reply.more_files for reply in replies),
        turns=sum(reply.turn_count for reply in replies),
        usage=None if None in usages else total_usage(usages),
        cost=total_cost(reply.cost for reply in replies),
        latency_ms=sum(reply.latency_ms or 0.0 for reply in replies),
        cached=all(reply.cached for reply in replies),
        greedy=all(reply.greedy for reply in replies),
        version=_all_of(reply.version for reply in replies),
        file_hashes=tuple(dict.fromkeys(file for reply in replies for file in reply.file_hashes)),
        routing=structs.replace(routing, steps=steps, version=routed) if routing else None,
    )


def _all_of(versions: Iterable[str]) -> str:
    """Join the versions of all turns, so that a change in any of them shows."""
    return " ".join(dict.fromkeys(versions))


def total_usage(parts: Iterable[Usage | None]) -> Usage | None:
    known = [usage for usage in parts if usage is not None]
    if not known:
        return None
    return Usage(sum(u.input_tokens for u in known), sum(u.output_tokens for u in known))


def total_cost(parts: Iterable[float | None]) -> float | None:
    """Add up costs. The sum is unknown if any part is."""
    costs = list(parts)
    return None if None in costs else float(sum(filter(None, costs)))
