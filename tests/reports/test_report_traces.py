"""An agent's trace, tracks and checks that were not run, in the card and the case panel."""

import pytest
from report_helpers import HOSTILE, error, reported, result
from test_report_html import show  # noqa: F401

from pytest_llmeval.core.request import Message, ToolCall
from pytest_llmeval.core.result import CheckResult, NotRun, Trace, TracedTurn
from pytest_llmeval.reports.card import card


def traced(text, repeats=1):
    calls = (ToolCall(text, {"q": text}, text), ToolCall("save", error=text)) * repeats
    turns = [TracedTurn("First?", calls, text, 3.0), TracedTurn("Second?", (), "Last.", 4.0)]
    dimensions = (CheckResult(text, False, 0.25, text), CheckResult("idle", True, 0.0, weight=0.0))
    track = CheckResult("capability", False, 0.25, weight=0.6, parts=dimensions)
    said = (("system", "Be brief."), ("user", "First?"), ("assistant", text), ("user", "Second?"))
    return result(
        "agent",
        False,
        output="Last.",
        messages=tuple(Message(*pair) for pair in said),
        trace=Trace(turns, 4),
        checks=[CheckResult("rubric", False, 0.25, "0.25 < 0.80", parts=(track,))],
        not_run=(NotRun(text, "judge_mode is rule-only"),),
    )


def test_the_card_is_short_unless_verbose():
    long = traced("search", 50)
    short = card(long)
    assert len(short.splitlines()) <= 15
    for text in ("turn 1   First?", "save {} → error: search", "✗ capability 0.25", "not run"):
        assert text in short
    full = card(long, verbose=True)
    assert (full.count("  call "), full.count("First?"), full.count("Be brief.")) == (100, 1, 1)


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_hostile_text_forges_no_line_of_a_card(text):
    lines = card(traced(text)).splitlines()
    assert len(lines) == len(card(traced("plain")).splitlines())
    assert all(line.isprintable() for line in lines)


def test_the_panel(show):  # noqa: F811
    text = HOSTILE[0] + HOSTILE[1] + "W" * 300
    partial = Trace([TracedTurn("First?", (ToolCall("slow"),), "So f", 1.0)], 1)
    broken = error("broken", trace=partial, messages=(Message("user", "First?"),))
    page = show(reported([traced(text), broken]))
    page.set_viewport_size({"width": 360, "height": 700})
    page.locator(".matrix button").first.click()
    assert page.locator("#panel .turn pre").all_text_contents() == ["First?", "So f"]
    page.keyboard.press("ArrowRight")
    said = page.locator("#panel .turn pre").all_text_contents()
    assert said == ["Be brief.", "First?", text, "Second?", "Last."]
    assert page.locator("#panel .call.warning pre").all_text_contents() == ["{}", text]
    seen = page.text_content("#panel")
    assert all(part in seen for part in ("capability 0.25", "does not apply", "is rule-only"))
    assert page.evaluate("[window.EVIL, document.images.length]") == [None, 0]
    assert page.evaluate("document.getElementById('panel').scrollWidth") <= 360
