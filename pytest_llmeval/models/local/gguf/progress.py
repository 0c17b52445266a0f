"""How far a batch has got. Its replies end late and together, so their count says little."""

from collections.abc import Sequence

from pytest_llmeval.models.local.completion import Completion, shared_length
from pytest_llmeval.models.local.model import USUAL_REPLY_TOKENS

_USUAL_REPLIES = 8
"""How many replies of the usual length are counted in, until the batch's own say more."""


class BatchProgress:
    def __init__(self, completions: Sequence[Completion]) -> None:
        self.ended: set[Completion] = set()
        self._to_read: dict[Completion, int] = {}
        before: list[int] = []
        for completion in sorted(completions, key=lambda completion: completion.prompt):
            prompt = completion.prompt
            self._to_read[completion], before = len(prompt) - shared_length(before, prompt), prompt

    @property
    def share_done(self) -> float:
        """Of all the tokens to read and write."""
        written = sum(len(completion.tokens) for completion in self._to_read)
        usual = (written + USUAL_REPLY_TOKENS * _USUAL_REPLIES) / (len(self.ended) + _USUAL_REPLIES)
        read = sum(count for completion, count in self._to_read.items() if completion.is_read)
        to_write = sum(_left(each, usual) for each in self._to_read if each not in self.ended)
        return (read + written) / (sum(self._to_read.values()) + written + to_write or 1)


def _left(completion: Completion, usual: float) -> float:
    """The tokens that a reply has yet to write: up to its length last time, or else `usual`."""
    said, last_time = len(completion.tokens), len(next(iter(completion.earlier), ()))
    return min(last_time + 1 - said if said < last_time else usual, completion.most_tokens - said)
