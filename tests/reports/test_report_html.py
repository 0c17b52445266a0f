import re

from report_helpers import (
    ARABIC,
    BIG_NUMBER,
    HOSTILE,
    ROWS,
    at_both_widths,
    classifiers,
    contest,
    error,
    hostile,
    in_view,
    opened,
    regression,
    reported,
    result,
    review,
    rows,
)

from pytest_llmeval.core.request import Message
from pytest_llmeval.gate.history import Figures, Point
from pytest_llmeval.reports.html import render_html
from pytest_llmeval.system.git import Commit


def test_verdict_figures_and_filters(show):
    page = show(regression())
    assert page.inner_text("main > :first-child h1") == "Gate failed"
    assert page.inner_text("#leaderboard tbody").split()[:4] == ["small", "3/4", "75%", "30-95%"]
    whisker = page.locator("#leaderboard .bar line")
    assert (whisker.get_attribute("x1"), whisker.get_attribute("x2")) == ("30.1%", "95.4%")
    assert rows(page) == ["broken", "steady", "mended", "shaky"]
    page.select_option("[name=Category]", "hard")
    assert rows(page) == ["broken", "mended"]
    page.fill("[type=search]", "SYDNEY needs")
    assert rows(page) == ["broken"]
    page.click("a:text('1 fixed')")
    assert rows(page) == ["mended"]
    page.select_option("[name=Change]", "")
    page.select_option("[name=Status]", "flaky")
    assert rows(page) == ["shaky"]


def test_the_evidence_is_within_reach_of_the_keyboard(show):
    page = show(regression())
    for key in ("/", *["Tab"] * 5, "Enter"):
        page.keyboard.press(key)
    assert (page.inner_text("#panel del"), page.inner_text("#panel ins")) == ("Canberra", "Sydney")
    for evidence in ("system prompt", "needs Canberra", "Be brief.", "cases/geo.yaml:7"):
        assert evidence in page.inner_text("#panel")
    page.keyboard.press("ArrowRight")
    assert "the local reply was empty" in page.inner_text("#panel")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    assert "Perth" in page.inner_text("#panel")
    page.keyboard.press("Escape")
    assert page.locator(":focus").get_attribute("aria-label") == "shaky, small: passed"


def test_hostile_text_stays_text_and_fits_a_phone(show):
    page = show(hostile([*HOSTILE, "W" * 300]))
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.locator(".matrix button").first.click()
    seen = ""
    for _ in rows(page):
        seen += page.text_content("#panel")
        page.keyboard.press("ArrowRight")
    assert all(text in seen for text in HOSTILE[:-1])
    assert "\\u001b[2JEVIL\\u0000\\u202e" in seen
    assert page.evaluate("[window.EVIL, document.scripts.length]") == [None, 2]
    assert page.locator("img, main a:not([href^='#'])").count() == 0


def test_light_and_dark(show):
    page = show(reported([], completed=False))

    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    assert page.inner_text("h1") == "Incomplete run"
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.click("#theme")
    assert not is_dark()
    page.reload()
    assert not is_dark()


def test_ten_thousand_results_are_drawn_a_page_at_a_time(show):
    results = [
        result(f"q{n}", (n, model) != (4321, "b"), model=model)
        for n in range(5000)
        for model in "ab"
    ]
    page = show(reported(results))
    assert page.locator(".matrix .model").all_text_contents() == ["a", "b"]
    assert page.locator(".matrix button").all_text_contents()[:2] == ["✓ 1.00", "✗ 0.00"]
    assert (rows(page)[0], len(rows(page))) == ("q4321", 50)
    page.click("text=Show more")
    assert len(rows(page)) == 100
    page.goto(f"{page.url}#case=geo::q120")
    page.keyboard.press("Escape")
    assert page.locator(":focus").get_attribute("aria-label") == "q120, a: passed"
    page.fill("[type=search]", "q49")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert len(rows(page)) == 111
    page.fill("[type=search]", "q4999")
    assert rows(page) == ["q4999"]


