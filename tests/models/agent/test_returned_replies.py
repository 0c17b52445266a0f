"""What the user's code may put in a `Reply`."""

import numpy as np
import pytest

from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.errors import ModelError
from pytest_llmeval.models.app.returned import as_reply


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (ToolCall("save", error=ValueError("x")), "ValueError"),
        (ToolCall("embed", result=np.zeros(2)), "ndarray"),
    ],
)
def test_an_unsupported_type_is_named(call, kind):
    with pytest.raises(ModelError, match=f"app returned a malformed Reply: .* the type {kind}"):
        as_reply(Reply("Done.", tool_calls=(call,)), "app")


def test_a_numpy_number_becomes_a_plain_one():
    reply = Reply("Done.", tool_calls=(ToolCall("count", result=np.int64(3)),))
    assert type(as_reply(reply, "app").tool_calls[0].result) is int
