import contextlib
import json
import os
import textwrap
import tomllib

import pytest
from fake_api import FakeApi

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

    def run(self, cases, settings, model="it"):
        runner, cases = self.runner(settings), self.load(cases)
        subject = runner.prepare_own("it", model, cases)
        return [mask_secrets(runner.run(case, subject)) for case in cases]

    def close(self):
        for runner in self.runners:
            runner.close()


@pytest.fixture
def _no_host(monkeypatch):
    """Make the host's calls in this process."""
    loaded = {}

    def attempt(self, calls):
        for call in calls:
            if call.service not in loaded:
                loaded[call.service] = call.service.load(os.environ)
        return [loaded[call.service](call.payload) for call in calls]

    monkeypatch.setattr(HostClient, "attempt", attempt)


@pytest.fixture
def bench(tmp_path, _no_host):
    with contextlib.closing(Bench(tmp_path / "project")) as bench:
        yield bench


@pytest.fixture
def run_cases(tmp_path, _no_host):
    """Runs YAML cases on a spec or a function."""

    def run_cases(text, model, settings=""):
        with contextlib.closing(Bench(tmp_path)) as bench:
            return bench.run(text, settings, model)

    return run_cases


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with FakeApi() as server:
        yield server
