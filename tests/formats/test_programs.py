"""From what a program prints to a reply."""

import json
import random

import pytest

from pytest_llmeval.core.reply import Reply, Usage
from pytest_llmeval.core.settings.models import CommandSettings
from pytest_llmeval.formats.messages import FormatError
from pytest_llmeval.formats.programs import Output

INIT = {"type": "system", "subtype": "init", "model": "m"}
DONE = {"type": "result", "subtype": "success", "result": "né"}


def said(message, *blocks, **fields):
    return {"type": "assistant", "message": {"id": message, "content": blocks}, **fields}


def printed(*events):
    lines = (e if isinstance(e, str) else json.dumps(e, ensure_ascii=False) for e in events)
    return "\n".join(lines).encode()


def reply_to(*pieces, status=0, **settings):
    output = Output(CommandSettings(**settings), max_turns=5)
    for piece in pieces:
        output.take(piece)
    output.finish(status)
    return output.reply()


def test_the_recorded_logs(shared_folder):
    logs = shared_folder / "data/skills/stream-json"
    good = reply_to((logs / "stream_success.jsonl").read_bytes())
    assert (good.usage, good.turns, good.model) == (Usage(100, 50), 3, "qwen/qwen3-8b")
    assert good.text.startswith("Done")
    assert [(c.name, c.result) for c in good.tool_calls] == [("bash", ""), ("read_file", "hi")]
    stopped = reply_to((logs / "stream_max_turns.jsonl").read_bytes(), status=1)
    assert (stopped.stop_reason, stopped.text, len(stopped.tool_calls)) == ("max_turns", "", 1)
    [failed] = reply_to((logs / "stream_tool_error.jsonl").read_bytes()).tool_calls
    assert (failed.result, failed.error) == (None, "exit code 1")


def test_it_does_not_matter_where_the_pipe_cuts():
    call = {"type": "tool_use", "id": "a", "name": "look", "input": {"at": "é\u2028"}}
    seen = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "image"}]}
    data = printed(
        "a log line",
        INIT,
        said("1", {"type": "thinking"}),
        said("1", call),
        said("2", call | {"id": "b"}, parent_tool_use_id="a"),
        {"type": "user", "message": {"content": [seen]}},
        {"type": "rate_limit_event"},
        DONE,
    )
    whole, chance = reply_to(data), random.Random(0)
    assert (whole.text, whole.turns) == ("né", 1)
    assert [call.result for call in whole.tool_calls] == ["[image]", None]
    for _ in range(100):
        cuts = sorted(chance.sample(range(len(data)), 40))
        pieces = (data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))
        assert reply_to(*pieces) == whole


@pytest.mark.parametrize(
    ("events", "status", "problem"),
    [
        ([INIT], 0, 'no "result" event'),
        ([INIT, DONE], 2, "exited with 2"),
        (["words"], -9, "was ended by signal 9"),
        ([INIT, DONE | {"is_error": True}], 0, "reported an error: né"),
        ([{"type": "result", "subtype": "error_during_execution"}], 0, "error_during_execution"),
        ([INIT, '{"type": "assistant", "mess', DONE], 0, "not JSON"),
        ([INIT, {"type": "assistant", "message": 1}, DONE], 0, "cannot be read"),
        ([{"type": "user", "message": "Hello"}], 0, 'set command.output = "text"'),
        ([said("1", {"type": "tool_use"}), DONE], 0, 'has no "name"'),
        ([said("1", {"type": "act"}), DONE], 0, 'unknown kind "act"'),
    ],
)
def test_a_broken_run_is_no_answer(events, status, problem):
    with pytest.raises(FormatError, match=problem):
        reply_to(printed(*events), status=status)


def test_an_answer_in_json_is_text_and_the_settings_can_insist():
    assert reply_to(b'{"type": "user", "age": 3}\n').text == '{"type": "user", "age": 3}'
    assert reply_to(printed(DONE), output="text").text == printed(DONE).decode()
    with pytest.raises(FormatError, match='no "result" event'):
        reply_to(b"Please log in", output="stream-json")


def test_plain_text_reports_no_calls_and_has_to_be_utf_8():
    assert reply_to("\ufeffTromsø".encode()) == Reply("Tromsø", tool_calls=None)
    assert reply_to(printed(INIT, DONE)).tool_calls == ()
    for encoding in ("latin-1", "utf-16", "utf-16-le"):
        with pytest.raises(FormatError, match="not UTF-8"):
            reply_to("Tromsø\n".encode(encoding))
    with pytest.raises(FormatError, match="not UTF-8"):
        reply_to("secret".encode("utf-16-be"))


def test_what_was_said_on_the_way_is_kept_for_prohibitions():
    events = [said(text, {"type": "text", "text": text}) for text in ("secret", "né")]
    assert [reply.text for reply in reply_to(printed(*events, DONE)).earlier] == ["secret"]
