import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from report_helpers import (
    HOSTILE,
    contest,
    dearer,
    error,
    hostile,
    paired,
    reckless,
    regression,
    reported,
    result,
)

from pytest_llmeval.core.run import StandIn
from pytest_llmeval.reports.blocks import Table, name
from pytest_llmeval.reports.github import publish
from pytest_llmeval.reports.markdown import MOST_BYTES, prose, render_markdown, table
from pytest_llmeval.reports.text import excerpt

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
GOOD, BAD, EXCUSED = result("good"), result("bad", False), result("known", False, xfail="hard")
STRICT = result("strict", xfail="hard", xfail_strict=True)


def tokens(markdown):
    return [inner for token in PARSER.parse(markdown) for inner in token.children or [token]]


def structure(found):
    return [token.type for token in found if token.type not in ("text", "code_inline")]


@pytest.mark.parametrize(
    ("results", "options", "verdict"),
    [
        ([GOOD], {}, "✅ llmeval: Passed"),
        ([GOOD, BAD], {"before": [GOOD, BAD]}, "✅ llmeval: Gate passed"),
        ([GOOD, BAD], {}, "❌ llmeval: Failed"),
        ([GOOD, error("down", xfail="hard")], {}, "❌ llmeval: Failed"),
        ([GOOD, error("down")], {"before": [GOOD]}, "❌ llmeval: Gate failed"),
        ([GOOD], {"completed": False, "selected": 2}, "❌ llmeval: Incomplete run"),
        ([], {"completed": False, "before": [GOOD]}, "❌ llmeval: Incomplete run"),
        ([GOOD, EXCUSED], {"settings": {"min_pass_rate": 0.9}}, "❌ llmeval: Gate failed"),
        ([STRICT], {"before": [STRICT]}, "❌ llmeval: Failed"),
        ([GOOD, EXCUSED], {}, "⚠️ llmeval: Only expected failures"),
        ([result("no", status="skipped", score=None)], {}, "⚠️ llmeval: Nothing was checked"),
        ([GOOD], {"stand_ins": [StandIn("a", "b", "c")]}, "⚠️ llmeval: Passed, on a stand-in model"),
    ],
)
def test_the_verdict_comes_first_and_is_green_only_when_earned(results, options, verdict):
    assert render_markdown(reported(results, **options)).startswith(f"## {verdict}\n")


def test_a_regression_is_explained():
    page = render_markdown(regression())
    for expected in (
        "- 1 regressed",
        "`cases/geo.yaml:7`",
        "  answer   The capital is Sydney.\n  before   The capital is Canberra.",
        "- ✗ must        needs Canberra",
        "[-Canberra-]{+Sydney+}",
        "flipped  must Canberra",
        "changed since: system prompt",
        "pytest cases/geo.yaml::broken --baseline main",
        "pytest --save-baseline main",
        "| 3/4 | 75% (30-95%) |",
        "p is one-sided",
        "`pass@2` 100%",
        "Flaky (1): `geo::shaky 1/2`",
        "| `must` | 0.75 |",
        "| remote | `big` | 1 | 9 | 4 | $0.2500 |",
    ):
        assert expected in page


def test_a_changed_case_is_listed_with_its_model_if_there_are_several():
    assert "\nRegressed (1): `geo::broken`\n" in render_markdown(regression())
    assert "(2): `geo::q3 (terse)`, `geo::q4 (terse)`\n" in render_markdown(contest())


def test_a_sentences_punctuation_stays_outside_its_code():
    assert prose("In a/b, use --gate=confirm.") == "In `a/b`, use `--gate=confirm`."


def test_the_paired_gate_shows_a_regression_that_it_lets_pass():
    page = render_markdown(paired())
    assert page.startswith("## ✅ llmeval: Gate passed")
    assert "### What got worse" in page
    assert "a paired test is likely to miss" in page
    assert "[-Canberra-]{+Sydney+}" in page


@pytest.mark.parametrize("filler", ["😀", "`", "\x00", "|", "@ a "])
def test_any_run_fits_a_comment(filler):
    page = render_markdown(hostile([f"{n}{filler * 450}" for n in range(21)]))
    assert len(page.encode()) < MOST_BYTES
    assert "more left out" in page


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_hostile_text_makes_no_markup(text):
    page = render_markdown(hostile([text]))
    found = tokens(page)
    assert structure(found) == structure(tokens(render_markdown(hostile(["harmless"]))))
    # GitHub makes mentions, links and emoji of text that this parser leaves alone.
    words = " ".join(t.content for t in found if t.type == "text").split()
    assert {word.rstrip(":").strip("().,") for word in words if "EVIL" in word} <= {"EVIL"}
    html = {t.content.strip() for t in found if t.type == "html_block"}
    assert html == {"<details><summary>Details</summary>", "</details>"}
    assert "EVIL" in page
    assert page.replace("\n", "").isprintable()


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.text("`|\\*_[]()<>!#@:-+=&;.1aw \n", min_size=1, max_size=20).filter(str.strip))
def test_text_comes_back_as_it_went_in(text):
    cells = [t for t in tokens(table(Table.of(["A", "B"], [[name(text), "end"]]))) if t.content]
    assert [t.content for t in cells] == ["A", "B", excerpt(text, 80), "end"]
    words = "".join(token.content for token in tokens(prose(text)))
    assert words.split() == excerpt(text, 80).split()


def test_calls_and_cost_stand_beside_the_baselines():
    page = render_markdown(dearer())
    for expected in (
        "model 1  mini: calls search (replayed)",
        'model 2  maxi: "Done." (20 + 10 tokens, 0 ms)  ← parts from the baseline',
        "were     1. mini: calls find; 2. maxi: answers",
        "tools    find → search",
        "| cost | $0.0010 | $0.0050 | +400% |",
        "| `geo::agent` | $0.0010 → $0.0050 | 30 → 150 |",
    ):
        assert expected in page
    assert '- ✗ call   delete {"n": 8}' in render_markdown(reported([reckless()]))


@pytest.mark.parametrize("padding", [0, 70, 110, 190, 290, 390])
def test_nothing_posted_holds_personal_data_wherever_it_is_cut(padding, tmp_path):
    text = f"{'x' * padding} 4111 1111 1111 1111 kari.nordmann@example.com"
    overview = hostile([text])
    annotations = publish(overview, tmp_path, {"GITHUB_ACTIONS": "1"})
    # An annotation's file has to be the real one.
    posted = render_markdown(overview) + re.sub("file=[^,]*", "", "".join(annotations))
    assert re.findall("4111|kari", posted) == []
