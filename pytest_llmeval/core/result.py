"""The result of a check, and of a case. `results.jsonl` holds these."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct

from pytest_llmeval.core.reply import Computation, FileHashes, ModelCall, Passage, Step, Usage
from pytest_llmeval.core.request import Message, ToolCall
from pytest_llmeval.core.stops import STOP, stop_note
from pytest_llmeval.errors import CheckError
from pytest_llmeval.system.serial import to_json

ROUTING_CHECKS = ("route", "answered_by")

Status = Literal["passed", "failed", "error", "skipped"]
Key = tuple[str, str, str]
"""Suite, id and model."""

Preference = Literal["win", "tie", "loss"]

KNOWLEDGE_TAG = "knowledge"
FOR_REVIEW = "it has no check, so its answer is only for review"
"""The `skip` of a case with `review: true`."""


class CheckResult(Struct, frozen=True, omit_defaults=True, gc=False):
    """What came of one check.

    Example: `missed = [check.label for check in result.checks if not check.passed]`
    """

    name: str
    """The case key that asked for the check, such as `must`."""
    passed: bool
    score: float
    detail: str = ""
    subject: str = ""
    """Tells apart the checks of one name, and is the same in every run."""
    weight: float = 1.0
    hard: bool = False
    """A hard fail: it has no weight, and a hit decides the case."""
    tag: str | None = None
    turn: int | None = None
    """The user turn that it checked, from 1, if it was not about the whole conversation."""
    dimension: str | None = None
    """What it is evidence of, such as `tool_choice`."""
    parts: tuple[CheckResult, ...] = ()
    """A rubric's criteria, or its tracks and their dimensions. One that did not apply weighs 0."""
    quotes: tuple[str, ...] = ()
    """Parts of the answer that are at fault, word for word."""
    preference: Preference | None = None
    """For `no_worse_than`: how the answer fared against the other."""
    calls: tuple[int, ...] = ()
    """The tool calls that are at fault, by their places from 0 among those of all turns."""

    @property
    def leaves(self) -> list[CheckResult]:
        return [leaf for part in self.parts for leaf in part.leaves] or [self]

    @property
    def kind(self) -> str:
        return self.dimension or (self.subject if self.name == "metric" else self.name)

    @property
    def label(self) -> str:
        label = f"{self.name} {self.subject}".rstrip()
        return f"turn {self.turn} {label}" if self.turn else label


class NotRun(Struct, frozen=True):
    """A check that was left out, and why.

    Example: `left_out = [f"{each.check}: {each.why}" for each in result.not_run]`
    """

    check: str
    why: str


def reaches(score: float, threshold: float) -> bool:
    """`score >= threshold`, forgiving the rounding in a sum such as 0.1 + 0.7."""
    return score >= threshold - 1e-9


def weighted_mean(checks: Sequence[CheckResult]) -> float | None:
    total = weight = 0.0
    for check in checks:
        total, weight = total + check.score * check.weight, weight + check.weight
    return total / weight if weight else None


def blended(
    ruled: Sequence[CheckResult], judged: Sequence[CheckResult], share: float | None
) -> float | None:
    """The weighted mean, of which `share` is the judge's if that is set."""
    if share is not None:
        rules, judge = weighted_mean(ruled), weighted_mean(judged)
        if rules is not None and judge is not None:
            return (1 - share) * rules + share * judge
    return weighted_mean([*ruled, *judged])


class TracedTurn(Struct, frozen=True, omit_defaults=True):
    """One user turn of a trace, and what the agent did about it.

    Example: `slowest = max(turn.latency_ms for turn in result.trace.turns)`
    """

    prompt: str
    tool_calls: tuple[ToolCall, ...]
    answer: str
    latency_ms: float
    stop_reason: str = STOP


class Trace(Struct, frozen=True):
    """What an agent did, for each thing that the user said. After an error, as far as it got.

    Example: `names = [call.name for call in result.trace.tool_calls]`
    """

    turns: list[TracedTurn]
    turn_count: int
    """How often the model spoke."""

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [call for turn in self.turns for call in turn.tool_calls]


class FileShown(Struct, frozen=True, omit_defaults=True):
    """A file that a program wrote. Only as much of it is kept as a reader needs.

    Example: `sizes = {file.path: file.size for file in result.files}`
    """

    path: str
    size: int
    sha256: str = ""
    text: str | None = None
    image: str | None = None
    """A small one, as a `data:` URL."""
    note: str | None = None
    """What is not kept of it."""


class Sample(Struct, frozen=True, omit_defaults=True):
    """One of a case's repeats.

    Example: `outputs = {sample.output for sample in result.samples}`
    """

    output: str
    passed: bool
    score: float
    earlier: tuple[str, ...] = ()
    """The answers to the turns before the last."""
    stop_reason: str = STOP


class Prediction(Struct, frozen=True, omit_defaults=True, gc=False):
    """The label that a case expects, and the one that an answer gave. Both are in lower case.

    Example: `wrong = [p for p in result.predictions if p.given != p.expected]`
    """

    expected: str
    given: str
    """Empty if the answer has none."""
    field: str | None = None
    """The field of a JSON answer that holds it. `None` is the whole answer."""


