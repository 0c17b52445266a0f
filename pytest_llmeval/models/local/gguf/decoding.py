"""Feeds tokens to llama.cpp in shapes that round a token the same way, whatever shares its batch.

llama.cpp picks a kernel by the shape of the work, and kernels round differently:

- Attention has a plain one for a sequence's lone token, and a fast one for two or more. A prompt
  is read in runs of two or more. Its last token and those of the reply get the plain kernel: they
  go alone, or with the fast kernels turned off.
- K-quant weights have one for whole groups of 4 rows, and a fast one from 8 rows on. So a batch is
  filled up, with drafts or with rows that are thrown away.

`reproducibility.py` finds what a machine needs.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pytest_llmeval.models.local.gguf.native import (
    MAX_DRAFT_ROWS,
    MAX_STEP_TOKENS,
    BatchToken,
    LlamaContext,
)


class Padding(NamedTuple):
    least: int
    multiple: int
    narrow: int
    """Most rows that get the same kernels as one row, and so need no padding."""
    plain: bool = False
    """Whether replies do without the fast kernels, so that `least` holds only for prompts."""

    def prompt_rows(self, count: int) -> int:
        return max(self.least, -(-count // self.multiple) * self.multiple)

    def step_rows(self, count: int) -> int:
        return -(-count // self.multiple) * self.multiple if self.plain else self.prompt_rows(count)


NO_PADDING = Padding(1, 1, MAX_STEP_TOKENS)


class Decoder:
    def __init__(self, context: LlamaContext, padding: Padding, *, narrow: bool = False) -> None:
        """With `narrow`, generate a few rows at a time, and so need no spare slots to pad with."""
        self.context = context
        self._padding = padding
        self._narrow = narrow

    def read(
        self, slot: int, tokens: Sequence[int], start: int, *, logits: bool = False
    ) -> Iterator[NDArray[np.float32] | None]:
        """Read `tokens[start:]` into a slot that holds those before. Yields after each decode.

        With `logits`, the last one yields those that follow the last token.
        """
        while start < len(tokens):
            end = min(start + MAX_STEP_TOKENS, len(tokens))
            if end == len(tokens) - 1:
                end -= 1
            entries = [BatchToken(slot, at, tokens[at]) for at in range(start, end)]
            # A model that cannot step back shares no prefix, so its runs never vary.
            rows = self._padding.prompt_rows(len(entries)) if self.context.steps_back else 0
            filler = [BatchToken(slot, at, tokens[0]) for at in range(end, start + rows)]
            wanted = [len(entries) - 1] if logits and end == len(tokens) else []
            self.context.decode(entries + filler, logits=wanted)
            if filler:
                self.context.truncate(slot, end)
            start = end
            yield self.context.logits(wanted[0]) if wanted else None

    def run_lengths(self, slots: int) -> list[int]:
        """How many tokens each of so many slots can read in one step, with no row to pad."""
        most = min(MAX_DRAFT_ROWS, self._padding.narrow) if self._narrow else MAX_DRAFT_ROWS
        lengths = range(2, most // slots + 1)
        return [length for length in lengths if self.rows(slots * length) == slots * length]

    def rows(self, count: int) -> int:
        """What a step of so many tokens costs."""
        return count if self._narrow else self._padding.step_rows(count)

    def spare_slots(self, entries: Sequence[BatchToken]) -> list[int]:
        """The idle slots that `step` will overwrite. They adjoin the busy ones, in one run."""
        rows = self.rows(len(entries))
        if rows == len(entries):
            return []
        first = min(entries[0].slot, self.context.slots - rows)
        busy = {entry.slot for entry in entries}
        return [slot for slot in range(first, first + rows) if slot not in busy]

    def step(self, entries: Sequence[BatchToken]) -> Iterator[NDArray[np.float32]]:
        """Read one token in each of some consecutive slots, or one of the `run_lengths`.

        Their logits are given one by one.
        """
        plain = self._padding.plain or len({entry.slot for entry in entries}) < len(entries)
        filler = [BatchToken(slot, 0, entries[0].token) for slot in self.spare_slots(entries)]
        for entry in filler:
            self.context.truncate(entry.slot, 0)
        rows = sorted([*entries, *filler])
        size = self._padding.narrow if self._narrow else len(rows)
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            self.context.decode(batch, logits=range(size), plain=plain)
            yield from (self.context.logits(n) for n, row in enumerate(batch) if row not in filler)
