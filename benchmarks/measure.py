"""One cold run of a harness: in a new folder, so that no reply is cached."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from contenders import Harness, Questions

_SAMPLE_SECONDS = 0.2


@dataclass
class Measurement:
    seconds: float = 0.0
    answers: dict[str, str] = field(default_factory=dict)
    peak_pss: int = 0
    """Bytes, summed over the process tree."""
    mappers: set[int] = field(default_factory=set)
    """The processes that were seen to map the weights."""


def measure(harness: Harness, weights: Path, questions: Questions, *, memory: bool) -> Measurement:
    """Sampling memory takes CPU time, so the seconds of such a run are not for comparing."""
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTEST_ADDOPTS"):
        environment.pop(name, None)
    found = Measurement()
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile() as log:
        folder = Path(name)
        command = [sys.executable, *harness.prepare(folder, weights, questions)]
        started = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log) as run:
            while memory and run.poll() is None:
                _sample(psutil.Process(run.pid), weights, found)
                time.sleep(_SAMPLE_SECONDS)
        found.seconds = time.perf_counter() - started
        if run.returncode:
            log.seek(0)
            sys.exit(f"{harness} exited with {run.returncode}:\n{log.read().decode()[-3000:]}")
        found.answers = harness.answers(folder)
    if found.answers.keys() != questions.keys():
        sys.exit(f"{harness} answered {len(found.answers)} of {len(questions)} questions")
    return found


def _sample(root: psutil.Process, weights: Path, found: Measurement) -> None:
    total = 0
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.Error, OSError):  # It has just ended.
            total += process.memory_full_info().pss
            if str(weights) in Path(f"/proc/{process.pid}/maps").read_text():
                found.mappers.add(process.pid)
    found.peak_pss = max(found.peak_pss, total)
