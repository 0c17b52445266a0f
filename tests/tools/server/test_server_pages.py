"""The server's pages, in a browser on a desktop and on a phone."""

import json
import shutil
from pathlib import Path

import pytest
from server_helpers import SLOW, TOKEN, Server, write_project

from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.core.run import RunInfo
from pytest_llmeval.runs.folder import RunFolder, write_info

WIDTHS = (1280, 360)


@pytest.fixture
def server(tmp_path):
    write_project(tmp_path)
    with Server(tmp_path) as running:
        yield running


@pytest.fixture
def page(browser, server):
    page = browser.new_page(
        base_url=f"http://127.0.0.1:{server.port}",
        http_credentials={"username": "anyone", "password": TOKEN},
        viewport={"width": 360, "height": 700},
    )
    page.set_default_timeout(120_000)
    problems = []
    page.on("pageerror", lambda error: problems.append(str(error)))
    yield page
    page.close()
    assert problems == []


def fits(page):
    """Whether nothing has to be scrolled sideways, at either width."""
    overflows = "nodes => nodes.some((node) => node.scrollWidth > node.clientWidth)"
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 700})
        if page.locator("html, section").evaluate_all(overflows):
            return False
    return True


def plain_run(server, name, cases, model="echo", *, going=False, **facts):
    """Write a run as plain pytest does. `cases` is as "shop:a shop:b!", where b is an error."""
    keys = [(*case.rstrip("!").split(":"), model) for case in cases.split()]
    info = RunInfo(run_id=name, started=f"2020-{name}", models={model: model}, **facts)
    info.selected = len(keys) + going
    folder = RunFolder(server.folder / ".llmeval/runs" / name, info)
    for key, case in zip(keys, cases.split(), strict=True):
        folder.append(CaseResult.unanswered(key, "error" if "!" in case else "passed"))
    if not going:
        info.counts = {"error" if "!" in cases else "passed": len(keys)}
        info.completed, info.finished, info.passed = True, "2021", "!" not in cases
        info.verdict = "Passed" if info.passed else "Failed"
        write_info(folder.path, info)
        folder.close()
    return folder


def test_start_two_runs_see_their_verdicts_and_compare_them(server, page, tmp_path):
    for model in ("echo", "shouting"):
        page.goto("/start")
        page.select_option("[name=suite]", "words")
        page.select_option("[name=case]", "-x")
        page.select_option("[name=model]", model)
        page.click("button")
        page.wait_for_selector(".runs")
    newest = server.ask("/api/eval/results").json["runs"][0]["runId"]
    assert server.ended(newest)["verdict"] == "Failed"

    # Runs of plain pytest have no exit code here, and their verdict is the stored one.
    runs = tmp_path / ".llmeval/runs"
    for name, passed in (("Gate failed", False), ("Gate passed", True)):
        info = shutil.copytree(runs / newest, runs / name[5:]) / "run.json"
        facts = {"verdict": name, "passed": passed, "started": "2020", "counts": {"error": 2}}
        info.write_text(json.dumps(json.loads(info.read_text()) | facts))
    shutil.copytree(Path(__file__).parents[2] / "released/b21427d/stored/gated", runs / "old")
    old = server.run("old")
    assert (old["verdict"], old["passed"]) == ("Gate passed", True)
    shutil.rmtree(runs / "old")
    page.goto("/")
    assert page.locator(".bad").all_text_contents() == ["Failed", "Gate failed"]
    assert page.locator(".good").all_text_contents() == ["Passed", "Gate passed"]
    assert "2 errors" in page.inner_text(".runs")
    assert fits(page)

    page.click(".runs >> text=Compare")
    page.click("button")
    assert page.inner_text("h1") == "Gate failed"
    assert "-x" in page.inner_text("main")
    page.click("nav >> text=Runs")
    page.wait_for_selector(".runs")
    for path in ("/start", "/compare"):
        assert server.ask(path, headers={"Authorization": ""}).status == 401


def test_a_run_starts_once_shows_its_progress_and_can_be_cancelled(server, page):
    outside = plain_run(server, "01", "shop:a", going=True)
    plain_run(server, "00", "shop:a", going=True).close()
    page.goto("/start")
    page.select_option("[name=suite]", SLOW)
    assert fits(page)
    # As if the next page were slow to come: the second click lands after the reply to the first.
    page.route("/", lambda route: route.fulfill(status=204))
    with page.expect_request("/"):
        page.click("button")
    assert page.is_disabled("button")
    page.unroute("/")
    page.goto("/")
    page.click("#run-00 summary")
    waiting = server.start(suite="words")
    page.wait_for_selector("text=1 of 3")
    page.wait_for_selector(f"#run-{waiting} >> text=Queued")
    assert page.evaluate(
        "[document.activeElement.tagName, document.querySelector('details').open]"
    ) == ["SUMMARY", True]
    assert page.inner_text("#run-00 pre") == "it was killed"
    assert page.inner_text("#run-01").split()[0] == "Running"
    assert ("1 of 2" in page.inner_text("#run-01"), page.locator("#run-01 button").count()) == (
        True,
        0,
    )
    assert server.ask("/api/eval/results/01/cancel", {}).status == 409
    assert fits(page)
    outside.close()

    page.click(f"#run-{waiting} button")
    page.wait_for_selector(f"#run-{waiting} >> text=Cancelled")
    page.click("button.cancel")
    page.wait_for_selector("button.cancel", state="detached")
    runs = server.ask("/api/eval/results").json["runs"][:2]
    assert [(run["status"], run["passed"], run["counts"], run["hasReport"]) for run in runs] == [
        ("cancelled", False, {}, False),
        ("cancelled", False, {"passed": 1}, True),
    ]
    assert server.ended(server.start(suite="words"))["passed"]


def test_compare_offers_an_earlier_run_of_the_same_cases(server, page):
    plain_run(server, "01", "shop:a shop:b shop:c")
    plain_run(server, "02", "shop:a shop:b shop:c", "other")
    plain_run(server, "03", "geo:a geo:b geo:c")
    plain_run(server, "04", "shop:a shop:b", partial=True, unselected=[("shop", "c")])
    plain_run(server, "05", "shop:a shop:b shop:c!")
    plain_run(server, "06", "shop:a shop:b shop:c shop:new")
    plain_run(server, "07", "shop:a shop:b shop:c shop:new", "third")
    plain_run(server, "08", "geo:a shop:a shop:b")
    page.goto("/")
    assert page.inner_text("#run-04 td >> nth=3") == "shop some cases"
    assert page.inner_text("#run-08 td >> nth=3") == "geo, shop"
    page.goto("/compare")
    for run, baseline in {
        "01": "",
        "02": "01",
        "03": "",
        "04": "01",
        "06": "01",
        "07": "06",
    }.items():
        with page.expect_navigation():
            page.select_option("[name=run]", run)
        assert (run, page.input_value("[name=baseline]")) == (run, baseline)
    assert "this compares two models" in page.inner_text("form")
    assert fits(page)

    assert page.goto("/compare?run=<b>&baseline=01").status == 422
    assert '"<b>" is no run id' in page.inner_text("main")
    assert page.goto("/runs/09/report.html").status == 404
    assert (page.inner_text("h1"), fits(page)) == ("Not Found", True)
