"""An agent's tool calls as the judge is shown them: a line each, and of bounded length."""

from __future__ import annotations

import json
from collections.abc import Sequence

from pytest_llmeval.case import Answer
from pytest_llmeval.exchange import ToolCall

MOST_CALLS = 40
MOST_CHARACTERS = 8000
"""Of all arguments and outcomes together."""

_LONGEST_NAME = 80


def shown_calls(answer: Answer) -> str:
    """Empty if there are none. Of too many, those in the middle are left out."""
    replies = [exchange.reply for exchange in answer.exchanges] or [answer.reply]
    calls = [(turn, call) for turn, reply in enumerate(replies, 1) for call in reply.tool_calls]
    half, left_out = MOST_CALLS // 2, len(calls) - MOST_CALLS
    if left_out > 0:
        calls = calls[:half] + calls[-half:]
    room = fair_share([len(text) for _, call in calls for text in _texts(call)], MOST_CHARACTERS)
    lines = []
    for turn, call in calls:
        arguments, outcome = (cut(text, room) for text in _texts(call))
        lines.append(
            f"turn {turn} of {len(replies)}: {_json(call.name[:_LONGEST_NAME])} with {arguments}"
            f" {'returned' if call.error is None else 'failed with'} {outcome}"
        )
    if left_out > 0:
        lines.insert(half, f"[{left_out} calls left out]")
    return "\n".join(lines)


def _texts(call: ToolCall) -> tuple[str, str]:
    return _json(call.arguments), _json(call.result if call.error is None else call.error)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def fair_share(lengths: Sequence[int], most: int) -> int:
    """The length to cut at. What short texts do not need goes to the long ones."""
    left = most
    for done, length in enumerate(sorted(lengths)):
        if length > (share := left // (len(lengths) - done)):
            return share
        left -= length
    return most


def cut(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[:room]}[{len(text) - room} characters left out]"
