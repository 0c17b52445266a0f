"""A scripted application. It answers wrongly where the prompt has a word of $BREAK."""

import os

from pytest_llmeval import Reply, ToolCall, Usage


def answer(prompt):
    if any(word in prompt for word in os.environ.get("BREAK", "").split()):
        return Reply("No idea.", usage=Usage(5, 2), cost=0.001)
    calls = (ToolCall("search", {"q": "hours"}, "9 to 5"),) if "open" in prompt else ()
    return Reply(prompt, usage=Usage(5, 8), cost=0.002, tool_calls=calls)
