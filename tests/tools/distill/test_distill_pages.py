import pytest
from distill_helpers import knowing

HOSTILE = '</script><img src=x onerror="document.title=1"> {{ 7*7 }} \x1b[2J\u202e'


@pytest.fixture
def page(browser):
    """It must log no error, and ask for nothing but files."""
    page, problems = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda r: r.url.startswith("file:") or problems.append(r.url))
    yield page
    assert problems == []


def test_the_pages_update_diff_any_two_rounds_and_keep_text_as_text(school, page):
    name, shelf = '<b>"a#1', school.path / ".llmeval/distill"
    school.out, during = None, []
    school.write(f"{name}/SKILL.md", f"Same\n{knowing(range(2))}")
    school.rewrites = [f"Same\n{knowing(range(4))}", f"Same\n{knowing(range(20))}\n{HOSTILE}"]
    teacher = school.models.teacher

    def watching(prompt):
        during.append((shelf / name / "report.html").read_bytes())
        return teacher(prompt)

    school.models.teacher = watching
    school.run(path=name)
    school.run("--max-rounds", 1)

    page.clock.install()
    (live := school.path / "live.html").write_bytes(during[1])
    page.goto(live.as_uri())
    assert (page.inner_text("h1"), page.locator(".curve circle").count()) == ("Running", 2)
    page.select_option("#left", "2")
    live.write_bytes((shelf / name / "report.html").read_bytes())
    page.clock.run_for(5000)
    page.wait_for_selector("h1:text-is('Proven gain')")
    assert [page.input_value(side) for side in ("#left", "#right")] == ["2", "3"]
    assert page.text_content("text.peak") == "peak 1.000"
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        card = page.locator(".curve").bounding_box()
        for label in page.locator(".curve text").all():
            box = label.bounding_box()
            assert box["height"] >= 12
            assert card["x"] <= box["x"] <= card["x"] + card["width"] - box["width"]
            assert card["y"] <= box["y"] <= card["y"] + card["height"] - box["height"]
    assert page.locator("del").count() == 0
    assert page.locator("ins").first.inner_text().startswith("#4 #5")
    assert HOSTILE.partition("\x1b")[0] + "\\u001b[2J\\u202e" in page.inner_text("#diff")
    assert page.locator("img").count() == 0

    page.goto((shelf / "overview.html").as_uri())
    assert page.locator("tbody a").all_inner_texts() == [name, "prompt"]
    page.click("tbody a")
    page.wait_for_selector("h1:text-is('Proven gain')")


def test_an_overview_of_runs_in_a_folder_of_your_own(school):
    assert "no run of llmeval distill" in school.run("--overview", path=".", code=4)
    school.run("--max-rounds", 1)
    assert not (school.path / "overview.html").exists()
    school.run("--overview", path=".")
    school.out = school.path / "later"
    school.run("--max-rounds", 1)
    assert (school.path / "overview.html").read_text().count("/report.html") == 2
