"""Once imported, this takes llama.cpp's place. It echoes, and writes down each batch.

A prompt that starts with "hold" is not answered until a file named `release` exists.
"""

import json
import os
import time
from pathlib import Path

from pytest_llmeval.core.backend import Engine
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.errors import FatalError, ModelError
from pytest_llmeval.models.local.model import GgufService


class FakeEngine(Engine):
    def __init__(self, settings):
        _note("loads", {"pid": os.getpid(), "n_gpu_layers": settings.n_gpu_layers})

    def generate(self, requests):
        _note("batches", [request.prompt for request in requests])
        _note("earlier", [request.earlier for request in requests])
        for index, request in enumerate(requests):
            if request.prompt.startswith("hold"):
                Path("holding").touch()
                while not Path("release").exists():
                    time.sleep(0.01)
                    yield []
            if request.prompt == "fatal":
                raise FatalError("the engine gave up")
            if request.prompt == "crash":
                raise RuntimeError("a bug in the engine")
            if request.prompt == "refuse":
                yield [(index, ModelError("refused"))]
            else:
                yield [(index, Reply(f"re {request.prompt}", device="cpu"))]


def _note(name, value):
    with Path(f"{name}.log").open("a") as file:
        file.write(json.dumps(value) + "\n")


GgufService.load = lambda service: FakeEngine(service.settings)
