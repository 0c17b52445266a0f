"""An application's HTTP calls to model APIs: which format each is in, and what they did."""

import json
import re
from collections.abc import Sequence
from typing import Literal
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from pytest_llmeval.core.reply import ModelCall, Reply
from pytest_llmeval.core.request import Message, Request, ToolCall, ToolUse
from pytest_llmeval.formats import anthropic, gemini, openai_chat, openai_responses
from pytest_llmeval.formats.dialect import Asked, BrokeOff, Completion, Dialect, count
from pytest_llmeval.formats.messages import (
    FormatError,
    Json,
    answered,
    as_text,
    decoded,
    fields,
    first,
    items,
    objects,
)
from pytest_llmeval.formats.prices import Tokens
from pytest_llmeval.system.serial import short_digest, to_json

EVENT_STREAM = "text/event-stream"

Format = Literal["openai-chat", "openai-responses", "anthropic", "gemini", "embeddings", "unknown"]

_DIALECTS: dict[Format, Dialect] = {
    "openai-chat": openai_chat,
    "openai-responses": openai_responses,
    "anthropic": anthropic,
    "gemini": gemini,
}
_PATHS: tuple[tuple[Format, str, tuple[str, ...]], ...] = (
    ("openai-chat", r"/chat/completions", ("messages",)),
    ("openai-responses", r"/responses", ("model", "prompt")),
    ("anthropic", r"/messages", ("model",)),
    ("anthropic", r":(stream)?rawPredict|/invoke", ("anthropic_version",)),
    ("gemini", r":(stream)?generateContent", ("contents",)),
    ("embeddings", r"/embeddings|/embed", ("input", "texts")),
    ("embeddings", r":(batch)?embedContents?", ("content", "requests")),
    ("unknown", r"/(completions|api/chat|api/generate|v[12]/chat|interactions)", ("model",)),
    ("unknown", r"/model/.+/(converse|converse-stream|invoke|invoke-with-response-stream)", ()),
)
"""How a format's paths end, and the keys of which its body has one: other services share them."""
_MODEL_IN_PATH = re.compile(r"/(?:deployments|models?)/(.+?)(?:/|:[A-Za-z]+$)")


class ApiCall(Struct, frozen=True):
    """A request to a model API. Whatever cannot be read raises a `ValueError`."""

    format: Format
    """`unknown` is a model's API that we do not read."""
    model: str
    body: Json
    streams: bool
    """Whether it asks for server-sent events."""
    path: str

    def read_request(self) -> Asked:
        body = fields(self.body)
        if self.format != "embeddings":
            return self._dialect.read_request(body)
        texts = [as_text(text) for text in items(first(body, "input", "texts"))]
        for request in objects(body.get("requests") or (body if "content" in body else None)):
            parts = objects(fields(request.get("content")).get("parts"))
            texts += (as_text(part.get("text", "")) for part in parts)
        return Asked(Request(tuple(Message("user", text) for text in texts)))

    def whole_response(self, content: bytes) -> Json:
        """The JSON of a response. A stream gives what it would have been, were it not streamed.

        Raises `BrokeOff` if the stream ended early, or holds an error.
        """
        text = content.decode("utf-8-sig")
        body = decoded(text)
        if isinstance(body, dict):
            return body
        events = body if isinstance(body, list) else _events(text)  # Gemini also streams a list.
        for event in objects(events):
            if event.get("error") or event.get("type") == "error":
                raise BrokeOff(f"the stream holds an error: {as_text(event):.300}")
        return self._dialect.join_stream([event or {} for event in events])

    def read_response(self, body: Json) -> Completion:
        """Read what `whole_response` gave. Embeddings have an empty reply."""
        if self.format != "embeddings":
            return self._dialect.read_response(body)
        read = first(fields(body.get("usage")), "prompt_tokens", "total_tokens")
        tokens = None if read is None else Tokens(count(read), 0)
        return Completion(Reply("", usage=tokens.usage if tokens else None), tokens)

    def write_response(self, reply: Reply) -> Json:
        """Write a reply as the provider would. Its ids depend on the request and the text alone."""
        return self._dialect.write_response(reply, short_digest(self.body, reply.text))

    def as_sent(self, body: Json) -> tuple[str, bytes]:
        """The content type and the bytes of a whole response, as a stream if one was asked for."""
        if not self.streams:
            is_list = self.path.endswith(":streamGenerateContent")
            return "application/json", to_json([body] if is_list else body)
        content = b""
        for event in self._dialect.split_stream(body):
            name = f"event: {event['type']}\n" if "type" in event else ""
            content += f"{name}data: ".encode() + to_json(event) + b"\n\n"
        ending = b"data: [DONE]\n\n" if self.format == "openai-chat" else b""
        return EVENT_STREAM, content + ending

    @property
    def _dialect(self) -> Dialect:
        if self.format not in _DIALECTS:
            raise FormatError(f"the format of {self.path} is not one that can be read")
        return _DIALECTS[self.format]


