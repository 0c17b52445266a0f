"""What a baseline keeps of a run. It is reviewed and merged, so it holds nothing that churns."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from pytest_llmeval.core.reply import Computation, FileHashes, Usage
from pytest_llmeval.core.request import Message, ToolCall
from pytest_llmeval.core.result import (
    CallHashes,
    CaseResult,
    CheckResult,
    Fingerprint,
    Key,
    Prediction,
    Trace,
    TracedTurn,
)
from pytest_llmeval.core.run import Better, MetricSpec, MetricValue, Run, StandIn
from pytest_llmeval.errors import StoredFileError

BASELINE_SCHEMA = "llmeval.baseline.v2"
ENTRY_SCHEMA = f"{BASELINE_SCHEMA}.case"

SCORE_DIGITS = 4
PROMPT_EXCERPT = 120

Scope = tuple[str, str]
"""Suite and model: what a suite metric is measured over."""

_NOT_COMPUTED = Computation(1)


class BaselineEntry(
    Struct,
    frozen=True,
    kw_only=True,
    omit_defaults=True,
    gc=False,
    tag_field="schema",
    tag=ENTRY_SCHEMA,
):
    """A checked case, as its first sample went."""

    suite: str
    id: str
    model: str
    file: str
    prompt: str = ""
    """Its beginning, for the reviewer."""
    status: Literal["passed", "failed", "flaky"]
    """A flaky case failed, and then passed on a fresh sample."""
    score: Annotated[float, Meta(ge=0, le=1)]
    output: str
    failed_checks: tuple[str, ...] = ()
    failed_at: tuple[int, ...] = ()
    """Their places among its checks, which tell them apart where their labels are masked."""
    hard_failed: bool = False
    xfail: str | None = None
    tools: tuple[str, ...] | None = ()
    """The names of those that it called. The first format did not keep them."""
    usage: Usage | None = None
    cost: float | None = None

    missed: bool = False
    """A suite metric counts it as wrong."""
    metric_score: float | None = None
    measures: dict[str, tuple[float, ...]] = {}
    predictions: tuple[Prediction, ...] = ()
    replies: tuple[str, ...] = ()
    """Every turn's and sample's, if there are several and its suite has metrics."""

    answered_model: str | None = None
    greedy: bool = False
    fingerprint: Fingerprint = Fingerprint()
    engine: int = 1
    """For a local model, the `revision` of its `Computation`."""
    rounding: str = ""
    """And its `rounding`."""
    given: bool = False
    """A Python test gave the answer, so `model` is only where it was filed."""
    files: FileHashes = ()
    """The hashes of the project's files. They are stored once, and all entries share them."""

    @classmethod
    def of(cls, result: CaseResult, *, for_metrics: bool = False) -> BaselineEntry:
        computation = result.computation or _NOT_COMPUTED
        hashes = result.fingerprint
        failed = [at for at, check in enumerate(result.checks) if not check.passed]
        replies = tuple(result.replies) if for_metrics else ()
        usage, cost = spending(result)
        return cls(
            suite=result.suite,
            id=result.id,
            model=result.model,
            file=result.collected_file,
            prompt=excerpt(result.prompt),
            status=status_of(result),
            score=gated_score(result),
            output=result.output,
            failed_checks=tuple(result.checks[at].label for at in failed),
            failed_at=tuple(failed),
            hard_failed=bool(failed) and result.hard_failed,
            xfail=result.xfail,
            tools=tools_of(result),
            usage=usage,
            cost=cost,
            missed=result.missed,
            metric_score=result.score if result.scored_by_metrics else None,
            measures=result.measures,
            predictions=result.predictions,
            replies=replies if len(replies) > 1 else (),
            answered_model=result.answered_model,
            greedy=result.greedy,
            fingerprint=structs.replace(hashes, files=()) if hashes.files else hashes,
            engine=computation.revision,
            rounding=computation.rounding or "",
            given=result.given,
            files=hashes.files,
        )

    def as_result(self) -> CaseResult:
        """Make a result of it, which has no timings or passed checks."""
        labels = [label.partition(" ") for label in self.failed_checks]
        # Which of the failed checks was the hard one is not kept.
        checks = [
            CheckResult(name, False, 0.0, subject=subject, weight=0.0, hard=self.hard_failed)
            for name, _, subject in labels
        ]
        marks = []
        if self.missed or self.metric_score is not None:
            marks.append(CheckResult("metrics", not self.missed, self.shown_score))
            if self.metric_score is None:
                checks.append(CheckResult("checks", True, self.score))
        return CaseResult(
            suite=self.suite,
            id=self.id,
            model=self.model,
            status="passed" if self.status == "passed" else "failed",
            flaky=self.status == "flaky",
            score=self.shown_score,
            output=self.output,
            checks=checks,
            metric_checks=tuple(marks),
            cached=False,
            answered_model=self.answered_model,
            file=self.file,
            messages=(Message("user", self.prompt),),
            trace=self._trace(),
            usage=self.usage,
            cost=self.cost,
            measures=self.measures,
            predictions=self.predictions,
            greedy=self.greedy,
            fingerprint=structs.replace(self.fingerprint, files=self.files),
            xfail=self.xfail,
            given=self.given,
        )

    def _trace(self) -> Trace | None:
        if not self.tools and not self.replies:
            return None
        *earlier, last = self.replies or [self.output]
        turns = [TracedTurn("", (), reply, 0.0) for reply in earlier]
        turns.append(TracedTurn(self.prompt, tuple(map(ToolCall, self.tools or ())), last, 0.0))
        return Trace(turns, len(turns))

    @property
    def key(self) -> Key:
        return (self.suite, self.id, self.model)

    @property
    def scope(self) -> Scope:
        return (self.suite, self.model)

    @property
    def is_migrated(self) -> bool:
        """It is of the first format, which kept no tools, cost or measures, and masked nothing."""
        return self.tools is None

    @property
    def can_pass(self) -> bool:
        return self.status != "failed"

    @property
    def was_right(self) -> bool:
        """By its own checks, and by its suite's metrics."""
        return self.status == "passed" and not self.missed

    @property
    def shown_score(self) -> float:
        return self.score if self.metric_score is None else self.metric_score

    @property
    def calls(self) -> tuple[CallHashes, ...]:
        return self.fingerprint.calls

    def predates_engine_of(self, result: CaseResult) -> bool:
        """Whether an upgrade of ours has since changed how this local answer is computed."""
        if result.computation is None or self.fingerprint.model != result.fingerprint.model:
            return False
        return result.computation.changed_in > self.engine

    def rounds_like(self, result: CaseResult) -> bool:
        """Whether both are from machines that round alike, whatever shares a batch."""
        computation = result.computation or _NOT_COMPUTED
        return bool(self.rounding) and computation.rounding == self.rounding


