"""With keep_warm, a host outlives its run, and keeps nothing of it but the weights."""

import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from fake_api import FakeApi
from host_helpers import (
    FAKE,
    LiveRun,
    is_alive,
    numbered,
    take_log,
    use_fake_engine,
    wait_until,
    write_echo_cases,
)

from pytest_llmeval.host.client import ask_host
from pytest_llmeval.host.manager import warm_hosts


@pytest.fixture(autouse=True)
def stop_hosts(pytester):
    yield
    for host in warm_hosts(pytester.path):
        ask_host(host, "stop")


def prepare(project, prompts, seconds=120):
    use_fake_engine(project)
    write_echo_cases(project, prompts)
    project.write("pyproject.toml", f"[tool.llmeval]\nkeep_warm = {seconds}\n")


def run(project, *options):
    assert project.run("cases", "--llmeval-no-cache", *options, model=FAKE).code == 0


def only_host(project):
    (host,) = warm_hosts(project.path)
    return psutil.Process(ask_host(host, "status").pid), Path(host.folder)


def command(*arguments):
    line = [sys.executable, "-m", "pytest_llmeval", "host", *arguments]
    return subprocess.run(line, capture_output=True, text=True, check=True).stdout


def test_a_second_run_loads_nothing_and_asks_everything(any_project):
    prepare(any_project, numbered(3))
    for _ in range(2):
        run(any_project)
    assert take_log(any_project, "batches") == [numbered(3)] * 2
    assert len(take_log(any_project, "loads")) == 1
    process, folder = only_host(any_project)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700

    any_project.write("fake.gguf", "other weights")
    run(any_project)
    assert len(take_log(any_project, "loads")) == 1
    assert f"Process {process.pid} holds 1 model, and ends in" in command()
    assert "has been stopped" in command("--stop")
    wait_until(lambda: not is_alive(process) and not folder.exists())
    assert "No host is running" in command()


def test_it_is_off_unless_asked_for_and_ends_by_itself(project):
    prepare(project, ["q"], seconds=0)
    run(project)
    assert not list(warm_hosts(project.path))
    run(project, "--llmeval-keep-warm=0.2")
    _, warm = take_log(project, "loads")
    wait_until(
        lambda: not psutil.pid_exists(warm["pid"]) or not is_alive(psutil.Process(warm["pid"]))
    )
    assert not list(warm_hosts(project.path))


def test_a_killed_host_leaves_nothing_and_the_next_run_starts_another(project):
    prepare(project, ["q"])
    run(project)
    process, folder = only_host(project)
    family = [process, *process.children()]
    process.kill()
    run(project)
    wait_until(lambda: not any(map(is_alive, family)) and not folder.exists())
    assert only_host(project)[0].pid != process.pid


def test_a_host_that_was_started_otherwise_is_replaced(project, monkeypatch):
    prepare(project, ["q"])
    run(project)
    first, _ = only_host(project)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    run(project)
    wait_until(lambda: not is_alive(first))
    assert len({load["pid"] for load in take_log(project, "loads")}) == 2


def test_a_killed_run_frees_the_host_for_one_that_waits(project):
    prepare(project, ["hold"])
    held = LiveRun(project)
    try:
        wait_until((project.path / "holding").exists)
        write_echo_cases(project, ["q"])
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(run, project)
            (host,) = warm_hosts(project.path)
            wait_until(lambda: ask_host(host, "status").runs == 2)
            held.process.kill()
            waiting.result()
    finally:
        held.close()
    assert len(take_log(project, "loads")) == 1


def test_each_run_brings_its_own_key_and_the_host_keeps_none(project, monkeypatch):
    project.write_jsonl("cases/a.jsonl", [{"id": "a", "prompt": "q", "must": [{"regex": "."}]}])
    with FakeApi() as api:
        model = f'spec = "openai:m"\nbase_url = "{api.url}"\napi_key_env = "KEY"\n'
        settings = f"[tool.llmeval]\nkeep_warm = 120\n[tool.llmeval.models.m]\n{model}"
        project.write("pyproject.toml", settings)
        for key in ("first", "second"):
            monkeypatch.setenv("KEY", key)
            assert project.run("cases", "--llmeval-no-cache", model="m").code == 0
    keys = [seen.headers["authorization"] for seen in api.requests]
    assert keys == ["Bearer first", "Bearer second"]
    assert "KEY" not in only_host(project)[0].environ()
