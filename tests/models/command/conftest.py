import json
import os
import textwrap
import tomllib

import pytest

from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.project import Project, new_run_id
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.host.client import HostClient
from pytest_llmeval.loading.suite import load_file
from pytest_llmeval.runs.evaluator import Evaluator
from pytest_llmeval.system.cache import Cache


class Bench:
    """A project whose cases run in this process."""

    def __init__(self, root):
        self.root = root
        self.runners = []

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def load(self, cases):
        path = self.write("a.yaml", cases if isinstance(cases, str) else json.dumps(cases))
        return load_file(path, Project(self.root), builtin_registry()).cases

    def runner(self, settings):
        project = Project(self.root, self.write("llmeval.toml", settings), tomllib.loads(settings))
        cache = Cache(self.root / "cache", new_run_id())
        parts = (load_settings(project), builtin_registry(), None, cache, os.environ)
        self.runners.append(Evaluator(self.root, *parts))
        return self.runners[-1]

    def model(self, settings):
        return self.runner(settings).catalog.build("it")

    def run(self, cases, settings):
        runner, cases = self.runner(settings), self.load(cases)
        subject = runner.prepare("it", "it", cases)
        return [mask_secrets(runner.run(case, subject)) for case in cases]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    def attempt(self, calls):
        return [call.service.load(os.environ)(call.payload) for call in calls]

    monkeypatch.setattr(HostClient, "attempt", attempt)
    yield (bench := Bench(tmp_path / "project"))
    for runner in bench.runners:
        runner.close()
