"""A suite metric against its baseline, while the suite itself changes."""

import json

import pytest

from pytest_llmeval.cli import main

OWN = """
def right(suite):
    return sum(r.output == r.targets[0] for r in suite.answered) / len(suite.answered)

def pytest_llmeval_register(registry):
    registry.add_suite_metric("right", summarize=right)
"""


def write(project, answers, metrics="{accuracy: {max_drop: 0.05}}"):
    """Each answer is a case, which echo gets right if it is "y"."""
    cases = [{"id": name, "prompt": said, "targets": "y"} for name, said in answers.items()]
    project.write("cases/s.yaml", f"metrics: {metrics}\ncases: {json.dumps(cases)}")


@pytest.mark.parametrize("metric", ["accuracy", "right"])
def test_new_cases_neither_hide_a_drop_nor_make_one(any_project, capsys, metric):
    project, metrics = any_project, f"{{{metric}: {{max_drop: 0.05}}}}"
    project.write("conftest.py", OWN)
    write(project, {"a": "y", "b": "y", "c": "n"}, metrics)
    assert project.run("--save-baseline=main").code == 0

    write(project, {"a": "y", "b": "y", "c": "n", "d": "hard"}, metrics)
    harmless = project.run("--baseline=main")
    assert harmless.code == 0
    assert "compared with the baseline without its 1 new case" in harmless.text

    write(project, {"a": "y", "b": "no", "c": "n"} | dict.fromkeys("defg", "y"), metrics)
    hidden = project.run("--baseline=main")
    assert hidden.code == 1
    assert "fell from 0.6667 to 0.3333 (max_drop is 0.05), with another answer to b" in hidden.text
    capsys.readouterr()
    assert main(["compare", "main", "latest"]) == 1
    assert "fell from 0.6667 to 0.3333" in capsys.readouterr().out


@pytest.mark.parametrize("metric", ["accuracy", "right"])
def test_a_merge_takes_the_baseline_of_its_shards(project, capsys, metric):
    metrics = f"{{{metric}: {{max_drop: 0.05}}}}"
    project.write("conftest.py", OWN)
    write(project, {"a": "y", "b": "y"}, metrics)
    assert project.run("--save-baseline=main").code == 0
    write(project, {"a": "y", "b": "no", "c": "y"}, metrics)
    for n in "12":
        options = (f"--llmeval-shard={n}/2", f"--llmeval-out=shards/{n}", "--baseline=main")
        assert project.run(*options).code == 0
    capsys.readouterr()
    assert main(["merge", "shards", "--out", "whole"]) == 1
    assert "fell from 1 to 0.5" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("metrics", "now"), [("{accuracy: {max_drop: 1}}", "1"), ("[macro_f1]", "gone")]
)
def test_a_loosened_or_removed_limit_is_a_change_of_checks(project, metrics, now):
    write(project, {"a": "y"})
    assert project.run("--save-baseline=main").code == 0
    assert main(["compare", "main", "main", "--fail-on=checks_changed"]) == 0
    write(project, {"a": "y"}, metrics)
    ran = project.run("--baseline=main")
    assert (ran.code, "with 1 checks_changed" in ran.text) == (0, True)
    assert f"max_drop of accuracy in s was 0.05, and is {now}" in ran.text
    assert main(["compare", "main", "latest", "--fail-on=checks_changed"]) == 1


def test_a_share_with_no_max_drop_is_held_to_max_score_drop(project):
    project.write("conftest.py", OWN)
    write(project, {"a": "y", "b": "y"}, "[accuracy, right, {macro_f1: {max_drop: 1}}]")
    assert project.run("--save-baseline=main").code == 0
    write(project, {"a": "n", "b": "no"}, "[accuracy, right, {macro_f1: {max_drop: 1}}]")
    ran = project.run("--baseline=main")
    comparison = ran.json("regression.json")
    assert (ran.code, comparison["counts"]) == (1, {"newly_missed": 2})
    assert [reason.partition(", with")[0] for reason in comparison["reasons"]] == [
        f"{name} in s fell from 1 to 0 (it has no max_drop, and max_score_drop is 0.02)"
        for name in ("accuracy", "right")
    ]
    ran = project.run("--baseline=main", "cases/s.yaml::a")
    assert (ran.code, "accuracy in s fell from 1 to 0.5" in ran.text) == (1, True)
