"""Editing one case and running again: cold, with a warm host, and under `llmeval watch`."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from measure import environment, pytest_command
from workloads import QUESTIONS

_CASES = 20


class Editor:
    """A project on the default router, whose first case gets a new question with each edit."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._questions = iter(QUESTIONS[_CASES:])
        (folder / "cases").mkdir()
        (folder / "llmeval.toml").write_text('router.local = "smollm2-135m"')
        (folder / "test_bare.py").write_text("def test_bare(): assert 1 + 1 == 2")
        self.options = {"cwd": folder, "env": environment(folder), "stdout": subprocess.PIPE}

    def edit(self) -> None:
        shared = {
            "system": "Answer in one short sentence.",
            "params": {"max_tokens": 16},
            "targets": ["A short answer."],
            "similarity": 0.001,
            "xfail": "Only the time counts.",
        }
        prompts = [next(self._questions), *QUESTIONS[1:_CASES]]
        rows = [json.dumps({"id": f"q{n}", "prompt": p, **shared}) for n, p in enumerate(prompts)]
        (self.folder / "cases/a.jsonl").write_text("\n".join(rows))

    def run(self, *arguments: str) -> None:
        subprocess.run([*pytest_command("llmeval"), *arguments], check=True, **self.options)


def compare_editing(rounds: int) -> None:
    print("\nEditing one case of 20\n\n| Run | Median | Range |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        editor = Editor(Path(name))

        def measure(title: str, rerun: Callable[[], object]) -> None:
            seconds = []
            for _ in range(rounds + 1):
                started = time.perf_counter()
                editor.edit()
                rerun()
                seconds.append(time.perf_counter() - started)
            counted = seconds[1:]  # The first loads the models, and fills the cache.
            middle, least, most = statistics.median(counted), min(counted), max(counted)
            print(f"| {title} | {middle:.2f} s | {least:.2f} to {most:.2f} |", flush=True)

        measure("bare pytest", lambda: subprocess.run(pytest_command(), **editor.options))
        measure("cold", lambda: editor.run("cases"))
        measure("warm host", lambda: editor.run("cases", "--llmeval-keep-warm=5"))
        command = [sys.executable, "-m", "pytest_llmeval", "watch", "--", "-pllmeval"]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, **editor.options) as watch:

            def next_pass() -> None:
                line = next(line for line in watch.stdout if line.startswith(b"Of all"))
                assert b"none fails" in line, line

            next_pass()
            measure("llmeval watch", next_pass)
            watch.terminate()
