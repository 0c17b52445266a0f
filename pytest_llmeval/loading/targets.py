"""`targets`: reference answers, which something has to compare the answer with."""

from collections.abc import Sequence

from pytest_llmeval.core.check import Check, unwrapped
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import Registry, users_names
from pytest_llmeval.core.run import MetricSpec


def targets_of(node: Node) -> Node:
    """The answers themselves, whether or not they stand under `unchecked`."""
    return node.mapping(("unchecked",))["unchecked"] if _is_unchecked(node) else node


def _is_unchecked(node: Node) -> bool:
    return isinstance(node.value, dict) and "unchecked" in node.value


def require_a_reader(
    targets: Node, checks: Sequence[Check], goals: Sequence[MetricSpec], registry: Registry
) -> None:
    """Refuse targets that decide nothing, since a wrong answer would pass."""
    if _is_unchecked(targets) or not targets.items():
        return
    if any(_check_reads_them(unwrapped(check), registry) for check in checks):
        return
    if any(_metric_reads_them(goal, registry) for goal in goals):
        return
    if [getattr(check, "key", "") for check in checks] == ["review"]:  # It cannot pass.
        return
    fix = (
        'Add "correct", "agrees", "similarity" or a "metric".'
        " If they are only for reference, write targets: {unchecked: [...]}."
    )
    raise targets.mistake('nothing compares the answer with "targets"', fix)


def _check_reads_them(check: Check, registry: Registry) -> bool:
    """The judge is shown them, and a check of the user's own may read anything."""
    key = getattr(check, "key", None)
    if key == "metric":
        return check.subject != "json_schema"
    if key == "similarity":
        return not getattr(check, "targets", ())
    if key in ("must", "rubric", "no_worse_than"):
        return "judge" in check.needs
    if key in ("correct", "agrees"):
        return True
    return key not in registry.checks or key in users_names(registry, "check")


def _metric_reads_them(goal: MetricSpec, registry: Registry) -> bool:
    is_of_labels = "field" in registry.suite_metrics[goal.name].options and goal.field is None
    return is_of_labels or goal.name in users_names(registry, "suite metric")
