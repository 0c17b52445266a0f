"""Putting a case to a model: each user turn in order, and the scripted tools within a turn."""

import json
from collections import Counter
from collections.abc import Iterable

from msgspec import structs

from pytest_llmeval.core.case import Case, Exchange, ScriptedTool, ToolOutcome
from pytest_llmeval.core.model import CONVERSATION, ConversationState, Model, timed_answer
from pytest_llmeval.core.reply import OUT_OF_TURNS, TOOL_USE, Reply, joined
from pytest_llmeval.core.request import GivenFile, Message, Request, ToolCall, ToolUse
from pytest_llmeval.core.result import CaseResult, Trace, TracedTurn
from pytest_llmeval.engine.results import spent_on
from pytest_llmeval.errors import ModelError
from pytest_llmeval.system.serial import to_json

MAX_REPLY_CHARACTERS = 10_000_000
_KEPT_CHARACTERS = 2000


class Conversation:
    """What has been said so far stays here when a model fails, as evidence."""

    def __init__(self, case: Case, model: Model, default_max_turns: int) -> None:
        self.exchanges: list[Exchange] = []
        self._case = case
        self._model = model
        self._default_max_turns = default_max_turns
        self._tools = {tool.offer.name: tool for tool in case.tools}
        self._used: Counter[tuple[str, int]] = Counter()
        self._calls_made = 0

    def opened(self) -> Case:
        """The case as it is first put to the model."""
        return self._case

    def follow_ups(self) -> Iterable[str]:
        """What the user says after each answer."""
        return self._case.follow_ups

    def run(self, request: Request, follow_ups: Iterable[str]) -> Reply:
        """The last answer, with the tool calls, tokens and time of the whole conversation."""
        state = ConversationState(timeout_ms=self._case.timeout_ms, sample=request.sample)
        outer = CONVERSATION.set(state)
        try:
            last_request, last_reply = self._take_turn(request, state)
            for prompt in follow_ups:
                if self.exchanges[-1].reply.stop_reason == OUT_OF_TURNS:
                    break
                state.earlier.append(self._model.varied(request))
                request = _continued(last_request, _repeated(last_reply), Message("user", prompt))
                request = _with_files_of(request, self.exchanges[-1].reply)
                last_request, last_reply = self._take_turn(request, state)
        finally:
            CONVERSATION.reset(outer)
        replies = [exchange.reply for exchange in self.exchanges]
        size = max(map(_size, replies))
        if size > MAX_REPLY_CHARACTERS:
            raise ModelError(
                f"the reply has {size:,} characters, over the limit of {MAX_REPLY_CHARACTERS:,}."
                " Set max_tokens, or look for a loop in what produces it."
            )
        return joined(replies)

    def record(self, result: CaseResult) -> None:
        """Give a result its trace. A lone prompt and answer need none, unless an error ended it."""
        case, replies = self._case, [exchange.reply for exchange in self.exchanges]
        broke_off = result.answered_model is None
        calls = tuple(call for reply in replies for call in reply.model_calls)
        if broke_off and calls:
            result.model_calls, result.spent = calls, spent_on(calls)
        is_scripted = case.follow_ups or case.tools or case.user
        if replies and (broke_off or is_scripted or any(r.tool_calls or r.turns for r in replies)):
            turns = list(map(_traced, self.exchanges))
            result.trace = Trace(turns, sum(reply.turn_count for reply in replies))

    def _take_turn(self, request: Request, state: ConversationState) -> tuple[Request, Reply]:
        """Ask until the model calls no more scripted tools. Gives the last request and reply."""
        prompt, allowed, replies = request.prompt, self._turns_allowed(), []
        state.turns_left = None if self._case.max_turns is None else allowed
        try:
            while True:
                reply = timed_answer(self._model, request)
                replies.append(reply)
                state.partial_reply = None
                if reply.tool_calls is None and self._calls_made:  # It leaves its calls to us.
                    replies[-1] = structs.replace(reply, tool_calls=())
                if not (self._tools and reply.stop_reason == TOOL_USE and reply.tool_calls):
                    break
                calls = tuple(map(self._run_tool, reply.tool_calls))
                stop = TOOL_USE if len(replies) < allowed else OUT_OF_TURNS
                replies[-1] = structs.replace(reply, tool_calls=calls, turns=1, stop_reason=stop)
                if stop == OUT_OF_TURNS:
                    break
                # A call that came with its result was run by the provider, which needs no answer.
                ours = (c for c, a in zip(calls, reply.tool_calls, strict=True) if a.result is None)
                used = tuple(map(ToolUse.of, ours))
                request = _continued(request, _repeated(reply, used))
        finally:
            if state.partial_reply:
                replies.append(state.partial_reply())
            if replies:
                self.exchanges.append(Exchange(prompt, joined(replies)))
        return request, replies[-1]

    def _turns_allowed(self) -> int:
        if self._case.max_turns is None:
            return self._default_max_turns
        return self._case.max_turns - sum(e.reply.turn_count for e in self.exchanges)

    def _run_tool(self, call: ToolCall) -> ToolCall:
        self._calls_made += 1
        if not call.id:  # Some servers give none, and still want one with the result.
            call = structs.replace(call, id=f"call_{self._calls_made}")
        if call.error is not None or call.result is not None:  # Unreadable, or run already.
            return call
        tool = self._tools.get(call.name)
        outcome = self._outcome(tool, call) if tool else ToolOutcome(error=f"no tool {call.name}")
        return structs.replace(call, result=outcome.result, error=outcome.error)

    def _outcome(self, tool: ScriptedTool, call: ToolCall) -> ToolOutcome:
        """Choose a call's result. Each outcome that fits is used once, and then the last again."""
        fitting = [place for place, outcome in enumerate(tool.outcomes) if _fits(outcome, call)]
        if not fitting:
            return ToolOutcome(error="no result for these arguments")
        place = next((p for p in fitting if not self._used[call.name, p]), fitting[-1])
        self._used[call.name, place] += 1
        return tool.outcomes[place]


def _fits(outcome: ToolOutcome, call: ToolCall) -> bool:
    return all(
        name in call.arguments and _folded(call.arguments[name]) == _folded(wanted)
        for name, wanted in outcome.when.items()
    )


def _folded(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    return text.strip().casefold()


def _repeated(reply: Reply, used: tuple[ToolUse, ...] = ()) -> Message:
    """Make the message that shows a model its own reply."""
    return Message("assistant", reply.answer, used, native=reply.native)


def _continued(request: Request, *messages: Message) -> Request:
    return structs.replace(request, messages=(*request.messages, *messages))


def _with_files_of(request: Request, reply: Reply) -> Request:
    """Add the files that a program wrote to its folder for the next turn."""
    written = [GivenFile(file.path, file.content) for file in reply.files if not file.unread]
    files = {file.path: file for file in (*request.files, *written)}
    return structs.replace(request, files=tuple(files.values()))


def _size(reply: Reply) -> int:
    parts = filter(None, (reply.tool_calls, reply.retrieved))
    return len(reply.text) + sum(len(to_json(part)) for part in parts)


def _traced(exchange: Exchange) -> TracedTurn:
    reply = exchange.reply
    if _size(reply) > MAX_REPLY_CHARACTERS:  # Its start is enough as evidence.
        reply = Reply(f"{reply.text[:_KEPT_CHARACTERS]}…")
    latency_ms = round(reply.latency_ms or 0.0, 3)
    calls = reply.tool_calls or ()
    return TracedTurn(exchange.prompt, calls, reply.text, latency_ms, reply.stop_reason)
