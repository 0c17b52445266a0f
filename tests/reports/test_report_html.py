import re

import pytest
from report_helpers import HOSTILE, contest, hostile, regression, reported, result

from pytest_llmeval.core.request import Message
from pytest_llmeval.gate.history import Commit, Figures, Point
from pytest_llmeval.reports.html import render_html

ROWS = ".matrix tbody .name"


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, which must log no error and ask for nothing but itself."""
    page, file = browser.new_page(offline=True), tmp_path / "report.html"
    page.set_default_timeout(8_000)
    problems, requests = [], set()
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda request: requests.add(request.url.partition("#")[0]))

    def show(overview):
        file.write_bytes(render_html(overview))
        page.goto(file.as_uri())
        return page

    yield show
    page.close()
    assert (problems, requests) == ([], {file.as_uri()})


def rows(page):
    return page.locator(ROWS).all_text_contents()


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
    page.fill("[type=search]", "q4999")
    assert rows(page) == ["q4999"]


def test_a_removed_case_has_a_row(show):
    files = {"files": ["cases/geo.yaml"]}
    page = show(reported([result("kept")], [result("kept"), result("gone")], **files))
    assert rows(page) == ["gone", "kept"]
    page.locator(".matrix button").first.click()
    assert "now skipped or removed" in page.inner_text("#panel")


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


def test_the_baselines_history_is_drawn(show):
    overview = regression()
    overview.comparison.history = [
        Point(Commit(f"c{n}", f"2026-01-0{n}", "Save"), [Figures("small", 4, passed, 0.5, [])])
        for n, passed in enumerate([2, 4, 3], 1)
    ]
    chart = show(overview).locator(".trend svg").first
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
