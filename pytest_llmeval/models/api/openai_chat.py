"""OpenAI's Chat Completions API, which most other providers and servers speak too."""

import json
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from pytest_llmeval.core.request import Message, Request, ToolUse
from pytest_llmeval.core.stops import REFUSAL, STOP
from pytest_llmeval.formats.prices import Tokens
from pytest_llmeval.models.api import dialects
from pytest_llmeval.models.api.anthropic_messages import Block, text_of
from pytest_llmeval.models.api.dialects import ApiCompletion, BrokeOff, Json, TokenCount, given
from pytest_llmeval.models.api.quirks import Quirk, Quirks

PATH = "/chat/completions"


def write(request: Request, kind: str, quirks: Quirks) -> Json:
    params, schema = request.params, dialects.schema_of(request, quirks)
    described = {"name": "reply", "strict": True, "schema": schema}
    tools = [{"type": "function", "function": t} for t in dialects.tools_of(request, "parameters")]
    length = "max_completion_tokens" if Quirk.NEWER_LENGTH_NAME in quirks else "max_tokens"
    effort = dialects.effort_of(request, quirks)
    return given(
        messages=[written for message in request.messages for written in _messages(message)],
        tools=tools or None,
        response_format=schema and {"type": "json_schema", "json_schema": described},
        reasoning_effort=None if kind == "openrouter" else effort,
        reasoning={"effort": effort} if effort and kind == "openrouter" else None,
        temperature=params.temperature,
        top_p=params.top_p,
        seed=None if params.seed is None else params.seed + request.sample,
        stop=list(params.stop or ()) or None,
        **{length: params.max_tokens},
    )


def _messages(message: Message) -> Iterator[Json]:
    uses = message.tool_uses
    written: Json = {"role": message.role, "content": message.content or (None if uses else "")}
    if message.images:
        images = [{"type": "image_url", "image_url": {"url": i.url}} for i in message.images]
        written["content"] = [*images, {"type": "text", "text": message.content}]
    # Providers keep reasoning state in fields of their own, on the message or on its calls.
    came = json.loads(message.native or "{}")
    calls = iter(came.pop("tool_calls", None) or ())
    written |= {name: value for name, value in came.items() if value not in (None, [])}
    if uses:
        written["tool_calls"] = [next(calls, {}) | _call(use) for use in uses]
    yield written
    for use in uses:
        yield {"role": "tool", "tool_call_id": use.id, "content": dialects.outcome_text(use)}


def _call(use: ToolUse) -> Json:
    """Write a call as we read it: a server refuses its own missing id or broken arguments."""
    function = {"name": use.name, "arguments": use.arguments}
    return {"id": use.id, "type": "function", "function": function}


class _Function(Struct):
    name: str
    arguments: Any = None


class _Call(Struct):
    function: _Function
    id: str | None = None


class _Said(Struct):
    content: str | list[Block] | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(Struct):
    message: Json | None = None
    """Gemini leaves it out when its filter blocks the prompt."""
    finish_reason: str | None = None
    error: Any = None


class InputDetails(Struct):
    cached_tokens: TokenCount | None = None
    cache_write_tokens: TokenCount | None = None


class _Usage(Struct):
    prompt_tokens: TokenCount | None = None
    completion_tokens: TokenCount | None = None
    total_tokens: TokenCount | None = None
    prompt_tokens_details: InputDetails | None = None


class _Chat(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    model: str | None = None
    usage: _Usage | None = None


def read(body: object) -> ApiCompletion:
    chat = msgspec.convert(body, _Chat)
    choice = chat.choices[0]
    if choice.error:
        raise BrokeOff("error")
    said = msgspec.convert(choice.message or {}, _Said)
    content, stop = said.content, dialects.read_stop(choice.finish_reason)
    if said.refusal and not content:
        content, stop = said.refusal, REFUSAL
    made = said.tool_calls or ()
    calls = [dialects.read_call(c.id, c.function.name, c.function.arguments) for c in made]
    if content is None and stop == STOP and not calls:
        raise ValueError("it has no content")
    text = text_of(content) if isinstance(content, list) else content or ""
    tokens = _tokens(chat.usage)
    return ApiCompletion(text, stop, chat.model, tokens, choice.message).with_calls(calls)


def _tokens(usage: _Usage | None) -> Tokens | None:
    if usage is None or usage.prompt_tokens is None or usage.completion_tokens is None:
        return None
    # Gemini bills for thinking, but counts it only in the total.
    output = max(usage.completion_tokens, (usage.total_tokens or 0) - usage.prompt_tokens)
    return tokens_of(usage.prompt_tokens, output, usage.prompt_tokens_details)


def tokens_of(prompt: int, output: int, details: InputDetails | None) -> Tokens:
    details = details or InputDetails()
    read = min(details.cached_tokens or 0, prompt)
    return Tokens(prompt, output, read, min(details.cache_write_tokens or 0, prompt - read))
