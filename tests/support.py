"""A user's project in a temporary folder, and what running pytest in it gives."""

import json
import os
import textwrap
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
from forked import can_fork, run_forked

# Only these are loaded: the others that are installed would double the time of every run.
PLUGINS = ("-p", "llmeval", "-p", "xdist")
XDIST = ("-n", "--tx", "--dist")
"""A run with none of these options starts sooner without xdist."""


@dataclass
class Ran:
    result: pytest.RunResult
    folder: Path | None

    @property
    def code(self):
        return int(self.result.ret)

    @property
    def text(self):
        return f"{self.result.stdout}\n{self.result.stderr}"

    @property
    def outcomes(self):
        counts = self.result.parseoutcomes()
        return {name: count for name, count in counts.items() if name != "warnings"}

    @property
    def rows(self):
        lines = (self.folder / "results.jsonl").read_bytes().splitlines()
        return [json.loads(line) for line in lines]

    @property
    def by_id(self):
        return {row["id"]: row for row in self.rows}

    @property
    def statuses(self):
        return {row["id"]: row["status"] for row in self.rows}

    def json(self, name):
        return json.loads((self.folder / name).read_bytes())


class Project:
    def __init__(self, pytester, workers=0):
        self.pytester = pytester
        self.path = pytester.path
        self.workers = workers

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), "utf-8")
        return path

    def write_jsonl(self, name, rows):
        return self.write(name, "".join(json.dumps(row) + "\n" for row in rows))

    def settings(self, text):
        return self.write("llmeval.toml", text)

    def run(self, *args, model="echo", timeout=240):
        """Run pytest in a process of its own. With `model=None`, the settings choose."""
        options = [*PLUGINS, *(["-n", self.workers] if self.workers else [])]
        if "xdist" in options and not any(str(a).startswith(XDIST) for a in (*options, *args)):
            options = ["-p", "llmeval"]
        options += [] if model is None else [f"--llmeval-model={model}"]
        before = set(self.path.glob(".llmeval/runs/*"))
        with mock.patch.dict(os.environ, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"):
            words = [str(word) for word in (*options, *args)]
            if can_fork():
                result = run_forked(self.pytester, words, timeout)
            else:
                result = self.pytester.runpytest_subprocess(*words, timeout=timeout)
        new = set(self.path.glob(".llmeval/runs/*")) - before
        return Ran(result, new.pop() if new else None)
