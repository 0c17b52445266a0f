"""A plugin that `llmeval calibrate` adds to `pytest --collect-only`, to score labelled answers.

It is inside pytest so that the checks, metrics and judges of `conftest.py` apply.
"""

from __future__ import annotations

import contextlib
from pathlib import Path

import msgspec
import pytest

from pytest_llmeval.errors import LLMEvalError
from pytest_llmeval.host.evaluator import builtin_registry
from pytest_llmeval.host.standalone import StandaloneRun
from pytest_llmeval.plugin import _STATE
from pytest_llmeval.plugin.collect import CaseItem
from pytest_llmeval.plugin.config import RunConfig
from pytest_llmeval.system.serial import to_json
from pytest_llmeval.tools.calibration.job import JOB_FILE, OUTCOME_FILE, Job, Outcome


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--llmeval-calibration", help="The folder that holds the job.")


def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    cases = [item.case for item in session.items if isinstance(item, CaseItem)]
    if session.testsfailed or not cases:
        return
    folder, project = Path(config.option.llmeval_calibration), config.stash[_STATE].project
    job = msgspec.json.decode((folder / JOB_FILE).read_bytes(), type=Job)
    registry = builtin_registry()
    config.hook.pytest_llmeval_register.call_historic(kwargs={"registry": registry})
    outcome: Outcome
    try:
        settings = RunConfig(config, project).settings
        with contextlib.closing(StandaloneRun(project, settings, registry)) as standalone:
            outcome = job.run(cases, standalone.runner.scorers)
    except LLMEvalError as error:
        outcome = str(error)
    (folder / OUTCOME_FILE).write_bytes(to_json(outcome))
