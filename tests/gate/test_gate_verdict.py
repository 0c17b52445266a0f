"""The exit code, the terminal, JUnit and the stored reports give one verdict."""

import sys

import pytest

MARKS_ALL_XFAIL = """
import pytest

def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xfail)
"""
FAILING = {"cases/b.yaml": "- {id: b, prompt: p, must: q}"}
HARD_FAILING = {"cases/b.yaml": "- {id: b, prompt: p, hard_fail: p}"}
KNOWN = {"cases/b.yaml": "- {id: b, prompt: p, must: q, xfail: known}"}
PLAIN_FAILURE = {"cases/test_b.py": "def test_b(): assert False"}
RAISES_UNDER_XFAIL = {
    "cases/test_b.py": "import pytest\n@pytest.mark.xfail\ndef test_b(llmeval): raise OSError"
}
LIMITED = FAILING | {"llmeval.toml": "min_pass_rate = 1"}


@pytest.mark.parametrize(
    ("files", "options", "code", "title"),
    [
        (FAILING, ["--save-baseline=new"], 0, "Saved, with its failures"),
        (LIMITED, ["--save-baseline=new"], 0, "Saved, with its failures"),
        (LIMITED, [], 1, "Gate failed"),
        (HARD_FAILING, ["--save-baseline=new"], 1, "Failed"),
        (FAILING | {"conftest.py": MARKS_ALL_XFAIL}, [], 0, "Only expected failures"),
        (KNOWN, ["--runxfail"], 1, "Failed"),
        ({"cases/a.yaml": "- {prompt: p, review: true}"}, [], 1, "Failed"),
        (RAISES_UNDER_XFAIL, ["--save-baseline=new"], 1, "Failed"),
        (PLAIN_FAILURE, ["--baseline=main"], 1, "Failed"),
        (
            {"baselines/in_the_way": ""},
            ["--save-baseline=baselines/in_the_way/b.json"],
            1,
            "Failed",
        ),
    ],
)
def test_every_report_agrees_with_the_exit_code(any_project, files, options, code, title):
    any_project.write("cases/a.yaml", "- {id: a, prompt: p, must: p}")
    if "--baseline=main" in options:
        any_project.run("--save-baseline=main")
    for name, text in files.items():
        any_project.write(name, text)
    ran = any_project.run("--junitxml=junit.xml", *options)
    info = ran.json("run.json")
    assert (ran.code, info["passed"], info["verdict"]) == (code, not code, title)
    assert ("<failure" in (any_project.path / "junit.xml").read_text("utf-8")) == bool(code)
    markdown = (ran.folder / "report.md").read_text("utf-8")
    assert markdown.partition("\n")[0].endswith(title)
    assert title in (ran.folder / "report.html").read_text("utf-8")
    any_project.pytester.run(sys.executable, "-m", "pytest_llmeval", "report", ran.folder)
    assert (ran.folder / "report.md").read_text("utf-8") == markdown
