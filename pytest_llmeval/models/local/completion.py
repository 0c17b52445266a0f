"""One request to a local model, on its way to a reply. An engine feeds it logits."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.core.reasoning import split_reasoning
from pytest_llmeval.core.reply import Reply, Usage
from pytest_llmeval.core.request import Request
from pytest_llmeval.errors import ModelError
from pytest_llmeval.models.local.chat_template import Prompt, Tokenizer
from pytest_llmeval.models.local.tool_calls import with_calls

Logits = NDArray[np.float32]

THOUGHT_TOKENS = 4096
"""How long a model may think, unless its `max_tokens` is more."""

_NEXT = "X"
_NOT_NUMBERS = "The model's logits are not numbers. Its weights may be damaged."


class Constraint(Protocol):
    """Holds a reply to a form."""

    def allowed(self, tokens: NDArray[np.int64]) -> NDArray[np.bool_]: ...

    def accept(self, token: int) -> None: ...


class Completion(ABC):
    def __init__(self, prompt: Prompt, most_tokens: int) -> None:
        self.prompt = prompt.tokens
        self.tokens: list[int] = []
        """Those of the reply so far."""
        self.earlier: list[list[int]] = []
        """Answers that the reply is likely to resemble."""
        self.most_tokens = most_tokens
        self.room_needed = len(self.prompt) + most_tokens
        self.changed_in = prompt.changed_in
        self.is_started = False
        self.is_read = False
        """The engine sets these two, as it begins and ends reading the prompt."""
        self.seconds = 0.0
        self.outcome: Reply | ModelError | None = None

    @property
    def last_token(self) -> int:
        """The token that the model has yet to read."""
        return (self.tokens or self.prompt)[-1]

    @property
    def last_position(self) -> int:
        return len(self.prompt) + len(self.tokens) - 1

    def tokens_left(self, usual: float) -> float:
        """Expect the reply to be as long as last time, or else to take `usual` more tokens."""
        said = len(self.tokens)
        last_time = len(self.earlier[0]) if self.earlier else 0
        expected = last_time + 1 - said if said < last_time else usual
        return min(expected, self.most_tokens - said)

    def feed(self, logits: Logits) -> None:
        """Take the logits that follow `last_token`. They may give it its `outcome`."""
        try:
            self.outcome = self.advance(logits)
        except ModelError as error:
            self.outcome = error

    @abstractmethod
    def advance(self, logits: Logits) -> Reply | None:
        """Add the next token, and return the reply if that ends it. It may raise `ModelError`."""


class Generation(Completion):
    """Writes a reply. Its thoughts do not count towards `max_tokens`."""

    def __init__(
        self,
        request: Request,
        prompt: Prompt,
        max_tokens: int,
        n_ctx: int,
        vocabulary: Tokenizer,
        constraint: Constraint | None = None,
    ) -> None:
        thought_tokens = max(THOUGHT_TOKENS, max_tokens) if prompt.thinks else 0
        super().__init__(prompt, min(thought_tokens + max_tokens, n_ctx - len(prompt.tokens)))
        self._request = request
        self._source = prompt
        self._max_tokens = max_tokens
        self._n_ctx = n_ctx
        self._vocabulary = vocabulary
        self._sampler = Sampler(request, constraint)
        self._constraint_waits = bool(constraint and prompt.opened)
        self._stops = request.params.stop or ()
        self._text = prompt.opened
        self._thought_tokens = 0
        self._probabilities: list[float] = []

    def advance(self, logits: Logits) -> Reply | None:
        self._constraint_waits = self._constraint_waits and _is_thinking(self._text)
        token, probability = self._sampler.choose(logits, thinking=self._constraint_waits)
        if self._vocabulary.ends_reply(token):
            return self._reply(self._spelt(final=True), "stop")
        self.tokens.append(token)
        self._probabilities.append(probability)
        searched = len(self._text)
        self._text = self._spelt(final=False)
        end = _stop_position(self._text, self._stops, searched)
        if end is not None:
            return self._reply(self._text[:end], "stop")
        if self._text and not split_reasoning(self._text).answer:
            self._thought_tokens = len(self.tokens)
        answer_tokens = len(self.tokens) - self._thought_tokens
        if answer_tokens < self._max_tokens and len(self.tokens) < self.most_tokens:
            return None
        if not answer_tokens:
            raise self._thought_too_long()
        # The context, or the room that the thoughts left, may end it before `max_tokens` does.
        return self._reply(self._text, "length", cut_early=answer_tokens < self._max_tokens)

    def _spelt(self, *, final: bool) -> str:
        # Without the tag that the template wrote, the thoughts would pass for the answer.
        return self._source.opened + self._vocabulary.text(self.tokens, final=final)

    def _thought_too_long(self) -> ModelError:
        if self.room_needed == self._n_ctx:
            fix = "Raise n_ctx under [tool.llmeval.local]"
        elif self._source.thinks:
            fix = f"Set max_tokens above {THOUGHT_TOKENS}, which its thoughts then get too"
        else:
            fix = "It thinks unasked. Set params.reasoning to high, which makes room for that"
        return ModelError(
            f"The model was still thinking after {len(self.tokens)} tokens, so there is no answer"
            f" to check. {fix}."
        )

    def _reply(self, text: str, stop_reason: str, *, cut_early: bool = False) -> Reply:
        if any(stop in text for stop in self._stops):  # Revision 1 stopped in the thoughts too.
            self.changed_in = max(self.changed_in, 2)
        count = len(self.tokens)
        reply = Reply(
            text,
            stop_reason,
            Usage(len(self.prompt), count),
            confidence=round(sum(self._probabilities) / count, 4) if count else None,
            cut_by_default=cut_early,
        )
        return with_calls(reply, self._request.tools)


class GivenReply(Completion):
    """Follows a reply that is given, and notes the log-probability of each token."""

    def __init__(self, prompt: Prompt, given: list[int]) -> None:
        super().__init__(prompt, len(given))
        self._given = given
        self.earlier = [given]
        self._logprobs: list[float] = []

    def advance(self, logits: Logits) -> Reply | None:
        self.tokens.append(self._given[len(self.tokens)])
        self._logprobs.append(_logprob(logits, [self.last_token]))
        done = len(self.tokens) == len(self._given)
        return Reply("", logprobs=tuple(self._logprobs)) if done else None


class FirstWords(Completion):
    """Writes nothing, and tells how likely the reply is to begin with each of some words."""

    def __init__(self, prompt: Prompt, spellings: Sequence[list[int]]) -> None:
        super().__init__(prompt, 1)
        self._spellings = spellings

    def advance(self, logits: Logits) -> Reply:
        logprobs = tuple(_logprob(logits, tokens) for tokens in self._spellings)
        return Reply("", usage=Usage(len(self.prompt), 0), logprobs=logprobs)


class Sampler:
    """Serves one request, so that its draws do not depend on what else is in the batch."""

    def __init__(self, request: Request, constraint: Constraint | None = None) -> None:
        self._constraint = constraint
        params = request.params
        self._temperature = params.temperature or 0.0
        self._top_p = params.top_p or 1.0
        # Without the prompt, all the cases of a suite would be lucky or unlucky together.
        self._random = random.Random(f"{params.seed or 0} {request.sample} {request.prompt!a}")

    def choose(self, logits: Logits, *, thinking: bool = False) -> tuple[int, float]:
        """Pick a token, and give its probability before `temperature` and `top_p`.

        While the model is `thinking`, the constraint waits.
        """
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise ModelError(_NOT_NUMBERS)
        shifted = logits - logits[best]
        token = self._draw(shifted) if self._temperature else best
        if self._constraint and not thinking:
            # Trying the whole vocabulary is slow, and most tokens fit as they are.
            if not self._constraint.allowed(np.array([token]))[0]:
                token = self._among(self._constraint.allowed(np.arange(len(logits))), shifted)
            self._constraint.accept(token)
        weights = np.exp(shifted, out=shifted)
        return token, float(weights[token] / weights.sum())

    def _among(self, allowed: NDArray[np.bool_], logits: Logits) -> int:
        tokens = np.flatnonzero(allowed & np.isfinite(logits))
        if not len(tokens):
            raise ModelError("The model has no token that would keep its reply to the JSON Schema.")
        shifted = logits[tokens] - logits[tokens].max()
        return int(tokens[self._draw(shifted) if self._temperature else shifted.argmax()])

    def _draw(self, shifted: Logits) -> int:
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


def _logprob(logits: Logits, tokens: Sequence[int]) -> float:
    """The natural log of the probability that one of `tokens` comes next."""
    shifted = logits - logits.max()
    chosen = float(np.logaddexp.reduce(shifted[list(tokens)]))
    result = chosen - math.log(np.exp(shifted).sum(dtype=np.float64))
    if not math.isfinite(result):
        raise ModelError(_NOT_NUMBERS)
    return round(result, 5)


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens two prompts begin with alike."""
    for place, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return place
    return min(len(first), len(second))


def _is_thinking(text: str) -> bool:
    """Whether what comes next after `text` would be reasoning."""
    return not split_reasoning(text + _NEXT).answer.endswith(_NEXT)


def _stop_position(text: str, stops: Sequence[str], searched: int) -> int | None:
    """Where the first stop starts, of those that end after the first `searched` characters."""
    starts = []
    for stop in stops:
        start = text.find(stop, max(0, searched - len(stop) + 1))
        while start >= 0 and not _stop_counts(text, start, stop):
            start = text.find(stop, start + 1)
        if start >= 0:
            starts.append(start)
    return min(starts, default=None)


def _stop_counts(text: str, start: int, stop: str) -> bool:
    before = text[:start]
    if _is_thinking(before) or _is_thinking(text):
        return False
    # The blank line that follows the reasoning is not yet the answer.
    return not (stop.isspace() and before.strip() and not split_reasoning(before).answer)
