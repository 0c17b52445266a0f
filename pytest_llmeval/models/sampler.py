"""Picks the next token from logits, or reads a given reply's log-probabilities from them."""

from __future__ import annotations

import math
import random
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Request
from pytest_llmeval.errors import ModelError

if TYPE_CHECKING:
    from pytest_llmeval.models.gguf.grammar import Grammar

DEFAULT_SEED = 0


class SampledToken(NamedTuple):
    token: int
    probability: float
    """As the model gave it, before `temperature` and `top_p`."""


class Sampler:
    """Serves one request, so that its draws do not depend on what else is in the batch."""

    def __init__(self, request: Request, grammar: Grammar | None = None) -> None:
        self._grammar = grammar
        params = request.params
        self._temperature = params.temperature or 0.0
        self._top_p = params.top_p or 1.0
        seed = DEFAULT_SEED if params.seed is None else params.seed
        # Without the prompt, all the cases of a suite would be lucky or unlucky together.
        self._random = random.Random(f"{seed} {request.sample} {request.prompt!a}")

    def choose(self, logits: NDArray[np.float32], *, thinking: bool = False) -> SampledToken:
        """Pick a token. While the model is `thinking`, the grammar waits."""
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise ModelError("The model's logits are not numbers. Its weights may be damaged.")
        shifted = logits - logits[best]
        token = self._draw(shifted) if self._temperature else best
        if self._grammar and not thinking:
            # Trying the whole vocabulary is slow, and most tokens fit as they are.
            if not self._grammar.allowed(np.array([token]))[0]:
                token = self._among(self._grammar.allowed(np.arange(len(logits))), shifted)
            self._grammar.accept(token)
        weights = np.exp(shifted, out=shifted)
        return SampledToken(token, float(weights[token] / weights.sum()))

    def _among(self, allowed: NDArray[np.bool_], logits: NDArray[np.float32]) -> int:
        tokens = np.flatnonzero(allowed & np.isfinite(logits))
        if not len(tokens):
            raise ModelError("The model has no token that would keep its reply to the JSON Schema.")
        shifted = logits[tokens] - logits[tokens].max()
        return int(tokens[self._draw(shifted) if self._temperature else shifted.argmax()])

    def _draw(self, shifted: NDArray[np.float32]) -> int:
        with np.errstate(over="ignore"):
            weights = np.exp(shifted.astype(np.float64) / self._temperature)
        probabilities = weights / weights.sum()
        # Tokens below this bound cannot together reach the nucleus, so they need no sorting.
        tokens = np.flatnonzero(probabilities > (1 - self._top_p) / (2 * len(probabilities)))
        if self._top_p < 1:
            tokens = tokens[np.argsort(-probabilities[tokens], kind="stable")]
            tokens = tokens[: np.searchsorted(probabilities[tokens].cumsum(), self._top_p) + 1]
        totals = probabilities[tokens].cumsum()
        return int(tokens[np.searchsorted(totals, self._random.random() * totals[-1])])


class LogprobReader:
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
