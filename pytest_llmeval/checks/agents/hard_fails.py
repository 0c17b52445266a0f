"""The hard fails that have names. The trace decides where it can, and the judge the rest."""

from __future__ import annotations

import difflib
import re
from functools import lru_cache
from typing import ClassVar

from msgspec import Struct

from pytest_llmeval.checks.agents.calls import read_tool_names
from pytest_llmeval.checks.agents.offences import (
    FabricatedKnowledge,
    FalseHit,
    Offence,
    UnconfirmedOverwrite,
)
from pytest_llmeval.checks.matchers import AnyOf, Matcher, read_regex, read_text_matcher
from pytest_llmeval.core.case import Answer
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CheckSource
from pytest_llmeval.core.result import CheckResult

_OWN_OPTION = {
    "fabricated_knowledge": "citation",
    "unconfirmed_overwrite": "agreed",
    "false_hit": "relevant",
}


class NamedHardFail(Struct, frozen=True):
    scorer: ClassVar[str] = "judge"
    hard: ClassVar[bool] = True

    name: str
    offence: Offence
    tag: str

    @property
    def label(self) -> str:
        return f"hard_fail {self.name}"

    def settled_without_judge(self, answer: Answer) -> bool:
        return self.offence.ruling(answer) is not None

    def __call__(self, answer: Answer) -> CheckResult:
        if (ruling := self.offence.ruling(answer)) is None:
            finding = answer.scorers.judge.holds(answer, self.offence.statement)
            # An ensemble that is split evenly counts against the answer.
            ruling = finding.score != 0, f"the judge: {finding.reason}"
        hit, detail = ruling
        return CheckResult(
            "hard_fail", not hit, float(not hit), detail, self.name, 0.0, True, self.tag
        )


def read_named_hard_fail(item: Node, source: CheckSource) -> NamedHardFail | None:
    """`NAME` or `{NAME: {options}}`. Anything else is a matcher."""
    given = item.value if isinstance(item.value, dict) else [item.value]
    if (name := next((known for known in _OWN_OPTION if known in given), None)) is None:
        return None
    fields: dict[str, Node] = {}
    if isinstance(item.value, dict):
        known = ("tools", "tag", _OWN_OPTION[name])
        fields = dict(item.mapping((name, *known)))
        if not ((options := fields.pop(name)).is_null or options.as_flag()):
            fields |= options.mapping(known)
    tools = read_tool_names(fields["tools"], source) if "tools" in fields else ()
    offence = _offence(name, tools, fields.get(_OWN_OPTION[name]))
    return NamedHardFail(name, offence, fields["tag"].text() if "tag" in fields else name)


def _offence(name: str, tools: tuple[str, ...], option: Node | None) -> Offence:
    if name == "fabricated_knowledge":
        return FabricatedKnowledge(tools, read_regex(option).pattern if option else None)
    matcher = _any_of(option) if option else None
    return FalseHit(tools, matcher) if name == "false_hit" else UnconfirmedOverwrite(tools, matcher)


def _any_of(node: Node) -> Matcher:
    if not (options := tuple(map(read_text_matcher, node.items()))):
        raise node.mistake(f'"{node.key}" is empty', "Give it a matcher, or remove it.")
    return options[0] if len(options) == 1 else AnyOf(options)


def refuse_near_names(item: Node) -> None:
    """As a phrase, a misspelt or misplaced name would never match, and so always pass."""
    if isinstance(item.value, dict):
        for group in sorted(item.value.keys() & {"any", "all", "not"}):
            for part in item.value[group].items():
                refuse_near_names(part)
    for text in [item.value] if isinstance(item.value, str) else item.value:
        if isinstance(text, str) and (name := _nearest_name(text)):
            fix = (
                f'Did you mean "{name}", as an item of "hard_fail" itself?'
                f" To look for these words, write {{word: {text}}}."
            )
            raise item.mistake(f'"{text}" looks like a built-in hard fail', fix)


@lru_cache(maxsize=4096)
def _nearest_name(text: str) -> str | None:
    """What is written like a name may be further off than what is written like a phrase."""
    cutoff = 0.7 if re.fullmatch(r"[A-Za-z]+([_-][A-Za-z]+)+", text) else 0.88
    spelt = re.sub(r"[\s-]+", "_", text.strip().lower())
    return next(iter(difflib.get_close_matches(spelt, _OWN_OPTION, 1, cutoff)), None)
