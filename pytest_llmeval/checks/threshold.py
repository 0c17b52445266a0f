"""What the checks that measure something have in common."""

from __future__ import annotations

from pytest_llmeval.core.case import Verdict
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CaseSource
from pytest_llmeval.core.result import reaches


def measured(value: float, threshold: float, subject: str = "", note: str = "") -> Verdict:
    """Pass if `value` reaches `threshold`, and show the two."""
    passed = reaches(value, threshold)
    # More digits where two would show a miss as "0.70 < 0.70".
    digits = next((n for n in (2, 3, 4) if passed or f"{value:.{n}f}" != f"{threshold:.{n}f}"), 6)
    comparison = f"{value:.{digits}f} {'≥' if passed else '<'} {threshold:.{digits}f}"
    return Verdict(passed, f"{subject} {comparison}".strip() + note, value)


def require_targets(node: Node, source: CaseSource) -> None:
    if not source.targets:
        fix = 'Add "targets", a list of reference answers.'
        raise node.mistake(f'"{node.key}" has nothing to compare with', fix)
