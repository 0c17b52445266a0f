"""Cost and tool names against the baseline's."""

import pytest
from made_runs import gate, result

from pytest_llmeval import Usage
from pytest_llmeval.core.result import Sample

APP = """
    import os
    from pytest_llmeval import Reply, ToolCall, Usage

    def answer(prompt):
        later = os.path.exists("later")
        tokens = 1728 if later and prompt == "long" else 63
        tool = "refund" if later and prompt == "tool" else "search"
        return Reply(prompt, usage=Usage(0, tokens), cost=tokens / 1e5, tool_calls=[ToolCall(tool)])
"""


def spent(*amounts):
    """Each amount is tokens and dollars."""
    return [
        result(n, 1, usage=None if tokens is None else Usage(tokens, 0), cost=cost)
        for n, (tokens, cost) in enumerate(amounts)
    ]


@pytest.mark.parametrize(
    ("before", "now", "named", "reason"),
    [
        (spent((10, 1.0)), spent((10, 1.2)), [], None),
        (spent((10, 1.0)), spent((10, 1.5)), ["cost up 50%"], None),
        (spent((10, 1.0)), spent((99, 0.5)), [], None),
        (spent((10, 1.0)), spent((10, 2.0)), ["cost up 100%"], "cost up 100%: $1.00 → $2.00"),
        (spent((10, 0.0)), spent((10, 0.002)), ["cost up from 0"], "$0 → $0.00200"),
        (spent((10, 0.0)), spent((30, 0.0)), ["tokens up 200%"], "10 → 30 tokens"),
        (spent((10, 1.0), (10, 1.0)), spent((10, 1.0), (90, None)), ["tokens up 400%"], "tokens"),
        (spent((10, 1.0)), spent((10, 1.0), (900, 90.0)), [], None),
        (spent((10, 1.0)), spent((None, None)), [], "no cost or tokens were reported for s::0"),
        (spent((None, None)), spent((None, None)), [], "reported for any case"),
        (spent((None, None)), spent((10, 1.0)), [], "the baseline has no cost of s::0"),
    ],
)
def test_a_rise_is_named_and_held_to_its_limit(before, now, named, reason):
    free = gate(before, now)
    assert (free.passed, free.to_review) == (True, named)
    reasons = gate(before, now, max_cost_increase=0.5).reasons
    assert [reason in given for given in reasons] == ([True] if reason else [])


def test_further_samples_are_no_rise():
    (now,) = spent((30, 3.0))
    now.confirmations = (Sample("a", True, 1.0),) * 2
    assert [change.moved for change in gate(spent((10, 1.0)), [now]).costs] == [False]


def test_the_verdict_names_the_rise_and_the_cases_and_a_save_accepts_it(any_project):
    def run(option):
        return any_project.run(option, model="python:app:answer")

    any_project.write("app.py", APP)
    rows = [{"id": name, "prompt": name, "must": name} for name in ("same", "long", "tool")]
    any_project.write_jsonl("cases/a.jsonl", rows)
    run("--save-baseline=main")
    any_project.write("later", "")
    ran = run("--baseline=main")
    assert (ran.code, ran.json("run.json")["verdict"]) == (0, "Gate passed, with cost up 881%")
    comparison = ran.json("regression.json")
    assert [case["id"] for case in comparison["costs"][0]["cases"]] == ["long"]
    (case,) = comparison["cases"]
    assert (case["id"], case["tools_before"], case["tools"]) == ("tool", ["search"], ["refund"])
    assert all(words in ran.text for words in ("a::long", "a::tool", "refund"))
    if not any_project.workers:
        any_project.settings("max_cost_increase = 0.5")
        ran = run("--baseline=main")
        assert (ran.code, "(max_cost_increase is 0.5)" in ran.text) == (1, True)
        run("--save-baseline=main")
        ran = run("--baseline=main")
        assert (ran.json("run.json")["verdict"], ran.json("regression.json")["cases"]) == (
            "Gate passed",
            [],
        )
