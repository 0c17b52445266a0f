"""The baseline format. It is reviewed in pull requests, so it holds nothing that churns."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from pytest_llmeval.core.reply import Computation, FileHashes
from pytest_llmeval.core.result import CallHashes, CaseResult, Fingerprint, Key
from pytest_llmeval.core.run import Better, MetricValue, Run, StandIn
from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.system.serial import short_digest

BASELINE_SCHEMA = "llmeval.baseline.v1"

SCORE_DIGITS = 4

_PROMPT_EXCERPT = 120


class BaselineEntry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A checked case."""

    suite: str
    id: str
    model: str
    file: str
    prompt: str = ""
    """Its beginning, for the reviewer."""
    status: Literal["passed", "failed"]
    score: Annotated[float, Meta(ge=0, le=1)]
    output: str
    failed_checks: tuple[str, ...] = ()
    hard_failed: bool = False
    xfail: str | None = None
    answered_model: str | None = None
    greedy: bool = False
    fingerprint: Fingerprint = Fingerprint()
    file_set: str = ""
    """On disk only: which of the baseline's `file_sets` holds the fingerprint's files."""
    engine: int = 1
    """For a local model, the `revision` of its `Computation`."""
    rounding: str = ""
    """And its `rounding`."""
    given: bool = False
    """A Python test gave the answer, so `model` is only where it was filed."""
    tokens: int | None = None
    cost: float | None = None

    @classmethod
    def of(cls, result: CaseResult) -> BaselineEntry:
        prompt, computation = result.prompt, result.computation or Computation(1)
        return cls(
            suite=result.suite,
            id=result.id,
            model=result.model,
            file=result.collected_file,
            prompt=prompt if len(prompt) <= _PROMPT_EXCERPT else prompt[:_PROMPT_EXCERPT] + "…",
            status="passed" if result.status == "passed" else "failed",
            score=round(result.score or 0.0, SCORE_DIGITS),
            output=result.output,
            failed_checks=tuple(check.label for check in result.checks if not check.passed),
            hard_failed=result.hard_failed,
            xfail=result.xfail,
            answered_model=result.answered_model,
            greedy=result.greedy,
            fingerprint=result.fingerprint,
            engine=computation.revision,
            rounding=computation.rounding or "",
            given=result.given,
        )

    @property
    def key(self) -> Key:
        return (self.suite, self.id, self.model)

    @property
    def calls(self) -> tuple[CallHashes, ...]:
        return self.fingerprint.calls

    def predates_engine_of(self, result: CaseResult) -> bool:
        """Whether an upgrade of ours has since changed how this local answer is computed."""
        same_model = self.fingerprint.model == result.fingerprint.model
        return bool(
            same_model and result.computation and result.computation.changed_in > self.engine
        )

    def rounds_like(self, result: CaseResult) -> bool:
        """Whether both are from machines that round alike, whatever shares a batch."""
        return bool(
            result.computation and self.rounding and result.computation.rounding == self.rounding
        )

    def with_files(self, files: FileHashes, file_set: str) -> BaselineEntry:
        fingerprint = structs.replace(self.fingerprint, files=files)
        return structs.replace(self, fingerprint=fingerprint, file_set=file_set)


Pair = tuple[BaselineEntry, CaseResult]


def spending(result: CaseResult) -> tuple[int | None, float | None]:
    """The tokens and dollars of one answer. Further samples count in the result's own figures."""
    usage, draws = result.usage, 1 + len(result.confirmations)
    tokens = round((usage.input_tokens + usage.output_tokens) / draws) if usage else None
    return tokens, None if result.cost is None else round(result.cost / draws, 9)


class SavedMetric(Struct, frozen=True, omit_defaults=True):
    suite: str
    name: str
    model: str
    better: Better
    value: float | None
    limits: dict[str, float] = {}
    """Its `min`, `max` and `max_drop`, so that the gate can tell when one is changed."""

    @classmethod
    def of(cls, figure: MetricValue) -> SavedMetric:
        value = None if figure.value is None else round(figure.value, SCORE_DIGITS)
        return cls(*figure.key, figure.goal.better, value, figure.goal.limits)

    @property
    def key(self) -> Key:
        return (self.suite, self.name, self.model)


class Baseline(Struct, frozen=True, omit_defaults=True):
    schema: str
    local_models: list[str]
    """The GGUF models and stand-ins that ran."""
    cases: list[BaselineEntry]
    metrics: list[SavedMetric] = []
    """Of the suites that were run whole."""
    file_sets: dict[str, dict[str, str]] = {}
    """On disk only: the hashes of files by their paths, once for all the cases that share them."""

    @classmethod
    def of(cls, run: Run) -> Baseline:
        entries = [BaselineEntry.of(result) for result in run.results if result.checked]
        whole = [SavedMetric.of(figure) for figure in run.info.metrics if not figure.partial]
        return cls(
            BASELINE_SCHEMA,
            run.info.local_models,
            sorted(entries, key=lambda entry: entry.key),
            sorted(whole, key=lambda figure: figure.key),
        )

    def packed(self) -> Baseline:
        """The form to store. A folder of prompts would otherwise be listed again for every case."""
        lists = dict.fromkeys(entry.fingerprint.files for entry in self.cases)
        names: dict[FileHashes, str] = {}
        taken: set[str] = set()
        for files in filter(None, lists):
            # By the paths alone where that will do, so that an edit changes no case's entry.
            name = short_digest([path for path, _ in files])
            taken.add(names.setdefault(files, short_digest(files) if name in taken else name))
        cases = [e.with_files((), names.get(e.fingerprint.files, "")) for e in self.cases]
        file_sets = {name: dict(files) for files, name in names.items()}
        return structs.replace(self, cases=cases, file_sets=file_sets)

    def unpacked(self) -> Baseline:
        sets = {name: tuple(files.items()) for name, files in self.file_sets.items()}
        cases = [e.with_files(sets.get(e.file_set, ()), "") for e in self.cases]
        return structs.replace(self, cases=cases, file_sets={})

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
