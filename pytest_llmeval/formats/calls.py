"""An application's HTTP calls to model APIs: how to tell one, and which format it is in.

To add a chat API, write a module that is a `Dialect`, and name it in `_DIALECTS` and `_PATHS`.
"""

import base64
import re
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Message, Request
from pytest_llmeval.formats import anthropic, gemini, openai_chat, openai_responses
from pytest_llmeval.formats.dialect import Asked, BrokeOff, Completion, Dialect, count
from pytest_llmeval.formats.messages import (
    FormatError,
    Json,
    as_text,
    decoded,
    fields,
    first,
    items,
    objects,
)
from pytest_llmeval.formats.prices import Tokens
from pytest_llmeval.system.serial import short_digest, to_json

EMBEDDINGS = "embeddings"
UNKNOWN = "unknown"
"""A provider's API that we do not read. Its calls can still be recorded and replayed."""

_DIALECTS: dict[str, Dialect] = {
    "openai-chat": openai_chat,
    "openai-responses": openai_responses,
    "anthropic": anthropic,
    "gemini": gemini,
}
_PATHS = (
    ("openai-chat", r"/chat/completions", ("messages",)),
    ("openai-responses", r"/responses", ("model", "prompt")),
    ("anthropic", r"/messages", ("model",)),
    ("anthropic", r":(stream)?rawPredict|/invoke", ("anthropic_version",)),
    ("gemini", r":(stream)?generateContent", ("contents",)),
    (EMBEDDINGS, r"/embeddings|/embed", ("input", "texts")),
    (EMBEDDINGS, r":(batch)?embedContents?", ("content", "requests")),
    (UNKNOWN, r"/(completions|api/chat|api/generate|v[12]/chat|interactions)", ("model",)),
    (UNKNOWN, r"/model/.+/(converse|converse-stream|invoke|invoke-with-response-stream)", ()),
    (UNKNOWN, r"/(images/(generations|edits)|audio/(speech|trans\w+)|rerank)", ()),
    (UNKNOWN, r"/(v1/moderations|messages/count_tokens)", ()),
)
"""How a format's paths end, and the keys of which its body has one."""
_COMMON_PATHS = re.compile(r"(?<!/v1)/(messages|responses|interactions|embed|invoke)/?$")
"""Other services have these too, so only its body shows that a request is for a model."""
_FREE_PATHS = re.compile(
    r"/(moderations|count_tokens|input_tokens|models)$|:countTokens$"
    r"|/(files|conversations|vector_stores|cachedContents)\b"
)
_MODEL_IN_PATH = re.compile(r"/(?:deployments|models?)/(.+?)(?:/|:[A-Za-z]+$)")
_HOSTS = {
    "openai": r"(\w+\.)?api\.openai\.com",
    "azure": r".+\.(openai|services\.ai)\.azure\.com",
    "anthropic": r"api\.anthropic\.com",
    "google": r"(generativelanguage|[\w-]*aiplatform)\.googleapis\.com",
    "aws": r"bedrock-(runtime|mantle|agent-runtime)\.[\w-]+\.(amazonaws\.com|api\.aws)",
    "openrouter": r"openrouter\.ai",
    "fireworks": r"api\.fireworks\.ai",
    "groq": r"api\.groq\.com",
    "mistral": r"api\.mistral\.ai",
    "together": r"api\.together\.(xyz|ai)",
    "deepseek": r"api\.deepseek\.com",
    "x-ai": r"api\.x\.ai",
    "cohere": r"api\.cohere\.(com|ai)",
    "cerebras": r"api\.cerebras\.ai",
}
"""The hosts of each provider, by the name of its price list."""
_MAKERS = {"anthropic": "anthropic", "gemini": "google"}
"""Whose prices apply to a format at another host, such as a gateway's. By default, OpenAI's."""


@lru_cache(maxsize=256)
def provider_of(host: str | None) -> str | None:
    return next((name for name, hosts in _HOSTS.items() if re.fullmatch(hosts, host or "")), None)


@lru_cache(maxsize=256)
def may_be_api_call(method: str, url: str) -> bool:
    """A quick test by the URL alone, so that the body of other traffic need not be read."""
    parts = urlsplit(url)
    if provider_of(parts.hostname):
        return "/traces" not in parts.path
    return method == "POST" and any(_ends_in(parts.path, ending) for _, ending, _ in _PATHS)


def needs_its_body(url: str) -> bool:
    """Whether a URL that `may_be_api_call` could just as well be another service's."""
    parts = urlsplit(url)
    return not provider_of(parts.hostname) and bool(_COMMON_PATHS.search(parts.path))


