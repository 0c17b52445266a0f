"""The gate's decision on one case: what has changed since its entry, and how its test ends.

`Policy.decide` is the only place where that is decided. A worker calls it to end a test, and the
controller calls it again for the verdict.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum
from typing import Literal

from msgspec import Struct

from pytest_llmeval.core.result import CallHashes, CaseResult, Key
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.gate import blame
from pytest_llmeval.gate.baseline import (
    BaselineEntry,
    case_name,
    spending,
    status_of,
    tools_of,
    total_tokens,
)
from pytest_llmeval.gate.matching import numbering
from pytest_llmeval.system.text import plural

ANY_MODEL = ""
"""In a policy's keys: the model of an answer that a Python test gave."""

Outcome = Literal["pass", "xpass", "xfail", "fail", "skip"]

_PROHIBITIONS = ("must_not", "forbid_tools", "allow_tools")


class Change(StrEnum):
    ERROR = "error"
    HARD_FAIL = "hard_fail"
    REGRESSED = "regressed"
    NEW_FAILURE = "new_failure"
    LOST = "lost"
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

    @property
    def heading(self) -> str:
        """What a list of such cases is called."""
        return _HEADINGS.get(self, self.replace("_", " "))


_HEADINGS = {
    Change.ERROR: "ended in an error",
    Change.HARD_FAIL: "hit a hard fail",
    Change.NEW_FAILURE: "new and failing",
    Change.LOST: "passed before, now skipped or removed",
    Change.DRIFT: "drifted",
    Change.CHECKS_CHANGED: "with changed checks",
    Change.NEWLY_XFAILED: "newly marked xfail",
    Change.TOOLS_CHANGED: "with other tool calls",
    Change.NEWLY_XFAIL: "newly excused by xfail",
    Change.STILL_FAILING: "wrong in another way",
}
AS_IT_WAS = (Change.STILL_PASSING, Change.STILL_FAILING, Change.XFAIL, Change.SKIPPED)
_BROKEN = (Change.ERROR, Change.HARD_FAIL, Change.REGRESSED, Change.NEW_FAILURE)


class CaseChange(Struct, kw_only=True, omit_defaults=True):
    """The gate's decision on one case, and the grounds for it."""

    suite: str
    id: str
    model: str
    change: Change
    kinds: list[Change] = []
    """Those that can come on top of `change`, such as `worse` and `renamed`."""
    blocking: bool = False
    """Whether this case alone fails the gate."""
    blocked_by: list[Change] = []
    """Those of `change` and `kinds` for which it does."""
    outcome: Outcome | None = None
    """How its test ends, if it has one in this run."""
    note: str = ""
    """Why it ends so, where its checks do not say."""
    file: str
    line: int = 0
    listed_in: str = ""
    nodeid: str = ""
    prompt: str = ""
    """The beginning of it, for a case that has no result."""
    score_before: float | None = None
    score: float | None = None
    output_before: str | None = None
    output: str | None = None
    flipped: list[str] = []
    """The checks that fail now, and did not before."""
    changed: list[str] = []
    """Which of the prompt, system prompt, parameters, model and checks are not as they were."""
    renamed_from: str | None = None
    """The suite and id that it had in the baseline."""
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

    @property
    def got_worse(self) -> bool:
        return self.change in _BROKEN or (self.blocking and Change.WORSE in self.kinds)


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

    def decide(self, result: CaseResult) -> CaseChange:
        before = self.before(result)
        change = self._classify(result, before)
        kinds = _kinds(result, before) if self.baseline else []
        blocked_by = [kind for kind in (change, *kinds) if self._blocks(kind, result, before)]
        case = CaseChange(
            suite=result.suite,
            id=result.id,
            model=result.model,
            change=change,
            kinds=kinds,
            blocking=bool(blocked_by),
            blocked_by=blocked_by,
            outcome=_outcome(result, is_blocked=bool(blocked_by)),
            file=result.file,
            line=result.line,
            listed_in=result.listed_in,
            nodeid=result.nodeid,
            score_before=before.shown_score if before else None,
            score=result.score,
            output_before=before.output if before else None,
            output=result.output if result.checked else None,
        )
        if before and result.checked and (kinds or change is not Change.STILL_PASSING):
            _add_differences(case, result, before)
        case.note = self._note(case, result, before)
        if kinds and result.checked and change in AS_IT_WAS:
            case.change = kinds[0]
        return case

    def _classify(self, result: CaseResult, before: BaselineEntry | None) -> Change:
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
            is_replayed = not blame.is_sampled(result) and blame.same_answer(result, before)
            if is_replayed or self.settings.gate == "paired":
                return Change.FLAKY
        return Change.DRIFT if blame.drifted(result, before) else Change.REGRESSED

    def _blocks(self, change: Change, result: CaseResult, before: BaselineEntry | None) -> bool:
        if change in (Change.ERROR, Change.HARD_FAIL, Change.LOST, *self.settings.fail_on):
            return True
        if change is Change.NEW_FAILURE:
            return bool(self.baseline) or not self.saving
        # The paired test has no part in a case that is marked xfail, so it cannot be left to that.
        if self.settings.gate == "paired" and result.xfail is None:
            return False
        if change is Change.WORSE:
            return not is_newly_marked(result, before)
        return change is Change.REGRESSED

    def _note(self, case: CaseChange, result: CaseResult, before: BaselineEntry | None) -> str:
        name = self.baseline
        if result.status == "skipped":
            return result.skip or ""
        if breaks_strict_xfail(result):
            return f"passes, but has a strict xfail ({result.xfail}): remove it"
        if Change.WORSE in case.blocked_by and case.change is not Change.HARD_FAIL:
            return f"worse: fails a check that it passed in baseline {name}; {_since(case)}"
        if case.blocking and case.change not in case.blocked_by:
            return f"{', '.join(case.blocked_by)} against baseline {name}, which fail_on forbids"
        if result.xfail is not None and case.change not in (Change.REGRESSED, Change.DRIFT):
            return result.xfail
        if result.status != "failed":
            return ""
        if before:
            return _against_entry(case, result, before, f"baseline {name}")
        if name:
            return f"new: not in baseline {name}"
        if case.blocking:
            return ""
        return f"accepted in baseline {self.saving}{' as flaky' if result.flaky else ''}"


