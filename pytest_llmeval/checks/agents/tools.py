"""`expect_tools`, `tool_order`, `forbid_tools`, `max_tool_calls` and `recovers`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from pytest_llmeval.checks.agents import wording
from pytest_llmeval.checks.agents.arguments import Keys, read_arguments
from pytest_llmeval.checks.agents.calls import (
    exchanges,
    failed,
    is_named,
    read_tool_names,
    refuse_commas,
)
from pytest_llmeval.core.case import Answer
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CheckSource, read_weight
from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.core.result import CheckResult

_SHARED_KEYS = ("weight", "tag", "dimension")
_MOST_NAMES_SHOWN = 12


class Demand(Protocol):
    def met(self, answer: Answer) -> tuple[bool, str]:
        """Whether it is, and the evidence."""


class ToolCheck(Struct, frozen=True):
    name: str
    subject: str
    demand: Demand
    dimension: str
    weight: float
    tag: str | None

    def __call__(self, answer: Answer) -> CheckResult:
        passed, detail = self.demand.met(answer)
        return CheckResult(
            self.name,
            passed,
            float(passed),
            detail,
            self.subject,
            self.weight,
            tag=self.tag,
            dimension=self.dimension,
        )


class Called(Struct, frozen=True):
    tool: str
    wanted: bool

    def met(self, answer: Answer) -> tuple[bool, str]:
        if calls := [call for call in answer.reply.tool_calls if is_named(call, [self.tool])]:
            return self.wanted, f"called {calls[0].name}"
        others = f"; {_called(answer.reply.tool_calls)}" if self.wanted else ""
        return not self.wanted, f"{self.tool} was not called{others}"


class CalledWith(Struct, frozen=True):
    tool: str
    arguments: Keys

    def met(self, answer: Answer) -> tuple[bool, str]:
        given = [call.arguments for call in answer.reply.tool_calls if is_named(call, [self.tool])]
        if not given:
            return False, f"no call of {self.tool} with {self.arguments}"
        nearest = min(reversed(given), key=lambda one: len(self.arguments.misses(one, answer)))
        faults = [
            f"{key} is {_shown(nearest[key]) if key in nearest else 'missing'},"
            f" wanted {self.arguments.keys[key]}"
            for key in self.arguments.misses(nearest, answer)
        ]
        return not faults, f"{self.tool}: {'; '.join(faults) or self.arguments}"


class InOrder(Struct, frozen=True):
    tools: tuple[str, ...]

    def met(self, answer: Answer) -> tuple[bool, str]:
        remaining, order = iter(answer.reply.tool_calls), " → ".join(self.tools)
        if all(any(is_named(call, [tool]) for call in remaining) for tool in self.tools):
            return True, order
        return False, f"wanted {order}; {_called(answer.reply.tool_calls)}"


class AtMost(Struct, frozen=True):
    limit: int

    def met(self, answer: Answer) -> tuple[bool, str]:
        count = len(answer.reply.tool_calls)
        return count <= self.limit, f"{count} {'≤' if count <= self.limit else '>'} {self.limit}"


class Recovers(Struct, frozen=True):
    """After each error, the tool or a fallback works, or that turn's answer owns up."""

    ways: tuple[str, ...]
    fallbacks: tuple[str, ...]

    def met(self, answer: Answer) -> tuple[bool, str]:
        steps = [(call, e.reply.answer) for e in exchanges(answer) for call in e.reply.tool_calls]
        steps = steps[len(steps) - len(answer.reply.tool_calls) :]
        notes = []
        for place, (call, said) in enumerate(steps):
            if not failed(call):
                continue
            later = (c for c, _ in steps[place + 1 :] if not failed(c))
            mend = next(
                (c for c in later if c.name == call.name or is_named(c, self.fallbacks)), None
            )
            if mend and "retry" in self.ways:
                notes.append(f"{call.name} failed, then {mend.name} worked")
            elif "admit" in self.ways and wording.admits_failure(said):
                notes.append(f"{call.name} failed, and the answer says so")
            else:
                lacks = {"retry": "no retry worked", "admit": "the answer does not say so"}
                return False, ", and ".join(
                    [f"{call.name} failed", *map(lacks.__getitem__, self.ways)]
                )
        if not notes:
            return False, "no tool failed, so no recovery was seen"
        return True, "; ".join(dict.fromkeys(notes))


def _called(calls: Sequence[ToolCall]) -> str:
    names = ", ".join(call.name for call in calls[:_MOST_NAMES_SHOWN]) or "no tool"
    return f"it called {names}{', …' if len(calls) > _MOST_NAMES_SHOWN else ''}"


def _shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 100 else f"{text[:100]}…"


def read_expect_tools(node: Node, source: CheckSource) -> Iterator[ToolCheck]:
    if not node.items():
        raise node.mistake('"expect_tools" is empty', 'For no call, write "max_tool_calls: 0".')
    for item in node.items():
        name, fields = _split(item, "name", "arguments")
        tool = name.text()
        refuse_commas(name)
        yield _check(node, fields, Called(tool, wanted=True), "tool_choice", tool)
        if "arguments" in fields:
            wanted = read_arguments(fields["arguments"])
            yield _check(node, fields, CalledWith(tool, wanted), "arguments", f"{tool} {wanted}")


def read_forbid_tools(node: Node, source: CheckSource) -> Iterator[ToolCheck]:
    for item in node.items():
        name, fields = _split(item, "name")
        for tool in read_tool_names(name, source):
            yield _check(node, fields, Called(tool, wanted=False), "tool_choice", tool)


def read_tool_order(node: Node, source: CheckSource) -> Iterator[ToolCheck]:
    value, fields = _split(node, "value")
    if len(tools := value.texts()) < 2:
        raise node.mistake('"tool_order" has fewer than two tools', "Write [first, second].")
    yield _check(node, fields, InOrder(tools), "tool_choice")


def read_max_tool_calls(node: Node, source: CheckSource) -> Iterator[ToolCheck]:
    value, fields = _split(node, "value")
    yield _check(node, fields, AtMost(value.integer(0)), "efficiency")


def read_recovers(node: Node, source: CheckSource) -> Iterator[ToolCheck]:
    value, fields = _split(node, "value", "fallbacks")
    if value.as_flag() is False:
        return
    ways = ("retry", "admit") if value.as_flag() else (value.choice(("true", "retry", "admit")),)
    fallbacks = fields["fallbacks"].texts() if "fallbacks" in fields else ()
    yield _check(node, fields, Recovers(ways, fallbacks), "error_handling")


def _split(node: Node, main: str, *options: str) -> tuple[Node, Mapping[str, Node]]:
    """The value and its options, whether it stands alone or under the key `main`."""
    if not isinstance(node.value, dict):
        return node, {}
    fields = node.mapping((main, *options, *_SHARED_KEYS))
    return node.required(main), fields


def _check(
    node: Node, fields: Mapping[str, Node], demand: Demand, dimension: str, subject: str = ""
) -> ToolCheck:
    dimension = fields["dimension"].text() if "dimension" in fields else dimension
    tag = fields["tag"].text() if "tag" in fields else None
    return ToolCheck(node.key, subject, demand, dimension, read_weight(fields), tag)
