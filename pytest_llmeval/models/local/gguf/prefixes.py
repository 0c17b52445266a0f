"""Keeps the KV cache of a prompt's beginning from one call to the next, as of a shared document.

Only a model that passed the test of `reproducibility.py` gets one. For any other, what happened to
be kept would change the answers.
"""

from collections import deque
from typing import NamedTuple

from pytest_llmeval.models.local.completion import shared_length
from pytest_llmeval.models.local.gguf.native import LlamaContext

LEAST_TOKENS = 64
"""Fewer are read again in little more than the time that it takes to restore them."""
_MOST_BYTES = 512 * 2**20
_PROMPTS_RECALLED = 64


class Kept(NamedTuple):
    tokens: list[int]
    slots: int
    """llama.cpp restores a state only into a context with as many."""
    state: bytes


class PrefixCache:
    def __init__(self) -> None:
        self._kept: list[Kept] = []
        """The least recently used comes first."""
        self._recent: deque[list[int]] = deque(maxlen=_PROMPTS_RECALLED)

    def best(self, context: LlamaContext, tokens: list[int]) -> tuple[int, Kept | None]:
        """What shares most with `tokens`, and how many tokens that is."""
        fitting = (
            kept
            for kept in self._kept
            if kept.slots == context.slots and len(kept.tokens) <= context.slot_size
        )
        found = ((shared_length(kept.tokens, tokens), kept) for kept in fitting)
        return max(found, key=lambda pair: pair[0], default=(0, None))

    def restore(self, context: LlamaContext, slot: int, kept: Kept) -> None:
        context.restore(slot, kept.state)
        self._kept.sort(key=lambda other: other is kept)

    def offer(self, context: LlamaContext, slot: int, tokens: list[int]) -> None:
        """Keep a slot that has just read `tokens`, if they begin as an earlier prompt did."""
        if len(tokens) < LEAST_TOKENS:
            return
        shared = max((shared_length(earlier, tokens) for earlier in self._recent), default=0)
        self._recent.append(tokens)
        if shared - self.best(context, tokens)[0] < LEAST_TOKENS:
            return
        if (size := context.state_size(slot)) <= _MOST_BYTES:
            while sum(len(kept.state) for kept in self._kept) + size > _MOST_BYTES:
                del self._kept[0]
            self._kept.append(Kept(tokens, context.slots, context.state(slot)))