@at_both_widths
def test_a_removed_case_has_a_row(show):
    files = {"files": ["cases/geo.yaml"]}
    page = show(reported([result("kept")], [result("kept"), result("gone")], **files))
    assert rows(page) == ["gone", "kept"]
    page.locator(".matrix button").first.click()
    for text in ("now skipped or removed", "Question gone?", "The capital is Canberra."):
        assert text in page.inner_text("#panel")


def test_a_link_opens_the_worst_result_or_says_that_there_is_no_such_case(show):
    page = show(contest())
    file = page.url
    page.goto(f"{file}#case=geo::q3")
    assert page.inner_text("#panel header .quiet") == "geo · terse"
    assert not page.is_visible("[role=alert]")
    page.goto(f"{file}#case=geo::q99")
    assert 'no case "geo::q99"' in page.inner_text("[role=alert]")


def test_the_count_explains_itself(show):
    page = show(contest())
    assert page.inner_text("#cases .chips > [role=status]").startswith(
        "20 of 20 cases (60 over all"
    )
    page.fill("[type=search]", "brief")
    assert "20 matched by a system prompt" in page.inner_text("#cases")
    page.fill("[type=search]", "question")
    assert "system prompt" not in page.inner_text("#cases")


@at_both_widths
def test_the_baselines_history_is_drawn(show):
    overview = regression()
    overview.comparison.history = [
        Point(Commit(f"c{n}", f"2026-01-0{n}", "Save"), [Figures("small", 4, passed, 0.5, [])])
        for n, passed in enumerate([2, 4, 3], 1)
    ]
    overview.comparison.history_note = "This run is not drawn."
    page = show(overview)
    assert "This run is not drawn." in page.inner_text("#history")
    chart = page.locator(".trend svg").first
    assert chart.get_attribute("aria-label") == "Pass rate. small: 50%, 100%, 75%"
    low, high, middle = (dot.bounding_box()["y"] for dot in chart.locator("circle").all())
    assert high < middle < low
    assert chart.locator("title").last.text_content() == "small: 75% · c3 · 2026-01-03 · Save"


def test_the_panel_shows_a_cases_description(show):
    page = show(reported([result("q", description="Why <b>we</b> ask")]))
    page.click(ROWS)
    assert page.inner_text("#panel article > p.text") == "Why <b>we</b> ask"


def test_a_shared_system_prompt_is_stored_once():
    messages = (Message("system", "A long preamble."), Message("user", "Well?"))
    page = render_html(reported([result(f"q{n}", messages=messages) for n in range(3)])).decode()
    assert page.count("A long preamble.") == 1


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


@at_both_widths
def test_the_first_screen_says_what_stands_in_the_way_among_many_regressions(show):
    before = [result(f"q{n}") for n in range(40)]
    page = show(reported([*(result(r.id, False) for r in before[1:]), error("q0")], before))
    assert in_view(page, "text=cannot be accepted")
    assert page.inner_text(".blamed a") == "q0\nended in an error\nthe server is down"
    assert in_view(page, ".blamed a")


@at_both_widths
def test_the_confusion_matrix_leads_to_the_misclassified_cases(show):
    before = classifiers(weak=5, best=20)
    page = show(reported(classifiers(weak=5, best=17), before))
    matrix = page.locator(".confusion").first
    assert matrix.locator("a").all_text_contents() == ["8", "1", "1", "1", "9"]
    for place, expected in [(1, ["t17"]), (2, ["t19"]), (3, ["t18"])]:
        matrix.locator("a").nth(place).click()
        assert rows(page) == expected
    page.click(ROWS)
    assert opened(page) == ["geo · best", "t18"]
    assert 'expected "idea", got "bug"' in page.inner_text(".checks")
    assert page.locator(".chosen :is(del, ins)").all_text_contents() == ["idea", "bug"]
    page.goto(f"{page.url.partition('#')[0]}#status=missed&model=weak")
    assert len(rows(page)) == 15
