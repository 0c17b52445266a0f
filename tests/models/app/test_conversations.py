"""Turns, limits and traces, with the user's own code and with recordings."""

import asyncio
import contextlib
import json
import signal
import threading
import time

import pytest
from agent_helpers import calls, stream

from pytest_llmeval import Reply, ToolCall
from pytest_llmeval.errors import FatalError
from pytest_llmeval.system.serial import to_json

TURNS = """
- id: talk
  hard_fail: [oops]
  turns:
    - {prompt: one, must: first}
    - {prompt: two, must: second}
  must_not: third
"""


def saying(*answers):
    return lambda messages: answers[len(messages) // 2]


def failed(result):
    return [(check.name, check.turn) for check in result.checks if not check.passed]


@pytest.mark.parametrize(
    ("answers", "failures"),
    [
        (("first", "second"), []),
        (("second", "second"), [("must", 1)]),
        (("first", "third second"), [("must_not", None)]),
        (("first third", "second"), [("must_not", None)]),
        (("first oops", "second"), [("hard_fail", 1)]),
        (("", "second"), [("answer", 1)]),
    ],
)
def test_each_turn_has_its_own_checks(run_cases, answers, failures):
    (result,) = run_cases(TURNS, saying(*answers))
    assert (failed(result), result.status) == (failures, "failed" if failures else "passed")
    assert [turn.answer for turn in result.trace.turns] == list(answers)


def test_an_error_in_a_later_turn_keeps_the_earlier_ones(run_cases):
    (result,) = run_cases(TURNS, saying("first"))
    assert (result.status, [turn.answer for turn in result.trace.turns]) == ("error", ["first"])


def test_own_code_reports_its_calls_and_is_held_to_max_turns(run_cases):
    made = [ToolCall("find", {"q": "a"}, [1]), {"name": "save", "error": "full"}]
    cases = "- {prompt: a, must: ok, max_turns: 3}\n- {prompt: b, must: ok, max_turns: 2}"
    within, over = run_cases(cases, lambda prompt: Reply("ok", tool_calls=made))
    assert calls(within) == [("find", {"q": "a"}, [1], None), ("save", {}, None, "full")]
    assert (failed(within), failed(over)) == ([], [("max_turns", None)])


def test_a_misspelt_key_of_a_call_is_not_dropped(run_cases):
    reply = Reply("ok", tool_calls=[{"name": "rm", "args": {"all": True}}])
    (result,) = run_cases("- {prompt: a, must: ok}", lambda prompt: reply)
    assert "unknown field `args`" in result.error


def test_the_default_max_turns_is_for_each_user_turn(run_cases):
    def caller(request):
        wants_more = request.prompt == "b"
        return Reply("ok", "tool_use", tool_calls=[ToolCall("t")]) if wants_more else "ok"

    cases = "- {turns: [a, b, c], must: ok, tools: [{name: t, result: 1}]}"
    (result,) = run_cases(cases, caller, "max_turns = 2")
    assert (failed(result), len(calls(result))) == ([("max_turns", None)], 2)


def sleeps(prompt):
    time.sleep(60 * (prompt == "slow"))
    return "ok"


async def awaits(prompt):
    await asyncio.sleep(60 * (prompt == "slow"))
    return "ok"


def swallows(prompt):
    with contextlib.suppress(BaseException):
        sleeps(prompt)
    return "ok"


@pytest.mark.parametrize("code", [sleeps, awaits, swallows])
def test_a_timeout_ends_one_case_and_keeps_its_trace(run_cases, code):
    cases = "- {turns: [a, slow], must: ok}\n- {prompt: b, must: ok, timeout_ms: 9000}"
    slow, quick = run_cases(cases, code, "timeout_ms = 250")
    assert slow.error.startswith("timed out after 250 ms")
    assert (slow.trace.turns[0].answer, quick.status) == ("ok", "passed")
    assert signal.getitimer(signal.ITIMER_REAL)[0] == 0


@pytest.mark.parametrize("pace", [{"trickle": 0.002}, {"cut_at": 60, "stall": True}])
def test_a_stream_is_timed_where_no_alarm_can_ring(server, run_cases, pace):
    server.script(stream(("tool_call", {"name": "t"}), *[": ping"] * 5000, **pace))
    cases, results = "- {prompt: a, must: ok, timeout_ms: 600}", []
    thread = threading.Thread(
        target=lambda: results.extend(run_cases(cases, f"agent:{server.url}"))
    )
    thread.start()
    thread.join()
    assert results[0].error.startswith("timed out after 600 ms")
    assert calls(results[0]) == [("t", {}, None, None)]


def test_a_cached_reply_is_held_to_a_new_timeout(run_cases):
    def slow(prompt):
        return Reply("ok", latency_ms=20_000)

    slow.version = "1"
    assert run_cases("- {prompt: a, must: ok}", slow)[0].status == "passed"
    assert "timed out" in run_cases("- {prompt: a, must: ok, timeout_ms: 9000}", slow)[0].error


@pytest.fixture
def replay(tmp_path, run_cases):
    def replay(row, cases=TURNS):
        (tmp_path / "rows.jsonl").write_text(json.dumps({"id": "talk"} | row))
        return run_cases(cases, "replay:rows.jsonl")[0]

    return replay


def test_recorded_calls_and_turns(replay):
    made = [{"name": "find", "args": {"q": "a"}, "result": []}]
    row = {"output": "ok", "tool_calls": made, "turns": 5}
    lone = replay(row, "- {id: talk, prompt: a, must: ok}")
    assert (calls(lone), lone.trace.turn_count) == ([("find", {"q": "a"}, [], None)], 5)
    talk = replay({"turns": [{"output": "first", "tool_calls": made}, "second"]})
    assert (talk.status, [len(turn.tool_calls) for turn in talk.trace.turns]) == ("passed", [1, 0])
    again = replay(json.loads(to_json(talk)))
    assert (again.checks, calls(again), again.trace.turn_count) == (talk.checks, calls(talk), 3)
    assert "no answer to turn 2" in replay({"output": "first"}).error


@pytest.mark.parametrize(
    "row", [{}, {"output": "a", "tool_calls": [{}]}, {"output": "a", "turns": ["b"]}, {"turns": []}]
)
def test_a_bad_recording_gives_its_line(replay, row):
    with pytest.raises(FatalError, match=r"rows\.jsonl:1: "):
        replay(row)
