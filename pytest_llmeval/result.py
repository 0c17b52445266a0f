"""What came of a check, a case and a run. These are also the formats of a run's files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct, field

from pytest_llmeval.exchange import Message, Passage, Step, ToolCall, Usage

Status = Literal["passed", "failed", "error", "skipped"]
Key = tuple[str, str, str]
"""Suite, id and model."""

Better = Literal["higher", "lower"]

KNOWLEDGE_TAG = "knowledge"
RUN_SCHEMA = "llmeval.run.v1"
ROUTING_CHECKS = ("route", "answered_by")


class CheckResult(Struct, frozen=True, omit_defaults=True):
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

    @property
    def leaves(self) -> list[CheckResult]:
        return [leaf for part in self.parts for leaf in part.leaves] or [self]

    @property
    def kind(self) -> str:
        return self.dimension or (self.subject if self.name == "metric" else self.name)

    @property
    def label(self) -> str:
        return f"{f'turn {self.turn} ' if self.turn else ''}{self.name} {self.subject}".rstrip()


class NotRun(Struct, frozen=True):
    check: str
    why: str


class TracedTurn(Struct, frozen=True):
    prompt: str
    tool_calls: tuple[ToolCall, ...]
    answer: str
    latency_ms: float


class Trace(Struct, frozen=True):
    """What an agent did, for each thing that the user said. After an error, as far as it got."""

    turns: list[TracedTurn]
    turn_count: int
    """How often the model spoke."""

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [call for turn in self.turns for call in turn.tool_calls]


class FileShown(Struct, frozen=True, omit_defaults=True):
    """A file that a program wrote. Only as much of it is kept as a reader needs."""

    path: str
    size: int
    sha256: str = ""
    text: str | None = None
    image: str | None = None
    """A small one, as a `data:` URL."""
    note: str | None = None
    """What is not kept of it."""


class Sample(Struct, frozen=True):
    """One of a case's repeats."""

    output: str
    passed: bool
    score: float


class Fingerprint(Struct, frozen=True, omit_defaults=True):
    """Hashes of what shapes a result, so that a later run can say which of them changed."""

    prompt: str = ""
    system: str = ""
    params: str = ""
    checks: str = ""
    model: str = ""
    scoring: str = ""
    routing: str = ""


class CaseResult(Struct, kw_only=True, omit_defaults=True):
    """One line of `results.jsonl`."""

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

    # These four follow from `status` and `checks`. With a lambda, they are written even if empty.
    dimensions: dict[str, float] = field(default_factory=lambda: {})
    """The weighted mean score of each dimension, other kind of check, and criterion."""
    tracks: dict[str, float] = field(default_factory=lambda: {})
    evidence: dict[str, list[str]] = field(default_factory=lambda: {})
    """What was seen for each of `dimensions`, and for a hard fail that hit."""
    failure_tags: list[str] = field(default_factory=lambda: [])
    """Why it failed: the `tag`, or else the dimension or name, of each check that did."""

    file: str = ""
    line: int = 0
    listed_in: str = ""
    nodeid: str = ""
    messages: tuple[Message, ...] = ()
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
    fatal: bool = False
    """The error stopped the run."""
    skip: str | None = None
    xfail: str | None = None
    """The reason, when the case is marked xfail for this model."""
    xfail_strict: bool = False

    def __post_init__(self) -> None:
        tracks = [part for check in self.checks for part in check.parts if part.parts]
        self.tracks = {track.name: track.score for track in tracks}
        self.dimensions, self.evidence = _dimensions(self.checks, tracks), _evidence(self.checks)
        self.failure_tags = _failure_tags(self.status, self.checks)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("status", "checks"):
            self.__post_init__()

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

    @property
    def key(self) -> Key:
        return (self.suite, self.id, self.model)

    @property
    def collected_file(self) -> str:
        return self.listed_in or self.file

    @property
    def replies(self) -> list[str]:
        """All that the model said to the user: each sample, or each turn."""
        if self.samples:
            return [sample.output for sample in self.samples]
        return [turn.answer for turn in self.trace.turns] if self.trace else [self.output]

    @property
    def unseen_by_judge(self) -> list[str]:
        return list(dict.fromkeys(path for step in self.judging for path in step.unseen))

    @property
    def checked(self) -> bool:
        return self.status in ("passed", "failed")

    @property
    def hard_failed(self) -> bool:
        return any(check.hard and not check.passed for check in self.checks)

    @property
    def passes(self) -> int:
        return sum(sample.passed for sample in self.samples)

    @property
    def prompt(self) -> str:
        return next((m.content for m in reversed(self.messages) if m.role == "user"), "")


def _with_leaves(checks: Sequence[CheckResult]) -> Iterator[CheckResult]:
    for check in checks:
        yield from (check, *check.leaves) if check.parts else (check,)


def _dimensions(checks: Sequence[CheckResult], tracks: Sequence[CheckResult]) -> dict[str, float]:
    kinds: dict[str, list[CheckResult]] = {}
    for part in _with_leaves(checks):
        if part.weight:
            kinds.setdefault(part.kind, []).append(part)
    # A track's dimension has its checks in it already.
    kinds |= {part.name: [part] for track in tracks for part in track.parts if part.weight}
    return {kind: weighted_mean(own) or 0.0 for kind, own in kinds.items()}


