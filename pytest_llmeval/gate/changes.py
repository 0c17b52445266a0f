"""The gate's decision on one case: what has changed since its entry, and how its test ends.

`decide` is the only place where that is decided. A worker calls it to end a test, and the
controller calls it again for the verdict.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from pytest_llmeval.core.result import CallHashes, CaseResult, Key
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.gate.baseline import BaselineEntry, status_of
from pytest_llmeval.gate.blame import (
    ENGINE,
    causes,
    drifted,
    is_sampled,
    new_failures,
    other_tools,
    same_answer,
    same_checks,
)
from pytest_llmeval.gate.renames import numbering
from pytest_llmeval.system.text import plural

ANY_MODEL = ""
"""In a policy's keys: the model of an answer that a Python test gave."""

_PROHIBITIONS = ("must_not", "forbid_tools", "allow_tools")


class Change(StrEnum):
    ERROR = "error"
    HARD_FAIL = "hard_fail"
    REGRESSED = "regressed"
    NEW_FAILURE = "new_failure"
    LOST = "lost"
    """Passed before, and is now skipped or removed."""
    DRIFT = "drift"
    FLAKY = "flaky"
    """Failed, and was then as good as its entry on a fresh sample."""
    WORSE = "worse"
    """Failed before, and now fails a further check."""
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
    """Those that can come on top of `change`, such as `worse` and `renamed`."""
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


class Outcome(Struct, frozen=True):
    kind: Literal["pass", "xpass", "xfail", "fail", "skip"]
    """How its test ends."""
    note: str = ""
    before: BaselineEntry | None = None
    """The baseline's entry, if the case has got worse since."""
    change: Change = Change.STILL_PASSING
    kinds: tuple[Change, ...] = ()
    blocking: tuple[Change, ...] = ()
    """Those of `change` and `kinds` that fail the run."""


PASS = Outcome("pass")


class Policy(Struct, frozen=True):
    """What a run's cases are judged by."""

    baseline: str | None = None
    entries: dict[Key, BaselineEntry] = {}
    saving: str | None = None
    settings: Settings = Settings()
    of_python_tests: dict[tuple[str, ...], BaselineEntry] = {}
    """By model and content. What a renamed Python test asks is known only once it has run."""
    saved_over: Callable[[], dict[Key, BaselineEntry]] = dict
    """Gives the entries of the baseline that is to be saved over. Few runs need them."""

    def entry(self, key: Key) -> BaselineEntry | None:
        return self.entries.get(key) or self.entries.get((*key[:2], ANY_MODEL))

    def before(self, result: CaseResult) -> BaselineEntry | None:
        """Find a result's entry by its name, unless that is a row's number and has moved."""
        named = self.entry(result.key)
        if not self.of_python_tests:
            return named
        content = result.fingerprint.content
        if named and named.fingerprint.content == content:
            return named
        alike = self.of_python_tests.get((ANY_MODEL if result.given else result.model, *content))
        row = numbering(result.suite, result.id)
        has_moved = alike and row and row == numbering(alike.suite, alike.id)
        return alike if named is None or has_moved else named

    def outcome(self, result: CaseResult) -> Outcome:
        return decide(result, self.before(result), self)


def decide(result: CaseResult, before: BaselineEntry | None, policy: Policy) -> Outcome:
    change = _classify(result, before, policy)
    kinds = _kinds(result, before) if policy.baseline else ()
    if change is Change.STILL_PASSING and not kinds and result.xfail is None:
        return PASS
    blocking = tuple(kind for kind in (change, *kinds) if _blocks(kind, result, before, policy))
    kind: Literal["pass", "xpass", "xfail", "fail", "skip"] = "pass"
    if result.status == "skipped":
        kind = "skip"
    elif blocking or breaks_strict_xfail(result):
        kind = "fail"
    elif result.status == "failed":
        kind = "xfail"
    elif result.xfail is not None:
        kind = "xpass"
    got_worse = change in (Change.REGRESSED, Change.HARD_FAIL) and before and before.can_pass
    shown = before if got_worse or Change.WORSE in blocking else None
    return Outcome(
        kind, _note(result, before, policy, change, blocking), shown, change, kinds, blocking
    )


def _classify(result: CaseResult, before: BaselineEntry | None, policy: Policy) -> Change:
    if result.status == "error":
        return Change.ERROR
    if result.status == "skipped":
        return Change.LOST if before and before.can_pass else Change.SKIPPED
    if result.status == "passed":
        return _of_a_pass(result, before) if before else Change.NEW
    if is_newly_marked(result, before):
        return Change.NEWLY_XFAIL
    if result.hard_failed and result.xfail is None:
        return Change.HARD_FAIL
    if before is None:
        return Change.NEW_FAILURE
    if not before.can_pass:
        return Change.STILL_FAILING if result.xfail is None else Change.XFAIL
    if result.hard_failed:
        return Change.REGRESSED
    if status_of(result) == "flaky":
        return Change.FLAKY
    if before.status == "flaky" and not result.confirmations:
        is_replayed = not is_sampled(result) and same_answer(result, before)
        if is_replayed or policy.settings.gate == "paired":
            return Change.FLAKY
    return Change.DRIFT if drifted(result, before) else Change.REGRESSED


def _of_a_pass(result: CaseResult, before: BaselineEntry) -> Change:
    if not before.can_pass or (before.missed and not result.missed):
        return Change.FIXED
    if not result.missed:
        return Change.STILL_PASSING
    # An entry of the first format has no mark, so only another answer counts.
    same_passages = before.fingerprint.retrieved in ("", result.fingerprint.retrieved)
    if same_passages and same_answer(result, before):
        return Change.STILL_PASSING
    if before.missed:
        return Change.STILL_FAILING
    return Change.FLAKY if result.flaky else Change.NEWLY_MISSED


