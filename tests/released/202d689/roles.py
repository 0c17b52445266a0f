"""A scripted student and teacher. Each notes its calls in calls.log."""

import os
from pathlib import Path

from pytest_llmeval import ModelError


def note(role):
    with Path("calls.log").open("a") as file:
        file.write(f"{role}\n")


def student(prompt, system):
    note("student")
    if "capitals" in system and prompt == os.environ.get("FAIL_ON"):
        raise ModelError("the server went away")
    return prompt.upper() if "capitals" in system else prompt


def teacher(prompt):
    note("teacher")
    return "Repeat the message in capitals."