class CallHashes(Struct, frozen=True, omit_defaults=True, gc=False):
    """One of an application's model calls, as a baseline keeps it: names, and hashes of texts."""

    model: str
    served_by: str = ""
    """The model that answered, if that has another name."""
    system: str = ""
    params: str = ""
    tools: tuple[tuple[str, str, str], ...] = ()
    """The name, description and parameters of each tool that no earlier call offered."""
    messages: str = ""
    reply: str = ""
    called: tuple[str, ...] = ()
    """The names of the tools that the reply called."""


class Fingerprint(Struct, frozen=True, omit_defaults=True, gc=False):
    """Hashes of what shapes a result, so that a later run can say which of them changed.

    Example: `same_prompt = result.fingerprint.prompt == other.fingerprint.prompt`
    """

    prompt: str = ""
    system: str = ""
    params: str = ""
    checks: str = ""
    model: str = ""
    scoring: str = ""
    routing: str = ""
    inputs: str = ""
    files: FileHashes = ()
    written: str = ""
    """`prompt`, `system` and `params` as the case has them, if a variant made others of them."""
    retrieved: str = ""
    """The passages that an application found. Those of `rag` are part of `model`."""
    calls: tuple[CallHashes, ...] = ()
    """The application's model calls, but for those that failed."""

    @property
    def content(self) -> tuple[str, str]:
        """The hashes of the case's own prompt, and of all else that it asks and checks."""
        prompt, system, params = self.written.split() or (self.prompt, self.system, self.params)
        return prompt, system + params + self.checks


