"""The gate's rules for one case."""

from __future__ import annotations

from enum import StrEnum

from msgspec import structs

from pytest_llmeval.gate.baseline import Entry
from pytest_llmeval.result import CaseResult
from pytest_llmeval.serial import well_formed

_CAUSES = {
    "prompt": "prompt",
    "system": "system prompt",
    "params": "parameters",
    "model": "model",
    "routing": "routing",
    "checks": "checks",
    "scoring": "scoring model",
}


class Change(StrEnum):
    ERROR = "error"
    HARD_FAIL = "hard_fail"
    REGRESSED = "regressed"
    NEW_FAILURE = "new_failure"
    LOST = "lost"
    """Passed before, and is now skipped or removed."""
    DRIFT = "drift"
    NEWLY_XFAIL = "newly_xfail"
    FIXED = "fixed"
    NEW = "new"
    REMOVED = "removed"
    NOT_SELECTED = "not_selected"
    SKIPPED = "skipped"
    XFAIL = "xfail"
    STILL_FAILING = "still_failing"
    STILL_PASSING = "still_passing"


def classify(result: CaseResult, before: Entry | None) -> Change:
    passed_before = before is not None and before.status == "passed"
    if result.status == "error":
        return Change.ERROR
    if result.status == "skipped":
        return Change.LOST if passed_before else Change.SKIPPED
    if result.status == "passed":
        if before is None:
            return Change.NEW
        return Change.STILL_PASSING if passed_before else Change.FIXED
    if result.xfail is not None:
        already = before is not None and before.xfail is not None and not passed_before
        return Change.XFAIL if already else Change.NEWLY_XFAIL
    if result.hard_failed:
        return Change.HARD_FAIL
    if before is None:
        return Change.NEW_FAILURE
    if not passed_before:
        return Change.STILL_FAILING
    return Change.DRIFT if drifted(result, before) else Change.REGRESSED


def drifted(result: CaseResult, before: Entry) -> bool:
    """Another answer, though nothing that the project controls has changed.

    The same answer with another verdict is no drift: then the code of a check has changed.
    """
    unchanged = result.fingerprint == before.fingerprint
    differs = well_formed(result.output) != well_formed(before.output)
    return result.greedy and before.greedy and unchanged and differs


def flipped_checks(result: CaseResult, before: Entry) -> list[str]:
    return [c.label for c in result.checks if not c.passed and c.label not in before.failed_checks]


def causes(result: CaseResult, before: Entry) -> list[str]:
    """What has changed since the baseline, in words."""
    now, then = structs.asdict(result.fingerprint), structs.asdict(before.fingerprint)
    return [words for part, words in _CAUSES.items() if now[part] != then[part]]
