"""One host serves two runs: they share its models, and nothing else."""

import os
import sys
from contextlib import closing

import pytest
from fake_api import FakeApi
from host_helpers import FAKE, numbered, take_log, use_fake_engine, write_echo_cases

from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import ModelSettings, Price
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.errors import CostLimitError
from pytest_llmeval.host.manager import HostManager
from pytest_llmeval.runs.evaluator import Evaluator
from pytest_llmeval.system.cache import Cache


def test_two_runs_share_the_weights_but_no_result(project):
    use_fake_engine(project)
    environment = dict(os.environ, PYTHONPATH=os.pathsep.join([str(project.path), *sys.path]))
    manager = HostManager(project.path, Settings(), environment=environment, say=print)
    with closing(manager):
        for run_id in ("one", "other"):
            parts = (Settings(), builtin_registry(), manager, Cache(None, run_id), environment)
            with closing(Evaluator(project.path, *parts)) as evaluator:
                model = evaluator.catalog.build(FAKE)
                assert (model("q"), model("q")) == ("re q", "re q")
    assert (len(take_log(project, "loads")), take_log(project, "batches")) == (1, [["q"], ["q"]])


def test_each_run_has_its_own_key_and_budget(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    manager = HostManager(tmp_path, Settings(), environment=os.environ, say=print)

    def ask(key, max_cost):
        model = ModelSettings("openai:m", base_url=api.url, api_key_env="KEY", price=Price(1, 1))
        settings = Settings(models={"m": model}, max_cost=max_cost)
        parts = (settings, builtin_registry(), manager, Cache(None, key), {"KEY": key})
        with closing(Evaluator(tmp_path, *parts)) as evaluator:
            return evaluator.catalog.build("m")("q")

    with FakeApi() as api, closing(manager):
        with pytest.raises(CostLimitError):
            ask("poor", 0)
        ask("first", 1)
        ask("second", 1)
    assert [seen.headers["authorization"] for seen in api.requests] == [
        "Bearer first",
        "Bearer second",
    ]


def test_a_bug_in_a_dry_run_is_its_cases_error_and_spares_the_host(project):
    use_fake_engine(project)
    bug = """
from pytest_llmeval.engine import conversation
run = conversation.Conversation.run
conversation.Conversation.run = lambda c, r, more: 1 / 0 if r.prompt == "q1" else run(c, r, more)
"""
    project.write("sitecustomize.py", (project.path / "sitecustomize.py").read_text() + bug)
    write_echo_cases(project, numbered(3))
    assert project.run(model=FAKE).statuses == {"q0": "passed", "q1": "error", "q2": "passed"}
