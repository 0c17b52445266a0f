"""Where servers of one protocol differ. Each difference is learnt from the server's own error.

A list of model names would be out of date within months, and would miss every gateway.
"""

import enum
import re
from collections.abc import Iterator


class Quirk(enum.Enum):
    """Its value matches the error that reveals it. They are tried in this order."""

    TOOLS_NEED_RESPONSES = r"tools?\b.*(/responses|responses api|not supported.*chat.completions)"
    NEEDS_RESPONSES = r"(only supported in|use( the)?) /?(v1/responses|responses api)"
    NEWER_LENGTH_NAME = r"unsupported.*max_completion_tokens"
    THINKS_BY_BUDGET = r"adaptive|\beffort\b"
    REFUSES_REASONING_OFF = r"reasoning|thinking"
    REFUSES_SCHEMAS = (
        r"(response|output|text)[ _.]?(format|config)|structured.output|schema|grammar"
    )


Quirks = frozenset[Quirk]

_BAD_REQUEST = (400, 422, 501)


def quirks_behind(status: int, body: bytes) -> Iterator[Quirk]:
    """Find the quirks that could explain an error."""
    said = body[:4000].decode(errors="replace")
    for quirk in Quirk:
        could_be = status in _BAD_REQUEST or (status == 404 and quirk is Quirk.NEEDS_RESPONSES)
        if could_be and re.search(quirk.value, said, re.IGNORECASE):
            yield quirk
