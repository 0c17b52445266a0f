"""A scripted application, judge, student and teacher. Each notes its calls in calls.log."""

import json
import os
import re
from pathlib import Path

from pytest_llmeval import ModelError, Reply, ToolCall, Usage


def note(role):
    with Path("calls.log").open("a") as file:
        file.write(f"{role}\n")


def answer(prompt):
    note("app")
    calls = (ToolCall("search", {"q": "hours"}, ["9 to 5"]),) if "open" in prompt else ()
    return Reply(f"You said: {prompt}", usage=Usage(5, 8), tool_calls=calls, logprobs=(-0.5, -1.0))


def judge(prompt):
    key = re.findall(r"verdict_\w+", prompt)[-1]
    finding = {"reason": "It is.", "holds": True}
    scores = {"polite": {"reason": "It is.", "applies": True, "score": 0.9}}
    return json.dumps({key: finding if "statement" in prompt else scores})


def student(prompt, system):
    note("student")
    if "capitals" in system and prompt == os.environ.get("FAIL_ON"):
        raise ModelError("the server went away")
    return prompt.upper() if "capitals" in system else prompt


def teacher(prompt):
    note("teacher")
    return "Repeat the message in capitals."