def _evidence(checks: Sequence[CheckResult]) -> dict[str, list[str]]:
    seen: dict[str, list[str]] = {}
    for part in _with_leaves(checks):
        if part.detail and (part.weight or not part.passed):
            turn = f"turn {part.turn}: " if part.turn else ""
            seen.setdefault(part.kind, []).append(turn + part.detail)
    return seen


def _failure_tags(status: Status, checks: Sequence[CheckResult]) -> list[str]:
    if status != "failed":
        return ["error"] if status == "error" else []
    failed = [
        part
        for check in checks
        if not check.passed
        for part in [leaf for leaf in check.leaves if not leaf.passed] or [check]
    ]
    return list(dict.fromkeys(part.tag or part.kind for part in failed))


class StandIn(Struct, frozen=True):
    name: str
    wanted: str
    why: str

    def __str__(self) -> str:
        return f"STAND-IN: {self.name} answers in place of {self.wanted} ({self.why})"


class Shard(Struct, frozen=True):
    index: int
    """From 1."""
    count: int
    of: str
    """A hash of all the cases that were shared out."""


class Goal(Struct, frozen=True, omit_defaults=True):
    """A metric that a suite asks for, and its limits."""

    suite: str
    name: str
    better: Better
    file: str
    line: int
    min: float | None = None
    max: float | None = None


class Figure(Struct, frozen=True, omit_defaults=True):
    """What one model came to on one of a suite's metrics."""

    goal: Goal
    model: str
    value: float | None
    """`None` where it is not available."""
    count: int
    """The replies or questions that it rests on."""
    partial: bool = False
    """Some of the suite's cases were not answered, so that no limit applies."""

    @property
    def key(self) -> Key:
        return (self.goal.suite, self.goal.name, self.model)

    @property
    def limited(self) -> bool:
        return self.goal.min is not None or self.goal.max is not None

    @property
    def breach(self) -> str | None:
        if self.partial or not self.limited:
            return None
        if self.value is None:
            return "is not available, and has a limit"
        if self.goal.min is not None and not reaches(self.value, self.goal.min):
            return f"is {self.value:g}, below its limit of {self.goal.min:g}"
        if self.goal.max is not None and not reaches(self.goal.max, self.value):
            return f"is {self.value:g}, above its limit of {self.goal.max:g}"
        return None


class RunInfo(Struct, kw_only=True):
    """`run.json`."""

    schema: str = RUN_SCHEMA
    run_id: str
    started: str
    finished: str | None = None
    completed: bool = False
    """Whether every selected case reported. False while the run goes on, and after a kill."""
    stopped_by: str | None = None
    selected: int = 0
    counts: dict[str, int] = {}
    models: dict[str, str] = {}
    """The spec of each model, by its name."""
    overridden: bool = False
    """Whether a `llmeval_model` fixture of the project's own took the place of the settings."""
    weights: dict[str, str] = {}
    """The SHA-256 of each model file or checkpoint, by its spec."""
    stand_ins: list[StandIn] = []
    device: str | None = None
    commit: str | None = None
    versions: dict[str, str] = {}
    settings: dict[str, Any] = {}
    paths: list[str] = []
    options: list[str] = []
    """With `paths`, the arguments of pytest that would run the same models again."""
    shard: Shard | None = None
    goals: list[Goal] = []
    metrics: list[Figure] = []
    files: list[str] = []
    """The case files that were read."""
    searched: list[str] = []
    """The folders that were searched for them."""
    unselected: list[tuple[str, str]] = []
    """Suite and id of the cases in those files that have no result, as after `-k`."""

    @property
    def local_models(self) -> list[str]:
        """The GGUF models that ran, and the stand-ins for those that could not."""
        presets = (spec for spec in self.weights if ":" not in spec)
        files = (spec.rpartition("/")[2] for spec in self.weights if spec.startswith("gguf:"))
        return sorted({*presets, *files, *(stand_in.name for stand_in in self.stand_ins)})


class Run(Struct):
    """A run with its results, in collection order."""

    info: RunInfo
    results: list[CaseResult]
    folder: str = ""

    @property
    def models(self) -> list[str]:
        return list(self.info.models)


def reaches(score: float, threshold: float) -> bool:
    """`score >= threshold`, forgiving the rounding in a sum such as 0.1 + 0.7."""
    return score >= threshold - 1e-9


def weighted_mean(checks: Sequence[CheckResult]) -> float | None:
    weight = sum(check.weight for check in checks)
    return sum(check.score * check.weight for check in checks) / weight if weight else None


def blended(
    ruled: Sequence[CheckResult], judged: Sequence[CheckResult], share: float | None
) -> float | None:
    """The weighted mean, of which `share` is the judge's if that is set."""
    if share is not None:
        rules, judge = weighted_mean(ruled), weighted_mean(judged)
        if rules is not None and judge is not None:
            return (1 - share) * rules + share * judge
    return weighted_mean([*ruled, *judged])
