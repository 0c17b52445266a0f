"""`max_concurrency` on a `python:` or `agent:` model."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from host_helpers import wait_until

APP = """
import asyncio, os, pathlib, threading, time

import pytest

assert threading.current_thread() is threading.main_thread()

def note(line):
    with open("asked.log", "a") as log:
        log.write(line + "\\n")

def is_alone(prompt):
    \"""A prompt that starts with "meet" waits until three cases have begun.\"""
    return prompt.startswith("meet") and pathlib.Path("asked.log").read_text().count("+") < 3

def ended(prompt):
    note(f"-{prompt}")
    if prompt == "skip":
        pytest.skip("not today")
    if prompt == "loop":
        raise RuntimeError("<Event> is bound to a different event loop")
    return f"{prompt} {os.environ.get('SHOP', '')}"

def blocking(prompt):
    note(f"+{prompt}")
    while is_alone(prompt):
        time.sleep(0.01)
    time.sleep(600 if prompt == "hang" else 0.02)
    return ended(prompt)

async def awaiting(prompt):
    note(f"+{prompt}")
    while is_alone(prompt):
        await asyncio.sleep(0.01)
    await asyncio.sleep(600 if prompt == "hang" else 0.02)
    return ended(prompt)

loops = set()

def run_sync(prompt):
    \"""As pydantic-ai and the OpenAI Agents SDK do it. Their clients work on one loop only.\"""
    async def run():
        loops.add(asyncio.get_running_loop())
        assert len(loops) == 1
        return await awaiting(prompt)

    loop = asyncio.get_event_loop()
    try:
        return loop.run_until_complete(loop.create_task(run()))
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())
"""


def set_up(project, cases, function="awaiting"):
    project.write("app.py", APP)
    project.settings(
        f'model = "app"\nmodels.app = {{spec = "python:app:{function}", max_concurrency = 3}}'
    )
    project.write_jsonl("cases/a.jsonl", cases)


def case(prompt, **keys):
    return {"id": prompt, "prompt": prompt, "must": prompt} | keys


def log(project):
    with contextlib.suppress(FileNotFoundError):
        return (project.path / "asked.log").read_text().split()
    return []


def asked(project):
    return sorted(line[1:] for line in log(project) if line[0] == "+")


def most_at_once(project):
    running = most = 0
    for line in log(project):
        running += 1 if line[0] == "+" else -1
        most = max(most, running)
    return most


@pytest.mark.parametrize(
    ("function", "workers"), [("awaiting", 0), ("run_sync", 0), ("blocking", 2)]
)
def test_so_many_cases_are_asked_at_once_and_each_only_once(project, function, workers):
    names = [f"meet{number:02}" for number in range(14)]
    set_up(project, [*map(case, names), case("left"), case("no", skip=True)], function)
    project.workers = workers
    ran = project.run("-k", "not left", model=None)
    assert (ran.outcomes["passed"], ran.outcomes["skipped"]) == (14, 1)
    assert (asked(project), most_at_once(project)) == (names, 3)


@pytest.mark.parametrize("function", ["awaiting", "blocking"])
def test_a_case_that_hangs_or_skips_costs_no_other(project, function):
    cases = [case("hang", timeout_ms=300), case("skip"), case("a", must={"regex": "^a"})]
    set_up(project, [*cases, case("loop"), {"id": "sum", "prompt": "0.5", "cpu": True}], function)
    project.write(
        "conftest.py",
        """
        from pytest_llmeval.system.alarms import within_cpu_time

        def pytest_llmeval_register(registry):  # As the metric math does.
            registry.add_check("cpu", lambda answer, _: within_cpu_time(5, lambda: True))
        """,
    )
    ran = project.run(model=None)
    assert list(ran.statuses.values()) == ["error", "skipped", "passed", "error", "passed"]
    assert ("Make it async" in ran.by_id["loop"]["error"]) == (function == "blocking")
    assert "timed out after 300 ms" in ran.by_id["hang"]["error"]


def test_exitfirst_asks_few_cases_beyond_the_failure_and_waits_for_none(project):
    set_up(project, [case("bad", must="x"), case("hang"), *(case(f"c{n}") for n in range(20))])
    assert project.run("-x", model=None).outcomes == {"failed": 1}
    assert asked(project) == ["bad", "c0", "hang"]


def test_the_cost_limit_stops_the_run(project):
    set_up(project, [case(f"c{number}") for number in range(40)], "dear")
    dear = "\ndef dear(prompt):\n    return Reply(blocking(prompt), cost=1.0)"
    project.write("app.py", f"from pytest_llmeval import Reply\n{APP}{dear}")
    ran = project.run("--llmeval-max-cost=2.5", model=None)
    assert (ran.code != 0, "cost limit" in ran.text) == (True, True)
    assert len(asked(project)) <= 2 + 3  # Those that were paid for, and those under way.


def test_a_case_is_asked_only_under_its_own_fixtures(project):
    set_up(project, [case("plain")])
    fixture = """
        import os, pytest

        @pytest.fixture(autouse=True, scope="{}")
        def shop(request):
            os.environ["SHOP"] = {}
            yield
            del os.environ["SHOP"]
    """
    project.write("cases/file/conftest.py", fixture.format("module", "request.path.stem"))
    project.write("cases/test/conftest.py", fixture.format("function", "request.node.name"))
    for name in ("file/b", "file/c", "test/d"):
        project.write_jsonl(f"cases/{name}.jsonl", [case(f"{name[-1]}{n}") for n in (1, 2)])
    ran = project.run(model=None)
    assert [row["output"] for row in ran.rows] == [
        *("plain ", "b1 b", "b2 b", "c1 c", "c2 c", "d1 d1", "d2 d2")
    ]
    assert 'one case at a time, despite max_concurrency, since the fixture "shop"' in ran.text


def test_under_a_fixture_of_each_test_cases_are_asked_in_rounds(any_project):
    names = [f"meet{number}" for number in range(7)]
    set_up(any_project, [case(name, must=f"{name} open") for name in names])
    any_project.write(
        "conftest.py",
        """
        import pytest

        @pytest.fixture(autouse=True)
        def shop(monkeypatch):
            monkeypatch.setenv("SHOP", "open")
        """,
    )
    ran = any_project.run(model=None)
    assert (ran.outcomes, asked(any_project)) == ({"passed": 7}, names)
    assert most_at_once(any_project) == 3
    assert 'share one setup of the fixture "shop"' in ran.text


@pytest.mark.parametrize("function", ["awaiting", "blocking"])
def test_ctrl_c_ends_the_run_at_once(project, function):
    set_up(project, [case("hang"), case("hang", id="again")], function)
    with subprocess.Popen(
        [sys.executable, "-m", "pytest", "-p", "llmeval"],
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            wait_until(lambda: len(log(project)) == 2)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == pytest.ExitCode.INTERRUPTED
        finally:
            process.kill()


def test_an_agent_gets_several_cases_at_once(project):
    meeting = threading.Barrier(3, timeout=30)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            meeting.wait()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"answer": body["message"]}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        spec = f"agent:http://127.0.0.1:{server.server_port}"
        project.settings(f'models.api = {{spec = "{spec}", max_concurrency = 3}}')
        project.write_jsonl("cases/a.jsonl", [case(f"c{number}") for number in range(6)])
        ran = project.run(model="api")
        server.shutdown()
    assert ran.outcomes == {"passed": 6}
