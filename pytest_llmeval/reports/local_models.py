"""Warnings about how local models ran: on which device, and how reproducibly."""

import os
from collections.abc import Iterator

from pytest_llmeval.core.run import Run
from pytest_llmeval.core.settings.models import LocalSettings
from pytest_llmeval.models.local.gguf.bindings import unused_gpu_advice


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
