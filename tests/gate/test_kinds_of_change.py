"""Changes that flip no verdict, and are still told: worse, checks_changed and newly_xfailed."""

import pytest
from made_runs import gate, result, results, run_of

from pytest_llmeval.cli import main
from pytest_llmeval.core.result import CheckResult, Fingerprint
from pytest_llmeval.gate.verdict import RunVerdict
from pytest_llmeval.reports.terminal import gate_summary

KINDS = ("worse", "checks_changed", "newly_xfailed")


def failing(*labels, checks="c", output="a", **fields):
    failed = [CheckResult(label, False, 0.0) for label in labels]
    hashes = Fingerprint(prompt="p", checks=checks)
    return [result("x", 0, checks=failed, fingerprint=hashes, output=output, **fields)]


def said(comparison):
    return "\n".join(line.text for line in gate_summary(comparison))


@pytest.mark.parametrize(
    ("before", "now", "worse"),
    [
        (failing("a"), failing("a", "b", output="b"), True),
        (failing("a"), failing("b", output="b"), True),
        (failing("a"), failing("a", "a", output="b"), True),
        (failing("a"), failing("a", "b", checks="more"), True),
        (failing("a", "b"), failing("a", output="b"), False),
        (failing("a"), failing("reworded", checks="other"), False),
        (failing("answer", output=""), failing("a"), False),
        (failing("a", greedy=True), failing("a", "b", output="b", greedy=True), False),
    ],
)
def test_what_is_worse(before, now, worse):
    assert gate(before, now).passed
    assert gate(before, now, fail_on=("worse",)).reasons == ["1 worse"] * worse


def test_each_kind_is_beside_the_verdict_and_fails_only_if_asked(project, monkeypatch, capsys):
    cases = """
        - {{id: known, prompt: {}, must: [apple, pear]}}
        - {{id: eased, prompt: apple, must: [{}pear]}}
        - {{id: marked, prompt: apple, must: apple{}}}
    """
    project.write("cases/a.yaml", cases.format("apple", "apple, ", ""))
    project.settings("max_score_drop = 0.3")
    project.run("--save-baseline=main")
    project.write("cases/a.yaml", cases.format("plum", "", ", xfail: later"))
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    ran = project.run("--baseline=main")
    assert (ran.code, ran.json("regression.json")["counts"]) == (0, dict.fromkeys(KINDS, 1))
    counted = "1 worse, 1 checks_changed, 1 newly_xfailed"
    assert ran.result.outlines[-2].endswith(counted)
    pages = [(ran.folder / name).read_text("utf-8") for name in ("report.md", "report.html")]
    assert all(f"Gate passed, with {counted}" in page for page in pages)
    assert all(f"::warning title=llmeval::{kind} (1)" in ran.text for kind in KINDS)

    for kind in KINDS:
        assert main(["compare", "main", "latest", "--fail-on", kind]) == 1
        assert f"GATE FAILED against baseline main: 1 {kind}" in capsys.readouterr().out
    project.settings(f"max_score_drop = 0.3\nfail_on = {list(KINDS)}")
    ran = project.run("--baseline=main")
    assert (ran.code, ran.outcomes, ran.json("run.json")["failed_tests"]) == (1, {"failed": 3}, [])
    assert "worse against baseline main, which fail_on forbids; changed since: prompt" in ran.text


def test_a_score_that_moved_with_its_checks_is_no_drop():
    before, now = failing("a"), failing("a", checks="fewer")
    before[0].score = 0.5
    assert gate(before, now).passed


def test_a_fallen_mean_names_its_cases():
    comparison = gate(results([0.9, 0.9, 0.9]), results([0.8, 0.9, 0.6]))
    assert "pulled down by s::2 (score 0.90 to 0.60), s::0 (score 0.90 to 0.80)\n" in said(
        comparison
    )
    assert "likely to miss" not in said(comparison)


@pytest.mark.parametrize(("size", "too_small"), [(5, True), (6, False)])
def test_a_paired_gate_says_when_it_cannot_fail(size, too_small):
    rows = results([1] * size)
    assert gate(rows, results([0] * size), gate="paired").passed == too_small
    comparison = gate(rows, rows, gate="paired")
    assert ("too small to fail" in RunVerdict.of(run_of(rows), comparison).title) == too_small
    assert ("too small to fail" in said(comparison).splitlines()[-1]) == too_small