def api_call(url: str, content: bytes) -> "ApiCall | None":
    """Recognise a request that `may_be_api_call`. `None` is other traffic.

    Raises `FormatError` for a call to a model whose body is not JSON.
    """
    parts = urlsplit(url)
    path, provider = parts.path.rstrip("/"), provider_of(parts.hostname)
    body = decoded(content.decode(errors="replace")) if content else {}
    if not isinstance(body, dict):
        if needs_its_body(url):
            return None
        raise FormatError(f"its request to {path} is not JSON")
    name = _format_of(path, body)
    if name is None and provider is None:
        return None
    name = name or UNKNOWN
    in_path = _MODEL_IN_PATH.search(path)
    model = unquote(in_path[1]) if in_path else str(body.get("model") or "")
    streams = "alt=sse" in parts.query if name == "gemini" else bool(body.get("stream"))
    return ApiCall(name, model, body, streams, path, provider or _MAKERS.get(name, "openai"))


def _format_of(path: str, body: Json) -> str | None:
    for name, ending, keys in _PATHS:
        if _ends_in(path, ending) and (not keys or body.keys() & keys):
            return name
    return None


def _ends_in(path: str, ending: str) -> bool:
    return bool(re.search(f"(?:{ending})/?$", path, re.IGNORECASE))


class ApiCall(Struct, frozen=True):
    """A request to a model API. Whatever cannot be read raises a `ValueError`."""

    format: str
    model: str
    body: Json
    streams: bool
    """Whether it asks for server-sent events."""
    path: str
    provider: str
    """Whose list prices apply."""

    @property
    def is_chat(self) -> bool:
        return self.format in _DIALECTS

    @property
    def is_free(self) -> bool:
        """Whether it is for what a provider serves beside its models' answers, such as a file."""
        return self.format == UNKNOWN and bool(_FREE_PATHS.search(self.path))

    def read_request(self) -> Asked:
        body = fields(self.body)
        if self.format != EMBEDDINGS:
            return self._dialect.read_request(body)
        texts = items(first(body, "input", "texts"))
        for request in objects(body.get("requests") or body):  # Gemini's, in a batch or alone.
            parts = objects(fields(request.get("content")).get("parts"))
            texts = [*texts, *(part.get("text", "") for part in parts)]
        return Asked(Request(tuple(Message("user", as_text(text)) for text in texts)))

    def whole_response(self, content: bytes, content_type: str = "") -> Json:
        """The JSON of a response. A stream gives what it would have been, were it not streamed.

        Raises `BrokeOff` if the stream ended early, or holds an error.
        """
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            return {"content_type": content_type, "base64": base64.b64encode(content).decode()}
        body = decoded(text)
        if isinstance(body, dict):
            return body
        if self.format == UNKNOWN:
            return {"content_type": content_type, "text": text}
        events = body if isinstance(body, list) else _events(text)  # Gemini also streams a list.
        for event in objects(events):
            if event.get("error") or event.get("type") == "error":
                raise BrokeOff(f"the stream holds an error: {as_text(event):.300}")
        return self._dialect.join_stream([event or {} for event in events])

    def read_response(self, body: Json) -> Completion:
        """Read what `whole_response` gave. Embeddings have an empty reply."""
        if self.format != EMBEDDINGS:
            return self._dialect.read_response(body)
        read = first(fields(body.get("usage")), "prompt_tokens", "total_tokens")
        tokens = None if read is None else Tokens(count(read), 0)
        return Completion(Reply("", usage=tokens.usage if tokens else None), tokens)

    def write_response(self, reply: Reply) -> Json:
        """Write a reply as the provider would. Its ids depend on the request and the text alone."""
        return self._dialect.write_response(reply, short_digest(self.body, reply.text))

    def as_sent(self, body: Json) -> tuple[str, bytes]:
        """Undo `whole_response`: a content type and bytes, streamed if that was asked for."""
        if body.keys() == {"content_type", "base64"}:
            return body["content_type"], base64.b64decode(body["base64"])
        if body.keys() == {"content_type", "text"}:
            return body["content_type"], body["text"].encode()
        if not (self.streams and self.is_chat):
            is_list = self.path.endswith(":streamGenerateContent")
            return "application/json", to_json([body] if is_list else body)
        blocks = []
        for event in self._dialect.split_stream(body):
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = "[DONE]" if event is openai_chat.DONE else to_json(event).decode()
            blocks.append(f"{name}data: {data}\n\n")
        return "text/event-stream", "".join(blocks).encode()

    @property
    def _dialect(self) -> Dialect:
        if not self.is_chat:
            raise FormatError(f"the format of {self.path} is not one that can be read")
        return _DIALECTS[self.format]


def _events(stream: str) -> list[Json]:
    """The data of server-sent events. A last one that was cut short is left out."""
    blocks = re.sub(r"\r\n?", "\n", stream).split("\n\n")
    events = []
    for number, block in enumerate(blocks, 1):
        data = "\n".join(re.findall(r"^data: ?(.*)", block, re.MULTILINE)).strip()
        event = openai_chat.DONE if data == "[DONE]" else decoded(data)
        if isinstance(event, dict):
            events.append(event)
        elif data and number < len(blocks):
            raise FormatError(f"the stream has an event that is not JSON: {data:.60}")
    return events
