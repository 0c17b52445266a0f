"""The card of a failure."""

import pytest
from report_helpers import HOSTILE, dearer, reckless, result, traced, ungrounded

from pytest_llmeval.gate.baseline import BaselineEntry
from pytest_llmeval.gate.decision import Policy
from pytest_llmeval.reports.card import card, headline


def test_the_card_gives_each_quote_its_lines_and_stays_short():
    assert card(ungrounded("You get a voucher.")).splitlines()[-3:] == [
        "  ✗ grounded    0.10 < 0.50",
        '      unsupported: "You get a voucher."',
        '          nearest: "Returns are free."',
    ]
    many = ungrounded(*(f"Claim {n} \x1b[2J." for n in range(30)))
    assert card(many).splitlines()[-1] == "      … 52 more lines with -v"
    assert card(many, verbose=True).count("nearest") == 30
    assert all(line.isprintable() for line in card(many).splitlines())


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


def test_the_hard_fail_leads_and_its_call_is_marked():
    lines = card(reckless()).splitlines()
    assert [line.split()[1] for line in lines if "✗" in line] == ["call", "hard_fail", "must"]
    assert '  ✗ call   delete {"n": 8} → null' in lines
    assert len(lines) <= 15
    assert headline(reckless()).startswith("hard_fail: deleted unasked")


def test_model_calls_are_listed_with_where_they_part_from_the_baselines():
    overview = dearer()
    lines = card(overview.run.results[0], overview.comparison.cases[0]).splitlines()
    start = lines.index("  model 1  mini: calls search (replayed)")
    assert lines[start + 1 : start + 3] == [
        '  model 2  maxi: "Done." (20 + 10 tokens, 0 ms)  ← parts from the baseline',
        "  were     1. mini: calls find; 2. maxi: answers",
    ]


def test_a_mask_in_the_baseline_is_no_change():
    before = BaselineEntry.of(result("q", output="Write to [email]."))
    now = result("q", False, output="Write to kari@example.com.")
    assert "(the same answer)" in card(now, Policy("main", {now.key: before}).decide(now))