class CaseResult(Struct, kw_only=True, omit_defaults=True):
    """What came of one case on one model. It is one line of `results.jsonl`.

    Example::

        def pytest_llmeval_case_result(result: CaseResult) -> None:
            print(result.id, result.status, result.score)
    """

    suite: str
    id: str
    model: str
    status: Status
    score: float | None
    """`None` for a case that was skipped or ended in an error."""
    output: str
    checks: list[CheckResult]
    cached: bool
    answered_model: str | None

    file: str = ""
    line: int = 0
    listed_in: str = ""
    nodeid: str = ""
    messages: tuple[Message, ...] = ()
    varied_prompt: str | None = None
    """The first prompt as it was sent, if a named model's `prompt` made another of it."""
    targets: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    category: str | None = None
    difficulty: str | None = None
    metadata: dict[str, Any] = {}
    min_score: float | None = None
    min_passes: int | None = None
    samples: tuple[Sample, ...] = ()

    stop_reason: str | None = None
    latency_ms: float | None = None
    """What the answer took to make, even if this run had it from a cache."""
    lookup_ms: float | None = None
    """What it took to find, if it was from a cache."""
    usage: Usage | None = None
    cost: float | None = None
    """Dollars that the answer took to make, or `None` if unknown."""
    spent: float | None = None
    """The part of `cost` that this run paid."""
    confidence: float | None = None
    answered_by: str | None = None
    route: str | None = None
    why: str | None = None
    escalation_wanted: str | None = None
    steps: tuple[Step, ...] = ()
    judging: tuple[Step, ...] = ()
    trace: Trace | None = None
    calls_known: bool = False
    """Whether its tool calls were seen or reported, so that no `trace` means that none was made."""
    model_calls: tuple[ModelCall, ...] = ()
    """The calls that the application was seen to make, in order."""
    replayed_calls: int = 0
    """How many calls were answered from recordings: the application's, an API's or a judge's."""
    files: tuple[FileShown, ...] = ()
    more_files: bool = False
    retrieved: tuple[Passage, ...] = ()
    not_run: tuple[NotRun, ...] = ()
    measures: dict[str, tuple[float, ...]] = {}
    """For each of the suite's metrics, a value for each reply that has one."""
    device: str | None = None
    greedy: bool = False
    fingerprint: Fingerprint = Fingerprint()

    error: str | None = None
    error_type: str | None = None
    """The name of the exception's class."""
    fatal: bool = False
    """The error stopped the run."""
    skip: str | None = None
    xfail: str | None = None
    """The reason, when the case is marked xfail for this model."""
    xfail_strict: bool = False
    context: tuple[Passage, ...] = ()
    """The case's own passages, as against those `retrieved`."""
    predictions: tuple[Prediction, ...] = ()
    """For the suite's classification metrics: one for each field and sample."""
    metric_checks: tuple[CheckResult, ...] = ()
    """How it fared by each suite metric that judges single cases. These never change `status`."""
    plain_version: bool = False
    """Its answer is cached under a `version` that its owner has to change by hand."""
    confirmations: tuple[Sample, ...] = ()
    """What the `confirm` gate drew after this result. The rest describes the first sample alone."""
    flaky: bool = False
    """The last of those was as good as the baseline."""
    goal: str | None = None
    """What a simulated user wanted."""
    goal_met: bool | None = None
    """Whether it ended the conversation itself, as against running out of turns."""
    description: str | None = None
    computation: Computation | None = None
    given: bool = False
    """A Python test gave the answer to `llmeval.check`, so `model` is only where it is filed."""

    @classmethod
    def unanswered(cls, key: Key, status: Status, **fields: Any) -> CaseResult:
        suite, case_id, model = key
        return cls(
            suite=suite,
            id=case_id,
            model=model,
            status=status,
            score=None,
            output="",
            checks=[],
            cached=False,
            answered_model=None,
            **fields,
        )

    def row(self) -> bytes:
        """Its JSON, with what follows from its checks."""
        derived = {
            "dimensions": self.dimensions,
            "tracks": self.tracks,
            "evidence": self.evidence,
            "failure_tags": self.failure_tags,
        }
        return to_json(self)[:-1] + b"," + to_json(derived)[1:]

    @property
    def key(self) -> Key:
        return (self.suite, self.id, self.model)

    @property
    def dimensions(self) -> dict[str, float]:
        """The weighted mean score of each dimension, other kind of check, and criterion."""
        kinds: dict[str, list[CheckResult]] = {}
        for part in self._checks_and_leaves():
            if part.weight:
                kinds.setdefault(part.kind, []).append(part)
        # A track's dimension has its checks in it already.
        for track in self._tracks():
            kinds |= {part.name: [part] for part in track.parts if part.weight}
        return {kind: weighted_mean(own) or 0.0 for kind, own in kinds.items()}

    @property
    def tracks(self) -> dict[str, float]:
        return {track.name: track.score for track in self._tracks()}

    @property
    def evidence(self) -> dict[str, list[str]]:
        """What was seen for each of `dimensions`, and for a hard fail that hit."""
        seen: dict[str, list[str]] = {}
        for part in self._checks_and_leaves():
            if part.detail and (part.weight or not part.passed):
                turn = f"turn {part.turn}: " if part.turn else ""
                seen.setdefault(part.kind, []).append(turn + part.detail)
        return seen

    @property
    def failure_tags(self) -> list[str]:
        """Why it failed: the `tag`, or else the dimension or name, of each check that did."""
        if self.status != "failed":
            return ["error"] if self.status == "error" else []
        failed = []
        for check in self.checks:
            if not check.passed:
                failed += [leaf for leaf in check.leaves if not leaf.passed] or [check]
        return list(dict.fromkeys(part.tag or part.kind for part in failed))

    def _checks_and_leaves(self) -> Iterator[CheckResult]:
        for check in self.checks:
            yield check
            if check.parts:
                yield from check.leaves

    def _tracks(self) -> list[CheckResult]:
        return [part for check in self.checks for part in check.parts if part.parts]

    @property
    def collected_file(self) -> str:
        return self.listed_in or self.file

    @property
    def replies(self) -> list[str]:
        """All that the model said to the user: each sample, or each turn."""
        if self.samples:
            return [text for sample in self.samples for text in (*sample.earlier, sample.output)]
        return [turn.answer for turn in self.trace.turns] if self.trace else [self.output]

    @property
    def stop_notes(self) -> list[str]:
        """Each way in which an answer, in any turn or sample, did not end as usual."""
        turns = self.trace.turns if self.trace else ()
        reasons = (self.stop_reason, *(t.stop_reason for t in turns))
        notes = map(stop_note, (*reasons, *(sample.stop_reason for sample in self.samples)))
        return list(dict.fromkeys(filter(None, notes)))

    @property
    def unseen_by_judge(self) -> list[str]:
        return list(dict.fromkeys(path for step in self.judging for path in step.unseen))

    @property
    def checked(self) -> bool:
        return self.status in ("passed", "failed")

    @property
    def missed(self) -> bool:
        """It passed its own checks, and a suite metric counts it as wrong."""
        return self.status == "passed" and not all(check.passed for check in self.metric_checks)

    @property
    def scored_by_metrics(self) -> bool:
        """None of its checks has a weight, so its `score` is the mean of its `metric_checks`."""
        has_weight = any(check.weight for check in self.checks)
        return self.status == "passed" and bool(self.metric_checks) and not has_weight

    @property
    def check_score(self) -> float | None:
        """Its score by its own checks. The gate uses this: a metric has limits of its own."""
        return 1.0 if self.scored_by_metrics else self.score

    @property
    def hard_failed(self) -> bool:
        return any(check.hard and not check.passed for check in self.checks)

    @property
    def passes(self) -> int:
        return sum(sample.passed for sample in self.samples)

    @property
    def prompt(self) -> str:
        return next((m.content for m in reversed(self.messages) if m.role == "user"), "")


def unit_score(value: Any, source: str) -> float:
    """A plain float within [0, 1]. What is no number at all is an error, never a score."""
    try:
        number = math.nan if isinstance(value, str) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise CheckError(f'"{source}" gave {value!r}, not a number from 0 to 1')
    return min(1.0, max(0.0, number))
