"""The checks of which tools were called, with what, in what order, and what followed an error."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import structs

from pytest_llmeval.checks.json_values import shown
from pytest_llmeval.checks.matchers import Keys, assigned, read_keys
from pytest_llmeval.checks.meaning.evidence import failed
from pytest_llmeval.checks.meaning.readers import SURE, has_a_judge, leaning, stand_in
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import Answer, CaseSource, Check, Verdict, unwrapped
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.core.schema import MAPPING, either, one_of
from pytest_llmeval.core.values import Names, Syntax
from pytest_llmeval.system.text import listing, plural

_MOST_NAMES_SHOWN = 12
_WAYS_TO_RECOVER = {"retry": "no retry worked", "admit": "the answer does not say so"}
"""Each with what to say if the model did not take it."""
_ADMITS = "It tells the user that the attempt failed."


def is_named(call: ToolCall, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(call.name, pattern) for pattern in patterns)


def may_be_named(call: ToolCall, patterns: Sequence[str]) -> bool:
    """For what is forbidden, where a near miss would pass: `Delete` and `delete.*` count too."""
    return any(fnmatchcase(call.name.lower(), p.lower().replace(".*", "*")) for p in patterns)


def read_tool_names(node: Node, source: CaseSource) -> tuple[str, ...]:
    """Read the names of tools to watch, and refuse a near miss of one of the scripted `tools`."""
    if not node.items():
        raise node.mistake(f'"{node.key}" is empty', "Name a tool, or remove it.")
    scripted = source.fields["tools"].items() if "tools" in source.fields else []
    offered = [t.required("name").text() for t in scripted if isinstance(t.value, dict)]
    for item in node.items():
        name = item.text()
        _refuse_no_name(item)
        near = difflib.get_close_matches(name, offered, n=1, cutoff=0.85)
        if near and name not in offered and "*" not in name:
            raise item.mistake(f'unknown tool "{name}"', f'Did you mean "{near[0]}"?')
    return node.texts()


def _refuse_no_name(item: Node) -> None:
    if "," in item.text():
        raise item.mistake(f'"{item.text()}" is no tool\'s name', "Write a list: [one, other].")
    if re.search(r"[|\\()]|^\^|\$$", item.text()):
        fix = "Write a list, with * for any text: [delete*, drop]."
        raise item.mistake(f'"{item.text()}" looks like a regex, and is no tool\'s name', fix)


def _places(answer: Answer, name: str) -> list[int]:
    return [n for n, call in enumerate(answer.tool_calls) if is_named(call, [name])]


def _called(calls: Sequence[ToolCall]) -> str:
    return f"it called {listing([call.name for call in calls], _MOST_NAMES_SHOWN) or 'no tool'}"


class ExpectTools(Check):
    """Tools that must be called, and with which arguments."""

    key = "expect_tools"
    cumulative = True
    if_empty = 'For no call, write "max_tool_calls: 0".'

    name: str
    arguments: Annotated[Keys | None, Syntax(read_keys, MAPPING)] = None
    _pool: tuple[str, bool] = ("", False)
    """Expectations of one pool each need a call of their own."""

    def bind(self, node: Node, source: CaseSource) -> Iterator[Check]:
        """Give one check of the choice of tool, and one of its arguments."""
        _refuse_no_name(node.option("name"))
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
        calls, places, wanted = answer.tool_calls, _places(answer, self.name), self.arguments
        if self.fitting(answer) and self._is_left_over(answer):
            made = plural(len(places), "call")
            return Verdict(False, f"no further call of {self.subject}; it made {made}")
        if wanted is None:
            if not places:
                return Verdict(False, f"{self.name} was not called; {_called(calls)}")
            return Verdict(True, f"called {calls[places[0]].name}")
        if not places:
            return Verdict(False, f"no call of {self.name} with {wanted}")
        nearest = min(places[::-1], key=lambda n: len(wanted.misses(calls[n].arguments, answer)))
        given, faults = calls[nearest].arguments, []
        for key in wanted.misses(given, answer):
            value = shown(given[key]) if key in given else "missing"
            faults.append(f"{key} is {value}, wanted {wanted.keys[key]}")
        if faults:
            return Verdict(False, f"{self.name}: {'; '.join(faults)}", calls=(nearest,))
        return Verdict(True, f"{self.name}: {wanted}")

    def fitting(self, answer: Answer) -> list[int]:
        """The places of the calls that would meet it."""
        calls, wanted = answer.tool_calls, self.arguments
        places = _places(answer, self.name)
        return [n for n in places if wanted is None or wanted.fits(calls[n].arguments, answer)]

    def _is_left_over(self, answer: Answer) -> bool:
        """Whether each call that fits is needed by an earlier expectation of the same turn."""
        for pool in expectations(answer.case).values():
            for number, check in enumerate(pool):
                if check is self:
                    return number not in assigned([one.fitting(answer) for one in pool]).values()
        return False


def expectations(case: Case) -> dict[tuple[int, str, bool], list[ExpectTools]]:
    """The case's `expect_tools`, by their turn (0 for the whole case) and their pool."""
    pools: dict[tuple[int, str, bool], list[ExpectTools]] = {}
    for placed in case.checks:
        check = unwrapped(placed)
        if isinstance(check, ExpectTools):
            pools.setdefault((getattr(placed, "turn", 0), *check._pool), []).append(check)
    return pools


