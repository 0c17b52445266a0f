"""Sentences that a check quotes as being at fault, in the card and the case panel."""

from report_helpers import HOSTILE, reported, result
from test_report_html import show  # noqa: F401

from pytest_llmeval.core.result import CheckResult
from pytest_llmeval.reports.card import card


def ungrounded(*quotes):
    lines = [f'unsupported: "{quote}"\n    nearest: "Returns are free."' for quote in quotes]
    check = CheckResult("grounded", False, 0.1, "\n".join(["0.10 < 0.50", *lines]), quotes=quotes)
    return result("voucher", False, output=f"Hello. {' '.join(quotes)} Bye.", checks=[check])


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


def test_the_panel_marks_them_as_text(show):  # noqa: F811
    quotes = ("You get a voucher.", HOSTILE[0])
    page = show(reported([failed := ungrounded(*quotes)]))
    page.locator(".matrix button").first.click()
    assert page.locator("#panel .answer mark").all_text_contents() == list(quotes)
    assert page.text_content("#panel .answer pre") == failed.output
    assert page.text_content("#panel .quoted") == failed.checks[0].detail
    assert page.evaluate("window.EVIL") is None
