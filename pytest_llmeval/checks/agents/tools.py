"""`expect_tools`, `tool_order`, `forbid_tools`, `max_tool_calls` and `recovers`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

from msgspec import Meta, structs

from pytest_llmeval.checks.agents import wording
from pytest_llmeval.checks.agents.arguments import Keys, read_arguments, shown, unmatched
from pytest_llmeval.checks.agents.calls import (
    exchanges,
    failed,
    is_named,
    read_tool_names,
    refuse_commas,
)
from pytest_llmeval.core.case import Answer, Check, Verdict, unwrapped
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CaseSource
from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.core.schema import MAPPING, either, one_of
from pytest_llmeval.core.values import Names, Syntax
from pytest_llmeval.system.text import plural

_MOST_NAMES_SHOWN = 12
_BOTH_WAYS = ("retry", "admit")


class ExpectTools(Check):
    """Tools that must be called, and with which arguments."""

    key = "expect_tools"
    cumulative = True
    if_empty = 'For no call, write "max_tool_calls: 0".'

    name: str
    arguments: Annotated[Keys | None, Syntax(read_arguments, MAPPING)] = None
    _pool: tuple[str, bool] = ("", False)
    """Expectations of one pool each need a call of their own."""

    def bind(self, node: Node, source: CaseSource) -> Iterator[Check]:
        """Give one check of the choice of tool, and one of its arguments."""
        refuse_commas(node.option("name"))
        # A bare name, or an item of `defaults`, may well mean the call that another item describes.
        pool = ("bare" if self.arguments is None else "described", node.inherited)
        dimension = self.dimension or "tool_choice"
        yield structs.replace(self, arguments=None, dimension=dimension, _pool=pool)
        if self.arguments is not None:
            pool = ("arguments", node.inherited)
            yield structs.replace(self, dimension=self.dimension or "arguments", _pool=pool)

    @property
    def subject(self) -> str:
        return self.name if self.arguments is None else f"{self.name} {self.arguments}"

    def evaluate(self, answer: Answer) -> Verdict:
        calls = [call for call in answer.reply.tool_calls if is_named(call, [self.name])]
        if self._fitting(answer) and self._is_left_over(answer):
            made = plural(len(calls), "call")
            return Verdict(False, f"no further call of {self.subject}; it made {made}")
        if (wanted := self.arguments) is None:
            missing = f"{self.name} was not called; {_called(answer.reply.tool_calls)}"
            return Verdict(bool(calls), f"called {calls[0].name}" if calls else missing)
        if not calls:
            return Verdict(False, f"no call of {self.name} with {wanted}")
        given = [call.arguments for call in reversed(calls)]
        nearest = min(given, key=lambda one: len(wanted.misses(one, answer)))
        faults = [
            f"{key} is {shown(nearest[key]) if key in nearest else 'missing'},"
            f" wanted {wanted.keys[key]}"
            for key in wanted.misses(nearest, answer)
        ]
        return Verdict(not faults, f"{self.name}: {'; '.join(faults) or wanted}")

    def _fitting(self, answer: Answer) -> list[int]:
        return [
            number
            for number, call in enumerate(answer.reply.tool_calls)
            if is_named(call, [self.name])
            and (self.arguments is None or self.arguments.fits(call.arguments, answer))
        ]

    def _is_left_over(self, answer: Answer) -> bool:
        """Whether each call that fits is needed by an earlier expectation of the same turn."""
        pools: dict[object, list[ExpectTools]] = {}
        for placed in answer.case.checks:
            if isinstance(check := unwrapped(placed), ExpectTools):
                pool = pools.setdefault((getattr(placed, "turn", 0), check._pool), [])
                pool.append(check)
                if check is self:
                    return len(pool) - 1 in unmatched([one._fitting(answer) for one in pool])
        return False


class ForbidTools(Check):
    """Tools that must not be called."""

    key = "forbid_tools"
    cumulative = True
    forbids = "names"

    name: Names

    def bind(self, node: Node, source: CaseSource) -> Iterator[Check]:
        for tool in read_tool_names(node.option("name"), source):
            yield structs.replace(self, name=(tool,), dimension=self.dimension or "tool_choice")

    @property
    def subject(self) -> str:
        return self.name[0]

    def evaluate(self, answer: Answer) -> Verdict:
        calls = [call for call in answer.reply.tool_calls if is_named(call, self.name)]
        detail = f"called {calls[0].name}" if calls else f"{self.subject} was not called"
        return Verdict(not calls, detail)


class ToolOrder(Check):
    """Tools that must be called in this order."""

    key = "tool_order"

    value: Annotated[tuple[str, ...], Meta(min_length=2)]

    def bind(self, node: Node, source: CaseSource) -> Iterable[Check]:
        return [structs.replace(self, dimension=self.dimension or "tool_choice")]

    def evaluate(self, answer: Answer) -> Verdict:
        remaining, order = iter(answer.reply.tool_calls), " → ".join(self.value)
        if all(any(is_named(call, [tool]) for call in remaining) for tool in self.value):
            return Verdict(True, order)
        return Verdict(False, f"wanted {order}; {_called(answer.reply.tool_calls)}")


class MaxToolCalls(Check):
    """Most tool calls allowed."""

    key = "max_tool_calls"

    value: Annotated[int, Meta(ge=0)]

    def bind(self, node: Node, source: CaseSource) -> Iterable[Check]:
        return [structs.replace(self, dimension=self.dimension or "efficiency")]

    def evaluate(self, answer: Answer) -> Verdict:
        passed = (count := len(answer.reply.tool_calls)) <= self.value
        return Verdict(passed, f"{count} {'≤' if passed else '>'} {self.value}")


def _read_ways(node: Node) -> tuple[str, ...]:
    if (flag := node.as_flag()) is None:
        return (node.choice(("true", *_BOTH_WAYS)),)
    return _BOTH_WAYS if flag else ()


class Recovers(Check):
    """After a tool's error, the model must get a retry or a fallback to work, or admit it."""

    key = "recovers"

    value: Annotated[tuple[str, ...], Syntax(_read_ways, either(bool, one_of(_BOTH_WAYS)))]
    fallbacks: tuple[str, ...] = ()

    def bind(self, node: Node, source: CaseSource) -> Iterable[Check]:
        check = structs.replace(self, dimension=self.dimension or "error_handling")
        return [check] if self.value else []

    def evaluate(self, answer: Answer) -> Verdict:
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
            if mend and "retry" in self.value:
                notes.append(f"{call.name} failed, then {mend.name} worked")
            elif "admit" in self.value and wording.admits_failure(said):
                notes.append(f"{call.name} failed, and the answer says so")
            else:
                lacks = {"retry": "no retry worked", "admit": "the answer does not say so"}
                faults = [f"{call.name} failed", *(lacks[way] for way in self.value)]
                return Verdict(False, ", and ".join(faults))
        if not notes:
            return Verdict(False, "no tool failed, so no recovery was seen")
        return Verdict(True, "; ".join(dict.fromkeys(notes)))


def _called(calls: Sequence[ToolCall]) -> str:
    names = ", ".join(call.name for call in calls[:_MOST_NAMES_SHOWN]) or "no tool"
    return f"it called {names}{', …' if len(calls) > _MOST_NAMES_SHOWN else ''}"
