"""Decides what is decoded together. Unless no answer can change by it, the requests alone do.

llama.cpp makes a pass over the weights for each run of consecutive slots, so no gaps are left.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_llmeval.models.local.completion import Completion, FirstWords, Logits, shared_length
from pytest_llmeval.models.local.gguf.decoding import Decoder, Padding
from pytest_llmeval.models.local.gguf.native import BatchToken, LlamaContext

_SLOT_GRAIN = 256  # llama.cpp rounds a slot up to a multiple of this.
_SHORT_SLOT = 512  # A short question with a reply of the default length.
_LONGEST_PADDED = 2048  # Spare slots for a longer request would take too much memory.
_COPIES_PER_DECODE = 256  # Roughly how many cached tokens are copied in the time to decode one.

_SHORTEST_KEPT = 64  # Fewer tokens are read again in about the time that restoring them takes.
_MOST_BYTES_KEPT = 512 * 2**20
_PROMPTS_RECALLED = 64

_MATCH_LENGTHS = (16, 8, 4, 2, 1)


class Group(NamedTuple):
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


class _Kept(NamedTuple):
    tokens: list[int]
    slots: int
    """llama.cpp restores a state only into a context with as many."""
    state: bytes


class PrefixCache:
    """Keeps the KV cache of a prompt's beginning, such as a shared document, for later calls."""

    def __init__(self) -> None:
        self._kept: list[_Kept] = []
        """The least recently used comes first."""
        self._recent: deque[list[int]] = deque(maxlen=_PROMPTS_RECALLED)

    def restore(self, context: LlamaContext, slot: int, tokens: list[int], at_hand: int) -> int:
        """Fill a slot, if far more of `tokens` is kept than is `at_hand`. Returns how many."""
        shared, best = self._best(context, tokens)
        if best is None or shared - at_hand < _SHORTEST_KEPT:
            return 0
        context.restore(slot, best.state)
        self._kept.sort(key=lambda kept: kept is best)
        return _reusable_length(best.tokens, tokens)

    def offer(self, context: LlamaContext, slot: int, tokens: list[int]) -> None:
        """Keep a slot that has just read `tokens`, if they begin as an earlier prompt did."""
        if len(tokens) < _SHORTEST_KEPT:
            return
        repeated = max((shared_length(earlier, tokens) for earlier in self._recent), default=0)
        self._recent.append(tokens)
        already_kept, _ = self._best(context, tokens)
        if repeated - already_kept < _SHORTEST_KEPT:
            return
        room = _MOST_BYTES_KEPT - context.state_size(slot)
        if room >= 0:
            while sum(len(kept.state) for kept in self._kept) > room:
                del self._kept[0]
            self._kept.append(_Kept(tokens, context.slots, context.state(slot)))

    def _best(self, context: LlamaContext, tokens: list[int]) -> tuple[int, _Kept | None]:
        """What shares most with `tokens`, and how many tokens that is."""
        found = [
            (shared_length(kept.tokens, tokens), kept)
            for kept in self._kept
            if kept.slots == context.slots and len(kept.tokens) <= context.slot_size
        ]
        return max(found, key=lambda pair: pair[0], default=(0, None))


class Draft(NamedTuple):
    tokens: list[int]
    matched: int = 0
    """How many of the latest tokens came before it where it was found. With more, it is surer."""


class Drafter:
    """Guesses how a reply goes on, so that one step can confirm several tokens.

    It looks up the latest tokens in earlier answers, or else in the prompt and the reply. The model
    still chooses each token, so a wrong guess changes nothing.
    """

    def __init__(self, prompt: Sequence[int], earlier: Iterable[Sequence[int]] = ()) -> None:
        self._prompt = _searchable(prompt)
        # After the prompt's last token, so that the start of a reply finds that of an answer.
        self._earlier = "".join(self._prompt[-1] + _searchable(answer) for answer in earlier)
        self._offset = 1
        """From a place in the reply to the same place in `_earlier`, when last found."""

    def guess(self, reply: Sequence[int], count: int) -> Draft:
        """Up to `count` tokens that may follow `reply`."""
        text = self._prompt + _searchable(reply)
        expected = len(reply) + self._offset
        for length in _MATCH_LENGTHS:
            latest = text[-length:]
            place = _nearest_end(self._earlier, latest, expected)
            if place:
                self._offset = place - len(reply)
                return Draft(_tokens(self._earlier[place : place + count]), len(latest))
            start = text.rfind(latest, 0, -1)
            if start >= 0:
                return Draft(_tokens(text[start + length :][:count]), length)
        # A token that is new has most likely taken the place of another.
        return Draft(_tokens(self._earlier[expected : expected + count]))


