"""What any judge is shown: the conversation, the answer, and its tool calls, passages and files."""

import json
from collections.abc import Sequence

from msgspec import Struct, structs

from pytest_llmeval.core.check import Answer
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.reply import Passage, Reply, Step
from pytest_llmeval.core.request import Image, Request, ToolCall

MOST_CALLS = 40
MOST_IMAGES = 8
MOST_IMAGE_BYTES = 3_750_000
"""Anthropic takes 5 MB of base64."""
# Each is for all of its kind together.
MOST_CALL_CHARACTERS = 8000
MOST_PASSAGE_CHARACTERS = 20_000
MOST_FILE_CHARACTERS = 16_000

_LONGEST_NAME = 80
_LONGEST_SOURCE = 300


class ShownFiles(Struct, frozen=True):
    text: str
    images: tuple[Image, ...]
    unseen: tuple[str, ...]
    """The files of which the judge is told only the name."""


def ask(
    answer: Answer, judge: Model, requests: Sequence[Request], unseen: tuple[str, ...]
) -> list[Reply]:
    """Ask the judge, and note the cost at once: an unreadable reply is paid for too."""
    replies = judge.answer_all(requests) if requests else []
    for reply in replies:
        name, took = reply.model or judge.name, reply.latency_ms or 0.0
        answer.judging.append(
            Step("judge", name, reply.usage, reply.cost, took, reply.cached, unseen=unseen)
        )
    return replies


def material_of(
    answer: Answer, judge: Model, pair: dict[str, str] | None
) -> tuple[dict[str, str], ShownFiles]:
    """Give the texts that a judge is shown, by their titles, and the files among them."""
    answers = pair or {"ANSWER": answer.text}
    if pair:  # Calls, passages and files belong to one of the two, and would give it away.
        answer = structs.replace(answer, reply=Reply(""), exchanges=())
    files = _shown_files(answer.reply, sees=judge.supports_images)
    # Further lines are indented, so that no message can pass for one from the user.
    said = (f"{m.role}: " + "\n  ".join(m.content.splitlines()) for m in answer.case.messages)
    material = {"CONVERSATION": "\n".join(said)}
    if calls := _shown_calls(answer):
        material["TOOL_CALLS"] = calls
    if answer.passages:
        material["PASSAGES"] = _shown_passages(answer.passages)
    if files.text:
        material["FILES_WRITTEN"] = files.text
    if answer.case.targets:
        material["REFERENCE_ANSWERS"] = "\n".join(answer.case.targets)
    return material | answers, files


def _shown_calls(answer: Answer) -> str:
    """Write the tool calls a line each. If there are too many, leave out those in the middle."""
    replies = answer.replies
    calls = [(turn, call) for turn, r in enumerate(replies, 1) for call in r.tool_calls or ()]
    half, left_out = MOST_CALLS // 2, len(calls) - MOST_CALLS
    if left_out > 0:
        calls = calls[:half] + calls[-half:]
    lengths = [len(text) for _, call in calls for text in _texts(call)]
    room = _fair_share(lengths, MOST_CALL_CHARACTERS)
    lines = []
    for turn, call in calls:
        arguments, outcome = (_cut(text, room) for text in _texts(call))
        lines.append(
            f"turn {turn} of {len(replies)}: {_json(call.name[:_LONGEST_NAME])} with {arguments}"
            f" {'returned' if call.error is None else 'failed with'} {outcome}"
        )
    if left_out > 0:
        lines.insert(half, f"[{left_out} calls left out]")
    return "\n".join(lines)


def _texts(call: ToolCall) -> tuple[str, str]:
    return _json(call.arguments), _json(call.result if call.error is None else call.error)


def _shown_passages(passages: Sequence[Passage]) -> str:
    """Write each passage under its source. Its lines are indented, so none passes for another."""
    room = _fair_share([len(passage.text) for passage in passages], MOST_PASSAGE_CHARACTERS)
    entries = []
    for number, passage in enumerate(passages, 1):
        source = f", from {_json(_cut(passage.source, _LONGEST_SOURCE))}" if passage.source else ""
        lines = _cut(passage.text, room).splitlines() or ["[its text is not known]"]
        entries.append("\n  ".join([f"passage {number}{source}:", *lines]))
    return "\n".join(entries)


def _shown_files(reply: Reply, *, sees: bool) -> ShownFiles:
    room = _fair_share([len(file.text or "") for file in reply.files], MOST_FILE_CHARACTERS)
    entries: list[str] = []
    images: list[Image] = []
    unseen: list[str] = []
    for file in reply.files:
        heading = f"{_json(file.path)}, {file.size} bytes"
        if file.text is not None:
            # Indented, so that no text can pass for another file.
            entries.append("\n  ".join([f"{heading}:", *_cut(file.text, room).splitlines()]))
        elif file.image and sees and len(images) < MOST_IMAGES and file.size <= MOST_IMAGE_BYTES:
            images.append(file.image)
            entries.append(f"{heading}: attached as image {len(images)}")
        else:
            unseen.append(file.path)
            entries.append(f"{heading}: {'an image that ' if file.image else ''}is not shown")
    if reply.more_files:
        entries.append("[more files left out]")
    return ShownFiles("\n".join(entries), tuple(images), tuple(unseen))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _fair_share(lengths: Sequence[int], most: int) -> int:
    """The length to cut at. What short texts do not need goes to the long ones."""
    left = most
    for done, length in enumerate(sorted(lengths)):
        share = left // (len(lengths) - done)
        if length > share:
            return share
        left -= length
    return most


def _cut(text: str, room: int) -> str:
    return text if len(text) <= room else f"{text[:room]}[{len(text) - room} characters left out]"
