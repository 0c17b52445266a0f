"""The checks of one case, and of each of its turns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any

from pytest_llmeval.core.case import BUILT_IN_RUBRICS, Check, OnTurn
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.registry import CaseSource, Registry
from pytest_llmeval.loading.diagnostics import misread_phrases
from pytest_llmeval.loading.dialogue import TURN_PROMPT_KEYS
from pytest_llmeval.loading.documents import read_documents
from pytest_llmeval.loading.includes import Includes
from pytest_llmeval.loading.templates import Variables
from pytest_llmeval.system.serial import short_digest


class CheckReader:
    """Notes every mistake instead of stopping at one."""

    def __init__(
        self,
        registry: Registry,
        includes: Includes,
        variables: Variables,
        note: Callable[[Mistake], None],
    ) -> None:
        self.doubts: list[Mistake] = []
        self.category: str | None = None
        self._registry = registry
        self._includes = includes
        self._variables = variables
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

    def source(self, fields: Mapping[str, Node], targets: tuple[str, ...] = ()) -> CaseSource:
        files = (self._include, self._includes.path)
        return CaseSource(fields, targets, self.category, self._registry, *files)

    def _with_turns(self, fields: Mapping[str, Node], checks: list[Check]) -> list[Check]:
        tools = {key: node for key, node in fields.items() if key == "tools"}
        known = {*TURN_PROMPT_KEYS, "targets"}
        known |= {name for name, key in self._registry.keys.items() if key.of_a_check}
        on_turns: list[Check] = []
        hard_fails = [check for check in checks if check.hard]
        for number, turn in enumerate(fields["turns"].items(), 1):
            given = turn.mapping(known) if isinstance(turn.value, dict) else {}
            own, own_targets = self._read(
                tools | {k: n for k, n in given.items() if k not in TURN_PROMPT_KEYS}
            )
            if _dimensions(own):
                raise turn.mistake("a turn has a rubric with tracks", "Give it to the whole case.")
            on_turns += (OnTurn(c, number, own_targets) for c in (*hard_fails, *own))
        return [*on_turns, *(check for check in checks if not check.hard)]

    def _read(self, fields: Mapping[str, Node]) -> tuple[list[Check], tuple[str, ...]]:
        keys = self._registry.keys
        scoring = {
            name: n.map_text(self._variables.render)
            if self._variables and keys[name].templated
            else n
            for name, n in fields.items()
            if keys[name].shapes == "score"
        }
        self._definition.append({name: node.as_typed() for name, node in scoring.items()})
        targets = scoring["targets"].texts() if "targets" in scoring else ()
        source = self.source({**fields, **scoring}, targets)
        checks: list[Check] = []
        for name in filter(scoring.__contains__, self._registry.checks):
            key, node = keys[name], scoring[name]
            assert key.read is not None
            if key.forbids == "phrases":
                self.doubts += misread_phrases(node, self._variables.names)
            # Item by item, so that one bad matcher does not hide the next.
            parts = [node.with_value([n]) for n in node.items()] if key.merge == "append" else []
            for part in parts or [node]:
                try:
                    checks += (own := list(key.read(part, source)))
                except Mistake as mistake:
                    self._note(mistake)
                else:
                    self._note_dimension(part, own)
        return checks, targets

    def _note_dimension(self, node: Node, checks: Sequence[Check]) -> None:
        if any(check.dimension for check in checks):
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
    """List the dimensions of a rubric with tracks, if there is one."""
    return [name for check in checks for name in getattr(check, "dimensions", ())]
