"""What one result means against its baseline entry: the kind of change, and its test's outcome."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct, structs

from pytest_llmeval.core.result import CaseResult, Key
from pytest_llmeval.core.settings.main import GateMode
from pytest_llmeval.gate.baseline import BaselineEntry
from pytest_llmeval.system.serial import well_formed
from pytest_llmeval.system.text import plural

_MOST_FILES = 8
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


def classify(result: CaseResult, before: BaselineEntry | None) -> Change:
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


def drifted(result: CaseResult, before: BaselineEntry) -> bool:
    """Another answer, though nothing that the project controls has changed.

    The same answer with another verdict is no drift: then the code of a check has changed.
    """
    differs = well_formed(result.output) != well_formed(before.output)
    return result.greedy and before.greedy and differs and not causes(result, before)


def flipped_checks(result: CaseResult, before: BaselineEntry) -> list[str]:
    return [c.label for c in result.checks if not c.passed and c.label not in before.failed_checks]


def causes(result: CaseResult, before: BaselineEntry) -> list[str]:
    """What has changed since the baseline: the parts in words, and then the files by name."""
    now, then = structs.asdict(result.fingerprint), structs.asdict(before.fingerprint)
    parts = [words for part, words in _CAUSES.items() if now[part] != then[part]]
    if not now["files"] or not then["files"]:  # One side names none, so none is known to differ.
        return parts
    files = sorted({path for path, _ in set(now["files"]) ^ set(then["files"])})
    more = [plural(len(files) - _MOST_FILES, "more file")] * (len(files) > _MOST_FILES)
    return [*parts, *files[:_MOST_FILES], *more]


class Outcome(Struct, frozen=True):
    kind: Literal["pass", "xpass", "xfail", "fail", "skip"]
    note: str = ""
    before: BaselineEntry | None = None
    """The baseline's entry, if the case passed there and fails now."""


PASS = Outcome("pass")


class Policy(Struct, frozen=True):
    baseline: str | None = None
    entries: dict[Key, BaselineEntry] = {}
    saving: str | None = None
    mode: GateMode = "strict"

    def outcome(self, result: CaseResult) -> Outcome:
        if result.status == "skipped":
            return Outcome("skip", result.skip or "")
        if result.status == "error":
            return Outcome("fail")
        if result.status == "passed":
            if result.xfail is None:
                return PASS
            if result.xfail_strict:
                return Outcome(
                    "fail", f"passes, but has a strict xfail ({result.xfail}): remove it"
                )
            return Outcome("xpass", result.xfail)
        if result.xfail is not None:
            return Outcome("xfail", result.xfail)
        if self.baseline is not None:
            return self._against_baseline(result)
        if self.saving is not None and not result.hard_failed:
            return Outcome("xfail", f"accepted in baseline {self.saving}")
        return Outcome("fail")

    def _against_baseline(self, result: CaseResult) -> Outcome:
        before = self.entries.get(result.key)
        change, name = classify(result, before), self.baseline
        if before is None:
            return Outcome("fail", f"new: not in baseline {name}")
        if change is Change.STILL_FAILING:
            return Outcome("xfail", f"failed in baseline {name} too")
        if change is Change.DRIFT:
            return Outcome("xfail", f"drift: passed in baseline {name}, and nothing has changed")
        if before.status == "failed":
            return Outcome("fail", f"failed in baseline {name} too, which excuses no hard fail")
        since = ", ".join(causes(result, before)) or "nothing"
        note = f"passed in baseline {name}; changed since: {since}"
        if change is Change.REGRESSED and self.mode == "paired":
            return Outcome("xfail", f"{note}; left to the paired test", before)
        return Outcome("fail", note, before)
