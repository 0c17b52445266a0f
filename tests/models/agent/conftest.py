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


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with FakeApi() as server:
        yield server


@pytest.fixture
def run_cases(tmp_path, monkeypatch):
    """Runs YAML cases on a spec or a function, with the host's calls made in this process."""
    loaded = {}

    def attempt(self, calls):
        for call in calls:
            if call.service not in loaded:
                loaded[call.service] = call.service.load(os.environ)
        return [loaded[call.service](call.payload) for call in calls]

    monkeypatch.setattr(HostClient, "attempt", attempt)

    def run_cases(text, model, settings=""):
        file, path = tmp_path / "llmeval.toml", tmp_path / "a.yaml"
        file.write_text(settings := textwrap.dedent(settings))
        path.write_text(textwrap.dedent(text))
        project, registry = Project(tmp_path, file, tomllib.loads(settings)), builtin_registry()
        cases = load_file(path, project, registry).cases
        cache = Cache(tmp_path / "cache", new_run_id())
        runner = Evaluator(tmp_path, load_settings(project), registry, None, cache, os.environ)
        try:
            subject = runner.prepare_own("it", model, cases)
            return [mask_secrets(runner.run(case, subject)) for case in cases]
        finally:
            runner.close()

    return run_cases
