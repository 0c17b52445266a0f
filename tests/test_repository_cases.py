"""The repository's own cases, baseline and benchmark questions, checked without any model."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.engine.evaluate import Context
from pytest_llmeval.gate.store import BaselineStore
from pytest_llmeval.loading.suite import load_file
from pytest_llmeval.system.serial import short_digest
from pytest_llmeval.tools.audit.auditor import audit
from pytest_llmeval.tools.audit.findings import AuditOptions, describe

ROOT = Path(__file__).parent.parent
PROJECT = Project(ROOT)
STAND_IN = "smollm2-135m"
ROUTER = f'router:local="{STAND_IN}"'
SAVE_AGAIN = f"run: pytest cases/ --llmeval-model {ROUTER!r} --save-baseline {STAND_IN}"


@pytest.fixture(scope="module")
def files():
    registry = builtin_registry()
    runpy.run_path(str(ROOT / "conftest.py"))["pytest_llmeval_register"](registry)
    paths = filter(PROJECT.holds_cases, sorted((ROOT / "cases").rglob("*")))
    return [load_file(path, PROJECT, registry) for path in paths]


@pytest.fixture(scope="module")
def cases(files):
    return {(case.suite, case.id): case for file in files for case in file.cases}


@pytest.fixture(scope="module")
def baseline():
    entries = BaselineStore(PROJECT, "baselines", ROOT).load(STAND_IN).cases
    return {(entry.suite, entry.id): entry for entry in entries}


def test_cases_are_labelled(cases):
    categories = {case.category for case in cases.values()}
    assert categories == {"factual", "summarization", "extraction", "safety"}
    assert {case.difficulty for case in cases.values()} == {"easy", "medium", "hard"}


def test_the_rules_alone_pass_the_audit(cases):
    judge = SimpleNamespace(enabled=False, share=None)
    found = audit(
        list(cases.values()),
        Context(Settings(), {"judge": judge}.get),
        AuditOptions(scorers=frozenset()),
    )
    assert found.weak == [], "\n".join(describe(found))
    assert [case.id for case in found.cases if case.holes or not case.tried] == []


def test_the_baseline_is_of_exactly_these_cases(cases, baseline):
    now = {key: (case.checks_digest, short_digest(case.params)) for key, case in cases.items()}
    saved = {key: (e.fingerprint.checks, e.fingerprint.params) for key, e in baseline.items()}
    assert saved == now, SAVE_AGAIN


def test_xfail_excuses_only_the_stand_in_and_covers_its_failures(cases, baseline):
    """Greedy answers differ a little between CPUs, so a few excused cases pass on any one."""
    excused = {key for key, case in cases.items() if case.xfail}
    failed = {key for key, entry in baseline.items() if entry.status == "failed"}
    assert failed <= excused
    assert len(excused - failed) <= 5
    assert {excuse.models for key in excused for excuse in cases[key].xfail} == {("smollm2-135m",)}


def test_the_benchmark_has_200_distinct_questions():
    questions = runpy.run_path(str(ROOT / "benchmarks" / "workloads.py"))["QUESTIONS"]
    assert len(set(questions)) == len(questions) == 200
