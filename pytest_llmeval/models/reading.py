"""Reading a given reply token by token, for its log-probabilities."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.errors import ModelError
from pytest_llmeval.exchange import Reply


class Reading:
    def __init__(self, tokens: list[int]) -> None:
        self._tokens = tokens
        self._logprobs: list[float] = []

    def follow(self, logits: NDArray[np.float32]) -> int:
        """The reply's next token, whose probability under `logits` is noted."""
        token = self._tokens[len(self._logprobs)]
        shifted = logits - logits.max()
        logprob = float(shifted[token]) - math.log(np.exp(shifted).sum(dtype=np.float64))
        if not math.isfinite(logprob):
            raise ModelError("The model's logits are not numbers. Its weights may be damaged.")
        self._logprobs.append(round(logprob, 5))
        return token

    @property
    def reply(self) -> Reply | None:
        """`None` until all of it is read."""
        done = len(self._logprobs) == len(self._tokens)
        return Reply("", logprobs=tuple(self._logprobs)) if done else None
