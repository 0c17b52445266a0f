"""When a reply will not do, and the next tier should have the request."""

from __future__ import annotations

import json
import re

from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.models.router.routes import SENTINEL
from pytest_llmeval.system import lazy

NOT_JSON = "the reply is not valid JSON"

_ASKS_FOR_JSON = lazy.pattern(
    r"\b(?:reply|respond|answer|return|output|give|format|extract|convert|list|provide|produce)\b"
    r"(?:(?!\b(?:not|no|without|never|about|what|how|why|of)\b)[^.?!\n]){0,60}\bjson\b"
    r"|\bjson only\b|\bonly (?:valid )?json\b|(?<!such )\bas (?:an? |valid )*json\b",
    re.IGNORECASE,
)
_REFUSES_JSON = lazy.pattern(
    r"\b(?:not|never|no|don't|without)\b[^.?!\n,;]{0,30}\bjson\b", re.IGNORECASE
)
_FENCED = lazy.pattern(r"```[a-z]*\s*(.*?)```", re.DOTALL | re.IGNORECASE)
_UNSPACED = lazy.pattern("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{1,2}")


class Escalation:
    def __init__(self, min_confidence: float) -> None:
        self._min_confidence = min_confidence

    def __call__(self, request: Request, reply: Reply) -> str | None:
        """Why `reply` will not do, or `None` if it will."""
        if SENTINEL in reply.answer:
            return "the model asked to escalate"
        if reply.cut_off:
            return "the reply was cut off"
        if asks_for_json(request) and not is_json(reply.answer):
            return NOT_JSON
        if reply.confidence is not None and reply.confidence < self._min_confidence:
            return f"confidence {reply.confidence:.2f} is below {self._min_confidence:g}"
        return None


def asks_for_json(request: Request) -> bool:
    return any(
        _ASKS_FOR_JSON.search(text) and not _REFUSES_JSON.search(text)
        for text in (request.system or "", request.prompt)
        if "json" in text.lower()
    )


def is_json(text: str) -> bool:
    """Whether a text is JSON. A Markdown fence around it is forgiven, and prose is not."""
    fenced = _FENCED.fullmatch(text := text.strip())
    try:
        json.loads(fenced[1] if fenced else text, parse_constant=int)
    except (ValueError, RecursionError):
        return False
    return True


def count_words(request: Request) -> int:
    """Count a request's words. Where a script has no spaces, two characters are a word."""
    return sum(len(_UNSPACED.sub(" x ", m.content).split()) for m in request.messages)
