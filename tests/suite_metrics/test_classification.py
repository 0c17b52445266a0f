"""The metrics of a classifier, its confusion matrix, and `max_drop`."""

import random

import pytest
from sklearn import metrics as sklearn

from pytest_llmeval import CaseResult, HelperModels, LLMEvalError, MetricSpec, Prediction, Reply
from pytest_llmeval.core.check import Answer
from pytest_llmeval.core.registry import SuiteResults
from pytest_llmeval.reports.sections import confusions


def results_of(pairs):
    key = ("s", "id", "m")
    return [CaseResult.unanswered(key, "passed", predictions=(Prediction(*p),)) for p in pairs]


def test_the_figures_equal_scikit_learns(registry):
    rng = random.Random(0)
    for _ in range(25):
        expected = rng.choices("abcd"[: rng.randint(1, 4)], k=rng.randint(1, 30))
        given = [label if rng.random() < 0.5 else rng.choice([*"abcx", ""]) for label in expected]
        results, label = results_of(zip(expected, given, strict=True)), expected[0]
        macro, own = (
            sklearn.precision_recall_fscore_support(
                expected, given, labels=labels, average="macro", zero_division=0
            )
            for labels in (None, [label])
        )
        for name, only, theirs in [
            ("accuracy", None, sklearn.accuracy_score(expected, given)),
            *(("precision", None, macro[0]), ("recall", None, macro[1])),
            *(("precision", label, own[0]), ("recall", label, own[1])),
            ("macro_f1", None, macro[2]),
        ]:
            suite = SuiteResults(MetricSpec("s", name, "higher", "", 0, label=only), results, None)
            ours = registry.suite_metrics[name].summarize(suite)
            assert ours == (pytest.approx(theirs), len(expected))


def predicted(case, text):
    answer = Answer.of(case, Reply(text), [], HelperModels({}.get))
    return [found for probe in case.case_probes.values() for found in probe(answer)]


@pytest.mark.parametrize(
    ("text", "given"),
    [
        ('**"Billing."**\n', "billing"),
        ("<think>Or refund?</think>PAYMENTS", "billing"),
        ("Not billing", "not billing"),
        ("C++", "c++"),
        ("", ""),
    ],
)
def test_the_whole_answer_is_the_label(load, text, given):
    labelled, other = load("""
        metrics: [accuracy]
        cases: [{prompt: a, targets: [Billing, payments]}, {prompt: b}]
    """).cases
    assert predicted(labelled, text) == [Prediction("billing", given)]
    assert predicted(other, text) == []


@pytest.mark.parametrize(
    ("metrics", "keys", "message"),
    [
        ("[accuracy]", "must: x", 'a.yaml:1: "accuracy" has no labels .* Give its cases "targets"'),
        ("{recall: {label: biling}}", "targets: billing", 'a.yaml:1: .* Did you mean "billing"'),
        ("{accuracy: {label: a}}", "targets: a", 'a.yaml:1: unknown key "label"'),
    ],
)
def test_mistakes(load, metrics, keys, message):
    with pytest.raises(LLMEvalError, match=message):
        load(f"metrics: {metrics}\ncases: [{{prompt: p, {keys}}}]")


def test_the_matrix_and_for_many_labels_the_commonest_mistakes():
    def texts(table):
        return [[cell.text for cell in row] for row in (table.header, *table.rows)]

    results = results_of([*["aa"] * 3, "ab", "ab", "bb", ("b", ""), "bx"])
    assert texts(*confusions(results, 2)) == [
        ["expected \\ given", "a", "b", "(other)", "recall"],
        ["a", "3", "2", "0", "60%"],
        ["b", "0", "1", "2", "33%"],
    ]
    assert texts(*confusions(results, 1))[1:] == [
        ["a", "b", "2"],
        ["b", "(nothing)", "1"],
        ["b", "x", "1"],
    ]
    [many] = confusions(results_of([(str(n), "x") for n in range(13)]), 8)
    assert texts(many)[-1] == ["... and 3 more", "", "3"]


