"""One request on its way to a reply."""

from __future__ import annotations

import codecs
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.core.reply import Reply, Usage
from pytest_llmeval.core.request import Request
from pytest_llmeval.models.chat_template import Prompt
from pytest_llmeval.models.sampler import LogprobReader, Sampler
from pytest_llmeval.models.stopping import is_thinking, stop_position

if TYPE_CHECKING:
    from pytest_llmeval.models.gguf.grammar import Grammar
    from pytest_llmeval.models.gguf.native import Vocabulary


class Completion:
    def __init__(
        self,
        index: int,
        request: Request,
        prompt: Prompt,
        max_tokens: int,
        vocabulary: Vocabulary,
        grammar: Grammar | None = None,
    ) -> None:
        self.index = index
        self.prompt = prompt.tokens
        self.amended = prompt.amended
        """Whether revision 1 of the engine would have treated the request differently."""
        self.room_needed = len(self.prompt) + max_tokens
        self.last_token = self.prompt[-1]
        """The token that the model has yet to read."""
        self.last_position = len(self.prompt) - 1
        self._max_tokens = max_tokens
        self._vocabulary = vocabulary
        self._sampler = Sampler(request, grammar)
        self._grammar_waits = bool(grammar and prompt.opened)
        self._stops = request.params.stop or ()
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        # Without the tag that the template wrote, the thoughts would pass for the answer.
        self._text = prompt.opened
        self._probabilities: list[float] = []

    def advance(self, logits: NDArray[np.float32]) -> Reply | None:
        """Add the next token, and return the reply if that ends it."""
        self._grammar_waits = self._grammar_waits and is_thinking(self._text)
        token, probability = self._sampler.choose(logits, thinking=self._grammar_waits)
        if self._vocabulary.ends_reply(token):
            return self._reply(self._text + self._decoder.decode(b"", final=True), "stop")
        self.last_token, self.last_position = token, self.last_position + 1
        self._probabilities.append(probability)
        searched = len(self._text)
        self._text += self._decoder.decode(self._vocabulary.piece(token))
        if (end := stop_position(self._text, self._stops, searched)) is not None:
            return self._reply(self._text[:end], "stop")
        # The decoder keeps back a character that the length limit cuts in two.
        full = len(self._probabilities) == self._max_tokens
        return self._reply(self._text, "length") if full else None

    def _reply(self, text: str, stop_reason: str) -> Reply:
        count = len(self._probabilities)
        self.amended |= any(stop in text for stop in self._stops)
        return Reply(
            text,
            stop_reason,
            Usage(input_tokens=len(self.prompt), output_tokens=count),
            confidence=round(sum(self._probabilities) / count, 4) if count else None,
        )


class GivenCompletion(Completion):
    """Follows a given reply, in the same batches as those that are generated."""

    def __init__(
        self,
        index: int,
        request: Request,
        prompt: Prompt,
        given: list[int],
        vocabulary: Vocabulary,
    ) -> None:
        super().__init__(index, request, prompt, len(given), vocabulary)
        self._reading = LogprobReader(given)

    def advance(self, logits: NDArray[np.float32]) -> Reply | None:
        self.last_token, self.last_position = self._reading.follow(logits), self.last_position + 1
        return self._reading.reply
