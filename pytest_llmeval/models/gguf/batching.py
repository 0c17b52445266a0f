"""Decides what is decoded together. That depends on the list of requests alone.

Two facts about llama.cpp shape it:

- It computes attention with one kernel for a sequence's lone token and with another for two or
  more, and they round differently. So a prompt is always read in runs of two or more, except its
  last token, which like every generated token goes alone. A token then gives the same numbers
  whichever request first read it, and whatever shared the batch.
- It makes a pass over the weights for each run of consecutive slots. So no gaps are left.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec import structs

from pytest_llmeval.core.reply import Reply
from pytest_llmeval.errors import ModelError
from pytest_llmeval.models.gguf.completion import Completion
from pytest_llmeval.models.gguf.native import MAX_STEP_TOKENS, BatchToken, LlamaContext

Finished = list[tuple[int, Reply | ModelError]]

_SLOT_GRAIN = 256  # llama.cpp rounds a slot up to a multiple of this.
_SHORT_SLOT = 512  # A short question with a reply of the default length.
_COPIES_PER_DECODE = 256  # Roughly how many cached tokens are copied in the time to decode one.


@dataclass(frozen=True)
class Group:
    """Requests that share a KV cache, in the order of their admission."""

    completions: list[Completion]
    slots: int
    slot_size: int


def plan(completions: Sequence[Completion], batch_size: int, n_ctx: int) -> list[Group]:
    """Group by length: slots are of one size, so a long prompt would leave the short ones few."""
    total_tokens = max(n_ctx, batch_size * _SHORT_SLOT)
    by_length: dict[int, dict[str | None, list[Completion]]] = {}
    for completion in completions:
        doublings = ((completion.room_needed - 1) // _SHORT_SLOT).bit_length()
        by_length.setdefault(doublings, {}).setdefault(completion.system, []).append(completion)
    groups = []
    for by_system in by_length.values():
        # One system prompt after another, so that each stays in the cache while it is needed.
        members = [completion for alike in by_system.values() for completion in alike]
        longest = max(completion.room_needed for completion in members)
        slot_size = -(-longest // _SLOT_GRAIN) * _SLOT_GRAIN
        slots = max(1, min(batch_size, len(members), total_tokens // slot_size))
        groups.append(Group(members, slots, slot_size))
    return groups


@dataclass
class _Slot:
    prefix: list[int] = field(default_factory=list)
    """Prompt tokens in the cache that a later request may reuse."""
    completion: Completion | None = None
    admitted_at: float = 0.0


class Batcher:
    """Keeps a context's slots busy until every request is answered."""

    def __init__(self, context: LlamaContext, clock: Callable[[], float]) -> None:
        self._context = context
        self._clock = clock
        self._slots = [_Slot() for _ in range(context.slots)]

    def run(self, completions: Sequence[Completion]) -> Iterator[Finished]:
        """Yields after each decode."""
        waiting = deque(completions)
        while True:
            for number, slot in enumerate(self._slots):
                if waiting and slot.completion is None:
                    yield from self._admit(number, waiting.popleft())
            if not (busy := self._close_gaps()):
                return
            yield self._step(busy)

    def _admit(self, number: int, completion: Completion) -> Iterator[Finished]:
        admitted_at = self._clock()
        prefix = completion.prompt[:-1]
        start = self._reuse(number, prefix)
        self._slots[number] = _Slot(prefix, completion, admitted_at)
        while start < len(prefix):
            end = min(start + MAX_STEP_TOKENS, len(prefix))
            if end == len(prefix) - 1:
                end -= 1
            entries = [BatchToken(number, at, prefix[at]) for at in range(start, end)]
            self._context.decode(entries, logits=False)
            start = end
            yield []

    def _reuse(self, number: int, prefix: list[int]) -> int:
        """Fill a slot with as much of `prefix` as any slot holds, and return that length."""
        lengths = [_reusable_length(slot.prefix, prefix) for slot in self._slots]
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
        entries = [BatchToken(number, c.last_position, c.last_token) for number, c in busy]
        self._context.decode(entries, logits=True)
        finished: Finished = []
        for row, (number, completion) in enumerate(busy):
            slot = self._slots[number]
            try:
                if not (reply := completion.advance(self._context.logits(row))):
                    continue
            except ModelError as error:
                finished.append((completion.index, error))
            else:
                latency_ms = round((self._clock() - slot.admitted_at) * 1000, 1)
                finished.append((completion.index, structs.replace(reply, latency_ms=latency_ms)))
            slot.completion = None
        return finished


def _reusable_length(cached: list[int], wanted: list[int]) -> int:
    pairs = enumerate(zip(cached, wanted, strict=False))
    length = next((at for at, (a, b) in pairs if a != b), min(len(cached), len(wanted)))
    if length == len(wanted) - 1:
        length -= 1
    return length if length > 1 else 0