Pair = tuple[BaselineEntry, CaseResult]


def case_name(key: Key, with_model: bool = False) -> str:
    suite, case_id, model = key
    return f"{suite}::{case_id} ({model})" if with_model else f"{suite}::{case_id}"


def with_files(entries: list[BaselineEntry], files: FileHashes) -> list[BaselineEntry]:
    return [e if e.files == files else structs.replace(e, files=files) for e in entries]


def excerpt(prompt: str) -> str:
    return prompt if len(prompt) <= PROMPT_EXCERPT else prompt[:PROMPT_EXCERPT] + "…"


def status_of(result: CaseResult) -> Literal["passed", "failed", "flaky"]:
    if result.status == "passed":
        return "passed"
    # A known failure is flaky too if a fresh sample was only no worse. That one did not pass.
    samples = result.confirmations
    passes = result.flaky and (not samples or any(sample.passed for sample in samples))
    return "flaky" if passes else "failed"


def gated_score(result: CaseResult) -> float:
    """Its score by its own checks. A suite metric has limits of its own."""
    return round(result.check_score or 0.0, SCORE_DIGITS)


def tools_of(result: CaseResult) -> tuple[str, ...]:
    return tuple(call.name for call in result.trace.tool_calls) if result.trace else ()


def spending(result: CaseResult) -> tuple[Usage | None, float | None]:
    """The tokens and dollars of one answer. The result's own figures count further samples."""
    usage = result.usage
    draws = 1 + len(result.confirmations)
    if usage and draws > 1:
        usage = Usage(round(usage.input_tokens / draws), round(usage.output_tokens / draws))
    return usage, None if result.cost is None else round(result.cost / draws, 9)


