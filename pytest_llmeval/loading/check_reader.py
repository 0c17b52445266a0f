"""The checks of one case, and of each of its turns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from pytest_llmeval.case import Check, OnTurn, is_hard
from pytest_llmeval.loading.dialogue import TURN_PROMPT_KEYS
from pytest_llmeval.loading.includes import Includes
from pytest_llmeval.loading.templates import Variables
from pytest_llmeval.node import Mistake, Node
from pytest_llmeval.registry import CASE_KEYS, CheckSource, Registry
from pytest_llmeval.serial import short_digest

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
        self._registry = registry
        self._includes = includes
        self._variables = variables
        self._category = category
        self._note = note
        self._definition: list[Any] = []

    @property
    def digest(self) -> str:
        """Of all that has been read, the files that it names included."""
        return short_digest(self._definition)

    def read(self, fields: Mapping[str, Node]) -> tuple[list[Check], tuple[str, ...]]:
        """The checks and the targets. A case's hard fails watch every one of its turns."""
        checks, targets = self._read(fields)
        if "turns" not in fields:
            return checks, targets
        known = {*TURN_PROMPT_KEYS, "targets", *self._registry.checks, *self._registry.companions}
        on_turns: list[Check] = []
        for number, turn in enumerate(fields["turns"].items(), 1):
            given = turn.mapping(known) if isinstance(turn.value, dict) else {}
            own, own_targets = self._read(
                {k: n for k, n in given.items() if k not in TURN_PROMPT_KEYS}
            )
            on_turns += (OnTurn(c, number, own_targets) for c in (*filter(is_hard, checks), *own))
        return [*on_turns, *(check for check in checks if not is_hard(check))], targets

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
            # Item by item, so that one bad matcher does not hide the next.
            for part in [node.with_value([n]) for n in node.items()] if kind.cumulative else [node]:
                try:
                    checks += kind.read(part, source)
                except Mistake as mistake:
                    self._note(mistake)
        return checks, targets

    def _include(self, name: Node) -> Node:
        document, digest = self._includes.document(name)
        self._definition.append(digest)
        return document
