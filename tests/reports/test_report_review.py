"""A case's panel, as a reviewer uses it: its cause, long answers, several models and labels."""

import json

from report_helpers import (
    HOSTILE,
    at_both_widths,
    contest,
    dearer,
    error,
    in_view,
    opened,
    reckless,
    reported,
    result,
    review,
    rows,
    traced,
    ungrounded,
)

from pytest_llmeval.core.reply import Passage
from pytest_llmeval.core.request import Message, ToolCall
from pytest_llmeval.core.result import Trace, TracedTurn
from pytest_llmeval.tools.calibration.labels import read_labels


def downloaded(page):
    with page.expect_download() as download:
        page.click("text=Download labels")
    return list(map(json.loads, download.value.path().read_text().splitlines()))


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
    case = {"suite": "geo", "id": "q3", "label": "bad"}
    assert downloaded(page) == [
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
    assert (label.id, label.reply.text, label.good) == ("agent", "Welcome.", True)
    assert list(label.reply.tool_calls) == review().run.results[1].trace.tool_calls


def test_an_answer_with_no_check_can_be_labelled(show):
    unchecked = result("look", status="skipped", score=None, checks=[], skip="it has no check")
    page = show(reported([unchecked]))
    assert page.inner_text(".excerpt.quiet") == unchecked.output
    assert page.inner_text(".matrix button") == "? unchecked"
    page.click(".matrix button")
    page.keyboard.type("b")
    assert page.inner_text(".matrix .marked") == "marked bad"


def test_quotes_at_fault_are_marked_as_text(show):
    quotes = ("You get a voucher.", HOSTILE[0])
    page = show(reported([failed := ungrounded(*quotes)]))
    page.locator(".matrix button").first.click()
    assert page.locator("#panel .answer mark").all_text_contents() == list(quotes)
    assert page.text_content("#panel .answer pre") == failed.output
    assert page.text_content("#panel .quoted") == failed.checks[0].detail
    assert page.evaluate("window.EVIL") is None


def test_a_trace(show):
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


@at_both_widths
def test_two_tabs_lose_no_label(show):
    older, newer = show(contest(), "#case=geo::q3"), show(contest(), "#case=geo::q3")
    # As in a browser that tells a page nothing of what other tabs store.
    older.evaluate("addEventListener('storage', (event) => event.stopImmediatePropagation(), true)")
    newer.keyboard.type("b")
    newer.keyboard.press("ArrowRight")
    newer.keyboard.type("g")
    older.keyboard.type("nwrong city")
    older.click("text=Close")
    assert [(row["id"], row["label"], row["note"]) for row in downloaded(older)] == [
        ("q3", "bad", "wrong city"),
        ("q4", "good", ""),
    ]
    newer.wait_for_selector("#panel .marked.good")
    newer.keyboard.press("ArrowLeft")
    assert newer.input_value("#panel input") == "wrong city"


def test_labels_that_storage_refuses_can_still_be_downloaded(show):
    page = show(contest(), "#case=geo::q3")
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    page.keyboard.type("b")
    page.click("text=Close")
    assert "download them before you leave" in page.inner_text(".labels")
    assert [row["label"] for row in downloaded(page)] == ["bad"]


@at_both_widths
def test_a_label_goes_to_the_answer_that_was_clicked_and_stays(show):
    page = show(contest(), "#label=not+marked&model=wordy&case=geo::q3")
    page.click(".answers > div:has-text('shaky') pre")
    assert page.is_visible(".whose:has-text('shaky')")
    page.click("button.good >> text=Good")
    page.keyboard.press("Space")
    # The digit takes Shift on a French keyboard.
    page.dispatch_event("#panel", "keydown", {"key": "1", "code": "Digit1", "shiftKey": True})
    page.keyboard.type("b")
    assert "q3" in rows(page)
    page.click("text=Close")
    assert "q3" not in rows(page)
    assert {row["model"]: row["label"] for row in downloaded(page)} == {
        "shaky": "good",
        "wordy": "bad",
    }


@at_both_widths
def test_stepping_opens_each_case_on_the_model_that_regressed(show):
    before = [result(n, model=model) for n in "xy" for model in "abc"]
    now = [
        result(r.id, (r.id, r.model) not in [("x", "b"), ("y", "c")], model=r.model) for r in before
    ]
    page = show(reported(now, before), "#case=geo::x&answer=a")
    page.keyboard.press("ArrowRight")
    assert opened(page) == ["geo · c", "y"]
    page.keyboard.press("ArrowLeft")
    assert opened(page) == ["geo · b", "x"]


@at_both_widths
def test_a_change_after_many_short_lines_is_in_view(show):
    lines = "".join(f"{n}.\n" for n in range(40))
    now = result("q", False, output=f"{lines}Sydney", varied_prompt="Think hard: Question q?")
    page = show(reported([now], [result("q", output=f"{lines}Canberra")]), "#case=geo::q")
    page.locator("#panel .answer").scroll_into_view_if_needed()
    assert in_view(page, "#panel ins")
    assert page.locator("#panel .answer pre").bounding_box()["height"] < 200
    assert "Think hard: Question q?" in page.inner_text("#panel")


@at_both_widths
def test_the_deciding_check_and_its_call_are_on_the_first_screen(show):
    page = show(reported([reckless()], [result("agent")]))
    assert "hit a hard fail\nhard_fail: deleted unasked" in page.inner_text(".blamed")
    page.click(".blamed a")
    assert page.inner_text(".checks code") == "hard_fail"
    assert in_view(page, ".offending")
    assert page.locator(".offending .chips > code").all_text_contents() == ["delete"] * 2


@at_both_widths
def test_model_calls_beside_the_baselines(show):
    page = show(dearer())
    table = [" ".join(row.split()) for row in page.locator("#changes tbody tr").all_inner_texts()]
    assert table[-3:] == [
        "cost $0.0010 $0.0050 +400%",
        "tokens 30 150 +400%",
        "geo::agent $0.0010 → $0.0050 30 → 150",
    ]
    page.click("#changes a:text('geo::agent')")
    calls = page.locator(".model-call summary").all_text_contents()
    assert ["replayed" in call for call in calls] == [True, False]
    assert ["parts from the baseline" in call for call in calls] == [False, True]
    assert page.locator(".model-call[open] pre").all_text_contents()[0] == "Be rude."
    assert "find → search" in page.inner_text("#panel")


def test_the_panels_of_a_judge_a_router_and_a_python_test(project, show):
    project.write(
        "tiers.py",
        r"""
        import json, re
        from pytest_llmeval import Reply

        def small(prompt):
            return "__ESCALATE__"

        def large(prompt):
            return Reply("Thimphu", cost=0.002)

        def judge(prompt):
            key = re.findall(r'\{"(verdict_\w+)"', prompt)[-1]
            marks = {"kind": {"reason": "It is curt.", "applies": True, "score": 0}}
            return json.dumps({key: marks})
        """,
    )
    project.settings("""
        judge = "python:tiers:judge"
        router = {local = "python:tiers:small", remote = "python:tiers:large", classifier = false}
    """)
    project.write(
        "cases/a.yaml",
        """
        - {id: routed, prompt: The capital of Bhutan, must: Thimphu}
        - {id: judged, prompt: Be kind, rubric: [{name: kind, description: It is kind}]}
        """,
    )
    project.write("test_app.py", "def test_it(llmeval):\n    llmeval.check('No.', must='Yes')")
    ran = project.run(model="router")
    page = show((ran.folder / "report.html").read_bytes())
    expected = {
        "a::judged": ["rubric", "kind", "It is curt."],
        "a::routed": ["python:tiers:small", "python:tiers:large", "$0.0020"],
        "test_app::test_it": ['"Yes" is missing', "No.", "test_app.py:2"],
    }
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 700})
        for case, texts in expected.items():
            page.goto(f"{page.url.partition('#')[0]}#case={case}")
            seen = page.inner_text("#panel article")
            assert [text for text in texts if text not in seen] == []
            assert page.eval_on_selector("#panel article", "a => a.scrollWidth <= a.clientWidth")
        assert page.evaluate("document.documentElement.scrollWidth") == width
