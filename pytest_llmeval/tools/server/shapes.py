"""What the API takes and gives. Its keys are camelCase, where the files' are snake_case."""

from typing import Any, Literal

from msgspec import Struct, structs
from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from pytest_llmeval.core.result import Status as CaseStatus

Status = Literal[
    "queued", "running", "finished", "failed-to-start", "interrupted", "cancelled", "unreadable"
]


class Shape(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class Problem(Shape):
    detail: str = Field(description="The cause.")


class RunRequest(Shape):
    model_config = ConfigDict(extra="forbid")

    suite: str = Field(description="The name of one of the project's suites.")
    case: str | None = Field(
        default=None, description="The id of one of its cases. By default, all."
    )
    model: str | None = Field(default=None, description="A model that the settings name.")


class RunSummary(Shape):
    run_id: str
    status: Status
    passed: bool | None = Field(
        default=None, description="Whether it finished with exit code 0. Null if that is not known."
    )
    exit_code: int | None = Field(
        default=None, description="pytest's, if the server started the run."
    )
    detail: str | None = Field(default=None, description="Why it did not finish.")
    suite: str | None = Field(default=None, description="Its suite, if it has only one.")
    suites: list[str] = Field(default=[], description="Those that it has results of.")
    case: str | None = Field(default=None, description="As asked for, if the server started it.")
    partial: bool = Field(default=False, description="Whether cases of its suites were left out.")
    models: list[str] = []
    stand_ins: list[str] = Field(
        default=[], description="Models that answered in place of another."
    )
    created: str = Field(default="", description="When it was asked for, or else when it started.")
    finished: str | None = None
    selected: int = Field(default=0, description="How many results a finished run has.")
    counts: dict[str, int] = Field(default={}, description="Results by status, so far.")
    can_cancel: bool = Field(
        default=False, description="Whether this server is to run it, or does."
    )
    report_path: str = Field(description="Where the HTML report is written, from the project.")
    report_url: str = Field(description="Where this server serves it.")
    has_report: bool = False
    verdict: str | None = Field(default=None, description='The title of its report: "Gate failed".')


class Result(Shape):
    """A line of results.jsonl, with all its other keys too."""

    model_config = ConfigDict(extra="allow")

    suite: str
    id: str
    model: str
    status: CaseStatus
    score: float | None
    output: str
    checks: list[dict[str, Any]]


class RunDetail(RunSummary):
    results: list[Result] = Field(default=[], description="While it runs, those that have ended.")
    metrics: list[dict[str, Any]] = []


class RunList(Shape):
    runs: list[RunSummary] = Field(description="The newest first.")
    total: int


class Diff(Shape):
    """The gate's regression.json, with all its other keys too."""

    model_config = ConfigDict(extra="allow")

    run_id: str
    baseline_run_id: str
    passed: bool
    reasons: list[str] = Field(description="Why the gate failed.")
    compared: int = Field(description="How many cases both runs have.")
    counts: dict[str, int] = Field(description="Cases by kind of change.")
    cases: list[dict[str, Any]] = Field(description="Each case that is not as it was.")


class ListedCase(Shape):
    suite: str
    id: str
    file: str
    line: int
    prompt: str
    tags: list[str]
    category: str | None
    difficulty: str | None
    own_model: bool = Field(description="Whether the project's own fixture gives its model.")


class CaseList(Shape):
    suites: list[str] = []
    models: list[str] = Field(default=[], description="Those that a request may name.")
    cases: list[ListedCase] = []
    problems: list[str] = Field(default=[], description="Why some cases may be missing.")


def camel(value: object) -> Any:
    """Rename our own fields to camelCase. The keys of a user's data, such as `metadata`, stay."""
    if isinstance(value, Struct):
        fields = structs.asdict(value).items()
        return {to_camel(name): camel(inner) for name, inner in fields}
    if isinstance(value, dict):
        return {key: camel(inner) for key, inner in value.items()}
    return [camel(inner) for inner in value] if isinstance(value, list | tuple) else value
