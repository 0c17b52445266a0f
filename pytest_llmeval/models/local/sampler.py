"""Picks the next token from logits, or reads given tokens' log-probabilities from them."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.core.request import Request
from pytest_llmeval.errors import ModelError

if TYPE_CHECKING:
    from pytest_llmeval.models.local.gguf.grammar import Grammar

DEFAULT_SEED = 0

_NOT_NUMBERS = "The model's logits are not numbers. Its weights may be damaged."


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
            raise ModelError(_NOT_NUMBERS)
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


def logprob(logits: NDArray[np.float32], tokens: Sequence[int]) -> float:
    """The natural log of the probability that one of `tokens` comes next."""
    shifted = logits - logits.max()
    chosen = float(np.logaddexp.reduce(shifted[list(tokens)]))
    result = chosen - math.log(np.exp(shifted).sum(dtype=np.float64))
    if not math.isfinite(result):
        raise ModelError(_NOT_NUMBERS)
    return round(result, 5)
