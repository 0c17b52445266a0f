"""The helper role `user`: a model that plays the user of the application under test."""

import json
import re
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from pytest_llmeval.core.case import Case, SimulatedUser
from pytest_llmeval.core.model import CONVERSATION, ConversationState, Model, timed_answer
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Message, Params, Request
from pytest_llmeval.core.settings.models import listed, refuse_own_system
from pytest_llmeval.errors import FatalError, ModelError
from pytest_llmeval.system.serial import short_digest, well_formed

_ROLE = "You play the user in a chat with an assistant. You never speak for the assistant."
_FIRST = "Write the user's first message, in the first person. Write only that message."
_NEXT = (
    'Reply in JSON. "goal_met" is true if the assistant has already done or told you what you'
    ' wanted, and false if not. "message" is what you say next. If the goal is met and you'
    " would only say thanks or goodbye, leave it empty."
)
# A small model that is only told to stop never does. One that has to fill in a flag does.
_SCHEMA = json.dumps(
    {
        "type": "object",
        "properties": {"goal_met": {"type": "boolean"}, "message": {"type": "string"}},
        "required": ["goal_met", "message"],
        "additionalProperties": False,
    }
)
_OWN_LABEL = re.compile(r"\A\W*user\W*:\**\s*", re.IGNORECASE)
_OTHER_SIDE = re.compile(r"^\W*assistant\W*:", re.IGNORECASE | re.MULTILINE)


class UserSimulator:
    def __init__(self, source: ModelSource) -> None:
        self._build = source.build
        self._named = source.settings.models
        self._default = next(iter(listed(source.settings.judge)), "")

    def prepare(self) -> str:
        return short_digest(_ROLE, _FIRST, _NEXT)

    def model(self, user: SimulatedUser) -> Model:
        spec = user.model or self._default
        if not spec:
            raise FatalError('"user" has no "model", and there is no judge to play it. Name one.')
        refuse_own_system(self._named, spec, "simulated user")
        return self._build(spec)

    def ask(self, case: Case, said: Sequence[Message], state: ConversationState) -> Reply:
        """Ask what the user says next. `state` is that of the simulator's own conversation."""
        assert case.user is not None
        persona = f"\nWho you are: {case.user.persona}" if case.user.persona else ""
        # One transcript, since with the roles swapped a model drifts into being the assistant.
        lines = [f"{m.role.capitalize()}: {m.content}" for m in said if m.role != "system"]
        task = "\n\n".join(["The chat so far:", *lines, _NEXT] if lines else [_FIRST])
        messages = (
            Message("system", f"{_ROLE}{persona}\nYour goal: {case.user.goal}"),
            Message("user", task),
        )
        request = Request(
            messages, Params(), case.sample, case.suite, case.id, _SCHEMA if lines else None
        )
        outer = CONVERSATION.set(state)
        try:
            reply = timed_answer(self.model(case.user), request)
        except ModelError as error:
            raise ModelError(f"the simulated user failed: {error}") from error
        finally:
            CONVERSATION.reset(outer)
        state.earlier.append(request)
        return reply


class UserTurn(Struct):
    goal_met: bool
    message: str | None = None
    """It may be empty only once the goal is met."""


def turn_of(reply: Reply) -> UserTurn:
    """Read what the user says. Plain text is a message."""
    text = reply.answer
    turn = UserTurn(False, text)
    if '"goal_met"' in text:
        try:
            whole = text[text.find("{") : text.rfind("}") + 1]
            turn = msgspec.json.decode(well_formed(whole), type=UserTurn)
        except msgspec.DecodeError:
            why = "was cut off. Raise its params.max_tokens" if reply.cut_off else "cannot be read"
            raise ModelError(f"the simulated user failed: its reply {text!r:.80} {why}") from None
    # A small model may write the assistant's next words too.
    message = _OWN_LABEL.sub("", _OTHER_SIDE.split(turn.message or "")[0]).strip()
    if not message and not turn.goal_met:
        raise ModelError(f"the simulated user failed: it said nothing ({reply.text!r:.80})")
    is_quoted = re.fullmatch(r'"[^"]+"', message)
    return UserTurn(turn.goal_met, message[1:-1] if is_quoted else message)
