"""Tests whether a sequence's logits depend on its batch, and finds the padding that ends that.

The thresholds differ between formats, processors and builds, so the test runs on the machine,
once for each model.
"""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import llama_cpp
import msgspec
from msgspec import Struct

from pytest_llmeval.errors import FatalError
from pytest_llmeval.models.local.gguf.decoding import NO_PADDING, Decoder, Padding
from pytest_llmeval.models.local.gguf.device import CPU
from pytest_llmeval.models.local.gguf.native import (
    MAX_DRAFT_ROWS,
    BatchToken,
    LlamaContext,
    LoadedModel,
)
from pytest_llmeval.models.local.revision import ENGINE_REVISION
from pytest_llmeval.system.files import models_folder, write_atomically
from pytest_llmeval.system.serial import digest, to_json

_PADDINGS = (NO_PADDING, Padding(8, 4, 3, plain=True), Padding(8, 4, 3), Padding(16, 16, 1))
"""From the cheapest up."""
_BATCH_SIZES = (2, 3, 5, 8, 11, 16)
_FEWEST_SLOTS = 8
_TEXT = b"The quick brown fox jumps over the lazy dog. "


class Finding(Struct, frozen=True):
    padding: Padding = NO_PADDING
    rounding: str = ""
    """A hash of the test's logits, equal on machines that round alike. Empty if none held."""
    drafts: bool = False
    """Whether a token gets the same logits in a run of drafts as alone."""


def tested(model: LoadedModel, batch_size: int, threads: int) -> Finding:
    """Test the model, or recall what an earlier test on this machine found."""
    slots = max(batch_size, _FEWEST_SLOTS)
    libraries = sorted(Path(llama_cpp.__file__).parent.glob("lib/*"))
    stats = [(str(file), file.stat()) for file in (*model.files, *libraries)]
    stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
    machine = (model.device, llama_cpp.llama_print_system_info(), threads)
    key = digest(stamps, machine, slots, _PADDINGS, ENGINE_REVISION)
    note = models_folder() / "notes" / f"batches-{key[:24]}.json"
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(note.read_bytes(), type=Finding)
    try:
        finding = _test(model, slots, threads)
    except FatalError:  # A machine with no room for the test has none for the padding either.
        return Finding()
    with contextlib.suppress(OSError):  # Without the note, the next run is only slower.
        write_atomically(note, to_json(finding))
    return finding


def _test(model: LoadedModel, slots: int, threads: int) -> Finding:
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
                return Finding(padding, rounding, _takes_drafts(context, padding, prompts[0]))
    return Finding()


def _rounding(context: LlamaContext, padding: Padding, prompts: Sequence[list[int]]) -> str:
    """Hash the logits that follow the prompts, or give "" if any way to reach them differs."""
    wide, narrow = Decoder(context, padding), Decoder(context, padding, narrow=True)
    trials = [(wide, [*(n for n in _BATCH_SIZES if n < context.slots), context.slots])]
    trials += [(narrow, [4])] if padding != NO_PADDING else []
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
