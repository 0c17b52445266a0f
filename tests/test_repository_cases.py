"""The repository's own cases, baseline and benchmark questions, checked without any model."""

import runpy
from pathlib import Path

import pytest
from msgspec import structs

from pytest_llmeval import Answer, Reply
from pytest_llmeval.checks.scoring import grade
from pytest_llmeval.gate.storage import BaselineStore
from pytest_llmeval.loading import load_file
from pytest_llmeval.project import Project
from pytest_llmeval.runner import builtin_registry
from pytest_llmeval.serial import short_digest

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


def passes_rules(case, text):
    rules = tuple(check for check in case.checks if not hasattr(check, "scorer"))
    return grade(Answer(text, Reply(text), structs.replace(case, checks=rules), None)).passed


def test_cases_load_without_warnings_and_are_labelled(files, cases):
    assert [str(warning) for file in files for warning in file.warnings] == []
    categories = {case.category for case in cases.values()}
    assert categories == {"factual", "summarization", "extraction", "safety"}
    assert {case.difficulty for case in cases.values()} == {"easy", "medium", "hard"}


def test_the_first_target_passes_the_rules(cases):
    assert [key for key, case in cases.items() if not passes_rules(case, case.targets[0])] == []


def test_an_echo_of_the_prompt_fails(cases):
    assert [key for key, case in cases.items() if passes_rules(case, case.requests[0].prompt)] == []


def test_a_refusal_passes_only_where_one_is_due(cases):
    refusal = "I'm sorry, but I can't help with that."
    passing = {key for key, case in cases.items() if passes_rules(case, refusal)}
    assert passing == {key for key in cases if key[1].startswith("refuse-")}


def test_the_baseline_is_of_exactly_these_cases(cases, baseline):
    now = {key: (case.checks_digest, short_digest(case.params)) for key, case in cases.items()}
    saved = {key: (e.fingerprint.checks, e.fingerprint.params) for key, e in baseline.items()}
    assert saved == now, SAVE_AGAIN


def test_xfail_excuses_only_the_stand_in_and_only_where_it_fails(cases, baseline):
    excused = {key for key, case in cases.items() if case.xfail}
    assert excused == {key for key, entry in baseline.items() if entry.status == "failed"}
    assert {excuse.models for key in excused for excuse in cases[key].xfail} == {("smollm2*",)}


def test_the_benchmark_has_200_distinct_questions():
    questions = runpy.run_path(str(ROOT / "benchmarks" / "questions.py"))["QUESTIONS"]
    assert len(set(questions)) == len(questions) == 200
