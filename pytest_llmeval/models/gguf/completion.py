"""One request on its way to a reply."""

from __future__ import annotations

import codecs
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.core.reply import Reply, Usage
from pytest_llmeval.core.request import Request
from pytest_llmeval.models.sampler import LogprobReader, Sampler

if TYPE_CHECKING:
    from pytest_llmeval.models.gguf.grammar import Grammar
    from pytest_llmeval.models.gguf.native import Vocabulary


class Completion:
    def __init__(
        self,
        index: int,
        request: Request,
        prompt: list[int],
        max_tokens: int,
        vocabulary: Vocabulary,
        grammar: Grammar | None = None,
    ) -> None:
        self.index = index
        self.system = request.system
        self.prompt = prompt
        self.room_needed = len(prompt) + max_tokens
        self.last_token = prompt[-1]
        """The token that the model has yet to read."""
        self.last_position = len(prompt) - 1
        self._max_tokens = max_tokens
        self._vocabulary = vocabulary
        self._sampler = Sampler(request, grammar)
        self._may_think = grammar is None
        self._stops = [stop.encode(errors="surrogatepass") for stop in request.params.stop or ()]
        self._text = bytearray()
        self._probabilities: list[float] = []

    def advance(self, logits: NDArray[np.float32]) -> Reply | None:
        """Add the next token, and return the reply if that ends it."""
        token, probability = self._sampler.choose(logits)
        if self._vocabulary.ends_reply(token):
            return self._reply("stop")
        self.last_token, self.last_position = token, self.last_position + 1
        self._probabilities.append(probability)
        searched = len(self._text)
        self._text += self._vocabulary.piece(token)
        starts = [self._text.find(stop, max(0, searched - len(stop))) for stop in self._stops]
        if found := [start for start in starts if start >= 0]:
            del self._text[min(found) :]
            return self._reply("stop")
        return self._reply("length") if len(self._probabilities) == self._max_tokens else None

    def _reply(self, stop_reason: str) -> Reply:
        count = len(self._probabilities)
        # Left unfinished, the decoder drops a character that the length limit cut in two.
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        return Reply(
            self._opened_thought() + decoder.decode(self._text, final=stop_reason != "length"),
            stop_reason,
            Usage(input_tokens=len(self.prompt), output_tokens=count),
            confidence=round(sum(self._probabilities) / count, 4) if count else None,
        )

    def _opened_thought(self) -> str:
        """Give the `<think>` that the template wrote, or the thoughts would pass for the answer."""
        ending = b"".join(map(self._vocabulary.piece, self.prompt[-10:]))
        return "<think>" if self._may_think and ending.rstrip().endswith(b"<think>") else ""


class GivenCompletion(Completion):
    """Follows a given reply, in the same batches as those that are generated."""

    def __init__(
        self,
        index: int,
        request: Request,
        prompt: list[int],
        given: list[int],
        vocabulary: Vocabulary,
    ) -> None:
        super().__init__(index, request, prompt, len(given), vocabulary)
        self._reading = LogprobReader(given)

    def advance(self, logits: NDArray[np.float32]) -> Reply | None:
        self.last_token, self.last_position = self._reading.follow(logits), self.last_position + 1
        return self._reading.reply
