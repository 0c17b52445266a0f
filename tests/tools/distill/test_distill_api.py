"""The student, the teacher and the judge through the real SDK, against a scripted server."""

import json
import re
import signal
import subprocess
import sys
import threading
from collections import Counter

import pytest
from distill_helpers import answer_of, knowing
from fake_api import Fail, FakeApi, Say

MODEL = """
[models.{0}]
spec = "anthropic:{0}"
base_url = "{1}"
price = {{input = 100, output = 100}}
"""
REWRITES = {
    2: Say(knowing(range(12)), stop="max_tokens"),
    3: Say(knowing(range(6))),
    4: Say(knowing(range(8, 12))),
    5: Say(knowing(range(20))),
}


def scripted(seen):
    if seen.body["model"] == "teacher":
        return REWRITES[int(re.findall(r"for round (\d+)", seen.prompt)[-1])]
    if seen.body["model"] == "student":
        return Say(answer_of(seen.body["system"], seen.prompt))
    key = re.findall(r'"(verdict_\w+)"', seen.prompt)[-1]
    score = float("no idea" not in seen.prompt)
    return Say(json.dumps({key: {"criterion_1": {"score": score, "reason": "as it is"}}}))


@pytest.fixture
def api(school):
    with FakeApi() as api:
        api.default = scripted
        roles = ("student", "teacher", "judge")
        models = "".join(MODEL.format(role, api.url) for role in roles)
        cast = "".join(f'{role} = "{role}"\n' for role in roles)
        school.write("llmeval.toml", f"max_retries = 0\n[distill]\n{cast}{models}")
        cases = (school.path / "cases/a.jsonl").read_text()
        school.write("cases/a.jsonl", re.sub(r'"must": "a\d+"', '"rubric": "It is right"', cases))
        yield api


def test_a_killed_run_resumes_and_repeats_no_finished_call(school, api):
    """It is killed while five cases, which the student has answered, wait for the judge."""
    stuck, all_stuck = [], threading.Event()

    def stalling(seen):
        if seen.body["model"] != "judge" or not re.search(r"\na1[2-9]\n", seen.prompt):
            return scripted(seen)
        stuck.append(json.dumps(seen.body))
        if len(stuck) == 5:
            all_stuck.set()
        return Say(delay=60)

    api.default, api.hold_until = stalling, 5
    command = [sys.executable, "-m", "pytest_llmeval", "distill", "prompt.md", "--out", "out"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            assert all_stuck.wait(90)
        finally:
            process.kill()
    assert (process.returncode, api.peak) == (-signal.SIGKILL, 5)
    assert school.summary["state"] == "running"

    api.default = scripted
    printed = school.run()
    sent = Counter(json.dumps(seen.body) for seen in api.requests)
    assert {body for body, times in sent.items() if times > 1} == set(stuck)
    assert school.outcomes == ["original", "dropped", "kept", "dropped", "kept"]
    assert "\nproven gain: 0.000 to 1.000 on 8 held-out cases" in printed
    assert school.summary["cost"] == pytest.approx(len(sent) * 15 * 100 / 1e6)


def test_a_judge_outage_is_no_zero_and_the_cost_limit_holds_over_a_resume(school, api):
    api.default = lambda seen: Fail(503) if seen.body["model"] == "judge" else scripted(seen)
    assert "the judge failed" in school.run(code=1)
    assert school.summary["score_history"] == []
    assert {(row["status"], row["score"]) for row in school.rows("eval_detail.jsonl")} == {
        ("error", None)
    }
    assert len(api.requests) == 10

    assert "at the cost limit before round 1" in school.run("--max-cost", 0.01, code=1)
    assert (len(api.requests), school.summary["cost"]) == (10, 0.0075)
