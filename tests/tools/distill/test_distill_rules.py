import json
import random
from collections import defaultdict
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.request import Message
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.settings.main import DistillSettings
from pytest_llmeval.tools.distill import proof
from pytest_llmeval.tools.distill import rounds as rules
from pytest_llmeval.tools.distill.cases import split
from pytest_llmeval.tools.distill.summary import Round, Summary
from pytest_llmeval.tools.distill.teacher import Skill, unwrapped

CODE = "Use this:\n```python\nprint(1)\n```\nThen stop."


def results(scores):
    made = [CaseResult.unanswered(("s", str(n), "m"), "passed") for n in range(len(scores))]
    for result, score in zip(made, scores, strict=True):
        result.score = score
    return made


def best_round(history):
    summary = Summary(skill="", started="")
    for number, score in enumerate(history, 1):
        summary.add(Round(number, score, "kept", ""))
    return summary.best_round


def case(name, prompt, **fields):
    return Case(suite="s", id=name, file="f", line=1, messages=(Message("user", prompt),), **fields)


@pytest.fixture(scope="module")
def recorded(shared_folder):
    scores = defaultdict(lambda: defaultdict(list))
    for line in (shared_folder / "data/judge-noise/scores.jsonl").read_text().splitlines():
        row = json.loads(line)
        scores[row["skill"]][row["round"]].append(row["score"])
    return scores


@pytest.mark.parametrize(
    ("skill", "peak", "best", "stop"),
    [
        ("docx", 0.921, 5, (8, None)),
        ("internal-comms", 0.823, 3, (8, "converged")),
        ("slack-gif-creator", 0.886, 9, (10, "max_rounds")),
    ],
)
def test_recorded_runs_stop_where_they_did(recorded, skill, peak, best, stop):
    history, reason = [], None
    for number in sorted(recorded[skill]):
        history.append(rules.mean_score(results(recorded[skill][number])))
        if reason := rules.stop_reason(history, DistillSettings(target_score=False)):
            break
    assert (max(history), best_round(history)) == (pytest.approx(peak, abs=6e-4), best)
    assert (len(history), reason) == stop
    assert rules.stop_reason(history[:1], DistillSettings()) == "target_score"


def test_limits_are_exact():
    assert (rules.fell(0.8, 0.7, 0.1), rules.fell(0.8, 0.699, 0.1)) == (False, True)
    assert rules.stop_reason([0.5, 0.51, 0.52, 0.54], DistillSettings()) is None
    assert rules.stop_reason([0.5, 0.51, 0.5, 0.519], DistillSettings()) == "converged"
    assert rules.stop_reason([0.7], DistillSettings(target_score=True)) == "target_score"
    assert best_round([0.1, 0.5, 0.5]) == 2


@pytest.mark.parametrize(("count", "chosen"), [(10, "432"), (7, "210"), (2, "10")])
def test_the_trial_cases_of_small_suites(count, chosen):
    ranked = rules.trial_cases(results([n / 10 for n in range(count)]), DistillSettings())
    assert "".join(result.id for result in ranked) == chosen


def test_chance_is_seldom_a_proven_gain():
    rng = random.Random(1)
    for count in (3, 8, 30):
        draws = (
            [results([rng.choice((0, 0.5, 1)) for _ in range(count)]) for _ in "ab"]
            for _ in range(300)
        )
        assert fmean(proof.gain(*pair).verdict == "proven gain" for pair in draws) <= 0.04


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        ([0] * 5, [1] * 5, "no proven gain"),
        ([0] * 6, [1] * 6, "proven gain"),
        ([1] * 6, [0] * 6, "proven loss"),
        ([0.5] * 6, [0.51] * 6, "no proven gain"),
    ],
)
def test_verdicts(before, after, verdict):
    assert proof.gain(results(before), results(after)).verdict == verdict


def test_copies_are_told_from_the_rules_of_a_task():
    cases = [case(f"s{n}", f"Rate this: film {n}", targets=("positive",)) for n in range(3)]
    cases += [
        case("zh", "中国的首都是哪里", targets=("北京",)),
        case("old", "Hi", targets=("Oslo",)),
    ]
    best = "Say positive or Oslo. RATE this film 2! 答案是北京。"
    assert proof.copied("Oslo", best, cases, None) == {
        "s2": 'prompt "rate this film 2"',
        "zh": 'answer "北 京"',
    }


def test_the_split_is_stratified_steady_and_keeps_twins_together():
    cases = [case(f"c{n}", f"ask {n}", category="ab"[n < 10]) for n in range(30)]
    cases += [case(f"t{n}", f"ASK  {n}", category="ab"[n < 10]) for n in range(30)]
    held = {c.id: c.category for c in split(cases, 0.3, 0).held_out}
    assert sorted(held.values()) == ["a"] * 12 + ["b"] * 6
    assert {name[1:] for name in held if name[0] == "c"} == {n[1:] for n in held if n[0] == "t"}
    assert {c.id for c in split(cases[::-1], 0.3, 0).held_out} == held.keys()
    assert {c.id for c in split(cases, 0.3, 1).held_out} != held.keys()
    assert len(split(cases[:1], 0.9, 0).training) == 1


@pytest.mark.parametrize(
    "wrapping",
    [
        "{}",
        "```\n{}\n```",
        "````markdown\n{}\n````\n",
        "~~~md\r\n{}\r\n~~~",
        "```markdown\n{}",
        "---\nname: x\n---\n\n{}",
        "---\nname: x\n---\n```md\n{}\n```",
        "Here is the new text:\n\n```markdown\n---\nname: x\n---\n{}\n```\n\nI hope it helps.",
        "<current_text>\n{}\n</current_text>",
        "Sure! Here is the improved prompt:\n\n{}",
    ],
)
def test_a_wrapping_is_taken_off(wrapping):
    assert unwrapped(wrapping.format(CODE), "Old") == CODE


@pytest.mark.parametrize(
    "text", ["```\nform\n```\nFill it in.", "---\nBe brief.\n---\nMore", "```json\n{}\n```"]
)
def test_content_is_no_wrapping(text):
    assert unwrapped(text, "Old") == text


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(["```", "```md", "---", "name: x", "Text", "", "Sure:", "\r"])))
def test_no_reply_changes_the_front_matter(tmp_path_factory, lines):
    file = tmp_path_factory.getbasetemp() / "front-matter.md"
    file.write_text("---\nname: mine\n---\nOld\n")
    if text := unwrapped("\n".join(lines), "Old"):
        file.write_bytes(Skill.read(file).with_text(text))
        assert Skill.read(file).head == "---\nname: mine\n---\n"
        assert Skill.read(file).text.split() == text.split()