def _kinds(result: CaseResult, before: BaselineEntry | None) -> tuple[Change, ...]:
    """Find the changes that can come on top of any other, and that a reviewer should hear of."""
    if before is None:
        is_excused = result.status == "failed" and result.xfail is not None
        return (Change.NEWLY_XFAILED,) if is_excused else ()
    kinds = []
    if result.status == "failed" and not result.flaky and is_worse(result, before):
        kinds.append(Change.WORSE)
    if result.checked and not same_checks(result, before):
        kinds.append(Change.CHECKS_CHANGED)
    if result.checked and is_newly_marked(result, before):
        kinds.append(Change.NEWLY_XFAILED)
    if result.suite != before.suite or result.id != before.id:
        kinds.append(Change.RENAMED)
    if result.checked and other_tools(result, before):
        kinds.append(Change.TOOLS_CHANGED)
    return tuple(kinds)


def _blocks(
    change: Change, result: CaseResult, before: BaselineEntry | None, policy: Policy
) -> bool:
    if change in (Change.ERROR, Change.HARD_FAIL, Change.LOST, *policy.settings.fail_on):
        return True
    if change is Change.NEW_FAILURE:
        return bool(policy.baseline) or not policy.saving
    # The paired test has no part in a case that is marked xfail, so it cannot be left to that.
    is_left_to_test = policy.settings.gate == "paired" and result.xfail is None
    if change is Change.WORSE:
        return not is_left_to_test and not is_newly_marked(result, before)
    return change is Change.REGRESSED and not is_left_to_test


def is_newly_marked(result: CaseResult, before: BaselineEntry | None) -> bool:
    """A new xfail is its author's own edit. An old one excuses only what failed under it then."""
    return result.xfail is not None and (before is None or before.xfail is None)


def breaks_strict_xfail(result: CaseResult) -> bool:
    return result.status == "passed" and result.xfail is not None and result.xfail_strict


def is_worse(result: CaseResult, before: BaselineEntry) -> bool:
    """Whether a case that failed before now fails a further check."""
    if not result.status == before.status == "failed":
        return False
    if not (failures := new_failures(result, before)):
        return False
    if result.hard_failed and not before.hard_failed:
        return True
    if drifted(result, before):
        return False
    if not same_checks(result, before) and same_answer(result, before):
        failed = sum(not check.passed for check in result.checks)
        return failed > len(before.failed_checks)  # A reworded check has a new label.
    if before.hard_failed:  # Its other checks were not run then.
        return any(check.hard for check in failures)
    if "answer" in before.failed_checks:  # Nor were they on an empty answer, which broke no ban.
        return any(check.name in _PROHIBITIONS for check in failures)
    return True


def flipped_checks(result: CaseResult, before: BaselineEntry) -> list[str]:
    return [check.label for check in new_failures(result, before)]


def _note(
    result: CaseResult,
    before: BaselineEntry | None,
    policy: Policy,
    change: Change,
    blocking: tuple[Change, ...],
) -> str:
    """Say why a test ends as it does, where its checks do not."""
    name = policy.baseline
    if result.status == "skipped":
        return result.skip or ""
    if breaks_strict_xfail(result):
        return f"passes, but has a strict xfail ({result.xfail}): remove it"
    if before and Change.WORSE in blocking and change is not Change.HARD_FAIL:
        return f"worse: fails a check that it passed in baseline {name}; {_since(result, before)}"
    if blocking and change not in blocking:
        return f"{', '.join(blocking)} against baseline {name}, which fail_on forbids"
    if result.xfail is not None and change not in (Change.REGRESSED, Change.DRIFT):
        return result.xfail
    if result.status != "failed":
        return ""
    if before:
        return _against_entry(result, before, policy, change)
    if name:
        return f"new: not in baseline {name}"
    if blocking:
        return ""
    return f"accepted in baseline {policy.saving}{' as flaky' if result.flaky else ''}"


def _against_entry(
    result: CaseResult, before: BaselineEntry, policy: Policy, change: Change
) -> str:
    name, drawn = policy.baseline, len(result.confirmations)
    if change is Change.STILL_FAILING:
        return f"failed in baseline {name} too"
    if not before.can_pass:
        return f"failed in baseline {name} too, which excuses no hard fail"
    if change is Change.DRIFT:
        what = f"only {ENGINE}" if before.predates_engine_of(result) else "nothing"
        return f"drift: passed in baseline {name}, and {what} has changed"
    if change is Change.FLAKY:
        if drawn:
            return f"flaky: failed, and then passed on fresh sample {drawn}"
        return f"flaky in baseline {name} too"
    note = f"{'passed' if before.status == 'passed' else 'sometimes passed'} in baseline {name}"
    if before.key[:2] != result.key[:2]:
        note += f" as {before.suite}::{before.id}"
    if result.xfail is not None:
        note += ", so its old xfail mark excuses nothing"
    note += f"; {_since(result, before)}"
    if change is Change.REGRESSED and drawn and not result.hard_failed:
        note += f"; failed {plural(drawn, 'fresh sample')} too"
    if change is Change.REGRESSED and not _blocks(change, result, before, policy):
        note += "; left to the paired test"
    return note


def _since(result: CaseResult, before: BaselineEntry) -> str:
    return f"changed since: {', '.join(causes(result, before)) or 'nothing'}"