def total_tokens(usage: Usage | None) -> int | None:
    return usage.input_tokens + usage.output_tokens if usage else None


class SavedMetric(Struct, frozen=True, omit_defaults=True):
    suite: str
    name: str
    """With its options."""
    model: str
    better: Better
    value: float | None
    limits: dict[str, float] = {}
    """Its `min`, `max` and `max_drop`, so that the gate can tell when one is changed."""
    options: dict[str, Any] = {}
    """The rest of its `MetricSpec`."""
    stale: bool = False
    """No run has measured just these entries: they were merged, or saved from a selection."""

    @classmethod
    def of(cls, figure: MetricValue) -> SavedMetric:
        goal = figure.goal
        options = {"k": goal.k, "field": goal.field, "label": goal.label}
        if goal.summary != "built-in":
            options["summary"] = goal.summary
        given = {name: value for name, value in options.items() if value is not None}
        value = None if figure.partial else rounded(figure.value)
        return cls(*figure.key, goal.better, value, goal.limits, given, figure.partial)

    @property
    def key(self) -> Key:
        return (self.suite, self.name, self.model)

    @property
    def scope(self) -> Scope:
        return (self.suite, self.model)

    def goal(self, file: str) -> MetricSpec:
        has_options = any(option != "summary" for option in self.options)
        name = self.name.partition("(")[0] if has_options else self.name
        given: dict[str, Any] = self.limits | self.options
        return MetricSpec(self.suite, name, self.better, file, 0, **given)


def rounded(value: float | None) -> float | None:
    return None if value is None else round(value, SCORE_DIGITS)


class Baseline(Struct, frozen=True):
    local_models: list[str]
    """The GGUF models and stand-ins that ran."""
    cases: list[BaselineEntry]
    """In the order of their keys."""
    metrics: list[SavedMetric] = []

    @classmethod
    def of(cls, run: Run) -> Baseline:
        measured = {goal.suite for goal in run.info.goals}
        entries = [
            BaselineEntry.of(result, for_metrics=result.suite in measured)
            for result in run.results
            if result.checked
        ]
        return cls(
            run.info.local_models,
            sorted(entries, key=lambda entry: entry.key),
            sorted(map(SavedMetric.of, run.info.metrics), key=lambda figure: figure.key),
        )

    @property
    def models(self) -> set[str]:
        return {entry.model for entry in self.cases}

    def entries_for(
        self, models: Collection[str], results: Sequence[CaseResult] = ()
    ) -> dict[Key, BaselineEntry]:
        """Each entry, under the key that it has in a run of `models`.

        If each side has one model, they are compared whatever their names. So is an answer that
        a test gave, with its like among `results`.
        """
        if len(models) == 1 and len(self.models) == 1:
            (model,) = models
            return {(entry.suite, entry.id, model): entry for entry in self.cases}
        filed = {result.key[:2]: result.key for result in reversed(results)}
        return {filed.get(e.key[:2], e.key) if e.given else e.key: e for e in self.cases}

    def refuse_stand_ins(self, stand_ins: Iterable[StandIn], name: str, action: str) -> None:
        for stand_in in stand_ins:
            ours = stand_in.name in {*self.local_models, *self.models}
            if not ours or stand_in.wanted in self.local_models:
                owner = ", ".join(self.local_models or sorted(self.models))
                raise StoredFileError(
                    f"{stand_in.name} is standing in for {stand_in.wanted}, so it cannot be"
                    f" {action} baseline {name}, which is of {owner}. Make {stand_in.wanted}"
                    " available, or keep a baseline of another name for the stand-in."
                )
