"""examples/router, on the stand-in."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from pytest_llmeval.core.project import Project
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.loading.suite import load_file
from pytest_llmeval.models.router.cache import normalised_key

EXAMPLE = Path(__file__).parents[3] / "examples" / "router"
STAND_IN = 'router:local="smollm2-135m"'


@pytest.fixture(scope="module")
def cases():
    paths = sorted((EXAMPLE / "cases").iterdir())
    return [c for p in paths for c in load_file(p, Project(EXAMPLE), builtin_registry()).cases]


def test_it_has_200_graded_cases_and_none_is_a_cache_hit(cases):
    assert Counter(case.category for case in cases) == {"factual": 100, "summarization": 100}
    assert {case.difficulty for case in cases} == {"easy", "medium", "hard"}
    assert len({normalised_key(case.requests[0]) for case in cases}) == 200


@pytest.mark.real_model
def test_a_case_of_each_kind_passes_the_gate_and_is_in_the_table(project, cases):
    shutil.copytree(
        EXAMPLE, project.path, ignore=shutil.ignore_patterns(".*", "__*"), dirs_exist_ok=True
    )
    # Another CPU may round its way to another answer, and one of six is past the usual max_drift.
    project.settings(f"max_drift = 1\n{(EXAMPLE / 'llmeval.toml').read_text()}")
    chosen = {(case.category, case.difficulty): case for case in reversed(cases)}
    nodeids = [f"{case.file}::{case.id}" for case in chosen.values()]
    ran = project.run(*nodeids, "--baseline=smollm2-135m", model=STAND_IN)
    assert {row["answered_by"] for row in ran.rows} == {"local"}
    for row in ran.rows:
        passed = int(row["status"] == "passed")
        line = rf"{row['category']} +{row['difficulty']} +{passed}/1 +{passed * 100}% +\d+ ms"
        ran.result.stdout.re_match_lines([line])
    assert len(ran.rows) == ran.json("run.json")["selected"] == 6
    assert ran.code == 0
