"""Beside other plugins. scripts/compatibility.sh runs this on other versions of pytest."""

import os
import sys
from importlib import metadata
from pathlib import Path

import pytest
import support
from saved import saved_files

NEIGHBOURS = ("pytest_cov", "timeout", "rerunfailures", "randomly", "asyncio")
# scripts/setup.sh keeps them here, so that they take no part in any other run.
APART = str(Path(sys.prefix, "neighbours"))
APP = """
import asyncio, collections, time

asked = collections.Counter()

def answer(prompt):
    asked[prompt] += 1
    if prompt == "outage" and asked[prompt] == 1:
        raise ConnectionError
    if prompt == "slow":
        time.sleep(60)
    return "no" if prompt == "lucky" and asked[prompt] == 1 else "yes"

async def later(prompt):
    await asyncio.sleep(0)
    return "yes"
"""


def require(package):
    if not any(metadata.distributions(name=package, path=[*sys.path, APART])):
        pytest.skip(f"{package} is not installed")


@pytest.fixture
def run(project, monkeypatch):
    for package in ("cov", "timeout", "rerunfailures", "randomly", "asyncio"):
        require(f"pytest-{package}")
    monkeypatch.setenv("PYTHONPATH", APART, prepend=os.pathsep)
    monkeypatch.setattr(support, "PLUGINS", ("-p", "llmeval"))
    project.write("app.py", APP)

    def run(prompts, *options, function="answer"):
        rows = [{"id": p, "prompt": p, "must": "yes", "tags": ["own_tag"]} for p in prompts]
        project.write_jsonl("cases/a.jsonl", rows)
        strict = ("--strict-markers", "-Werror", "-pno:cacheprovider")
        return project.run(*strict, *options, model=f"python:app:{function}")

    return run


@pytest.mark.parametrize("workers", [0, 2])
def test_a_rerun_mends_an_error_but_not_a_wrong_answer(run, workers):
    if workers:
        require("pytest-xdist")
    options = ["-prerunfailures", "--reruns=2", *(["-pxdist", f"-n{workers}"] if workers else [])]
    # Naming xdist with -p, as these runs must, makes pytest warn in each worker.
    options.append("-Wignore::pytest.PytestAssertRewriteWarning")
    ran = run(["lucky", "outage", "plain"], *options)
    rows = sorted((row["id"], row["status"]) for row in ran.rows)
    assert rows == [("lucky", "failed"), ("outage", "passed"), ("plain", "passed")]
    assert (ran.code, ran.json("run.json")["completed"]) == (1, True)


def test_beside_them_all_the_baseline_is_the_same(run, project):
    prompts = [f"q{number}" for number in range(12)]
    assert run(prompts, "--save-baseline=main", function="later").code == 0
    alone = saved_files(project.path)
    (project.path / "baselines/main.json").unlink()
    options = [f"-p{name}" for name in NEIGHBOURS]
    options += ["--cov=app", "--timeout=60", "--timeout-method=thread"]
    options += ["--randomly-seed=1", "--asyncio-mode=auto"]
    options += ["-oasyncio_default_fixture_loop_scope=function"]
    ran = run(prompts, *options, "--save-baseline=main", function="later")
    assert (ran.code, saved_files(project.path)) == (0, alone)
    assert [row["id"] for row in ran.rows] != prompts


@pytest.mark.parametrize("method", ["signal", "thread"])
def test_a_timeout_is_never_green(run, project, method):
    options = ("-ptimeout", "--timeout=0.3", f"--timeout-method={method}", "--save-baseline=main")
    ran = run(["slow"], *options)
    assert ran.code == 1
    assert ran.statuses == ({"slow": "error"} if method == "signal" else {})
    assert not (project.path / "baselines/main.json").exists()


def test_a_rerun_erases_no_sample_that_was_checked(run, project):
    project.write(
        "samples.py",
        """
        script = iter(["rude", None])

        def answer(prompt):
            return next(script, "yes").lower()
        """,
    )
    case = {"prompt": "p", "must": "yes", "hard_fail": "rude", "repeat": 3, "min_passes": 1}
    project.write_jsonl("cases/a.jsonl", [case])
    ran = project.run("-prerunfailures", "--reruns=1", model="python:samples:answer")
    assert (ran.code, [s["output"] for s in ran.rows[0]["samples"]]) == (1, ["rude", "yes", "yes"])


def test_an_async_client_of_a_session_fixture_is_called_on_its_own_loop(run, project):
    project.write(
        "conftest.py",
        """
        import asyncio, pytest_asyncio

        @pytest_asyncio.fixture(scope="session", loop_scope="session")
        async def llmeval_model():
            async def echo(reader, writer):
                while line := await reader.readline():
                    writer.write(line)
                writer.close()

            async with await asyncio.start_server(echo, "127.0.0.1", 0) as server:
                reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())

                async def ask(prompt):
                    writer.write(b"yes\\n")
                    return (await reader.readline()).decode()

                yield ask
                writer.close()

        @pytest_asyncio.fixture(autouse=True)
        async def with_a_loop_of_each_test():
            await asyncio.sleep(0)
        """,
    )
    ran = run("abc", "-pasyncio", "-oasyncio_default_fixture_loop_scope=function")
    assert (ran.code, ran.outcomes) == (0, {"passed": 3})
