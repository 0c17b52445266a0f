"""The server's pages, in a browser on a phone's screen."""

import json
import shutil
from pathlib import Path

from server_helpers import TOKEN, Server, write_project


def test_start_two_runs_see_their_verdicts_and_compare_them(browser, tmp_path):
    write_project(tmp_path)
    page = browser.new_page(
        http_credentials={"username": "anyone", "password": TOKEN},
        viewport={"width": 360, "height": 700},
    )
    page.set_default_timeout(120_000)
    problems = []
    page.on("pageerror", lambda error: problems.append(str(error)))
    with Server(tmp_path) as server:
        for model in ("echo", "shouting"):
            page.goto(f"http://127.0.0.1:{server.port}/start")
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
        page.goto(f"http://127.0.0.1:{server.port}/")
        assert page.locator(".bad").all_text_contents() == ["Failed", "Gate failed"]
        assert page.locator(".good").all_text_contents() == ["Passed", "Gate passed"]
        assert "2 errors" in page.inner_text(".runs")
        assert page.locator("section").evaluate("node => node.scrollWidth <= node.clientWidth")

        page.click(".runs >> text=Compare")
        page.click("button")
        page.click(".blamed button")
        assert page.inner_text("h1") == "Gate failed"
        assert page.locator("#panel .pair pre").all_text_contents() == [
            "<b>bold</b>",
            "<B>BOLD</B>",
        ]
        page.close()
        for path in ("/start", "/compare"):
            assert server.ask(path, headers={"Authorization": ""}).status == 401
    assert problems == []