def is_newly_marked(result: CaseResult, before: BaselineEntry | None) -> bool:
    """A new xfail is its author's own edit. An old one excuses only what failed under it then."""
    return result.xfail is not None and (before is None or before.xfail is None)


def breaks_strict_xfail(result: CaseResult) -> bool:
    return result.status == "passed" and result.xfail is not None and result.xfail_strict


def is_worse(result: CaseResult, before: BaselineEntry) -> bool:
    """Whether a case that failed before now fails a further check."""
    if result.status != "failed" or before.status != "failed":
        return False
    failures = blame.new_failures(result, before)
    if not failures:
        return False
    if result.hard_failed and not before.hard_failed:
        return True
    if blame.drifted(result, before):
        return False
    if not blame.same_checks(result, before) and blame.same_answer(result, before):
        failed = sum(not check.passed for check in result.checks)
        return failed > len(before.failed_checks)  # A reworded check has a new label.
    if before.hard_failed:  # Its other checks were not run then.
        return any(check.hard for check in failures)
    if "answer" in before.failed_checks:  # Nor were they on an empty answer, which broke no ban.
        return any(check.name in _PROHIBITIONS for check in failures)
    return True


def _of_a_pass(result: CaseResult, before: BaselineEntry) -> Change:
    if not before.can_pass or (before.missed and not result.missed):
        return Change.FIXED
    if not result.missed:
        return Change.STILL_PASSING
    # A migrated entry does not say whether it was missed, so only another answer counts.
    if blame.same_passages(result, before) and blame.same_answer(result, before):
        return Change.STILL_PASSING
    if before.missed:
        return Change.STILL_FAILING
    return Change.FLAKY if result.flaky else Change.NEWLY_MISSED


def _kinds(result: CaseResult, before: BaselineEntry | None) -> list[Change]:
    """Find the changes that can come on top of any other, and that a reviewer should hear of."""
    if before is None:
        is_excused = result.status == "failed" and result.xfail is not None
        return [Change.NEWLY_XFAILED] if is_excused else []
    kinds = []
    if not result.flaky and is_worse(result, before):
        kinds.append(Change.WORSE)
    if result.checked and not blame.same_checks(result, before):
        kinds.append(Change.CHECKS_CHANGED)
    if result.checked and is_newly_marked(result, before):
        kinds.append(Change.NEWLY_XFAILED)
    if result.suite != before.suite or result.id != before.id:
        kinds.append(Change.RENAMED)
    if result.checked and blame.other_tools(result, before):
        kinds.append(Change.TOOLS_CHANGED)
    return kinds


def _outcome(result: CaseResult, *, is_blocked: bool) -> Outcome:
    if result.status == "skipped":
        return "skip"
    if is_blocked or breaks_strict_xfail(result):
        return "fail"
    if result.status == "failed":
        return "xfail"
    return "pass" if result.xfail is None else "xpass"


def _add_differences(case: CaseChange, result: CaseResult, before: BaselineEntry) -> None:
    case.output, case.output_before = blame.masked_alike(result.output, before.output)
    case.flipped = [check.label for check in blame.new_failures(result, before)]
    case.changed = blame.causes(result, before)
    if Change.RENAMED in case.kinds:
        case.renamed_from = case_name(before.key)
    if Change.TOOLS_CHANGED in case.kinds:
        case.tools_before, case.tools = list(before.tools or ()), list(tools_of(result))
    case.calls_before = before.calls
    case.parted_at = blame.parted_at(result, before.calls)
    usage, cost = spending(result)
    case.tokens_before, case.tokens = total_tokens(before.usage), total_tokens(usage)
    case.cost_before, case.cost = before.cost or None, cost or None


def _against_entry(
    case: CaseChange, result: CaseResult, before: BaselineEntry, baseline: str
) -> str:
    drawn = len(result.confirmations)
    if case.change is Change.STILL_FAILING:
        return f"failed in {baseline} too"
    if not before.can_pass:
        return f"failed in {baseline} too, which excuses no hard fail"
    if case.change is Change.DRIFT:
        what = f"only {blame.ENGINE}" if before.predates_engine_of(result) else "nothing"
        return f"drift: passed in {baseline}, and {what} has changed"
    if case.change is Change.FLAKY and drawn:
        return f"flaky: failed, and then passed on fresh sample {drawn}"
    if case.change is Change.FLAKY:
        return f"flaky in {baseline} too"
    note = f"{'passed' if before.status == 'passed' else 'sometimes passed'} in {baseline}"
    if case.renamed_from:
        note += f" as {case.renamed_from}"
    if result.xfail is not None:
        note += ", so its old xfail mark excuses nothing"
    note += f"; {_since(case)}"
    if case.change is Change.REGRESSED and drawn and not result.hard_failed:
        note += f"; failed {plural(drawn, 'fresh sample')} too"
    if case.change is Change.REGRESSED and Change.REGRESSED not in case.blocked_by:
        note += "; left to the paired test"
    return note


def _since(case: CaseChange) -> str:
    return f"changed since: {', '.join(case.changed) or 'nothing'}"
