"""What the script of `report.html` is given. A field added to `CaseResult` reaches it by itself."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import structs

from pytest_llmeval.core.reply import ModelCall
from pytest_llmeval.core.request import Message, ToolCall
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.gate.decision import CaseChange, Change
from pytest_llmeval.reports.blame import (
    CHANGES,
    NOT_RUN,
    calls_in_short,
    deciding_first,
    tool_change,
)
from pytest_llmeval.reports.diff import word_diff
from pytest_llmeval.reports.overview import Overview
from pytest_llmeval.system.serial import short_digest, to_json

_LONGEST_JSON_LINE = 160
_SAME = (Change.RENAMED, Change.CHECKS_CHANGED, Change.TOOLS_CHANGED)
"""Changes that leave a case's verdict as it was."""
_NOT_SHOWN = {
    field.name: field.default
    for field in structs.fields(CaseResult)
    if field.name in ("fingerprint", "nodeid", "greedy")
}


class PageData:
    def __init__(self, overview: Overview) -> None:
        self._overview = overview
        self._run = overview.run
        cases = overview.comparison.cases if overview.comparison else []
        self._changes = {case.key: case for case in cases if case.change not in NOT_RUN}
        self._failing = {result.key for result in overview.verdict.failing}
        self._messages: dict[tuple[str, str], int] = {}
        """The place of each role and text. A long system prompt is stored once for all cases."""
        self.accepted = self._places_of_accepted()

    def _places_of_accepted(self) -> list[int]:
        """Find the failures that the baseline has too, or is being saved with."""
        if self._overview.comparison is None and not self._run.info.saved_as:
            return []
        others = self._failing | {
            k for k, case in self._changes.items() if case.change not in _SAME
        }
        return [
            place
            for place, result in enumerate(self._run.results)
            if result.status == "failed" and result.xfail is None and result.key not in others
        ]

    def results(self) -> Iterator[CaseResult]:
        """Each result, with its messages as places, and the check that decided it first."""
        for result in self._run.results:
            change = self._changes.get(result.key)
            shown: dict[str, Any] = dict(_NOT_SHOWN)
            shown["checks"] = deciding_first(result, change.flipped if change else ())
            shown["messages"] = self._places(result.messages)
            shown["model_calls"] = tuple(map(self._model_call, result.model_calls))
            if result.metadata:
                shown["metadata"] = _json_text(result.metadata)
            if result.trace:
                turns = [
                    structs.replace(turn, tool_calls=tuple(map(_tool_call, turn.tool_calls or ())))
                    for turn in result.trace.turns
                ]
                shown["trace"] = structs.replace(result.trace, turns=turns)
            yield structs.replace(result, **shown)

    def about_the_run(self) -> dict[str, Any]:
        """All but the results, which must have been taken first."""
        results, comparison = self._run.results, self._overview.comparison
        return {
            "run_id": self._run_id(),
            "models": [model.name for model in self._overview.models],
            "messages": list(self._messages),
            "failing": [place for place, r in enumerate(results) if r.key in self._failing],
            "accepted": self.accepted,
            "changes": list(map(_case_change, self._changes.values())),
            "history": comparison.history if comparison else [],
        }

    def _run_id(self) -> str:
        """What labels are stored under. A baseline that is shown as a run has only its name."""
        info = self._run.info
        if info.started:
            return info.run_id
        return f"{info.run_id}-{short_digest([result.output for result in self._run.results])}"

    def _places(self, messages: Sequence[Message]) -> list[int]:
        said = []
        for message in messages:
            if message.content or not message.tool_uses:
                said.append((str(message.role), message.content))
            said += [(f"result of {use.name}", use.outcome) for use in message.tool_uses]
        return [self._place(*each) for each in said]

    def _place(self, title: str, text: str) -> int:
        return self._messages.setdefault((title, text), len(self._messages))

    def _model_call(self, call: ModelCall) -> dict[str, Any]:
        reply = call.reply
        return {
            "model": call.model,
            "messages": self._places(call.request.messages),
            "tools": [self._place(tool.name, tool.description) for tool in call.request.tools],
            "text": reply.text if reply else "",
            "tool_calls": [_tool_call(each) for each in reply.tool_calls or ()] if reply else [],
            "usage": call.usage,
            "cost": call.cost,
            "latency_ms": call.latency_ms,
            "replayed": call.replayed,
            "error": call.error or call.unread,
        }


def _tool_call(call: ToolCall) -> ToolCall:
    arguments, result = _json_text(call.arguments), _json_text(call.result)
    return structs.replace(call, arguments=arguments, result=result)


def _json_text(value: object) -> str:
    """A user's data goes as text, since JavaScript would round a long number."""
    line = to_json(value)
    return (line if len(line) <= _LONGEST_JSON_LINE else msgspec.json.format(line)).decode()


def _case_change(case: CaseChange) -> dict[str, Any]:
    shown: dict[str, Any] = msgspec.to_builtins(structs.replace(case, nodeid="", calls_before=()))
    shown["calls_before"] = calls_in_short(case.calls_before)
    if case.tools != case.tools_before:
        shown["tool_change"] = tool_change(case)
    shown["titles"] = [change.heading for change in dict.fromkeys([case.change, *case.kinds])]
    shown["tone"] = CHANGES.get(case.change, "plain")
    if case.output_before is not None and case.output not in (None, case.output_before):
        pieces = word_diff(case.output_before, case.output or "")
        shown["diff"] = [(kind, len(text)) for kind, text in pieces]
    return shown
