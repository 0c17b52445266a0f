"""Estimates how long the rest of a plan will take, from the tokens that it holds."""

from collections.abc import Sequence

from pytest_llmeval.core.request import Request
from pytest_llmeval.models.local.model import USUAL_REPLY_TOKENS

_CHARACTERS_PER_TOKEN = 4


class TimeLeft:
    """Follows the batches of a plan. A job is the place of a request in it."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self._tokens = []
        read: set[str] = set()  # A system prompt that many share is read once.
        for request in requests:
            texts = {message.content for message in request.messages} - read
            read |= texts
            reply = min(request.params.max_tokens or USUAL_REPLY_TOKENS, USUAL_REPLY_TOKENS)
            self._tokens.append(sum(map(len, texts)) / _CHARACTERS_PER_TOKEN + reply)
        self._unseen = set(range(len(requests)))
        self._total = sum(self._tokens)
        self._seen = self._worked = self._batch = 0.0
        self._seconds = self._batch_seconds = 0.0

    def begin(self, jobs: Sequence[int], waiting: Sequence[int]) -> None:
        """Note the next batch: those of `jobs` that are `waiting` for a model."""
        self._worked += self._batch
        self._seconds += self._batch_seconds
        self._batch = sum(self._tokens[job] for job in waiting)
        self._seen += sum(self._tokens[job] for job in self._unseen.intersection(jobs))
        self._unseen.difference_update(jobs)

    def after(self, share: float, seconds: float) -> float | None:
        """The seconds that are left, if that `share` of the batch took so many."""
        self._batch_seconds = seconds
        worked = self._worked + share * self._batch
        if not worked:
            return None
        # Cached cases need no batch, and judged ones need several. The rest will be as these.
        unseen = (self._total - self._seen) * (self._worked + self._batch) / self._seen
        return (self._seconds + seconds) * ((1 - share) * self._batch + unseen) / worked
