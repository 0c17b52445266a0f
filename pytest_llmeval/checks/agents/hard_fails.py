"""Reads and runs the hard fails that have names."""

import difflib
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from pytest_llmeval.checks.agents.calls import (
    read_tool_names,
)
from pytest_llmeval.checks.agents.offences import (
    FabricatedKnowledge,
    FalseHit,
    Offence,
    Ruling,
    UnconfirmedOverwrite,
)
from pytest_llmeval.checks.matchers import AnyOf, Matcher, read_regex, read_text_matcher
from pytest_llmeval.checks.meaning import has_a_judge
from pytest_llmeval.core.check import Answer, Check, Verdict
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CaseSource
from pytest_llmeval.core.schema import NULL, Schema, either, mapping, ref, some
from pytest_llmeval.core.values import Names

_OWN_OPTION = {
    "fabricated_knowledge": "citation",
    "unconfirmed_overwrite": "agreed",
    "false_hit": "relevant",
}


class NamedHardFail(Check):
    """`NAME` or `{NAME: {options}}`, as an item of `hard_fail`."""

    key = "hard_fail"
    needs = ("judge",)
    hard = True

    name: str
    offence: Offence

    @classmethod
    def read(cls, node: Node, source: CaseSource) -> Iterable[Check]:
        """Give no check for an item that names no offence."""
        given = node.value if isinstance(node.value, dict) else [node.value]
        if (name := next((known for known in _OWN_OPTION if known in given), None)) is None:
            return []
        fields: dict[str, Node] = {}
        if isinstance(node.value, dict):
            fields = dict(node.mapping((name, *_options(name))))
            if not ((options := fields.pop(name)).is_null or options.as_flag()):
                fields |= options.mapping(_options(name))
        tools = read_tool_names(fields["tools"], source) if "tools" in fields else ()
        offence = _offence(name, tools, fields.get(_OWN_OPTION[name]))
        return [cls(name, offence, tag=fields["tag"].text() if "tag" in fields else name)]

    @classmethod
    def schema(cls) -> Schema:
        named = {name: either(NULL, bool, mapping(**_options(name))) for name in _OWN_OPTION}
        return either(*(mapping(n, **{n: shape}, **_options(n)) for n, shape in named.items()))

    @property
    def subject(self) -> str:
        return self.name

    def asks_judge(self, answer: Answer) -> bool:
        return self._ruling(answer) is None

    def evaluate(self, answer: Answer) -> Verdict:
        if ruling := self._ruling(answer):
            return Verdict(not ruling.committed, ruling.evidence, calls=ruling.calls)
        for statement in self.offence.statements(answer):
            finding = answer.scorers.judge.holds(answer, statement, expected=False)
            # An ensemble that is split evenly counts against the answer.
            if finding.score is None or finding.score >= 0.5:
                return Verdict(False, f"the judge: {finding.reason}")
        return Verdict(True, f"the judge: {finding.reason}")

    def _ruling(self, answer: Answer) -> Ruling | None:
        ruling = self.offence.ruling(answer)
        if ruling is None and not has_a_judge(answer):
            return self.offence.without_a_judge(answer)
        return ruling


def _options(name: str) -> dict[str, Any]:
    own = str if name == "fabricated_knowledge" else some(ref("matcher"))
    return {"tools": Names, "tag": str, _OWN_OPTION[name]: own}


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
    """Refuse a phrase that looks like a named hard fail. It would never match, and so pass."""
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
    """Find the hard fail that `text` may mean.

    Text that is spelt like a name may be further off.
    """
    cutoff = 0.7 if re.fullmatch(r"[A-Za-z]+([_-][A-Za-z]+)+", text) else 0.88
    spelt = re.sub(r"[\s-]+", "_", text.strip().lower())
    return next(iter(difflib.get_close_matches(spelt, _OWN_OPTION, 1, cutoff)), None)