def test_max_drop_fails_the_gate_until_the_change_is_accepted(project):
    def write(metrics, *labels):
        cases = "".join(f"- {{id: c{n}, prompt: p{n}, targets: a}}\n" for n in range(4))
        project.write("cases/t.yaml", f"metrics: [{metrics}]\ncases:\n{cases}")
        project.write_jsonl(
            "out.jsonl", [{"id": f"c{n}", "output": x} for n, x in enumerate(labels)]
        )

    def run(*options):
        return project.run("cases", *options, model="replay:out.jsonl")

    write("accuracy: {max_drop: 0.25}, recall: {max_drop: 0.25, label: a}", *"aaaa")
    assert run("--save-baseline", "main").code == 0
    write(
        "accuracy: {max_drop: 0.2}, recall: {max_drop: 0.25, label: a}, macro_f1: {max_drop: 0}",
        *("a", "a", "a", "<b>"),
    )
    ran = run("--baseline", "main", "-n", "2")
    gate = ran.json("regression.json")
    assert (ran.code, gate["reasons"]) == (
        1,
        ["accuracy in t fell from 1 to 0.75 (max_drop is 0.2), with another answer to c3"],
    )
    assert "--save-baseline main" in gate["accept"]
    assert "max_drop is not applied to macro_f1 in t: baseline main is from before" in ran.text
    ran.result.stdout.re_match_lines([r".*recall\(label=a\) .* drop ≤ 0.25 ✓", "a +3 +1 +75%"])
    for name in ("report.md", "report.html"):
        assert "Confusion of" in (ran.folder / name).read_text("utf-8")


def test_a_field_is_the_label(load):
    (case,) = load("""
        metrics: [accuracy: {field: kind}, accuracy: {field: a.level}, accuracy: {field: urgent}]
        cases: [{prompt: p, json: {kind: {any: [Bug, fault]}, a: {level: 2}, urgent: true}}]
    """).cases
    for text, given in [
        ('```json\n{"kind": "FAULT", "a": {"level": 2.0}, "urgent": true}\n```', "bug 2 true"),
        ('{"kind": "Idea", "a": {"level": 3}, "urgent": "true"}', 'idea 3 "true"'),
        ("bug", "  "),
    ]:
        found = predicted(case, text)
        assert [p.expected for p in found] == ["bug", "2", "true"]
        assert [p.given for p in found] == given.split(" ")
    with pytest.raises(LLMEvalError, match=r'a.yaml:1: .* Did you mean "kind"'):
        load("metrics: {accuracy: {field: knd}}\ncases: [{prompt: p, json: {kind: bug}}]")


def test_each_case_has_its_own_mark_and_only_the_limits_decide(any_project, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "Hush4Hush4Hush")
    any_project.write(
        "cases/labels.yaml",
        """
        metrics: [accuracy: 0.3]
        cases:
          - {id: right, prompt: a, targets: a}
          - {id: wrong, prompt: It is Hush4Hush4Hush, targets: a}
          - {id: checked, prompt: b, targets: a, must: b}
        """,
    )
    any_project.write("ann.yaml", "name: Ann\nout_of_character: [an AI]")
    any_project.write(
        "cases/talk.yaml",
        """
        persona: ../ann.yaml
        metrics: [ooc_rate: 0.5]
        cases: [{id: stays, prompt: Hello}, {id: slips, prompt: I am an AI}]
        """,
    )
    ran = any_project.run("cases")
    assert (ran.code, ran.outcomes) == (0, {"passed": 5})
    assert not any("hush4" in file.read_text("utf-8").lower() for file in ran.folder.iterdir())
    marks = {r["id"]: (r["score"], r["metric_checks"][0]["passed"]) for r in ran.rows}
    assert marks == {
        "right": (1, True),
        "wrong": (0, False),
        "checked": (1, False),
        "stays": (1, True),
        "slips": (0, False),
    }
