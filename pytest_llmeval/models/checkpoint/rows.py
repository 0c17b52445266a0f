"""One row of a batch, on its way to a reply."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.core.reply import Reply, Usage
from pytest_llmeval.core.request import Request
from pytest_llmeval.errors import ModelError
from pytest_llmeval.models.sampler import LogprobReader, Sampler


class Row:
    """One request of a batch.

    It keeps its own tokens, so neither padding nor a longer neighbour can reach its reply.
    """

    def __init__(
        self,
        request: Request,
        prompt: list[int],
        given: list[int],
        max_tokens: int,
        tokenizer: Any,
        endings: Collection[int],
    ) -> None:
        self.prompt = prompt
        self.max_tokens = len(given) or max_tokens
        self.outcome: Reply | ModelError | None = None
        self._reading = LogprobReader(given) if given else None
        self._sampler = Sampler(request)
        self._stops = request.params.stop or ()
        self._tokenizer = tokenizer
        self._endings = endings
        self._tokens: list[int] = []
        self._probabilities: list[float] = []

    def next_token(self, logits: NDArray[np.float32]) -> int | None:
        """Choose the next token, or give `None` once the row has its outcome."""
        if self.outcome is not None:
            return None
        try:
            if self._reading is None:
                return self._generate(logits)
            token, self.outcome = self._reading.follow(logits), self._reading.reply
        except ModelError as error:
            self.outcome = error
            return None
        return token

    def _generate(self, logits: NDArray[np.float32]) -> int:
        token, probability = self._sampler.choose(logits)
        if token in self._endings:
            self._end(self._text(), "stop")
            return token
        self._tokens.append(token)
        self._probabilities.append(probability)
        text = self._text() if self._stops else ""
        if starts := [start for stop in self._stops if (start := text.find(stop)) >= 0]:
            self._end(text[: min(starts)], "stop")
        elif len(self._tokens) == self.max_tokens:
            self._end(self._text().removesuffix("\ufffd"), "length")
        return token

    def _text(self) -> str:
        return str(self._tokenizer.decode(self._tokens, clean_up_tokenization_spaces=False))

    def _end(self, text: str, stop_reason: str) -> None:
        count = len(self._tokens)
        # Some templates write `<think>` themselves; without it, thoughts pass for the answer.
        opened = self._tokenizer.decode(self.prompt[-10:]).rstrip().endswith("<think>")
        self.outcome = Reply(
            "<think>" * opened + text,
            stop_reason,
            Usage(len(self.prompt), count),
            confidence=round(sum(self._probabilities) / count, 4) if count else None,
        )
