"""Changes that flip no verdict, and are still told: worse, checks_changed and newly_xfailed."""

import pytest
from made_runs import gate, result, results

from pytest_llmeval.cli import main
from pytest_llmeval.core.result import CheckResult, Fingerprint
from pytest_llmeval.reports.terminal import gate_summary

KINDS = ("checks_changed", "newly_xfailed")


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
        (failing("answer", output=""), failing("must_not"), True),
        (failing("a", greedy=True), failing("a", "b", output="b", greedy=True), False),
    ],
)
def test_what_is_worse(before, now, worse):
    for mode in ("confirm", "strict"):
        assert gate(before, now, gate=mode, fail_on=()).reasons == (["1 worse"] if worse else [])


def hard(*labels, **fields):
    (row,) = failing(**fields)
    row.checks = [CheckResult(label, False, 0.0, hard=True) for label in labels]
    return [row]


@pytest.mark.parametrize("mode", ["confirm", "strict", "paired"])
@pytest.mark.parametrize(
    ("before", "now", "reasons"),
    [
        ([result("x", 1, xfail="old")], failing("a", checks="", xfail="old"), ["1 regressed"]),
        ([result("x", 1, xfail="old")], hard("leak", checks="", xfail="old"), ["1 regressed"]),
        (failing("a", xfail="old"), failing("a", "b", xfail="reworded"), ["1 worse"]),
        (
            failing("a", xfail="old", greedy=True),
            hard("b", xfail="old", output="b", greedy=True),
            ["1 worse"],
        ),
        (hard("a", xfail="old"), hard("a", "b", xfail="old"), ["1 worse"]),
        (hard("a", xfail="old"), hard("a", xfail="old", output="b"), []),
        (hard("a", xfail="old"), failing("b", xfail="old", output="b"), []),
        (failing("a"), failing("a", "b", xfail="new"), []),
    ],
)
def test_an_old_xfail_mark_excuses_only_what_failed_under_it(before, now, reasons, mode):
    others = results([1] * 8)
    assert gate(before + others, now + others, gate=mode).reasons == reasons


def test_the_authors_own_edits_are_named_and_fail_only_if_asked(project, monkeypatch, capsys):
    cases = """
        - {{id: known, prompt: {}, must: pear, must_not: plum}}
        - {{id: eased, prompt: apple, must: [{}pear]}}
        - {{id: marked, prompt: apple, must: apple{}}}
    """
    project.write("cases/a.yaml", cases.format("apple", "apple, ", ""))
    project.run("--save-baseline=main")
    project.write("cases/a.yaml", cases.format("apple", "", ", xfail: later"))
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    ran = project.run("--baseline=main")
    counted = "1 checks_changed, 1 newly_xfailed"
    assert (ran.code, ran.result.outlines[-2].endswith(counted)) == (0, True)
    pages = [(ran.folder / name).read_text("utf-8") for name in ("report.md", "report.html")]
    assert all(f"Gate passed, with {counted}" in page for page in pages)
    assert all(f"::warning title=llmeval::{kind} (1)" in ran.text for kind in KINDS)

    for kind in KINDS:
        assert main(["compare", "main", "latest", "--fail-on", kind]) == 1
        assert f"GATE FAILED against baseline main: 1 {kind}" in capsys.readouterr().out
    project.settings(f"fail_on = {list(KINDS)}")
    project.write("cases/a.yaml", cases.format("plum", "", ", xfail: later"))
    ran = project.run("--baseline=main")
    assert (ran.code, ran.outcomes, ran.json("run.json")["failed_tests"]) == (1, {"failed": 3}, [])
    assert "fails a check that it passed in baseline main; changed since: prompt" in ran.text
    assert "checks_changed against baseline main, which fail_on forbids" in ran.text


def test_a_score_that_moved_with_its_checks_is_no_drop():
    before, now = failing("a"), failing("a", checks="fewer")
    before[0].score = 0.5
    assert gate(before, now).passed


def test_a_fallen_mean_names_its_cases():
    comparison = gate(results([0.9, 0.9, 0.9]), results([0.8, 0.9, 0.6]), gate="strict")
    assert "pulled down by s::2 (score 0.90 to 0.60), s::0 (score 0.90 to 0.80)\n" in said(
        comparison
    )
    assert "likely to miss" not in said(comparison)


@pytest.mark.parametrize(("size", "too_small"), [(5, True), (6, False)])
def test_a_paired_gate_that_could_never_fail_leaves_nothing_to_its_test(size, too_small):
    rows = results([1] * size)
    assert gate(rows, rows, gate="paired").passed
    assert not gate(rows, results([0] * size), gate="paired").passed
    assert not gate(rows, results([0.6] * size), gate="paired").passed
    one_broken = gate(rows, results([0] + [1] * (size - 1)), gate="paired")
    assert ("too small for a paired test" in said(one_broken)) == too_small != one_broken.passed
