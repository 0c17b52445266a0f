"""`llmeval compare`, `report` and `runs`."""

import json
import shutil

import pytest
from saved import edit_saved
from support import Project


def case(name, answer="yes", **keys):
    return {"id": name, "prompt": answer, "must": ["yes"], **keys}


@pytest.fixture(scope="module")
def made():
    """The runs are made once, and copied for each test."""
    return {}


@pytest.fixture(autouse=True)
def stored(made, pytester, tmp_path_factory):
    if not made:
        make_runs(Project(pytester))
        made["copy"] = shutil.copytree(pytester.path, tmp_path_factory.mktemp("made") / "project")
    shutil.copytree(made["copy"], pytester.path, dirs_exist_ok=True)


def make_runs(project):
    project.write_jsonl("cases/a.jsonl", [case("kept"), case("broken"), case("old", "no")])
    project.write_jsonl("cases/b.jsonl", [case("other")])
    assert project.run("cases", "--save-baseline=main", "--llmeval-out=good").code == 0
    assert project.run("cases/a.jsonl", "-k", "kept", "--llmeval-out=part").code == 0
    project.write_jsonl("cases/a.jsonl", [case("kept"), case("broken", "no"), case("old", "no")])
    (project.path / "cases/b.jsonl").unlink()
    options = ["--baseline=main", "--include-per-example", "--llmeval-out=.llmeval/runs/bad"]
    assert project.run("cases/a.jsonl", *options).code == 1
    shutil.rmtree(project.path / "cases")


def read(path):
    return json.loads(path.read_bytes())


def edit(path, **changes):
    path.write_text(json.dumps(read(path) | changes))


def test_compare_gives_what_the_baseline_option_gave(llmeval, project):
    expected = read(project.path / ".llmeval/runs/bad/regression.json")
    assert expected["counts"].items() >= {"regressed": 1, "lost": 1}.items()
    printed = llmeval("compare", "main", "latest", "--out", "again")
    assert printed.code == 1
    assert printed.out.splitlines()[-1].startswith("GATE FAILED against baseline main: 1 regressed")
    assert read(project.path / "again/regression.json") == expected
    assert (project.path / "again/report.html").exists()
    for before, after in [("good", "bad"), ("baselines/main.json", ".llmeval/runs/bad")]:
        assert llmeval("compare", before, after, "--out", "again").code == 1
        cases = json.dumps(read(project.path / "again/regression.json")["cases"])
        assert json.loads(cases.replace(f"baseline {before}", "baseline main")) == expected["cases"]


def test_what_was_left_out_is_not_removed_unless_the_run_cannot_show_it(llmeval, project):
    printed = llmeval("compare", "good", "part")
    assert (printed.code, "not selected (3)" in printed.out) == (0, True)
    stored = project.path / "part/run.json"
    stored.write_text(json.dumps(read(stored) | {"left_out_files": []}))
    printed = llmeval("compare", "good", "part")
    assert (printed.code, "removed (1): b::other" in printed.out) == (1, True)


def test_two_baselines(llmeval, project):
    assert llmeval("compare", "main", "main", "--out", "again").code == 0
    assert "Gate passed" in (project.path / "again/report.html").read_text()
    assert llmeval("compare", "good/results.jsonl", "main").code == 0
    main, other = (project.path / "baselines" / name for name in ("main", "other"))
    for case_id, changes, reason in [
        ("kept", {"id": "new", "fingerprint": {}}, "1 passed before, now skipped or removed"),
        ("kept", {"status": "failed"}, "1 regressed"),
        ("old", {"hard_failed": True}, "1 hit a hard fail"),
    ]:
        shutil.copy(f"{main}.json", f"{other}.json")
        shutil.copytree(f"{main}.cases", f"{other}.cases", dirs_exist_ok=True)
        edit_saved(project.path, case_id, "other", **changes)
        printed = llmeval("compare", "main", "other")
        assert (printed.code, reason in printed.out.splitlines()[-1]) == (1, True)


