"""What a release wrote still opens.

Each folder here is a project, with the files that the commit of its name wrote for it. Never write
them again with newer code. `dot-llmeval` is its `.llmeval` folder, which git would ignore.
"""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from saved import saved_cases

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.runs.folder import read_run
from pytest_llmeval.system.cache import CACHE_FILE, Cache
from pytest_llmeval.tools.server.history import History
from pytest_llmeval.tools.server.jobs import Jobs


def restore(project, release="b21427d"):
    shutil.copytree(Path(__file__).with_name(release), project.path, dirs_exist_ok=True)
    (project.path / "dot-llmeval").rename(project.path / ".llmeval")
    return project


def llmeval(project, *arguments):
    return project.pytester.run(sys.executable, "-m", "pytest_llmeval", *arguments)


def calls(project):
    log = project.path / "calls.log"
    return log.read_text().split() if log.exists() else []


def holds_all_of(now, then):
    if isinstance(then, dict):
        return all(key in now and holds_all_of(now[key], then[key]) for key in then)
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds_all_of, now, then))
    if isinstance(then, float):  # A figure that is worked out again may differ in its last bit.
        return now == pytest.approx(then, rel=1e-14, abs=0)
    return now == then


def fields(value, above=""):
    """The path to each field of some JSON, whichever item of a list has it."""
    if isinstance(value, list):
        return {path for item in value for path in fields(item, above)}
    if isinstance(value, dict):
        return {above, *(path for key in value for path in fields(value[key], f"{above}/{key}"))}
    return {above}


def test_the_gate_is_green_on_the_baseline_and_no_reply_from_before_file_hashes_is_used(
    any_project,
):
    ran = restore(any_project).run("--baseline=main", model=None)
    assert (ran.code, ran.json("regression.json")["compared"]) == (0, 9)
    assert ran.json("regression.json")["cases"] == []
    assert set(calls(any_project)) == {"app"}
    assert not any(row["cached"] for row in ran.rows)


def test_saving_again_keeps_every_verdict_and_fingerprint(project):
    assert restore(project).run("--save-baseline=again", "--llmeval-no-cache", model=None).code == 0
    released = json.loads((project.path / "baselines/main.json").read_bytes())
    assert holds_all_of(saved_cases(project.path, "again"), released["cases"])


def test_a_run_folder_opens_whole(project):
    folder = restore(project).path / "stored" / "gated"
    run = read_run(folder)
    stored = {row["id"]: row for row in map(json.loads, (folder / "results.jsonl").open("rb"))}
    assert {result.id: json.loads(result.row()) for result in run.results} == stored
    info = json.loads(msgspec.json.encode(run.info))
    assert holds_all_of(info, json.loads((folder / "run.json").read_bytes()))

    names = ("leaderboard.json", "regression.json")
    before = [json.loads((folder / name).read_bytes()) for name in names]
    assert llmeval(project, "report", folder).ret == 0
    assert holds_all_of([json.loads((folder / name).read_bytes()) for name in names], before)
    assert "Gate passed" in (folder / "report.md").read_text("utf-8")
    assert llmeval(project, "compare", "main", folder).ret == 0


def test_shards_merge_and_pass_the_gate(project):
    merge = ("merge", "stored/shards", "--out=whole", "--baseline=main")
    assert llmeval(restore(project), *merge).ret == 0
    whole, gated = (read_run(project.path / name) for name in ("whole", "stored/gated"))
    assert whole.info.metrics == gated.info.metrics != []


def test_the_shards_of_202d689_merge_too(project):
    merge = ("merge", "stored/shards", "--out=whole")
    assert llmeval(restore(project, "202d689"), *merge).ret == 0
    whole = read_run(project.path / "whole")
    assert (whole.info.verdict, len(whole.results)) == ("Gate passed", 17)


def test_the_cache_of_202d689_opens_whole(project):
    folder = restore(project, "202d689").path / ".llmeval" / "cache"
    with closing(sqlite3.connect(folder / CACHE_FILE)) as stored:
        entries = dict(stored.execute("SELECT key, value FROM entries"))
    assert project.run("cases/triage.yaml", model="app").code == 0
    with closing(Cache(folder, "later")) as cache:
        assert {key: cache.get(key, bytes) for key in entries} == entries
        texts = {cache.get(key, Reply).text for key in entries if b'"text"' in entries[key]}
        assert cache.warnings == ()
    assert {"billing", "We open at nine."} < texts


def test_reports_keep_every_field_that_202d689_wrote(project, monkeypatch):
    def read(*paths):
        return [json.loads(path.read_bytes()) for path in paths]

    stored = restore(project, "202d689").path / "stored"
    names = ("ranking.json", "leaderboard-app.json", "leaderboard-short.json")
    files = [stored / "audit.json", *(stored / "broken" / name for name in names)]
    before = read(*files, stored / "frontier.json")
    assert llmeval(project, "report", stored / "broken").ret == 0
    assert llmeval(project, "audit", "--rules-only", "--json", files[0]).ret == 1
    monkeypatch.chdir("router")
    assert llmeval(project, "frontier", "--thresholds=0.5", "--pass-rate=1").ret == 0
    after = read(*files, *Path().glob(".llmeval/runs/*/frontier.json"))
    for now, then in zip(after, before, strict=True):
        assert (now["schema"], fields(then) - fields(now)) == (then["schema"], set())


@pytest.mark.parametrize(
    ("release", "suite", "count"), [("b21427d", "table", 1), ("202d689", "triage", 3)]
)
def test_the_server_lists_its_job(project, release, suite, count):
    root = restore(project, release).path
    results = root / ".llmeval" / "runs"
    jobs = Jobs(root, results, list, most_waiting=1, seconds=1)
    with jobs.working():
        history = History(Project(root), results, jobs, None)
        [listed] = history.runs(0, 10).runs
        assert (listed.status, listed.passed, listed.suite) == ("finished", True, suite)
        assert len(history.detail(listed.run_id).results) == count


@pytest.mark.parametrize(("release", "module"), [("b21427d", "app"), ("202d689", "roles")])
def test_a_half_finished_distill_run_goes_on_and_repeats_no_call(project, release, module):
    roles = (f"--student=python:{module}:student", f"--teacher=python:{module}:teacher")
    command = ("distill", "distill/prompt.md", "--cases=distill/words.jsonl", *roles)
    assert llmeval(restore(project, release), *command).ret == 0
    folder = project.path / ".llmeval" / "distill"
    summary = json.loads((folder / "prompt" / "summary.json").read_bytes())
    assert (summary["state"], summary["best_round"]) == ("finished", 2)
    assert [path.name for path in folder.iterdir() if path.is_dir()] == ["prompt"]
    assert set(calls(project)) == {"student"}
    assert summary["calls"] == 8 + 1 + 8
