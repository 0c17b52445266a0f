"""What one result means against its baseline entry: the kind of change, and its test's outcome."""

from collections import Counter
from enum import StrEnum
from typing import Literal

from msgspec import Struct, structs

from pytest_llmeval.core.result import CallHashes, CaseResult, Key
from pytest_llmeval.core.settings.main import GateMode
from pytest_llmeval.gate.baseline import BaselineEntry
from pytest_llmeval.gate.renames import numbering
from pytest_llmeval.system.serial import well_formed
from pytest_llmeval.system.text import plural

ANY_MODEL = ""
"""In a policy's keys: the model of an answer that a Python test gave."""

_MOST_FILES = 8
_ENGINE = "pytest-llmeval's engine"
_CAUSES = {
    "prompt": "prompt",
    "system": "system prompt",
    "params": "parameters",
    "inputs": "vars, metadata or args",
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
    FLAKY = "flaky"
    """Passed before, failed now, and passed on a fresh sample of the `confirm` gate."""
    WORSE = "worse"
    CHECKS_CHANGED = "checks_changed"
    NEWLY_XFAILED = "newly_xfailed"
    """Its xfail mark is new, whether it passes or fails."""
    RENAMED = "renamed"
    TOOLS_CHANGED = "tools_changed"
    """It calls other tools than it did, whether it passes or fails."""
    NEWLY_MISSED = "newly_missed"
    """It passes its checks, but a suite metric now counts it as wrong."""
    NEWLY_XFAIL = "newly_xfail"
    """Fails under an xfail mark, which it did not before."""
    FIXED = "fixed"
    NEW = "new"
    REMOVED = "removed"
    NOT_SELECTED = "not_selected"
    NOT_REACHED = "not_reached"
    """It was selected, but the run stopped before it."""
    SKIPPED = "skipped"
    XFAIL = "xfail"
    STILL_FAILING = "still_failing"
    STILL_PASSING = "still_passing"


class CaseChange(Struct, frozen=True, kw_only=True, omit_defaults=True):
    suite: str
    id: str
    model: str
    change: Change
    blocking: bool = False
    """Whether this case alone fails the gate."""
    file: str
    line: int = 0
    listed_in: str = ""
    nodeid: str = ""
    score_before: float | None = None
    score: float | None = None
    output_before: str | None = None
    output: str | None = None
    flipped: list[str] = []
    """The checks that fail now, and did not before."""
    changed: list[str] = []
    """Which of the prompt, system prompt, parameters, model and checks are not as they were."""
    kinds: list[Change] = []
    """Which of `worse`, `checks_changed`, `newly_xfailed` and `renamed` apply, beside `change`."""
    renamed_from: str | None = None
    """The suite and id that it had in the baseline."""
    prompt: str = ""
    """The beginning of it, for a case that has no result."""
    tools_before: list[str] = []
    tools: list[str] = []
    """With `tools_before`, the tools that it called, if they are others now."""
    calls_before: tuple[CallHashes, ...] = ()
    parted_at: int | None = None
    """The first of its result's `model_calls` that is not as in the baseline, from 0."""
    tokens_before: int | None = None
    tokens: int | None = None
    cost_before: float | None = None
    cost: float | None = None

    @property
    def key(self) -> Key:
        return (self.suite, self.id, self.model)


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
    if result.flaky:
        return Change.FLAKY
    return Change.DRIFT if drifted(result, before) else Change.REGRESSED


def kinds_of(result: CaseResult, before: BaselineEntry | None) -> list[Change]:
    """Find the changes that can come on top of any other, and that a reviewer should hear of."""
    is_marked = result.checked and result.xfail is not None
    if before is None:
        return [Change.NEWLY_XFAILED] if is_marked and result.status == "failed" else []
    found = {
        Change.WORSE: not result.flaky and is_worse(result, before),
        Change.CHECKS_CHANGED: checks_changed(result, before),
        Change.NEWLY_XFAILED: is_marked and before.xfail is None,
        Change.RENAMED: (result.suite, result.id) != (before.suite, before.id),
    }
    return [kind for kind, applies in found.items() if applies]


def checks_changed(result: CaseResult, before: BaselineEntry) -> bool:
    return result.checked and result.fingerprint.checks != before.fingerprint.checks


def is_worse(result: CaseResult, before: BaselineEntry) -> bool:
    """Whether a case that failed before now fails a further check."""
    if not result.status == before.status == "failed" or drifted(result, before):
        return False
    if before.hard_failed or "answer" in before.failed_checks:
        return False  # Its other checks were not run then, and nothing is worse than that.
    failed = Counter(check.label for check in result.checks if not check.passed)
    if checks_changed(result, before) and result.output == before.output:
        return failed.total() > len(before.failed_checks)  # A reworded check has a new label.
    return bool(failed - Counter(before.failed_checks))


def drifted(result: CaseResult, before: BaselineEntry) -> bool:
    """Another answer, though nothing that the project controls has changed.

    The same answer with another verdict is no drift: then the code of a check has changed.
    Nor is there any between machines that round alike, unless our engine has changed.
    """
    differs = well_formed(result.output) != well_formed(before.output)
    if not (result.greedy and before.greedy and differs):
        return False
    changed = causes(result, before)
    return changed == [_ENGINE] if changed else not before.rounds_like(result)


def flipped_checks(result: CaseResult, before: BaselineEntry) -> list[str]:
    return [c.label for c in result.checks if not c.passed and c.label not in before.failed_checks]


def causes(result: CaseResult, before: BaselineEntry) -> list[str]:
    """What has changed since the baseline: the parts in words, and then the files by name."""
    now, then = structs.asdict(result.fingerprint), structs.asdict(before.fingerprint)
    parts = [words for part, words in _CAUSES.items() if now[part] != then[part]]
    # A baseline without the hash may be from before passages were read.
    parts += ["retrieved passages"] * (then["retrieved"] not in ("", now["retrieved"]))
    parts += [_ENGINE] * before.predates_engine_of(result)
    if not now["files"] or not then["files"]:  # One side names none, so none is known to differ.
        return parts
    files = sorted({path for path, _ in set(now["files"]) ^ set(then["files"])})
    more = [plural(len(files) - _MOST_FILES, "more file")] * (len(files) > _MOST_FILES)
    return [*parts, *files[:_MOST_FILES], *more]


def _since(result: CaseResult, before: BaselineEntry) -> str:
    return f"changed since: {', '.join(causes(result, before)) or 'nothing'}"


class Outcome(Struct, frozen=True):
    kind: Literal["pass", "xpass", "xfail", "fail", "skip"]
    note: str = ""
    before: BaselineEntry | None = None
    """The baseline's entry, if the case has got worse since."""


PASS = Outcome("pass")


class Policy(Struct, frozen=True):
    baseline: str | None = None
    entries: dict[Key, BaselineEntry] = {}
    saving: str | None = None
    mode: GateMode = "strict"
    fail_on: tuple[str, ...] = ()
    of_python_tests: dict[tuple[str, ...], BaselineEntry] = {}
    """By model and content. What a renamed Python test asks is known only once it has run."""

    def entry(self, key: Key) -> BaselineEntry | None:
        return self.entries.get(key) or self.entries.get((*key[:2], ANY_MODEL))

    def before(self, result: CaseResult) -> BaselineEntry | None:
        """Find a result's entry by its name, unless that is a row's number and has moved."""
        named, content = self.entry(result.key), result.fingerprint.content
        if named and named.fingerprint.content == content:
            return named
        alike = self.of_python_tests.get((ANY_MODEL if result.given else result.model, *content))
        row = numbering(result.suite, result.id)
        has_moved = alike and row and row == numbering(alike.suite, alike.id)
        return alike if named is None or has_moved else named

    def outcome(self, result: CaseResult) -> Outcome:
        outcome = self._outcome(result)
        if self.baseline is None or not self.fail_on or outcome.kind == "fail":
            return outcome
        before = self.before(result)
        if not (kinds := [kind for kind in kinds_of(result, before) if kind in self.fail_on]):
            return outcome
        note = f"{', '.join(kinds)} against baseline {self.baseline}, which fail_on forbids"
        if before is None or Change.WORSE not in kinds:
            return Outcome("fail", note)
        return Outcome("fail", f"{note}; {_since(result, before)}", before)

    def _outcome(self, result: CaseResult) -> Outcome:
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
        before = self.before(result)
        change, name = classify(result, before), self.baseline
        if before is None:
            return Outcome("fail", f"new: not in baseline {name}")
        if change is Change.STILL_FAILING:
            return Outcome("xfail", f"failed in baseline {name} too")
        if change is Change.DRIFT:
            what = f"only {_ENGINE}" if before.predates_engine_of(result) else "nothing"
            return Outcome("xfail", f"drift: passed in baseline {name}, and {what} has changed")
        if before.status == "failed":
            return Outcome("fail", f"failed in baseline {name} too, which excuses no hard fail")
        drawn = len(result.confirmations)
        if change is Change.FLAKY:
            return Outcome("xfail", f"flaky: failed, and then passed on fresh sample {drawn}")
        if before.key[:2] != result.key[:2]:
            name = f"{name} as {before.suite}::{before.id}"
        note = f"passed in baseline {name}; {_since(result, before)}"
        if change is Change.REGRESSED and drawn:
            note += f"; failed {plural(drawn, 'fresh sample')} too"
        if change is Change.REGRESSED and self.mode == "paired":
            return Outcome("xfail", f"{note}; left to the paired test", before)
        return Outcome("fail", note, before)
