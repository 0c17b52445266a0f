"""Reads the checks of a case and of its turns, and the `targets` that they compare with."""

from collections.abc import Mapping, Sequence
from typing import Any

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import CaseKey, CaseSource, Check, OnTurn, unwrapped
from pytest_llmeval.core.node import Mistake, Node, noting
from pytest_llmeval.core.registry import Registry, users_names
from pytest_llmeval.core.run import MetricSpec
from pytest_llmeval.loading.diagnostics import misread_phrases
from pytest_llmeval.loading.includes import Includes
from pytest_llmeval.loading.templates import Variables
from pytest_llmeval.system.serial import short_digest

_Read = tuple[tuple[Check, ...], tuple[str, ...]]
"""Checks, and their targets."""


class CheckReader:
    """Reads those of one case, and notes every mistake instead of stopping at one."""

    def __init__(
        self, registry: Registry, includes: Includes, variables: Variables, mistakes: list[Mistake]
    ) -> None:
        self._registry = registry
        self._includes = includes
        self._variables = variables
        self._mistakes = mistakes
        self._category: str | None = None
        self._definition: list[Any] = []
        self._dimensions_named: list[Node] = []

    @property
    def digest(self) -> str:
        """Of all that has been read, the files that it names included."""
        return short_digest(self._definition)

    def source(self, fields: Mapping[str, Node], targets: tuple[str, ...] = ()) -> CaseSource:
        return CaseSource(
            fields, targets, self._category, self._registry, self._include, self._includes.path
        )

    def read(self, fields: Mapping[str, Node], category: str | None) -> _Read:
        self._category = category
        checks, targets = self._read(fields)
        dimensions = _dimensions(checks)
        if "turns" in fields and "turns" not in self._registry.checks:
            checks = (*self._of_turns(fields), *checks)
        if dimensions:
            for name in self._dimensions_named:
                name.choice(dimensions)
        return checks, targets

    def _of_turns(self, fields: Mapping[str, Node]) -> list[Check]:
        tools = {key: node for key, node in fields.items() if key == "tools"}
        known = {name for name, key in self._registry.keys.items() if key.of_a_check}
        on_turns: list[Check] = []
        for number, turn in enumerate(fields["turns"].items(), 1):
            given = turn.mapping({*known, "prompt", "targets"}) if turn.fields else {}
            checks, targets = self._read(tools | given)
            if _dimensions(checks):
                raise turn.mistake("a turn has a rubric with tracks", "Give it to the whole case.")
            on_turns += (OnTurn(check, number, targets) for check in checks)
        return on_turns

    def _read(self, fields: Mapping[str, Node]) -> _Read:
        scoring = {}
        for name, node in fields.items():
            key = self._registry.keys[name]
            if key.shapes == "score":
                is_filled = key.templated and self._variables.values
                scoring[name] = node.map_text(self._variables.render) if is_filled else node
        targets: tuple[str, ...] = ()
        if "targets" in scoring and "targets" not in self._registry.checks:
            if "unchecked" in scoring["targets"].fields:
                scoring["targets"] = scoring["targets"].mapping(("unchecked",))["unchecked"]
            targets = scoring["targets"].texts()
        self._definition.append({name: node.as_typed() for name, node in scoring.items()})
        source = self.source({**fields, **scoring}, targets)
        checks: list[Check] = []
        for name in filter(scoring.__contains__, self._registry.checks):
            key, node = self._registry.checks[name], scoring[name]
            # Item by item, so that one bad matcher does not hide the next.
            parts = [node.with_value([n]) for n in node.items()] if key.merge == "append" else []
            for part in parts or [node]:
                with noting(self._mistakes):
                    checks += self._read_key(key, part, source)
        return tuple(checks), targets

    def _read_key(self, key: CaseKey, node: Node, source: CaseSource) -> list[Check]:
        assert key.read is not None
        checks = list(key.read(node, source))
        if any(check.dimension for check in checks):
            named = (item.fields.get("dimension") for item in node.items())
            self._dimensions_named += filter(None, named)
        forbids = key.forbids == "phrases"
        if forbids or key.name in ("must", "files"):
            offences = [check.subject for check in checks if check.hard]
            names = self._variables.values
            self._mistakes += misread_phrases(node, names, offences, forbids=forbids)
        return checks

    def _include(self, name: Node) -> Node:
        included = self._includes.document(name)
        self._definition.append(included.digest)
        return included.node


def _dimensions(checks: Sequence[Check]) -> list[str]:
    """List the dimensions of a rubric with tracks, if there is one."""
    return [name for check in checks for name in getattr(check, "dimensions", ())]


def require_read_targets(
    fields: Mapping[str, Node], case: Case, goals: Sequence[MetricSpec], registry: Registry
) -> None:
    """Refuse targets that decide nothing, since a wrong answer would pass."""
    is_measured = any(_metric_reads_targets(goal, registry) for goal in goals)
    if "targets" in fields and (case.checks or goals) and not is_measured:
        _require_a_check(fields["targets"], case.checks, registry)
    turns = fields["turns"].items() if "turns" in fields else []
    for number, turn in enumerate(turns, 1):
        if "targets" in turn.fields:
            checks = [c for c in case.checks if isinstance(c, OnTurn) and c.turn == number]
            _require_a_check(turn.fields["targets"], checks, registry)


def _require_a_check(targets: Node, checks: Sequence[Check], registry: Registry) -> None:
    if "unchecked" in targets.fields or not targets.items():
        return
    if any(_check_reads_targets(unwrapped(check), registry) for check in checks):
        return
    if [getattr(check, "key", "") for check in checks] == ["review"]:  # It cannot pass.
        return
    fix = (
        'Add "correct", "agrees", "similarity" or a "metric".'
        " If they are only for reference, write targets: {unchecked: [...]}."
    )
    raise targets.mistake('nothing compares the answer with "targets"', fix)


def _check_reads_targets(check: Check, registry: Registry) -> bool:
    """The judge is shown them, and a check of the user's own may read anything."""
    key = getattr(check, "key", None)
    if key not in registry.checks or key in users_names(registry, "check"):
        return True
    if key == "metric":
        return check.subject != "json_schema"
    if key == "similarity":
        return not getattr(check, "targets", ())
    if key in ("must", "rubric", "no_worse_than"):
        return "judge" in check.needs
    return key in ("correct", "agrees")


def _metric_reads_targets(goal: MetricSpec, registry: Registry) -> bool:
    is_of_labels = "field" in registry.suite_metrics[goal.name].options and goal.field is None
    return is_of_labels or goal.name in users_names(registry, "suite metric")
