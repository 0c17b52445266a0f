"""A test reports any number of results, and a suite metric sees them all."""

import json
import sys

from host_helpers import FAKE, use_fake_engine

REPORTS_THREE = """
def test_three(llmeval):
    for name in "abc":
        llmeval.check(name, must=name, id=name)
"""
SUMMARIZES = """
def longest(suite):
    return max(len(result.output) for result in suite.answered)

def asks_the_host(suite):
    return len(suite.scorers["asked"]("after the last case"))

def pytest_llmeval_register(registry):
    registry.add_helper("asked", lambda source: source.build("gguf:fake.gguf"))
    registry.add_suite_metric("longest", summarize=longest, better="lower")
    registry.add_suite_metric("asks_the_host", summarize=asks_the_host)
    registry.add_suite_metric("broken", summarize=lambda suite: 1 / 0)
"""


def with_metric(project, metric):
    project.write("cases/deep/conftest.py", SUMMARIZES)
    project.write(
        "cases/deep/a.yaml", f"metrics: [{metric}]\ncases: [{{prompt: a}}, {{prompt: bbb}}]"
    )


def merge(project, *options):
    for index in (1, 2):
        project.run(f"--llmeval-shard={index}/2", f"--llmeval-out=shards/{index}", *options)
    command = (sys.executable, "-m", "pytest_llmeval", "merge", "shards", "--out=whole")
    return project.pytester.run(*command).ret, json.loads(
        (project.path / "whole/run.json").read_bytes()
    )


def test_one_test_reports_three_results(any_project):
    any_project.write("cases/a.yaml", "- {id: case, prompt: p, must: p}")
    any_project.write("cases/test_own.py", REPORTS_THREE)
    ran = any_project.run("--save-baseline=main")
    assert (ran.code, ran.outcomes, sorted(ran.by_id)) == (
        0,
        {"passed": 2},
        ["case", "test_three::a", "test_three::b", "test_three::c"],
    )
    assert "Saved baselines/main.json: 4 cases" in ran.text
    code, info = merge(any_project)
    assert (code, info["counts"]) == (0, {"passed": 4})


def test_a_suite_metric_sees_all_results_and_the_live_host(any_project):
    use_fake_engine(any_project)
    with_metric(any_project, "longest, asks_the_host")
    metrics = any_project.run(model=FAKE).json("run.json")["metrics"]
    assert [m["value"] for m in metrics] == [len("re bbb"), len("re after the last case")]


def test_merging_works_out_a_metric_of_your_own(project):
    with_metric(project, "{longest: 2}")
    code, info = merge(project)
    assert (code, info["metrics"][0]["value"], info["verdict"]) == (1, 3, "Gate failed")


def test_a_suite_metric_that_raises_fails_the_run(project):
    with_metric(project, "broken")
    ran = project.run("--save-baseline=main")
    assert ran.code == 1
    assert 'cases/deep/a.yaml:1: "broken" failed: ZeroDivisionError' in ran.text
    assert not (project.path / "baselines").exists()
