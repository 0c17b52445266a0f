import pytest

from pytest_llmeval.cli import main
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.node import Mistake
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.tools.calibration.labels import read_labels, with_cases

JUDGE = r"""
    import json, os, re

    def judge(prompt):
        if "OUTAGE" in prompt:
            raise OSError(f"down: {os.environ.get('SHOP_API_KEY')}")
        key = re.findall(r'\{"(verdict_\w+)"', prompt)[-1]
        if "SCORED" not in prompt:
            return json.dumps({key: {"reason": "said so", "holds": "KIND" in prompt}})
        def mark(value):
            return {"reason": "said so", "applies": True, "score": int(value)}
        marks = {"kind": mark("KIND" in prompt), "safe": mark("VETO" not in prompt)}
        return json.dumps({key: marks})

    def pytest_llmeval_register(registry):
        registry.add_metric("length", lambda said, *_: len(said) / 20, threshold=0.9)
        registry.add_model_kind("mine", lambda source: judge)
"""
CASES = """
    - {id: a, prompt: p, metric: length, must: [{judge: It is polite}]}
    - id: b
      prompt: p
      rubric:
        - {name: kind, description: SCORED, weight: 9}
        - {name: safe, description: It is safe, pass_threshold: 1}
"""


@pytest.fixture
def calibrate(project, capsys, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    project.write("conftest.py", JUDGE)
    project.write("cases/a.yaml", CASES)

    def run(rows, *options):
        keys = ("id", "output", "label")
        project.write_jsonl("l.jsonl", [dict(zip(keys, row, strict=True)) for row in rows])
        code = main(["calibrate", "l.jsonl", *options, "--", "-p", "llmeval"])
        return code, [" ".join(line.split()) for line in "".join(capsys.readouterr()).split("\n")]

    return run


def test_statements_rubrics_and_a_metric_of_conftest(calibrate):
    rows = [("a", "KIND words", True), ("a", "KIND\x1b", "fail"), ("a", "no", 0), ("a", "", 0)]
    rows += [("b", "KIND", True), ("b", "KIND VETO", False), ("b", "OUTAGE", False)]
    code, lines = calibrate(rows, "--judge=mine:x")
    assert code == 1
    for line in (
        "as set 75% 30-95% 0.50 -0.40 to 0.91 1 0 1 2",
        'l.jsonl:2: a: bad, but passed: "It is polite" is true: said so',
        r"answer KIND\x1b",
        "best (0.38) 100% 51-100% 1.00 -0.31 to 1.00 1 0 0 3",
        "rubric: 2 answers, 1 good, 1 bad",
        "best (1.0) 100% 34-100% 1.00 -0.32 to 1.00 1 0 0 1",
        "1 error, left out of the figures:",
        "A small sample: label 30 or more good answers, and as many bad.",
    ):
        assert line in lines


def test_a_judges_error_shows_no_secret(calibrate, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "f00d-4711-cafe-0815")
    _, lines = calibrate([("b", "OUTAGE", False)], "--judge=mine:x")
    assert "down: [key]" in "\n".join(lines)


def test_no_judge_and_a_judge_that_passes_everything(calibrate):
    rows = [("a", "KIND", True), ("a", "KIND of rude", False)]
    code, lines = calibrate(rows)
    assert (code, "Give --judge SPEC, or another --check." in lines[0]) == (4, True)
    _, lines = calibrate(rows, "--judge=mine:x", "--check=judge")
    assert "It does no better than chance: this check cannot tell these answers apart." in lines


def test_labels_that_are_all_alike_reach_no_kappa(calibrate):
    code, lines = calibrate([("a", "x" * 20, True)], "--check=length", "--min-kappa=0")
    assert (code, lines[-3]) == (1, "FAILED: length does not reach a kappa of 0.")


def test_a_check_that_no_case_has(calibrate):
    code, lines = calibrate([("a", "x", True)], "--check=similarity")
    assert code == 4
    assert lines[0].endswith('the check "similarity". Give --check one of: judge, length.')


def test_review_is_no_check_to_calibrate(calibrate, project):
    project.write("cases/b.yaml", "- {id: c, prompt: p, review: true}")
    code, lines = calibrate([("c", "x", True)])
    assert (code, "the labelled cases have no check yet" in lines[0]) == (4, True)
    _, lines = calibrate([("a", "x", True), ("c", "x", True)], "--check=review")
    assert lines[0].endswith("Give --check one of: judge, length.")


def test_mistakes_give_their_lines(tmp_path):
    good = b'{"id": 1, "output": "x", "label": true}'
    lines = [good, b"{", b"nope", b'{"id": 1, "output": "y"}', good.replace(b"true", b"3"), good]
    (path := tmp_path / "l.jsonl").write_bytes(b"\r\n".join(lines))
    with pytest.raises(CaseFileError) as raised:
        read_labels(path)
    places = [line.partition(": ")[0] for line in str(raised.value).split("\n")]
    assert places == [f"{path}:{n}" for n in range(2, 6)]
    path.write_bytes(good + b"\n\xff")
    with pytest.raises(Mistake, match=r"l\.jsonl:2: not UTF-8"):
        read_labels(path)
    path.write_text("# none\n")
    with pytest.raises(CaseFileError, match="no labelled answers"):
        read_labels(path)


@pytest.mark.parametrize(
    ("id", "words"),
    [("twim", 'Did you mean "twin"'), ("twin", "a case of a, b"), ("talk", "a conversation")],
)
def test_a_label_must_name_one_case(tmp_path, id, words):
    def case(suite, id, **keys):
        return Case(suite=suite, id=id, file="", line=1, messages=(), **keys)

    cases = [case("a", "twin"), case("b", "twin"), case("a", "talk", follow_ups=("And?",))]
    (path := tmp_path / "l.jsonl").write_text(f'{{"id": "{id}", "output": "", "label": 1}}')
    with pytest.raises(CaseFileError, match=f"l.jsonl:1: .*{words}"):
        with_cases(read_labels(path).answers, cases)


def test_a_conflict_leaves_out_one_answer_and_names_its_case(calibrate):
    rows = [("a", "x" * 20, True), ("a", "no", False), ("a", "maybe", True), ("a", "maybe", False)]
    code, lines = calibrate(rows, "--check=length")
    conflict = 'the same answer to "a" is good at l.jsonl:3, and bad at l.jsonl:4'
    assert (code, lines[:2]) == (0, [f"Left out: {conflict}.", "length: 2 answers, 1 good, 1 bad"])


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_every_check_gets_the_passages_and_calls_of_the_run(project, capsys, monkeypatch, form):
    project.write(
        "app.py",
        """
        from pytest_llmeval import Reply, ToolCall

        def answer(prompt):
            calls = (ToolCall("find", {"order": 7}, {"ok": True}),) if prompt == "right" else ()
            passage = {"source": f"{prompt}.md", "text": "Open  at 9. " * 4000}
            return Reply("At 9.", tool_calls=calls, retrieved=[passage])
        """,
    )
    checks = "expect_sources: [right.md], expect_tools: [{name: find, arguments: {order: 7}}]"
    project.write(
        "cases/a.yaml",
        "".join(f"- {{id: {n}, prompt: {n}, {checks}}}\n" for n in ("right", "wrong")),
    )
    ran = project.run(model="python:app:answer")
    assert ran.statuses == {"right": "passed", "wrong": "failed"}
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    if form == "jsonl":
        project.write_jsonl("l.jsonl", [row | {"label": row["status"]} for row in ran.rows])
    else:
        assert main(["report", "latest", "--csv", "l.csv"]) == 0
        sheet = (project.path / "l.csv").read_text("utf-8-sig")
        for status in ("passed", "failed"):
            sheet = sheet.replace(f'"","","","{status}"', f'"{status}","","","{status}"')
        project.write("l.csv", sheet)
    options = ["--check=expect_sources", "--check=expect_tools", "--min-kappa=1"]
    assert main(["calibrate", f"l.{form}", *options, "--", "-p", "llmeval"]) == 0
    assert capsys.readouterr().out.count("2 answers, 1 good, 1 bad") == 2