class _ToolChoice(Check, kw_only=True):
    dimension: str | None = "tool_choice"


class ForbidTools(_ToolChoice):
    """Tools that must not be called."""

    key = "forbid_tools"
    cumulative = True
    forbids = "names"

    name: Names

    def bind(self, node: Node, source: CaseSource) -> Iterator[Check]:
        for tool in read_tool_names(node.option("name"), source):
            yield structs.replace(self, name=(tool,))

    @property
    def subject(self) -> str:
        return self.name[0]

    def evaluate(self, answer: Answer) -> Verdict:
        calls = answer.tool_calls
        places = tuple(n for n, call in enumerate(calls) if may_be_named(call, self.name))
        if places:
            return Verdict(False, f"called {calls[places[0]].name}", calls=places)
        return Verdict(True, f"{self.subject} was not called")


class AllowTools(_ToolChoice):
    """The only tools that may be called. `[]` allows none."""

    key = "allow_tools"
    forbids = "names"

    value: tuple[str, ...]

    def bind(self, node: Node, source: CaseSource) -> Iterable[Check]:
        if self.value:
            read_tool_names(node.option("value"), source)
        return [self]

    def evaluate(self, answer: Answer) -> Verdict:
        calls, allowed = answer.tool_calls, f"allowed: {', '.join(self.value) or 'none'}"
        others = tuple(n for n, call in enumerate(calls) if not is_named(call, self.value))
        if others:
            return Verdict(False, f"called {calls[others[0]].name}; {allowed}", calls=others)
        return Verdict(True, f"no other tool was called; {allowed}")


class ToolOrder(_ToolChoice):
    """Tools that must be called in this order. With `exact`, these calls and no others."""

    key = "tool_order"

    value: tuple[str, ...]
    exact: bool = False

    @property
    def needs_whole_reply(self) -> bool:
        return self.exact

    def bind(self, node: Node, source: CaseSource) -> Iterable[Check]:
        if len(self.value) < 2 and not self.exact:
            fix = 'List the tools, as in [search, save], or add "exact: true".'
            raise node.mistake(f'"{node.key}" has fewer than 2 items', fix)
        for item in node.option("value").items():
            _refuse_no_name(item)
        return [self]

    def evaluate(self, answer: Answer) -> Verdict:
        calls, order = answer.tool_calls, " → ".join(self.value) or "no call"
        met, strays = 0, []
        for place, call in enumerate(calls):
            if is_named(call, self.value[met : met + 1]):
                met += 1
            elif self.exact or is_named(call, self.value[met:]):
                strays.append(place)
        if met == len(self.value) and not (self.exact and strays):
            return Verdict(True, order)
        wanted = f"exactly {order}" if self.exact else order
        return Verdict(False, f"wanted {wanted}; {_called(calls)}", calls=tuple(strays))


def _read_ways(node: Node) -> tuple[str, ...]:
    if node.as_flag() is None:
        return (node.choice(("true", *_WAYS_TO_RECOVER)),)
    return tuple(_WAYS_TO_RECOVER) if node.as_flag() else ()


class Recovers(Check):
    """After a tool's error, the model must get a retry or a fallback to work, or admit it."""

    key = "recovers"

    value: Annotated[tuple[str, ...], Syntax(_read_ways, either(bool, one_of(_WAYS_TO_RECOVER)))]
    fallbacks: tuple[str, ...] = ()

    def bind(self, node: Node, source: CaseSource) -> Iterable[Check]:
        check = structs.replace(self, dimension=self.dimension or "error_handling")
        return [check] if self.value else []

    def evaluate(self, answer: Answer) -> Verdict:
        calls, notes = answer.tool_calls, []
        # The answer that followed each call. Those of earlier turns come first.
        said = [reply.answer for reply in answer.replies for _ in reply.tool_calls or ()]
        for place, call in enumerate(calls):
            if not failed(call):
                continue
            worked = [later for later in calls[place + 1 :] if not failed(later)]
            mends = [c.name for c in worked if c.name == call.name or is_named(c, self.fallbacks)]
            if mends and "retry" in self.value:
                notes.append(f"{call.name} failed, then {mends[0]} worked")
            elif "admit" in self.value and _admits_failure(answer, said[place - len(calls)]):
                notes.append(f"{call.name} failed, and the answer says so")
            else:
                faults = [f"{call.name} failed", *(_WAYS_TO_RECOVER[way] for way in self.value)]
                return Verdict(False, ", and ".join(faults), calls=(place,))
        if not notes:
            return Verdict(False, "no tool failed, so no recovery was seen")
        return Verdict(True, "; ".join(dict.fromkeys(notes)))


def _admits_failure(answer: Answer, said: str) -> bool:
    if not said.strip():
        return False
    if has_a_judge(answer):
        admission = structs.replace(answer, text=said)
        return (answer.scorers.judge.holds(admission, _ADMITS, expected=None).score or 0.0) > 0.5
    nli = stand_in(answer, said)
    return leaning(nli, said, "It did not work.", "The task was done successfully.") >= SURE
