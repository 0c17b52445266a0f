"""A run as a whole, and its suites' metrics. `run.json` holds these."""

from typing import Any, Literal

from msgspec import Struct

from pytest_llmeval.core.result import CaseResult, Key, reaches

Better = Literal["higher", "lower"]

RUN_SCHEMA = "llmeval.run.v1"


class MetricSpec(Struct, frozen=True, omit_defaults=True):
    """A metric that a suite asks for, and its limits.

    Example: `floors = {spec.name: spec.min for spec in run.info.goals}`
    """

    suite: str
    name: str
    better: Better
    file: str
    line: int
    min: float | None = None
    max: float | None = None
    summary: Literal["built-in", "mean", "own"] = "built-in"
    """How the results become one value. Only `own` takes the project's code."""
    max_drop: float | None = None
    """How much worse than in the baseline it may be."""
    k: int | None = None
    """For a ranking metric: how many of the first passages count."""
    field: str | None = None
    """For a classification metric: the field of the `json` key that holds the label."""
    label: str | None = None
    """For `precision` and `recall`: the one label that they are of."""

    @property
    def limits(self) -> dict[str, float]:
        named = {"min": self.min, "max": self.max, "max_drop": self.max_drop}
        return {name: limit for name, limit in named.items() if limit is not None}

    @property
    def title(self) -> str:
        """Its name with its options, which tell it from others of that name in the suite."""
        options = {"k": self.k, "field": self.field, "label": self.label}
        given = ", ".join(f"{key}={value}" for key, value in options.items() if value is not None)
        return f"{self.name}({given})" if given else self.name


class MetricValue(Struct, frozen=True, omit_defaults=True):
    """What one model came to on one of a suite's metrics.

    Example: `values = {metric.goal.name: metric.value for metric in run.info.metrics}`
    """

    goal: MetricSpec
    model: str
    value: float | None
    """`None` where it is not available."""
    count: int
    """The replies or questions that it rests on."""
    partial: bool = False
    """Some of the suite's cases were not answered, so that no limit applies."""

    @property
    def key(self) -> Key:
        return (self.goal.suite, self.goal.title, self.model)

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


class StandIn(Struct, frozen=True):
    """A model that answered in place of one that could not be fetched.

    Example: `missing = [stand_in.wanted for stand_in in run.info.stand_ins]`
    """

    name: str
    wanted: str
    why: str

    def __str__(self) -> str:
        return f"STAND-IN: {self.name} answers in place of {self.wanted} ({self.why})"


class Shard(Struct, frozen=True):
    """Which part of a run this is.

    Example: `print(f"shard {run.info.shard.index} of {run.info.shard.count}")`
    """

    index: int
    """From 1."""
    count: int
    of: str
    """A hash of all the cases that were shared out."""


class RunInfo(Struct, kw_only=True):
    """All that is known of a run apart from its results. It is stored as `run.json`.

    Example: `print(run.info.run_id, run.info.commit, run.info.verdict)`
    """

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
    goals: list[MetricSpec] = []
    metrics: list[MetricValue] = []
    files: list[str] = []
    """The case files that were read."""
    searched: list[str] = []
    """The folders that were searched for them."""
    unselected: list[tuple[str, str]] = []
    """Suite and id of the cases in those files that have no result, as after `-k`."""
    saved_as: str | None = None
    """The baseline that the run was to be saved as, which accepts its failures."""
    failed_tests: list[str] = []
    """Tests that pytest failed, though no result of theirs fails the run."""
    xfailed_tests: list[str] = []
    """Tests whose results fail, but which a pytest mark expected to."""
    problems: list[str] = []
    """What fails the run and is no test's fault, such as a baseline that could not be saved."""
    passed: bool | None = None
    verdict: str | None = None
    """With `passed`, the title of the verdict when the run ended."""
    branch: str | None = None
    partial: bool = False
    """Whether the command line left out some of the project's cases."""
    whole_files: bool = False
    """Whether nothing on the command line could select among the cases of `files`."""
    left_out_files: list[str] = []
    """Case files that the command line left out."""
    dropped_files: list[str] = []
    """Case files that it asked for, and that pytest did not collect, as after `collect_ignore`."""
    dropped_cases: list[tuple[str, str]] = []
    """Suite and id of the cases that a hook took out, whatever else the command line selects."""
    unchecked: list[tuple[str, str, str, str, str]] = []
    """What each case with no checked result holds, so that a renamed one is still found."""
    unreached: list[tuple[str, str]] = []
    """Suite and id of the selected cases that the run stopped before."""

    @property
    def local_models(self) -> list[str]:
        """The GGUF models that ran, and the stand-ins for those that could not."""
        presets = (spec for spec in self.weights if ":" not in spec)
        files = (spec.rpartition("/")[2] for spec in self.weights if spec.startswith("gguf:"))
        return sorted({*presets, *files, *(stand_in.name for stand_in in self.stand_ins)})


class Run(Struct):
    """A run with its results, in collection order.

    Example::

        def pytest_llmeval_report(run: Run) -> None:
            print(sum(result.status == "passed" for result in run.results))
    """

    info: RunInfo
    results: list[CaseResult]
    folder: str = ""

    @property
    def models(self) -> list[str]:
        return list(self.info.models)
