"""Finds where a `stop` string ends a local model's reply. Its reasoning is passed over."""

from collections.abc import Sequence

from pytest_llmeval.core.reasoning import split_reasoning

_NEXT = "X"


def is_thinking(text: str) -> bool:
    """Whether what comes next after `text` would be reasoning."""
    return not split_reasoning(text + _NEXT).answer.endswith(_NEXT)


def stop_position(text: str, stops: Sequence[str], searched: int) -> int | None:
    """Where the first stop starts, of those that end after the first `searched` characters."""
    starts = []
    for stop in stops:
        start = text.find(stop, max(0, searched - len(stop) + 1))
        while start >= 0 and not _counts(text, start, stop):
            start = text.find(stop, start + 1)
        starts += [start] if start >= 0 else []
    return min(starts, default=None)


def _counts(text: str, start: int, stop: str) -> bool:
    before = text[:start]
    if is_thinking(before) or is_thinking(text):
        return False
    # The blank line that follows the reasoning is not yet the answer.
    return not (stop.isspace() and before.strip() and not split_reasoning(before).answer)
