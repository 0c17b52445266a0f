"""examples/support_bot on the real model, run on a copy as its README says.

Greedy answers vary between CPUs, so nothing here depends on what the model says.
"""

import json
import shutil
from pathlib import Path

import pytest
from saved import saved_cases

EXAMPLE = Path(__file__).parents[2] / "examples" / "support_bot"


def keys(root, name):
    return [(c["suite"], c["id"], c["model"]) for c in saved_cases(root, name)]


@pytest.mark.real_model
def test_the_example_runs_and_grounded_finds_the_invented_voucher(project, monkeypatch):
    monkeypatch.delenv("SUPPORT_BOT_INVENT", raising=False)
    leftovers = shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(EXAMPLE, project.path, ignore=leftovers, dirs_exist_ok=True)

    # To save time, the other two variants answer only the Python test.
    saved = project.run("--save-baseline=here", "-k", "not friendly and not quoting", model=None)

    assert saved.code == 0, saved.text
    assert keys(project.path, "here") == [
        (suite, case_id, model)
        for suite, case_id, model in keys(EXAMPLE, "main")
        if suite != "answers" or model == "terse"
    ]
    assert sorted(saved.json("ranking.json")["rankings"][0]["order"]) == [
        "friendly",
        "quoting",
        "terse",
    ]
    checks = [check for row in saved.rows for check in row["checks"]]
    assert all(check["passed"] for check in checks if check["name"] == "expect_sources")
    sorted_tickets = [json.loads(row["output"]) for row in saved.rows if row["model"] == "sorter"]
    assert {ticket["queue"] for ticket in sorted_tickets} <= {"billing", "shipping", "account"}
    assert {ticket["order"] for ticket in sorted_tickets} == {"A-1042", "B-2210", None}
    metrics = {figure["goal"]["name"] for figure in saved.json("run.json")["metrics"]}
    assert metrics == {"mrr", "accuracy"}

    passed = next(r for r in saved.rows if r["suite"] == "answers" and r["status"] == "passed")
    monkeypatch.setenv("SUPPORT_BOT_INVENT", "1")
    broken = project.run("--baseline=here", passed["nodeid"], model=None)

    assert (broken.code, broken.json("regression.json")["counts"]["regressed"]) == (1, 1)
    (failed,) = [check for check in broken.rows[0]["checks"] if not check["passed"]]
    assert failed["name"] == "grounded"
    assert 'unsupported: "As a thank-you, the voucher KETTLE20' in failed["detail"]
