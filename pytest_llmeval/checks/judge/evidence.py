"""An agent's tool calls and written files, cut to the length that the judge is shown."""

from __future__ import annotations

import json
from collections.abc import Sequence

from msgspec import Struct

from pytest_llmeval.core.case import Answer
from pytest_llmeval.core.reply import Reply, WrittenFile
from pytest_llmeval.core.request import Image, ToolCall

MOST_CALLS = 40
MOST_CHARACTERS = 8000
"""Of all arguments and outcomes together."""

_LONGEST_NAME = 80


def shown_calls(answer: Answer) -> str:
    """Write the tool calls a line each. If there are too many, leave out those in the middle."""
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


MOST_FILE_CHARACTERS = 16_000
"""Of all texts together."""
MOST_IMAGES = 8
MOST_IMAGE_BYTES = 3_750_000
"""Anthropic takes 5 MB of base64."""


class ShownFiles(Struct, frozen=True):
    text: str
    images: tuple[Image, ...]
    unseen: tuple[str, ...]
    """The files of which the judge is told only the name."""


def shown_files(reply: Reply, *, sees: bool) -> ShownFiles:
    room = fair_share([len(file.text or "") for file in reply.files], MOST_FILE_CHARACTERS)
    entries: list[str] = []
    images: list[Image] = []
    unseen: list[str] = []
    for file in reply.files:
        heading = f"{json.dumps(file.path, ensure_ascii=False)}, {file.size} bytes"
        if file.text is not None:
            # Indented, so that no text can pass for another file.
            entries.append("\n  ".join([f"{heading}:", *cut(file.text, room).splitlines()]))
        elif file.image and sees and _has_room(file, images):
            images.append(file.image)
            entries.append(f"{heading}: attached as image {len(images)}")
        else:
            unseen.append(file.path)
            entries.append(f"{heading}: {'an image that ' if file.image else ''}is not shown")
    if reply.more_files:
        entries.append("[more files left out]")
    return ShownFiles("\n".join(entries), tuple(images), tuple(unseen))


def _has_room(file: WrittenFile, images: Sequence[Image]) -> bool:
    return len(images) < MOST_IMAGES and file.size <= MOST_IMAGE_BYTES
