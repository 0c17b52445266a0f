"""`metrics`: what is measured over a suite as a whole, and its limits."""

from collections.abc import Iterator, Mapping

from msgspec import Struct, structs

from pytest_llmeval.core.case import ReplyMeasure
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.registry import Registry, SuiteMetricKind, users_names
from pytest_llmeval.core.run import MetricSpec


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
    kinds, found = registry.suite_metrics, DeclaredMetrics()
    if "metrics" in file:
        asked = _asked(file["metrics"], mistakes)
    else:
        asked = {
            name: Node("", file["persona"].file, file["persona"].line, bare=True, key=name)
            for name, kind in kinds.items()
            if persona and kind.by_default and kind.persona_key in (None, *persona)
        }
    for name, node in _with_companions(asked, kinds):
        try:
            if name not in kinds:
                raise node.unknown_key(kinds).within('"metrics"')
            part = _persona_part(name, node, kinds[name], persona)
            spec = _spec(suite, name, node, kinds[name])
            if name in users_names(registry, "suite metric"):
                spec = structs.replace(spec, summary="own" if kinds[name].summarize else "mean")
            found.goals.append(spec)
            if read := kinds[name].read:
                found.probes[name] = read(part)
        except Mistake as mistake:
            mistakes.append(mistake)
    return found


def _with_companions(
    asked: Mapping[str, Node], kinds: Mapping[str, SuiteMetricKind]
) -> Iterator[tuple[str, Node]]:
    for name, node in asked.items():
        yield name, node
        if name in kinds and (companion := kinds[name].companion) and companion not in asked:
            yield companion, Node("", node.file, node.key_line, bare=True)


def _asked(node: Node, mistakes: list[Mistake]) -> dict[str, Node]:
    """Read a mapping from names to limits, or a list of names and such mappings."""
    asked: dict[str, Node] = {}
    for name, limits in _entries(node):
        if asked.setdefault(name, limits) is not limits:
            mistakes.append(limits.mistake(f'repeated metric "{name}"', "Join the two."))
    if not asked:
        raise node.mistake('"metrics" is empty', "Name some, or remove it.")
    return asked


def _entries(node: Node) -> Iterator[tuple[str, Node]]:
    for item in node.items():
        if not isinstance(item.value, dict):
            yield item.text(), Node("", item.file, item.line, bare=True, key=item.text())
        elif "name" in item.value:
            limits = {key: value for key, value in item.value.items() if key != "name"}
            name = item.value["name"].text()
            yield name, Node(limits, item.file, item.line, key=name)
        else:
            yield from item.value.items()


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
    """Read one metric's limits. A bare number is the worst value that will do."""
    if node.is_null or node.as_flag():
        given = {}
    elif isinstance(node.value, dict):
        given = node.mapping(("min", "max"))
    else:
        given = {"min" if kind.better == "higher" else "max": node}
    lowest = 0.0 if kind.at_most == 1 else -float("inf")
    limits = {key: limit.number(lowest, kind.at_most) for key, limit in given.items()}
    if len(limits) == 2 and limits["min"] > limits["max"]:
        raise node.mistake(f'"{name}" has a "min" above its "max"', "Swap them.")
    return MetricSpec(
        suite, name, kind.better, node.file, node.key_line, limits.get("min"), limits.get("max")
    )
