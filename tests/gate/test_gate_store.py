"""A baseline's files: damage, other systems' checkouts, and reading them from git."""

import shutil

import pytest
from made_runs import commit, config_at, gate_at, git, result, results, run_of, save_at
from saved import saved_files

from pytest_llmeval.core.result import Fingerprint
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.store import HEAD


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ('"passed"', '"fine"', r"s--0.\w+.json: corrupt .*status"),
        ('"score": 1.0', '"score": NaN', "corrupt .*score"),
        ('"id": "0"', '"id": "1"', "s::1 is in it 2 times"),
        (
            '  "output"',
            '<<<<<<< HEAD\n  "output"',
            r"s--0.\w+.json:9: an unresolved merge conflict",
        ),
    ],
    ids=["status", "score", "twice", "conflict"],
)
def test_a_damaged_entry_is_explained_and_never_saved_over(tmp_path, old, new, problem):
    run = run_of(results([1.0, 0.0]))
    save_at(tmp_path, run)
    (file,) = tmp_path.glob("baselines/main.cases/s--0.*")
    file.write_text(damaged := file.read_text().replace(old, new))
    for use in (gate_at, save_at):
        with pytest.raises(StoredFileError, match=problem):
            use(tmp_path, run)
    assert file.read_text() == damaged


def test_files_as_another_system_checks_them_out(tmp_path):
    rows = results([1.0, 0.0], fingerprint=Fingerprint(files=(("app.py", "1"),)))
    save_at(tmp_path, run_of(rows))
    for file in tmp_path.glob("baselines/**/*.*"):
        if file.is_file():
            mark = b"\xef\xbb\xbf" if file.suffix == ".json" else b""
            file.write_bytes(mark + file.read_bytes().replace(b"\n", b"\r\n"))
    assert gate_at(tmp_path, run_of(rows)).compared == 2
    assert save_at(tmp_path, run_of(rows)).written == []


def test_any_id_gets_a_file_of_its_own_and_no_other_file_is_touched(tmp_path):
    ids = ["a", "A", "../../up", "con", "北京", "上海", "x" * 500, "x" * 501, "a/b", ".", " "]
    folder = tmp_path / "baselines/main.cases"
    folder.mkdir(parents=True)
    mine = [folder / name for name in ("README.md", "notes.json", "s--a.0123456789ab.json.orig")]
    for file in mine:
        file.write_text("precious")
    save_at(tmp_path, run_of([result(name, 1) for name in ids]))
    assert gate_at(tmp_path, run_of([result(name, 1) for name in ids])).compared == len(ids)
    save_at(tmp_path, run_of([result("a", 1)], files=[""]))
    assert (len(list(folder.iterdir())), {file.read_text() for file in mine}) == (4, {"precious"})

    (tmp_path / "baselines/main.json").unlink()
    (folder / "data.0123456789ab.json").write_text("precious")
    with pytest.raises(StoredFileError, match="would be lost"):
        save_at(tmp_path, run_of([result("a", 1)]))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "no baseline at baselines/main.json"),
        ("[]", "is no llmeval.baseline file"),
        (HEAD.decode(), "baselines/main.cases/ is missing or empty"),
        (HEAD.decode().replace("\n", "\n<<<<<<< HEAD\n"), "main.json:2: an unresolved merge"),
        (HEAD.decode().replace(".v2", ".v3"), "from a newer pytest-llmeval"),
    ],
    ids=["missing", "foreign", "no folder", "conflicted", "newer"],
)
def test_it_is_refused_before_any_model_loads(project, text, problem):
    project.write("app.py", "open('loaded', 'w').close()\nanswer = str")
    project.write("cases/a.yaml", "- {prompt: a, must: a}")
    if text:
        project.write("baselines/main.json", text)
    ran = project.run("--baseline=main", model="python:app:answer")
    assert (ran.code, problem in ran.text) == (4, True)
    assert not (project.path / "loaded").exists()


def test_cold_warm_and_parallel_runs_save_the_same_bytes(project):
    project.write("app.py", "def answer(prompt): return prompt + ' é'")
    project.settings('[models.app]\nspec = "python:app:answer"\nversion = "1"')
    rows = [{"prompt": f"p{n}", "must": ["é", "p1", "x"], "repeat": 1 + n % 2} for n in range(6)]
    project.write_jsonl("cases/a.jsonl", rows)
    saved = []
    for options, cached in [((), False), ((), True), (("-n2", "--llmeval-no-cache"), False)]:
        ran = project.run("--save-baseline=main", *options, model="app")
        assert {row["cached"] for row in ran.rows} == {cached}
        saved.append(saved_files(project.path))
        shutil.rmtree(project.path / "baselines")
    assert saved[0] == saved[1] == saved[2]


def test_a_baseline_in_git_shows_a_regression_that_was_saved_over(tmp_path):
    root = tmp_path / "a project"
    save_at(root, run_of(results([1, 1])))
    git(tmp_path, "init", "-b", "trunk")
    commit(tmp_path)
    broken = run_of(results([1, 0]))
    save_at(root, broken)
    shutil.rmtree(root / "baselines")
    assert gate_at(root, broken, "git:trunk:main").reasons == ["1 regressed"]

    store = config_at(root).baselines
    assert len(store.load("git:trunk:baselines/main.json").cases) == 2
    problems = {"git:nowhere:main": "git fetch", "git:trunk:other": "no such file"}
    for name, problem in (problems | {"git:trunk": "Write git:REF:NAME"}).items():
        with pytest.raises(StoredFileError, match=problem):
            store.load(name)
