"""Where servers of one protocol differ. Each difference is learnt from the server's own error.

A list of model names would be out of date within months, and would miss every gateway.
"""

import enum
import re
from collections.abc import Iterator

from pytest_llmeval.core.request import Params
from pytest_llmeval.formats.messages import Json

THINKING_TOKENS = {"low": 2048, "medium": 8192, "high": 16384}
"""What each level of `reasoning` adds to the default `max_tokens`, which counts thinking too."""
_SMALLEST_BUDGET = 1024
_NOT_TAKEN = r"(?s)^(?=.*(deprecated|unsupported|not support|unknown name|unrecognized))"


class Quirk(enum.Enum):
    """Its value matches the error that reveals it. They are tried in this order."""

    TOOLS_NEED_RESPONSES = r"tools?\b.*(/responses|responses api|not supported.*chat.completions)"
    NEEDS_RESPONSES = r"(only supported in|use( the)?) /?(v1/responses|responses api)"
    NEWER_LENGTH_NAME = r"unsupported.*max_completion_tokens"
    REFUSES_TEMPERATURE = _NOT_TAKEN + ".*temperature"
    REFUSES_TOP_P = _NOT_TAKEN + ".*top_p"
    REFUSES_SEED = _NOT_TAKEN + r".*\bseed\b"
    OFF_IS_BETWEEN_TOOLS = "between_tools"
    THINKS_BY_BUDGET = r"adaptive|\beffort\b"
    REFUSES_REASONING_OFF = r"reasoning|thinking"
    REFUSES_SCHEMAS = (
        r"(response|output|text)[ _.]?(format|config)|structured.output|schema|grammar"
    )


Quirks = frozenset[Quirk]

_BAD_REQUEST = (400, 422, 501)
_REFUSED_PARAMS = {
    Quirk.REFUSES_TEMPERATURE: "temperature",
    Quirk.REFUSES_TOP_P: "top_p",
    Quirk.REFUSES_SEED: "seed",
    Quirk.REFUSES_REASONING_OFF: "reasoning",
}


def quirks_behind(status: int, body: bytes) -> Iterator[Quirk]:
    """Find the quirks that could explain an error."""
    said = body[:4000].decode(errors="replace")
    for quirk in Quirk:
        could_be = status in _BAD_REQUEST or (status == 404 and quirk is Quirk.NEEDS_RESPONSES)
        if could_be and re.search(quirk.value, said, re.IGNORECASE):
            yield quirk


def refused_params(params: Params, quirks: Quirks) -> tuple[str, ...]:
    """The parameters to leave out. A level of reasoning is never one of them, but `off` may be."""
    names = (name for quirk, name in _REFUSED_PARAMS.items() if quirk in quirks)
    return tuple(
        name
        for name in names
        if getattr(params, name) is not None and (name != "reasoning" or params.reasoning == "off")
    )


def adapted(body: Json, kind: str, quirks: Quirks) -> Json:
    """Rewrite a request's JSON in the words of this server."""
    body = dict(body)
    if Quirk.NEWER_LENGTH_NAME in quirks and "max_tokens" in body:
        body["max_completion_tokens"] = body.pop("max_tokens")
    if kind == "openrouter" and "reasoning_effort" in body:
        body["reasoning"] = {"effort": body.pop("reasoning_effort")}
    if Quirk.OFF_IS_BETWEEN_TOOLS in quirks and body.get("thinking") == {"type": "disabled"}:
        body["thinking"] = {"type": "between_tools"}
    if Quirk.THINKS_BY_BUDGET in quirks and body.get("thinking") == {"type": "adaptive"}:
        output = dict(body.pop("output_config"))
        most = min(THINKING_TOKENS[output.pop("effort")], body["max_tokens"] * 3 // 4)
        body["thinking"] = {"type": "enabled", "budget_tokens": max(_SMALLEST_BUDGET, most)}
        if output:
            body["output_config"] = output
    return body
