"""What the checks that measure something have in common."""

from __future__ import annotations

from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CheckSource
from pytest_llmeval.core.result import CheckResult, reaches


def measured(
    name: str, value: float, threshold: float, weight: float, subject: str = ""
) -> CheckResult:
    passed = reaches(value, threshold)
    # More digits where two would show a miss as "0.70 < 0.70".
    digits = next((n for n in (2, 3, 4) if passed or f"{value:.{n}f}" != f"{threshold:.{n}f}"), 6)
    comparison = f"{value:.{digits}f} {'≥' if passed else '<'} {threshold:.{digits}f}"
    return CheckResult(name, passed, value, f"{subject} {comparison}".strip(), subject, weight)


def require_targets(node: Node, source: CheckSource) -> None:
    if not source.targets:
        fix = 'Add "targets", a list of reference answers.'
        raise node.mistake(f'"{node.key}" has nothing to compare with', fix)
