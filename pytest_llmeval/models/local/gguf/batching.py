"""Decides what is decoded together. Unless no answer can change by it, the requests alone do.

llama.cpp makes a pass over the weights for each run of consecutive slots, so no gaps are left.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from pytest_llmeval.core.reply import Reply
from pytest_llmeval.errors import ModelError
from pytest_llmeval.models.local.completion import Completion, FirstWords, shared_length
from pytest_llmeval.models.local.gguf.decoding import Decoder, Padding
from pytest_llmeval.models.local.gguf.drafts import Drafter
from pytest_llmeval.models.local.gguf.native import BatchToken
from pytest_llmeval.models.local.gguf.prefixes import LEAST_TOKENS, PrefixCache

Finished = list[tuple[Completion, Reply | ModelError]]

_SLOT_GRAIN = 256  # llama.cpp rounds a slot up to a multiple of this.
_SHORT_SLOT = 512  # A short question with a reply of the default length.
_LONGEST_PADDED = 2048  # Spare slots for a longer request would take too much memory.
_COPIES_PER_DECODE = 256  # Roughly how many cached tokens are copied in the time to decode one.


@dataclass(frozen=True)
class Group:
    """Requests that share a KV cache, in the order of their admission."""

    completions: list[Completion]
    width: int
    """How many are generated side by side."""
    slots: int
    """As many, and those to pad with."""
    slot_size: int
    narrow: bool
    """It follows from each request's own length, since it decides how the request is rounded."""


