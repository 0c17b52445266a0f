"""A baseline on disk: damage, what a save rewrites, and what it says."""

import shutil

import pytest
from made_runs import commit, config_at, gate_at, git, result, results, run_of, save_at
from msgspec import structs
from saved import saved_cases, saved_files

from pytest_llmeval import Usage
from pytest_llmeval.core.request import Message
from pytest_llmeval.core.result import CheckResult, Fingerprint, Sample
from pytest_llmeval.core.run import MetricSpec
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate.store import HEAD

CARD, MAIL = "4111 1111 1111 1111", "kari@example.com"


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


def changed(before, now, root, **settings):
    shutil.rmtree(root / "baselines", ignore_errors=True)
    save_at(root, run_of([before]))
    files = saved_files(root)
    save_at(root, run_of([now]), **settings)
    assert gate_at(root, run_of([now]), **settings).passed
    return saved_files(root) != files


def answer(text, score=1.0, *failed, prompt="p", **fields):
    checks = [CheckResult(name, False, 0.0) for name in failed]
    return result("a", score, output=text, checks=checks, fingerprint=Fingerprint(prompt), **fields)


def test_only_another_verdict_answer_or_request_rewrites_an_entry(tmp_path):
    flaky = {"flaky": True, "confirmations": (Sample("yes", True, 1.0),)}
    steady = {"confirmations": (Sample("two", True, 1.0),)}
    rows = [
        (answer("one"), answer("one", latency_ms=9.0, cached=True, line=7), False),
        (answer("one", usage=Usage(9, 9)), answer("two", 0.9, usage=Usage(9, 11)), False),
        (answer("one"), answer("no", 0, "must", **flaky), False),
        (answer("no", 0, "must", **flaky), answer("one"), False),
        (answer("no", 0, "must"), answer("nope", 0, "must"), False),
        (answer("no", 0, "must"), answer("nope", 0, "must", "must_not"), True),
        (answer("no", 0, "must"), answer("no", 0, "must", **flaky), True),
        (answer("one"), answer("no", 0, "must"), True),
        (answer("one"), answer("one", prompt="other"), True),
        (answer("one"), answer("one", xfail="known"), True),
        (answer("one", greedy=True), answer("two", greedy=True), True),
        (answer("one"), answer("two", **steady), True),
        (answer("one"), answer("two", replayed_calls=1), True),
        (answer("one", usage=Usage(9, 9)), answer("two", usage=Usage(9, 900)), True),
    ]
    assert [changed(before, now, tmp_path) for before, now, _ in rows] == [row[2] for row in rows]
    assert changed(answer("one"), answer("two"), tmp_path, calls="refresh")


def test_two_branches_that_find_a_failure_flaky_make_the_same_edit(tmp_path):
    flaky = {"flaky": True, "confirmations": (Sample("yes", True, 1.0),)}
    found = []
    for text in ("nope", "never"):
        assert changed(answer("no", 0, "must"), answer(text, 0, "must", **flaky), tmp_path)
        found.append(saved_files(tmp_path))
    assert (found[0] == found[1], saved_cases(tmp_path)[0]["status"]) == (True, "flaky")


def test_a_save_accepts_a_drop_of_sampled_scores(tmp_path):
    save_at(tmp_path, run_of(results([0.9] * 12)))
    lower = run_of(results([0.6] * 12))
    assert not gate_at(tmp_path, lower).passed
    save_at(tmp_path, lower)
    assert gate_at(tmp_path, lower).passed


def test_a_save_accepts_a_metric_that_moved_with_no_other_answer(tmp_path):
    run = run_of(results([1]), goals=[MetricSpec("s", "distinct_1", "higher", "", 1)])
    save_at(tmp_path, run)
    run.info.metrics = [structs.replace(run.info.metrics[0], value=0.1)]
    assert not gate_at(tmp_path, run).passed
    save_at(tmp_path, run)
    assert gate_at(tmp_path, run).passed


def test_a_save_names_what_it_drops_and_replaces(tmp_path):
    def notes(*rows):
        run = run_of([result(i, 1, model=m, fingerprint=Fingerprint(p)) for i, m, p in rows])
        run.info.files = [""]
        return list(save_at(tmp_path, run).notes())

    assert notes(("a", "m", "1"), ("b", "m", "2"), ("c", "m", "3")) == []
    assert notes(("a", "m", "1"), ("renamed", "m", "2")) == ["Dropped (1): s::c"]
    assert notes(("a", "n", "1")) == [
        "Replaced the entries of m with those of n",
        "Dropped (1): s::renamed",
    ]
    assert notes(("a", "n", "1"), ("a", "o", "1")) == []
    assert notes(("a", "n", "1")) == ["Dropped the entries of o"]


def leaky(*failing, text=f"Write to {MAIL}, or pay with {CARD}."):
    subjects = ("kari@example.com", "ola@example.com")
    checks = [CheckResult("must_not", s not in failing, 0.0, subject=s) for s in subjects]
    asked = (Message("user", f"{'x' * 108} {CARD}"),)
    hashes = Fingerprint("p", checks="c")
    fields = {"output": text, "checks": checks, "messages": asked, "fingerprint": hashes}
    return run_of([result("a", 0, answered_model="replay", **fields)])


def test_personal_data_is_masked_and_that_changes_no_verdict(tmp_path):
    save_at(tmp_path, leaky(MAIL))
    (text,) = saved_files(tmp_path).values()
    assert "Write to [email], or pay with [card]." in text
    assert ("4111" in text, "example.com" in text) == (False, False)
    assert gate_at(tmp_path, leaky(MAIL)).cases == []
    assert save_at(tmp_path, leaky(MAIL)).written == []
    # Both checks have the label "must_not [email]".
    assert gate_at(tmp_path, leaky("ola@example.com")).reasons == ["1 worse"]


def test_a_secret_that_only_one_machine_knows_makes_nothing_worse(tmp_path, monkeypatch):
    def failing(secret):
        checks = [CheckResult("must", True, 1.0), CheckResult("must_not", False, 0, subject=secret)]
        return run_of([result("a", 0, checks=checks)])

    save_at(tmp_path, failing("[key]"))
    assert gate_at(tmp_path, failing("swordfish")).cases == []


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
