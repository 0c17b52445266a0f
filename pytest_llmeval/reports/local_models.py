"""Warnings about how local models ran: on which device, how reproducibly, and by which engine."""

import os
from collections.abc import Iterator

from pytest_llmeval.core.run import Run
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.gate.baseline import Baseline
from pytest_llmeval.models.gguf.model import unused_gpu_advice
from pytest_llmeval.system.serial import well_formed
from pytest_llmeval.system.text import command_line, plural


def device_warnings(run: Run, settings: LocalSettings) -> Iterator[str]:
    layers = settings.n_gpu_layers
    if layers and any(result.device == "cpu" and not result.cached for result in run.results):
        asked = layers > 0 or bool(os.environ.get("LOCAL_N_GPU_LAYERS"))
        yield from filter(None, [unused_gpu_advice(asked=asked)])
    varying = {
        f"{result.answered_model} on {result.device}"
        for result in run.results
        if result.computation and result.computation.rounding == ""
    }
    for model in sorted(varying):
        yield (
            f"{model} rounds differently in batches of different sizes, so an answer may depend on"
            " the other cases that are selected."
        )


def upgrade_warnings(run: Run, baseline: Baseline, name: str) -> Iterator[str]:
    entries = baseline.entries_for({result.model for result in run.results})
    changed = sum(
        before.predates_engine_of(result) and before.output != well_formed(result.output)
        for result in run.results
        if (before := entries.get(result.key))
    )
    if changed:
        name = name.split(":", 2)[-1] if name.startswith("git:") else name
        save = command_line("pytest", *run.info.paths, *run.info.options, "--save-baseline", name)
        yield (
            f"An upgrade has changed pytest-llmeval's engine since baseline {name} was saved, and"
            f" with it {plural(changed, 'answer')}. Save the baseline again: {save}"
        )