def plan(
    completions: Sequence[Completion], batch_size: int, n_ctx: int, padding: Padding
) -> list[Group]:
    """Group by length: slots are of one size, so a long prompt would leave the short ones few."""
    total_tokens = max(n_ctx, batch_size * _SHORT_SLOT)
    by_length: dict[int | None, list[Completion]] = {}
    for completion in completions:
        doublings = ((completion.room_needed - 1) // _SHORT_SLOT).bit_length()
        key = None if isinstance(completion, FirstWords) else doublings
        by_length.setdefault(key, []).append(completion)
    groups = []
    for key, members in by_length.items():
        # Each then follows the prompt that it shares most with, which is still in the cache.
        members.sort(key=lambda completion: completion.prompt)
        longest = max(max(c.room_needed, len(c.prompt) + padding.least) for c in members)
        slot_size = -(-longest // _SLOT_GRAIN) * _SLOT_GRAIN
        if key is None:  # Reading a prompt is a batch already, so these take turns in one slot.
            groups.append(Group(members, 1, 1, slot_size, narrow=True))
            continue
        fitting = max(1, min(batch_size, len(members), total_tokens // slot_size))
        narrow = members[0].room_needed > _LONGEST_PADDED
        slots = fitting if narrow else padding.step_rows(fitting)
        width = min(batch_size, slots)  # A slot to pad with may as well do real work.
        groups.append(Group(members, width, slots, slot_size, narrow))
    return groups


@dataclass
class _Slot:
    prefix: list[int] = field(default_factory=list)
    """Prompt tokens in the cache that a later request may reuse."""
    completion: Completion | None = None
    admitted_at: float = 0.0
    drafter: Drafter | None = None


class Batcher:
    """Keeps a context's slots busy until every request is answered."""

    def __init__(
        self,
        decoder: Decoder,
        width: int,
        clock: Callable[[], float],
        prefixes: PrefixCache | None,
        *,
        drafts: bool,
    ) -> None:
        self._prefixes = prefixes if decoder.context.steps_back else None
        self._drafts = drafts
        self._decoder = decoder
        self._context = decoder.context
        self._width = width
        self._clock = clock
        self._slots = [_Slot() for _ in range(decoder.context.slots)]

    def run(self, completions: Sequence[Completion]) -> Iterator[Finished]:
        """Yields after each decode."""
        waiting = deque(completions)
        while True:
            for number in range(self._width):
                while waiting and self._slots[number].completion is None:
                    yield from self._admit(number, waiting.popleft())
            if not (busy := self._close_gaps()):
                return
            yield self._step(busy)

    def _admit(self, number: int, completion: Completion) -> Iterator[Finished]:
        admitted_at = self._clock()
        only_reads = isinstance(completion, FirstWords)
        prefix = completion.prompt if only_reads else completion.prompt[:-1]
        start = self._reuse(number, prefix[:-2] if only_reads else prefix)
        slot = self._slots[number] = _Slot(prefix, completion, admitted_at)
        slot.drafter = Drafter(completion.prompt, completion.earlier) if self._drafts else None
        for logits in self._decoder.read(number, prefix, start, logits=only_reads):
            yield [] if logits is None else self._advance(slot, logits)
        completion.is_read = True
        if self._prefixes:
            self._prefixes.offer(self._context, number, prefix)

    def _reuse(self, number: int, prefix: list[int]) -> int:
        """Fill a slot with as much of `prefix` as is cached anywhere, and return that length."""
        if not self._context.steps_back:
            return self._context.truncate(number, 0)
        lengths = [_reusable_length(slot.prefix, prefix) for slot in self._slots]
        if self._prefixes:
            shared, kept = self._prefixes.best(self._context, prefix)
            if kept and shared - max(lengths) >= LEAST_TOKENS:
                self._prefixes.restore(self._context, number, kept)
                return self._context.truncate(number, _reusable_length(kept.tokens, prefix))
        source = lengths.index(max(lengths))
        if lengths[source] - lengths[number] > self._context.slot_size // _COPIES_PER_DECODE:
            self._context.copy(source, number)
        else:
            source = number
        return self._context.truncate(number, lengths[source])

    def _close_gaps(self) -> list[tuple[int, Completion]]:
        """Move the last busy slot into each gap, and return the busy ones."""
        while busy := [(n, s.completion) for n, s in enumerate(self._slots) if s.completion]:
            first, last = busy[0][0], busy[-1][0]
            gap = next((n for n in range(first, last) if not self._slots[n].completion), None)
            if gap is None:
                break
            self._context.copy(last, gap)
            self._slots[gap], self._slots[last] = self._slots[last], _Slot()
        return busy

    def _step(self, busy: list[tuple[int, Completion]]) -> Finished:
        entries = [
            BatchToken(number, completion.last_position + ahead, token)
            for (number, completion), draft in zip(busy, self._drafted(busy), strict=True)
            for ahead, token in enumerate([completion.last_token, *draft])
        ]
        for number in self._decoder.spare_slots(entries):
            self._slots[number] = _Slot()
        finished: Finished = []
        refuted: dict[int, int] = {}
        for entry, logits in zip(entries, self._decoder.step(entries), strict=True):
            slot = self._slots[entry.slot]
            if slot.completion is None or entry.slot in refuted:
                continue
            if entry.token == slot.completion.last_token:
                finished += self._advance(slot, logits)
            else:
                refuted[entry.slot] = entry.position
        for number, position in refuted.items():
            self._context.truncate(number, position)
        return finished

    def _drafted(self, busy: list[tuple[int, Completion]]) -> list[list[int]]:
        """A draft for each slot, all of one length. Idle rows take any, and more rows sure ones."""
        room = self._context.slot_size - max(completion.last_position for _, completion in busy)
        lengths = [n for n in self._decoder.run_lengths(len(busy)) if n <= room and self._drafts]
        if not lengths:
            return [[] for _ in busy]
        drafts = [
            drafter.guess(completion.tokens, lengths[-1] - 1)
            for number, completion in busy
            if (drafter := self._slots[number].drafter)
        ]
        free = self._decoder.rows(len(busy)) // len(busy)
        sure = min(min(draft.matched // 2, 1 + len(draft.tokens)) for draft in drafts)
        length = max((n for n in lengths if n <= max(free, sure)), default=1)
        return [[*draft.tokens, *[0] * length][: length - 1] for draft in drafts]

    def _advance(self, slot: _Slot, logits: NDArray[np.float32]) -> Finished:
        """Give a slot's request its next logits, and free the slot if that ends it."""
        completion = slot.completion
        assert completion is not None
        try:
            if not (reply := completion.advance(logits)):
                return []
        except ModelError as error:
            slot.completion = None
            return [(completion, error)]
        slot.completion = None
        latency_ms = round((self._clock() - slot.admitted_at) * 1000, 1)
        return [(completion, structs.replace(reply, latency_ms=latency_ms))]


def _reusable_length(cached: list[int], wanted: list[int]) -> int:
    length = shared_length(cached, wanted)
    if length == len(wanted) - 1:
        length -= 1
    return length if length > 1 else 0