def _nearest_end(text: str, part: str, place: int) -> int | None:
    """Where `part` ends in `text`, as near to `place` as it does."""
    starts = (text.rfind(part, 0, place), text.find(part, max(0, place - len(part))))
    ends = [start + len(part) for start in starts if start >= 0]
    return min(ends, key=lambda end: abs(end - place), default=None)


def _searchable(tokens: Sequence[int]) -> str:
    """One character for each token, so that `str` does the searching."""
    return "".join(map(chr, tokens))


def _tokens(text: str) -> list[int]:
    return list(map(ord, text))


@dataclass
class _Slot:
    prefix: list[int] = field(default_factory=list)
    """Prompt tokens in the cache that a later request may reuse."""
    completion: Completion | None = None
    drafter: Drafter | None = None

    def feed(self, logits: Logits) -> None:
        assert self.completion is not None
        self.completion.feed(logits)
        if self.completion.outcome:
            self.completion = None


class Batcher:
    """Keeps a context's slots busy until every request is answered."""

    def __init__(
        self, decoder: Decoder, width: int, prefixes: PrefixCache | None, *, drafts: bool
    ) -> None:
        self._prefixes = prefixes if decoder.context.steps_back else None
        self._drafts = drafts
        self._decoder = decoder
        self._context = decoder.context
        self._width = width
        self._slots = [_Slot() for _ in range(decoder.context.slots)]

    def run(self, completions: Sequence[Completion]) -> Iterator[None]:
        """Yields after each decode."""
        waiting = deque(completions)
        while True:
            for number in range(self._width):
                while waiting and self._slots[number].completion is None:
                    yield from self._admit(number, waiting.popleft())
            busy = self._close_gaps()
            if not busy:
                return
            self._step(busy)
            yield

    def _admit(self, number: int, completion: Completion) -> Iterator[None]:
        """Read a prompt. Its last token is left for the first step, if there will be any."""
        completion.is_started = True
        only_reads = isinstance(completion, FirstWords)
        prefix = completion.prompt if only_reads else completion.prompt[:-1]
        start = self._reuse(number, prefix[:-2] if only_reads else prefix)
        slot = self._slots[number] = _Slot(prefix, completion)
        if self._drafts:
            slot.drafter = Drafter(completion.prompt, completion.earlier)
        for logits in self._decoder.read(number, prefix, start, logits=only_reads):
            if logits is not None:
                slot.feed(logits)
            yield
        completion.is_read = True
        if self._prefixes:
            self._prefixes.offer(self._context, number, prefix)

    def _reuse(self, number: int, prefix: list[int]) -> int:
        """Fill a slot with as much of `prefix` as is cached anywhere, and return that length."""
        if not self._context.steps_back:
            return self._context.truncate(number, 0)
        lengths = [_reusable_length(slot.prefix, prefix) for slot in self._slots]
        if self._prefixes:
            restored = self._prefixes.restore(self._context, number, prefix, max(lengths))
            if restored:
                return self._context.truncate(number, restored)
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

    def _step(self, busy: list[tuple[int, Completion]]) -> None:
        entries = [
            BatchToken(number, completion.last_position + ahead, token)
            for (number, completion), draft in zip(busy, self._drafted(busy), strict=True)
            for ahead, token in enumerate([completion.last_token, *draft])
        ]
        for number in self._decoder.spare_slots(entries):
            self._slots[number] = _Slot()
        refuted: dict[int, int] = {}
        for entry, logits in zip(entries, self._decoder.step(entries), strict=True):
            slot = self._slots[entry.slot]
            if slot.completion is None or entry.slot in refuted:
                continue
            if entry.token == slot.completion.last_token:
                slot.feed(logits)
            else:
                refuted[entry.slot] = entry.position
        for number, position in refuted.items():
            self._context.truncate(number, position)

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


def _reusable_length(cached: list[int], wanted: list[int]) -> int:
    """Never leave one token to be read alone, since that would get another kernel."""
    length = shared_length(cached, wanted)
    if length == len(wanted) - 1:
        length -= 1
    return length if length > 1 else 0
