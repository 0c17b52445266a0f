"""What a program wrote, as the judge is shown them: text of bounded length, and images."""

from __future__ import annotations

import json
from collections.abc import Sequence

from msgspec import Struct

from pytest_llmeval.checks.judge.trace import cut, fair_share
from pytest_llmeval.exchange import Image, Reply, WrittenFile

MOST_CHARACTERS = 16_000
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
    room = fair_share([len(file.text or "") for file in reply.files], MOST_CHARACTERS)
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