def may_be_api_call(url: str) -> bool:
    """A quick test by the URL alone, so that the body of other traffic need not be read."""
    path = urlsplit(url).path.rstrip("/")
    return any(_ends_in(path, ending) for _, ending, _ in _PATHS)


def api_call(url: str, content: bytes) -> ApiCall | None:
    """Recognise a POST to a model API, at whichever host. `None` is other traffic."""
    parts = urlsplit(url)
    path, body = parts.path.rstrip("/"), decoded(content.decode(errors="replace"))
    if not isinstance(body, dict):
        return None
    for name, ending, keys in _PATHS:
        if _ends_in(path, ending) and (not keys or body.keys() & keys):
            in_path = _MODEL_IN_PATH.search(path)
            model = unquote(in_path[1]) if in_path else str(body.get("model") or "")
            streams = "alt=sse" in parts.query if name == "gemini" else bool(body.get("stream"))
            return ApiCall(name, model, body, streams, path)
    return None


def _ends_in(path: str, ending: str) -> bool:
    return bool(re.search(f"(?:{ending})$", path, re.IGNORECASE))


def _events(stream: str) -> list[Json]:
    """The data of server-sent events. A last one that was cut short is left out."""
    *blocks, last = re.sub(r"\r\n?", "\n", stream).split("\n\n")
    events = []
    for block in [*blocks, last]:
        data = "\n".join(re.findall(r"^data: ?(.*)", block, re.MULTILINE))
        if isinstance(event := decoded(data), dict):
            events.append(event)
        elif data.strip() == "[DONE]":
            events.append(openai_chat.DONE)
        elif data.strip() and block is not last:
            raise FormatError(f"the stream has an event that is not JSON: {data:.60}")
    return events


def tool_calls_of(model_calls: Sequence[ModelCall]) -> tuple[ToolCall, ...]:
    """The tool calls that the models made, each with the result that a later request shows."""
    shown = [[use for m in call.request.messages for use in m.tool_uses] for call in model_calls]
    calls = []
    for place, model_call in enumerate(model_calls):
        before = list(shown[place])
        for call in (model_call.reply and model_call.reply.tool_calls) or ():
            use = _use_of(call, before, shown[place + 1 :]) if call.result is None else None
            calls.append(answered(call, use.outcome, failed=use.failed) if use else call)
            before.append(ToolUse.of(call))
    return tuple(calls)


def _use_of(call: ToolCall, before: list[ToolUse], later: list[list[ToolUse]]) -> ToolUse | None:
    """Find a call in a later request, past the equal calls that came `before` it.

    Some servers give no ids, or the same again, and some frameworks make up their own.
    """

    def has_its_id(use: ToolUse) -> bool:
        return bool(call.id) and use.id == call.id and use.name in ("", call.name)

    def is_equal(use: ToolUse) -> bool:
        return use.name == call.name and json.loads(use.arguments) == call.arguments

    for is_it in (has_its_id, is_equal):
        earlier = sum(map(is_it, before))
        for uses in later:
            if found := list(filter(is_it, uses))[earlier:]:
                return found[0]
    return None
