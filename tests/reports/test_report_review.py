"""The HTML report as a reviewer uses it: links, long answers, several models and labels."""

import json

from report_helpers import ARABIC, BIG_NUMBER, contest, reported, result, review
from test_report_html import rows, show  # noqa: F401

from pytest_llmeval.core.reply import Passage
from pytest_llmeval.reports import terminal
from pytest_llmeval.reports.markdown import render_markdown
from pytest_llmeval.tools.calibration.labels import read_labels

# ruff: noqa: F811


def in_view(page, selector):
    box, screen = page.locator(selector).first.bounding_box(), page.viewport_size
    return 0 <= box["y"] <= screen["height"] - box["height"] and box["x"] < screen["width"]


def opened(page):
    return page.inner_text("#panel header div").split("\n") if page.is_visible("#panel") else None


def test_the_first_screen_names_the_cases_and_tells_new_failures_from_accepted(show):
    page = show(review())
    assert page.locator(".blamed strong").all_text_contents() == ["down", "long", "short"]
    assert in_view(page, ".blamed li:last-child")
    blamed = page.inner_text(".blamed")
    assert all(part in blamed for part in ("needs Canberra", "since: system prompt", "is down"))
    seen = page.inner_text("main")
    assert "has no answer to save" in seen
    assert "1 errors" not in seen
    assert seen.count("pass rate overall was pulled down by") == 1
    page.click("text=1 accepted failure")
    assert rows(page) == ["known"]
    assert page.locator(".matrix .bad").count() == 0
    page.click(".blamed a >> nth=2")
    assert opened(page) == ["geo · small", "short"]


def test_every_report_explains_the_ranking_and_the_missing_command():
    overview = contest()
    lines = [*terminal.summary(overview), *terminal.conclusion(overview)]
    for text in ("\n".join(line.text for line in lines), render_markdown(overview)):
        assert "shaky is ranked by 0.75, with its 5 errors counted as 0" in text
        assert "leaving out 5 that ended in an error" in text
        assert "cannot be accepted. A case that ended in an error" in text


def test_the_address_keeps_the_search_the_filters_and_the_open_case(show):
    page = show(review())
    page.type("[type=search]", "Sydney")
    page.select_option("[name=Status]", "failed")
    page.click(".matrix .name")
    page.reload()
    assert (opened(page), rows(page)) == (["geo · small", "short"], ["short"])
    page.go_back()
    assert (opened(page), page.input_value("[name=Status]")) == (None, "failed")
    page.go_back()
    assert (rows(page), page.input_value("[type=search]")) == (["short", "known"], "Sydney")
    page.go_back()
    assert len(rows(page)) == 6
    page.goto(f"{page.url}#case=geo::agent")
    assert f'{{"order":{BIG_NUMBER},"share":1.0}}' in page.inner_text(".call")


def test_search_reaches_turns_calls_and_the_baseline_and_arabic_keeps_its_order(show):
    page = show(review())
    for words in ("parcel", "its way", "pigeon", "find_order", str(BIG_NUMBER)):
        page.fill("[type=search]", words)
        assert rows(page) == ["agent"]
    page.fill("[type=search]", "ottawa")
    assert rows(page) == ["short"]
    page.fill("[type=search]", ARABIC[:5])
    assert page.inner_text(".matrix .excerpt:dir(rtl)") == ARABIC


def test_a_long_answer_is_shown_once_and_hides_nothing(show):
    page = show(review())
    page.set_viewport_size({"width": 360, "height": 700})
    page.click(".blamed a >> nth=1")
    assert page.locator("#panel ins").all_text_contents() == ["early", "late"]
    assert len(page.inner_text("#panel")) < 2000
    assert in_view(page, "#panel .evidence")
    for gap in page.locator(".answer .gap").element_handles():
        gap.click()
    assert page.text_content(".answer pre") == review().run.results[3].output
    assert in_view(page, "text=Close")
    page.focus("[aria-label=Next]")
    for place in (3, 4, 5, 6, 6):
        page.keyboard.press("Enter")
        assert page.inner_text(".position") == f"{place} of 6"


def test_models_side_by_side(show):
    page = show(contest())
    assert "shaky is ranked by 0.75" in page.inner_text("#leaderboard")
    page.click("text=where their verdicts differ")
    assert rows(page) == [*(f"q{n}" for n in range(15, 20)), "q3", "q4", "q0"]
    page.click("a:text('2 regressed')")
    page.click(".matrix .name")
    page.keyboard.press("ArrowRight")
    assert (opened(page), page.inner_text(".position")) == (["geo · terse", "q4"], "2 of 2")
    answers = page.locator(".answers .answer pre")
    assert [text.split()[-1] for text in answers.all_text_contents()] == [
        "(4).",
        "Sydney.",
        "Canberra.",
    ]
    assert len({answer.bounding_box()["y"] for answer in answers.all()}) == 1
    page.keyboard.press("1")
    assert opened(page) == ["geo · wordy", "q4"]


def test_passages(show):
    passages = (Passage("hours.md", "Open from <9>.", 0.5), Passage(text="Closed on Sunday."))
    page = show(reported([result("rag", retrieved=passages), result("other")]))
    page.fill("[type=search]", "sunday")
    page.click(".matrix button")
    shown = page.locator(".passages li").all_text_contents()
    assert shown == ["hours.md similarity 0.50Open from <9>.", "Closed on Sunday."]


def test_labels_are_made_by_keyboard_and_outlast_a_reload(show):
    page = show(contest())
    page.click(".blamed a >> nth=1")
    page.keyboard.type("gbn")
    page.keyboard.type("a big =mistake/1")
    page.keyboard.press("Escape")
    page.keyboard.type("1b")
    page.keyboard.press("ArrowRight")
    page.keyboard.type("gg")
    page.keyboard.press("Escape")
    page.reload()
    assert "2 answers marked" in page.inner_text(".labels")
    page.select_option("[name=Label]", "not as the checks say")
    page.click(".matrix .name")
    assert (opened(page), page.inner_text("[aria-pressed=true]")) == (
        ["geo · wordy", "q3"],
        "Bad b",
    )
    page.click("text=Close")
    with page.expect_download() as download:
        page.click("text=Download labels")
    lines = download.value.path().read_text().splitlines()
    case = {"suite": "geo", "id": "q3", "label": "bad"}
    assert list(map(json.loads, lines)) == [
        case | {"model": "wordy", "output": "Well, the capital is Canberra (3).", "note": ""},
        case | {"model": "terse", "output": "The capital is Sydney.", "note": "a big =mistake/1"},
    ]


def test_a_downloaded_label_carries_the_calls_as_they_were(show):
    page = show(review())
    page.click("[aria-label^=agent]")
    page.keyboard.type("g")
    page.keyboard.press("Escape")
    with page.expect_download() as download:
        page.click("text=Download labels")
    (label,) = read_labels(download.value.path()).answers
    assert (label.id, label.output, label.good) == ("agent", "Welcome.", True)
    assert list(label.reply.tool_calls) == review().run.results[1].trace.tool_calls


def test_an_answer_with_no_check_can_be_labelled(show):
    unchecked = result("look", status="skipped", score=None, checks=[], skip="it has no check")
    page = show(reported([unchecked]))
    assert page.inner_text(".excerpt.quiet") == unchecked.output
    assert page.inner_text(".matrix button") == "? unchecked"
    page.click(".matrix button")
    page.keyboard.type("b")
    assert page.inner_text(".matrix .marked") == "marked bad"
