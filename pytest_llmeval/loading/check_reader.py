"""The checks of one case, and of each of its turns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any

from pytest_llmeval.core.case import BUILT_IN_RUBRICS, Check, OnTurn, is_hard
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.registry import CASE_KEYS, CheckSource, Registry
from pytest_llmeval.loading.diagnostics import FORBIDDING_KEYS, misread_phrases
from pytest_llmeval.loading.dialogue import TURN_PROMPT_KEYS
from pytest_llmeval.loading.documents import read_documents
from pytest_llmeval.loading.includes import Includes
from pytest_llmeval.loading.templates import Variables
from pytest_llmeval.system.serial import short_digest

_SCORING_KEYS = ("targets", "min_score", "allow_empty", "repeat", "min_passes", "max_turns")


class CheckReader:
    """Notes every mistake instead of stopping at one."""

    def __init__(
        self,
        registry: Registry,
        includes: Includes,
        variables: Variables,
        category: str | None,
        note: Callable[[Mistake], None],
    ) -> None:
        self.doubts: list[Mistake] = []
        self._registry = registry
        self._includes = includes
        self._variables = variables
        self._category = category
        self._note = note
        self._definition: list[Any] = []
        self._dimensions_named: list[Node] = []

    @property
    def digest(self) -> str:
        """Of all that has been read, the files that it names included."""
        return short_digest(self._definition)

    def read(self, fields: Mapping[str, Node]) -> tuple[list[Check], tuple[str, ...]]:
        """The checks and the targets. A case's hard fails watch every one of its turns."""
        checks, targets = self._read(fields)
        dimensions = _dimensions(checks)
        if "turns" in fields:
            checks = self._with_turns(fields, checks)
        for name in self._dimensions_named if dimensions else ():
            name.choice(dimensions)
        return checks, targets

    def _with_turns(self, fields: Mapping[str, Node], checks: list[Check]) -> list[Check]:
        tools = {key: node for key, node in fields.items() if key == "tools"}
        known = {*TURN_PROMPT_KEYS, "targets", *self._registry.checks, *self._registry.companions}
        on_turns: list[Check] = []
        for number, turn in enumerate(fields["turns"].items(), 1):
            given = turn.mapping(known) if isinstance(turn.value, dict) else {}
            own, own_targets = self._read(
                tools | {k: n for k, n in given.items() if k not in TURN_PROMPT_KEYS}
            )
            if _dimensions(own):
                raise turn.mistake("a turn has a rubric with tracks", "Give it to the whole case.")
            on_turns += (OnTurn(c, number, own_targets) for c in (*filter(is_hard, checks), *own))
        return [*on_turns, *(check for check in checks if not is_hard(check))]

    def _read(self, fields: Mapping[str, Node]) -> tuple[list[Check], tuple[str, ...]]:
        scoring = {
            key: n for key, n in fields.items() if key not in CASE_KEYS or key in _SCORING_KEYS
        }
        if self._variables:
            for key in scoring.keys() - self._registry.companions.keys():
                scoring[key] = scoring[key].map_text(self._variables.render)
        self._definition.append({key: node.as_typed() for key, node in scoring.items()})
        targets = scoring["targets"].texts() if "targets" in scoring else ()
        source = CheckSource(
            {**fields, **scoring}, targets, self._category, self._registry, self._include
        )
        checks: list[Check] = []
        for key, kind in self._registry.checks.items():
            if (node := scoring.get(key)) is None:
                continue
            if key in FORBIDDING_KEYS:
                self.doubts += misread_phrases(node, self._variables.names)
            # Item by item, so that one bad matcher does not hide the next.
            parts = [node.with_value([n]) for n in node.items()] if kind.cumulative else []
            for part in parts or [node]:
                try:
                    checks += (own := list(kind.read(part, source)))
                except Mistake as mistake:
                    self._note(mistake)
                else:
                    self._note_dimension(part, own)
        return checks, targets

    def _note_dimension(self, node: Node, checks: Sequence[Check]) -> None:
        if any(getattr(check, "dimension", None) for check in checks):
            given = (item.value for item in node.items() if isinstance(item.value, dict))
            self._dimensions_named += (item["dimension"] for item in given if "dimension" in item)

    def _include(self, name: Node) -> Node:
        is_built_in = name.text() in BUILT_IN_RUBRICS
        document, digest = _built_in(name.text()) if is_built_in else self._includes.document(name)
        self._definition.append(digest)
        return document


@cache
def _built_in(name: str) -> tuple[Node, str]:
    [document] = read_documents(BUILT_IN_RUBRICS[name], name, [])
    return document, short_digest(document.as_typed())


def _dimensions(checks: Sequence[Check]) -> Collection[str]:
    """Those of a rubric with tracks, if there is one."""
    return [name for check in checks for name in getattr(check, "dimensions", ())]
