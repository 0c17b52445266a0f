"""Feeds tokens to llama.cpp in shapes that round a token the same way, whatever shares its batch.

llama.cpp picks a kernel by the shape of the work, and kernels round differently:

- Attention has a plain one for a sequence's lone token, and a fast one for two or more. A prompt
  is read in runs of two or more. Its last token and those of the reply get the plain kernel: they
  go alone, or with the fast kernels turned off.
- K-quant weights have one for whole groups of 4 rows, and a fast one from 8 rows on. So a batch is
  filled up, with drafts or with rows that are thrown away.

The thresholds differ between formats, processors and builds. So each model is tested on the
machine, once, to find the padding that it needs.
"""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import llama_cpp
import msgspec
from msgspec import Struct

from pytest_llmeval.errors import FatalError
from pytest_llmeval.models.local import ENGINE_REVISION
from pytest_llmeval.models.local.completion import Logits
from pytest_llmeval.models.local.gguf.native import (
    CPU,
    MAX_DRAFT_ROWS,
    MAX_STEP_TOKENS,
    BatchToken,
    LlamaContext,
    LoadedModel,
)
from pytest_llmeval.system.files import models_folder, write_atomically
from pytest_llmeval.system.serial import digest, to_json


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
_PADDINGS = (NO_PADDING, Padding(8, 4, 3, plain=True), Padding(8, 4, 3), Padding(16, 16, 1))
"""From the cheapest up."""
_BATCH_SIZES = (2, 3, 5, 8, 11, 16)
_FEWEST_SLOTS = 8
_TEXT = b"The quick brown fox jumps over the lazy dog. "


class Decoder:
    def __init__(self, context: LlamaContext, padding: Padding, *, narrow: bool = False) -> None:
        """With `narrow`, generate a few rows at a time, and so need no spare slots to pad with."""
        self.context = context
        self._padding = padding
        self._narrow = narrow

    def read(
        self, slot: int, tokens: Sequence[int], start: int, *, logits: bool = False
    ) -> Iterator[Logits | None]:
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

    def step(self, entries: Sequence[BatchToken]) -> Iterator[Logits]:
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


class BatchTraits(Struct, frozen=True):
    """How a model's logits depend on their batch, on this machine."""

    padding: Padding = NO_PADDING
    rounding: str = ""
    """A hash of the test's logits, equal on machines that round alike. Empty if none held."""
    drafts: bool = False
    """Whether a token gets the same logits in a run of drafts as alone."""


def traits_of(model: LoadedModel, batch_size: int, threads: int) -> BatchTraits:
    """Test the model, or recall what an earlier test on this machine found."""
    slots = max(batch_size, _FEWEST_SLOTS)
    libraries = sorted(Path(llama_cpp.__file__).parent.glob("lib/*"))
    stats = [(str(file), file.stat()) for file in (*model.files, *libraries)]
    stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
    machine = (model.device, llama_cpp.llama_print_system_info(), threads)
    key = digest(stamps, machine, slots, _PADDINGS, ENGINE_REVISION)
    note = models_folder() / "notes" / f"batches-{key[:24]}.json"
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(note.read_bytes(), type=BatchTraits)
    try:
        traits = _test(model, slots, threads)
    except FatalError:  # A machine with no room for the test has none for the padding either.
        return BatchTraits()
    with contextlib.suppress(OSError):  # Without the note, the next run is only slower.
        write_atomically(note, to_json(traits))
    return traits


def _test(model: LoadedModel, slots: int, threads: int) -> BatchTraits:
    # A GPU's kernels also vary with the longest sequence of a batch, and it reads prompts fast.
    length, slot_size = (22, 256) if model.device == CPU else (300, 512)
    tokens = model.vocabulary.tokenize(_TEXT * length, parse_special=False)
    prompts = [tokens[: min(length, model.trained_context // 2)], tokens[:6]]
    for padding in _PADDINGS:
        context = LlamaContext(model, padding.prompt_rows(slots), slot_size, threads)
        with contextlib.closing(context):
            if padding.plain and not context.has_plain_kernels:
                continue
            if rounding := _rounding(context, padding, prompts):
                return BatchTraits(padding, rounding, _takes_drafts(context, padding, prompts[0]))
    return BatchTraits()


def _rounding(context: LlamaContext, padding: Padding, prompts: Sequence[list[int]]) -> str:
    """Hash the logits that follow the prompts, or give "" if any way to reach them differs."""
    wide, narrow = Decoder(context, padding), Decoder(context, padding, narrow=True)
    trials = [(wide, [*(n for n in _BATCH_SIZES if n < context.slots), context.slots])]
    if padding != NO_PADDING:
        trials.append((narrow, [4]))
    hashes = hashlib.sha256()
    for decoder, sizes in trials:
        alone = [next(_logits(decoder, [prompt])) for prompt in prompts]
        if context.steps_back and next(_logits(decoder, prompts[:1], (2, 7, 16))) != alone[0]:
            return ""
        for size in sizes:
            batch = _logits(decoder, [prompts[n % 2] for n in range(size)])
            if any(logits != alone[n % 2] for n, logits in enumerate(batch)):
                return ""
        hashes.update(b"".join(alone))
    return hashes.hexdigest()[:12]


def _takes_drafts(context: LlamaContext, padding: Padding, tokens: list[int]) -> bool:
    # Quantization can hide another kernel's rounding from a short test, so that is not enough.
    uses_plain_kernels = padding.plain or padding == NO_PADDING
    if not (context.steps_back and context.has_plain_kernels and uses_plain_kernels):
        return False
    decoder, start = Decoder(context, padding), len(tokens) - MAX_DRAFT_ROWS

    def in_runs(length: int) -> list[bytes]:
        context.truncate(0, start)
        entries = [BatchToken(0, at, tokens[at]) for at in range(start, len(tokens))]
        runs = (entries[at : at + length] for at in range(0, len(entries), length))
        return [logits.tobytes() for run in runs for logits in decoder.step(run)]

    context.truncate(0, 0)
    list(decoder.read(0, tokens[:start], 0))
    return in_runs(1) == in_runs(4) == in_runs(MAX_DRAFT_ROWS)


def _logits(
    decoder: Decoder, prompts: Sequence[list[int]], breaks: Sequence[int] = ()
) -> Iterator[bytes]:
    """Read each prompt into a slot, pausing at `breaks`, and then all their last tokens at once."""
    for slot, prompt in enumerate(prompts):
        if (first := prompts.index(prompt)) < slot:
            decoder.context.copy(first, slot)
            continue
        decoder.context.truncate(slot, 0)
        for start, end in zip((0, *breaks), (*breaks, len(prompt) - 1), strict=True):
            list(decoder.read(slot, prompt[:end], start))
    last = [BatchToken(slot, len(prompt) - 1, prompt[-1]) for slot, prompt in enumerate(prompts)]
    return (logits.tobytes() for logits in decoder.step(last))
