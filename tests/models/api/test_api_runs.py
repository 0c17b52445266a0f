"""Whole runs, with the host between the tests and the server."""

import os
import sqlite3
from contextlib import closing

import pytest
from api_helpers import KEY
from fake_api import Drop, Fail, Raw, Say

MODEL = "openai:gpt-4o-mini"
HAIKU = "anthropic:claude-haiku-4-5"
"""In fewer tests, since its SDK takes longer to import."""


@pytest.fixture(autouse=True)
def _provider(api, monkeypatch):
    for provider in ("ANTHROPIC", "OPENAI"):
        monkeypatch.setenv(f"{provider}_BASE_URL", api.url)
        monkeypatch.setenv(f"{provider}_API_KEY", KEY)


def write_cases(project, count, failing=()):
    rows = [
        {"id": f"c{n}", "prompt": f"c{n}", "must": "never" if n in failing else f"c{n}"}
        for n in range(count)
    ]
    project.write_jsonl("cases/many.jsonl", rows)


def assert_no_key(project, ran):
    files = [path for path in project.path.glob(".*/**/*") if path.is_file()]
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []
    assert KEY not in ran.text


def test_concurrency_retries_and_secrecy(any_project, api):
    write_cases(any_project, 24)
    any_project.settings(f"""
        max_concurrency = 5
        max_retries = 2
        max_retry_after = 0.01
        [models.kept]
        spec = "{HAIKU}"
        version = "1"
    """)
    steps = {
        "c3": [Fail(429, headers={"retry-after": "50"}), Drop()],
        "c5": [Fail(500, f"no luck for {KEY}")] * 9,
        "c7": [Raw(f"<p>{KEY}</p>".encode())],
    }

    def reply(seen):
        left = steps.get(seen.prompt)
        return left.pop(0) if left else Say(f"{seen.prompt} {seen.key}", delay=0.03)

    api.default, api.hold_until = reply, 5
    ran = any_project.run(model="kept")
    assert ran.code == 1
    assert {id for id, status in ran.statuses.items() if status != "passed"} == {"c5", "c7"}
    assert [api.prompts.count(id) for id in ("c0", "c3", "c5", "c7")] == [1, 3, 3, 1]
    assert api.peak == 5
    assert ran.by_id["c0"]["answered_model"] == "claude-haiku-4-5"
    assert_no_key(any_project, ran)


def test_exitfirst_wastes_little(any_project, api):
    write_cases(any_project, 200, failing=[0])
    any_project.settings("max_concurrency = 3")
    api.default = lambda seen: Say(seen.prompt, delay=0.05)
    ran = any_project.run("-x", model=MODEL)
    assert ran.statuses["c0"] == "failed"
    assert len(api.requests) - len(ran.rows) <= 3 + any_project.workers


def test_a_missing_key_stops_the_run(any_project, api, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    write_cases(any_project, 30)
    ran = any_project.run(model=MODEL)
    assert ran.code != 0
    assert ran.text.count("Set the variable OPENAI_API_KEY") == 1
    assert "Traceback" not in ran.text
    assert api.requests == []


def test_a_401_stops_the_run(any_project, api):
    write_cases(any_project, 30)
    any_project.settings("max_concurrency = 2")
    api.default = Fail(401, f"invalid key {KEY}")
    ran = any_project.run("-vv", "--junitxml=junit.xml", model=MODEL)
    assert ran.code != 0
    [verdict] = [line for line in ran.text.splitlines() if line.startswith("INCOMPLETE")]
    assert "Check the key in OPENAI_API_KEY" in verdict
    assert ran.text.count("invalid key") == ran.text.count("Check the key") == 1
    assert "see INCOMPLETE below" in ran.text
    assert "Check the key" in (any_project.path / "junit.xml").read_text()
    assert all("Check the key" in row["error"] for row in ran.rows)
    assert 1 <= len(ran.rows) <= max(1, any_project.workers), "a worker went on to another case"
    assert 1 <= len(api.requests) <= 2
    assert_no_key(any_project, ran)


def test_max_cost_is_never_overspent(any_project, api):
    write_cases(any_project, 40)
    any_project.settings("api_max_tokens = 1000")
    api.default = lambda seen: Say(seen.prompt, input_tokens=20, output_tokens=1000, delay=0.02)
    each = (20 * 1 + 1000 * 5) / 1e6
    ran = any_project.run("--llmeval-max-cost=0.03", model=HAIKU)
    assert ran.code != 0
    assert len(api.requests) == int(0.03 / each)
    assert "--llmeval-max-cost" in ran.text


def test_cache_ttl(project, api, monkeypatch, tmp_path):
    # Only a provider's own endpoint is cached, so every process takes the fake for that.
    (tmp_path / "sitecustomize.py").write_text(
        "from msgspec.structs import replace\n"
        "from pytest_llmeval.models.api.endpoint import PROVIDERS\n"
        f"PROVIDERS['openai'] = replace(PROVIDERS['openai'], url={api.url!r})\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    write_cases(project, 2)
    project.settings("cache_ttl = 1000")

    def cached_after(seconds):
        for path in project.path.glob(".llmeval/cache/*.sqlite3"):
            with closing(sqlite3.connect(path)) as cache, cache:
                cache.execute("UPDATE entries SET stored = stored - ?", [seconds])
        return [row["cached"] for row in project.run(model=MODEL).rows]

    assert [cached_after(s) for s in (0, 600, 600)] == [[False] * 2, [True] * 2, [False] * 2]
    assert len(api.requests) == 4


def test_a_refused_parameter_is_left_out_and_named_once(any_project, api):
    def reply(seen):
        if "temperature" in seen.body:
            return Fail(400, "`temperature` is deprecated for this model.")
        if "seed" in seen.body:
            return Fail(
                400, 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'
            )
        return Say(seen.prompt)

    api.default = reply
    cases = "[{prompt: a, must: a}, {prompt: b, must: b}, {prompt: c, must: c}]"
    defaults = "{params: {temperature: 0, seed: 1}}"
    any_project.write("cases/a.yaml", f"defaults: {defaults}\ncases: {cases}")
    any_project.settings(f'models.it = {{spec = "gemini:m", base_url = "{api.url}"}}')
    ran = any_project.run(model="it")
    said = [ran.text.count(f'refuses "params.{name}"') for name in ("temperature", "seed")]
    assert (ran.code, said) == (0, [1, 1])
