"""`metrics`: what is measured over a suite as a whole, and its limits."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct, structs

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import ReplyMeasure
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.registry import Registry, SuiteMetricKind, users_names
from pytest_llmeval.core.run import MetricSpec
from pytest_llmeval.core.values import Count, read_value

LIMITS = ("min", "max", "max_drop")
OPTIONS = {"k": Count, "field": str, "label": str}
"""The type of each option that a metric may declare."""


class DeclaredMetrics(Struct, frozen=True):
    goals: list[MetricSpec] = []
    probes: dict[str, ReplyMeasure] = {}

    @property
    def limited(self) -> set[str]:
        """Those with a ceiling."""
        return {goal.name for goal in self.goals if goal.max is not None}


def read_metrics(
    suite: str,
    file: Mapping[str, Node],
    persona: Mapping[str, Node],
    registry: Registry,
    mistakes: list[Mistake],
) -> DeclaredMetrics:
    """Read a suite's `metrics`. A persona with none gets all that need no model."""
    found = DeclaredMetrics()
    kinds = registry.suite_metrics
    for name, node in _with_companions(_asked(file, persona, kinds), kinds):
        try:
            if name not in kinds:
                raise node.unknown_key(kinds).within('"metrics"')
            kind = kinds[name]
            part = _persona_part(name, node, kind, persona)
            spec = _spec(suite, name, node, kind)
            if name in users_names(registry, "suite metric"):
                spec = structs.replace(spec, summary="own" if kind.summarize else "mean")
            if any(other.title == spec.title for other in found.goals):
                raise node.mistake(f'repeated metric "{spec.title}"', "Join the two.")
            found.goals.append(spec)
            if kind.read:
                found.probes[name] = kind.read(part)
        except Mistake as mistake:
            mistakes.append(mistake)
    return found


def _asked(
    file: Mapping[str, Node], persona: Mapping[str, Node], kinds: Mapping[str, SuiteMetricKind]
) -> list[tuple[str, Node]]:
    if "metrics" in file:
        asked = list(_entries(file["metrics"]))
        if not asked:
            raise file["metrics"].mistake('"metrics" is empty', "Name some, or remove it.")
        return asked
    return [
        (name, _unlimited(name, file["persona"].file, file["persona"].line))
        for name, kind in kinds.items()
        if persona and kind.by_default and kind.persona_key in (None, *persona)
    ]


def with_case_probes(
    cases: Sequence[Case], goals: Sequence[MetricSpec], registry: Registry, mistakes: list[Mistake]
) -> Sequence[Case]:
    """Fit the metrics that look at a conversation as a whole to the suite's cases."""
    if mistakes:  # A case with a mistake is missing here, and might be the one that a metric needs.
        return cases
    probes = {}
    for spec in goals:
        try:
            if bind := registry.suite_metrics[spec.name].bind:
                probes[spec.title] = bind(spec, cases)
        except Mistake as mistake:
            mistakes.append(mistake)
    judges = tuple(spec for spec in goals if _judges_cases(spec, registry.suite_metrics[spec.name]))
    if not (probes or judges):
        return cases
    return [structs.replace(case, case_probes=probes, judged_by=judges) for case in cases]


def _judges_cases(spec: MetricSpec, kind: SuiteMetricKind) -> bool:
    """Whether a metric is a mean of shares that a suite holds its cases to.

    One that compares with what each case expects always is. One that only describes replies, such
    as `persona_rate`, is if it has a limit.
    """
    is_mean_of_shares = kind.at_most == 1 and kind.summarize is None
    return is_mean_of_shares and bool(kind.bind or spec.limits)


def _with_companions(
    asked: Sequence[tuple[str, Node]], kinds: Mapping[str, SuiteMetricKind]
) -> Iterator[tuple[str, Node]]:
    for name, node in asked:
        yield name, node
        companion = kinds[name].companion if name in kinds else None
        if companion and companion not in dict(asked):
            yield companion, _unlimited(companion, node.file, node.key_line)


def _entries(node: Node) -> Iterator[tuple[str, Node]]:
    """Read a mapping from names to limits, or a list of names and such mappings."""
    for item in node.items():
        if isinstance(item.value, dict):
            yield from item.value.items()
        else:
            yield item.text(), _unlimited(item.text(), item.file, item.line)


def _unlimited(name: str, file: str, line: int) -> Node:
    """Stand in for the limits of a metric that is given none."""
    return Node("", file, line, bare=True, key=name)


def _persona_part(
    name: str, node: Node, kind: SuiteMetricKind, persona: Mapping[str, Node]
) -> Node:
    if kind.persona_key is None:
        return node
    if kind.persona_key not in persona:
        fix = f'Name a "persona" file that has "{kind.persona_key}".'
        raise Mistake(node.file, node.key_line, f'"{name}" has nothing to look for', fix)
    return persona[kind.persona_key]


def _spec(suite: str, name: str, node: Node, kind: SuiteMetricKind) -> MetricSpec:
    """Read one metric's limits and options. A bare number is the worst value that will do."""
    if node.is_null or node.as_flag():
        given = {}
    elif isinstance(node.value, dict):
        given = node.mapping((*LIMITS, *kind.options))
    else:
        given = {"min" if kind.better == "higher" else "max": node}
    lowest = 0.0 if kind.at_most == 1 else -float("inf")
    values = {key: read_value(given[key], OPTIONS[key]) for key in kind.options if key in given}
    for key in LIMITS:
        if key in given:
            values[key] = given[key].number(0 if key == "max_drop" else lowest, kind.at_most)
    if {"min", "max"} <= values.keys() and values["min"] > values["max"]:
        raise node.mistake(f'"{name}" has a "min" above its "max"', "Swap them.")
    return MetricSpec(suite, name, kind.better, node.file, node.key_line, **values)
