"""One request to a local model, on its way to a reply. An engine feeds it logits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from pytest_llmeval.core.reasoning import split_reasoning
from pytest_llmeval.core.reply import Computation, Reply, Usage
from pytest_llmeval.core.request import Request
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.errors import ContextOverflowError, ModelError
from pytest_llmeval.models.local.chat_template import ChatTemplate, Prompt, Tokenizer
from pytest_llmeval.models.local.model import RepeatedRequest
from pytest_llmeval.models.local.revision import ENGINE_REVISION
from pytest_llmeval.models.local.sampler import Sampler, logprob
from pytest_llmeval.models.local.tool_calls import with_calls

if TYPE_CHECKING:
    from pytest_llmeval.models.local.gguf.grammar import Grammar

THOUGHT_TOKENS = 4096
"""How long a model may think, unless its `max_tokens` is more."""

_NEXT = "X"


class Completion(ABC):
    def __init__(self, prompt: Prompt, most_tokens: int) -> None:
        self.prompt = prompt.tokens
        self.is_read = False
        self.tokens: list[int] = []
        """Those of the reply so far."""
        self.earlier: list[list[int]] = []
        """Answers that the reply is likely to resemble."""
        self.most_tokens = most_tokens
        self.room_needed = len(self.prompt) + most_tokens

    @property
    def last_token(self) -> int:
        """The token that the model has yet to read."""
        return (self.tokens or self.prompt)[-1]

    @property
    def last_position(self) -> int:
        return len(self.prompt) + len(self.tokens) - 1

    @abstractmethod
    def advance(self, logits: NDArray[np.float32]) -> Reply | None:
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
        grammar: Grammar | None = None,
    ) -> None:
        thought_tokens = max(THOUGHT_TOKENS, max_tokens) if prompt.thinks else 0
        super().__init__(prompt, min(thought_tokens + max_tokens, n_ctx - len(prompt.tokens)))
        self._request = request
        self._source = prompt
        self._max_tokens = max_tokens
        self._n_ctx = n_ctx
        self._vocabulary = vocabulary
        self._sampler = Sampler(request, grammar)
        self._grammar_waits = bool(grammar and prompt.opened)
        self._stops = request.params.stop or ()
        self._text = prompt.opened
        self._thought_tokens = 0
        self._probabilities: list[float] = []

    def advance(self, logits: NDArray[np.float32]) -> Reply | None:
        self._grammar_waits = self._grammar_waits and _is_thinking(self._text)
        token, probability = self._sampler.choose(logits, thinking=self._grammar_waits)
        if self._vocabulary.ends_reply(token):
            return self._reply(self._spelt(final=True), "stop")
        self.tokens.append(token)
        self._probabilities.append(probability)
        searched, self._text = len(self._text), self._spelt(final=False)
        if (end := _stop_position(self._text, self._stops, searched)) is not None:
            return self._reply(self._text[:end], "stop")
        if self._text and not split_reasoning(self._text).answer:
            self._thought_tokens = len(self.tokens)
        answer_tokens = len(self.tokens) - self._thought_tokens
        if answer_tokens < self._max_tokens and len(self.tokens) < self.most_tokens:
            return None
        if not answer_tokens:
            raise self._thought_too_long()
        reply = self._reply(self._text, "length")
        # The context, or the room that the thoughts left, may end it before `max_tokens` does.
        return structs.replace(reply, cut_by_default=answer_tokens < self._max_tokens)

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

    def _reply(self, text: str, stop_reason: str) -> Reply:
        count = len(self.tokens)
        changed_in = 2 if any(stop in text for stop in self._stops) else 1
        reply = Reply(
            text,
            stop_reason,
            Usage(len(self.prompt), count),
            confidence=round(sum(self._probabilities) / count, 4) if count else None,
            computation=Computation(ENGINE_REVISION, max(changed_in, self._source.changed_in)),
        )
        return with_calls(reply, self._request.tools)


class GivenReply(Completion):
    """Follows a reply that is given, and notes the log-probability of each token."""

    def __init__(self, prompt: Prompt, given: list[int]) -> None:
        super().__init__(prompt, len(given))
        self._given = given
        self.earlier = [given]
        self._logprobs: list[float] = []

    def advance(self, logits: NDArray[np.float32]) -> Reply | None:
        self.tokens.append(self._given[len(self.tokens)])
        self._logprobs.append(logprob(logits, [self.last_token]))
        done = len(self.tokens) == len(self._given)
        return Reply("", logprobs=tuple(self._logprobs)) if done else None


class FirstWords(Completion):
    """Writes nothing, and tells how likely the reply is to begin with each of some words."""

    def __init__(self, prompt: Prompt, spellings: Sequence[list[int]]) -> None:
        super().__init__(prompt, 1)
        self._spellings = spellings

    def advance(self, logits: NDArray[np.float32]) -> Reply:
        logprobs = tuple(logprob(logits, tokens) for tokens in self._spellings)
        return Reply("", usage=Usage(len(self.prompt), 0), logprobs=logprobs)


def completion_of(
    request: Request,
    template: ChatTemplate,
    settings: LocalSettings,
    trained_context: int,
    grammar_of: Callable[[str], Grammar] | None = None,
) -> Completion:
    """Raises `ModelError` for a request that the model cannot take."""
    prompt, given = template.prompt(request), template.reply_tokens(request.given_reply or "")
    n_ctx = min(settings.n_ctx, trained_context)
    _require_room(len(prompt.tokens) + len(given), n_ctx, trained_context)
    if request.first_words:
        return FirstWords(prompt, _first_tokens(request.first_words, template))
    if given:
        return GivenReply(prompt, given)
    grammar = grammar_of(request.json_schema) if grammar_of and request.json_schema else None
    max_tokens = request.params.max_tokens or settings.max_tokens
    generation = Generation(request, prompt, max_tokens, n_ctx, template.vocabulary, grammar)
    if isinstance(request, RepeatedRequest):
        generation.earlier = list(map(template.reply_tokens, request.earlier))
    return generation


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens two prompts begin with alike."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(first), len(second)))


def _first_tokens(words: Sequence[str], template: ChatTemplate) -> list[list[int]]:
    """For each word, the tokens that spell it in any letter case, or else its first token."""
    # Some tokenizers put a space before a text's first word, but not before a line's.
    skipped = len(template.reply_tokens("\n"))
    found = []
    for word in words:
        forms = (word, word.lower(), word.upper(), word.capitalize())
        lines = (f"\n{space}{form}" for space in ("", " ") for form in forms)
        spellings = [template.reply_tokens(line)[skipped:] for line in lines]
        whole = {tokens[0] for tokens in spellings if len(tokens) == 1}
        found.append(sorted(whole) or spellings[0][:1])
    if not all(found) or len(set().union(*found)) < sum(map(len, found)):
        raise ModelError(f"This model's first token does not tell {', '.join(words)} apart.")
    return found


def _require_room(tokens: int, limit: int, trained: int) -> None:
    if tokens < limit:
        return
    fix = (
        f"Raise n_ctx under [tool.llmeval.local]; this model takes up to {trained}."
        if tokens < trained
        else f"Shorten it, or use another model: this one was trained on {trained}."
    )
    raise ContextOverflowError(
        f"The prompt has {tokens} tokens, and the context holds {limit}"
        f" for prompt and reply together. {fix}"
    )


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
        starts += [start] if start >= 0 else []
    return min(starts, default=None)


def _stop_counts(text: str, start: int, stop: str) -> bool:
    before = text[:start]
    if _is_thinking(before) or _is_thinking(text):
        return False
    # The blank line that follows the reasoning is not yet the answer.
    return not (stop.isspace() and before.strip() and not split_reasoning(before).answer)