def test_the_gate_is_that_of_the_settings_unless_the_option_names_one(llmeval, project):
    project.settings('gate = "paired"')
    assert "1 regressed" not in llmeval("compare", "main", "bad").out
    assert "1 regressed" in llmeval("compare", "main", "bad", "--gate", "strict").out


@pytest.mark.parametrize("sides", [("good", "main"), ("main", "good")])
def test_an_incomplete_side_never_passes(llmeval, project, sides):
    edit(project.path / "good/run.json", completed=False)
    printed = llmeval("compare", *sides)
    assert (printed.code, "incomplete" in printed.out.splitlines()[-1]) == (1, True)


def test_a_strict_xfail_that_passes_fails_as_under_pytest(llmeval, project):
    results = project.path / "good/results.jsonl"
    rows = [json.loads(line) for line in results.read_bytes().splitlines()]
    project.write_jsonl(results, [rows[0] | {"xfail": "known", "xfail_strict": True}, *rows[1:]])
    printed = llmeval("compare", "main", "good")
    assert (printed.code, "failed as tests: a::kept" in printed.out) == (1, True)


def test_bad_input_exits_with_4(llmeval, project):
    edit(project.path / "good/run.json", stand_ins=[{"name": "small", "wanted": "big", "why": ""}])
    project.write("baselines/torn.json", "{")
    for arguments, message in [
        (("compare", "main", "good"), "small is standing in for big"),
        (("compare", "mian", "bad"), 'no run or baseline "mian"'),
        (("compare", "torn", "bad"), "baselines/torn.json:1: corrupt"),
        (("compare", "git:nowhere:main", "bad"), "cannot read baselines/main.json at nowhere"),
        (("report", "main"), 'no run "main"'),
        (("runs", "baselines"), "no run in baselines"),
    ]:
        printed = llmeval(*arguments)
        assert (printed.code, printed.out) == (4, "")
        assert message in printed.err


def test_markdown_and_github(llmeval, project, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)
    printed = llmeval("compare", "main", "bad", "--markdown", "--out", "again")
    assert printed.out == (project.path / "again/report.md").read_text()
    assert printed.out in (project.path / "summary.md").read_text()
    assert "::error file=cases/a.jsonl,line=2" in printed.err


def test_report_keeps_or_redoes_the_comparison(llmeval, project):
    folder = project.path / ".llmeval/runs/bad"
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    for name in ("report.md", "report.html"):
        (folder / name).unlink()
    assert llmeval("report", "latest").code == 0
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    assert llmeval("report", "bad", "--baseline", "part").code == 0
    assert read(folder / "regression.json")["baseline"] == "part"
    assert llmeval("report", "bad", "--baseline", "bad").code == 0
    info = read(folder / "run.json")
    assert (info["passed"], info["verdict"]) == (True, "Gate passed")


def test_runs_shows_the_newest_of_each_folder(llmeval, project):
    hostile = "<b>x|y"
    for name in ("good", "part"):
        shutil.copytree(name, f"{hostile}/{name}")
    edit(project.path / hostile / "part/run.json", completed=False, selected=2)
    _, _, *rows = llmeval("runs", "good", hostile, ".").out.splitlines()
    cells = [row.removeprefix("| ").split(" | ") for row in rows]
    assert [[row[0], *row[2:5]] for row in cells] == [
        ["`good`", "complete", "`echo`", "3/4"],
        ["`<b>x\\|y`", "**incomplete** (1 of 2)", "`echo`", "1/1"],
        ["`.`", "complete", "`echo`", "1/3"],
    ]
    shutil.copytree("good", ".llmeval/runs/older")
    assert [row.split()[1] for row in llmeval("runs").out.splitlines()[2:]] == ["`bad`", "`older`"]


def test_a_folder_that_is_used_again_keeps_what_is_not_the_runs(project):
    project.write_jsonl("cases/a.jsonl", [case("kept")])
    mine = project.write("good/leaderboard_2025.json", "{}")
    assert (project.run("--llmeval-out=good").code, mine.exists()) == (0, True)
