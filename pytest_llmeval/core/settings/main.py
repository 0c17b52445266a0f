"""The top level of the settings, and the tables `router` and `distill`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from pytest_llmeval.core.project import DEFAULT_PATHS
from pytest_llmeval.core.settings.models import LocalSettings, ModelSettings, listed
from pytest_llmeval.core.values import Count, Name, Share

GateMode = Literal["strict", "paired", "confirm"]
FailOn = Literal["worse", "checks_changed", "newly_xfailed"]


class RouteSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A route of your own, or changes to a built-in one."""

    examples: tuple[Name, ...] = ()
    """Prompts that belong on it. They add to those of a built-in route."""
    tier: Literal["local", "remote"] | None = None
    """Where it starts. A new route is local unless this says otherwise."""
    system: str | None = None
    """The system prompt for cases that have none."""
    max_tokens: Count | None = None
    """Longest local reply, for cases that set none."""
    json: bool | None = None
    """Whether a reply that is not JSON is escalated."""


class RouterSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The `router` model. A layer is `true`, `false`, or your own `python:MODULE:FUNCTION`."""

    local: Name | tuple[Name, ...] = "qwen2.5-3b"
    """The local model, or several, from the cheapest up."""
    remote: Name | tuple[Name, ...] = ()
    """The model to escalate to, or several, from the cheapest up."""
    min_confidence: Share = 0.0
    """Escalate a reply whose mean token probability is lower."""
    long_input_words: Count = 1200
    """An input of this many words goes straight to the remote model."""
    cache: bool | Name = True
    """Answers a request that is equivalent to an earlier one."""
    arithmetic: bool | Name = True
    """Works out plain sums."""
    classifier: bool | Name = True
    """Chooses the route."""
    handler: bool | Name = True
    """Gives the request its route's system prompt."""
    escalation: bool | Name = True
    """Decides whether a reply will do."""
    routes: dict[str, RouteSettings] = {}


class DistillSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """Defaults for `llmeval distill`."""

    student: Name | None = None
    """The model that runs the cases. By default, `model`."""
    teacher: Name | None = None
    """The model that rewrites the text."""
    judge: Name | None = None
    """The model that writes and scores rubrics. By default, the top-level `judge`."""
    out_dir: Name = ".llmeval/distill"
    """Where each skill gets its folder, unless `--out` names one."""
    target_score: Annotated[float, Meta(gt=0, le=1)] | bool = 0.70
    """Stop once a round scores this. `false` turns the rule off."""
    min_change: Share = 0.02
    """A change of score below this is no progress."""
    patience: Count = 3
    """Stop after this many such changes in a row."""
    max_rounds: Count = 10
    """Most rounds, counting the first, which runs the original text."""
    max_cost: Annotated[float, Meta(ge=0)] | None = None
    """Most dollars, over a run and its resumptions. By default, the top-level `max_cost`."""
    gate1_rank: Count = 6
    """A rewrite is first tried on the cases from this rank on, the best score being rank 1."""
    gate1_cases: Annotated[int, Meta(ge=0)] = 3
    """How many cases that is. 0 turns the trial off."""
    gate1_drop: Share = 0.10
    """The rewrite is dropped if their mean falls by more than this."""
    gate2_drop: Share = 0.10
    """The best text is restored if a round's mean falls by more than this."""
    batch_size: Annotated[int, Meta(ge=1, le=64)] = 5
    """Cases that run at a time."""
    holdout: Annotated[float, Meta(ge=0, lt=1)] = 0.3
    """Share of the cases that measure the gain, unless some are tagged `holdout`."""
    seed: int = 0
    """Decides which cases those are."""
    teacher_max_tokens: Count | None = None
    """Longest rewrite. By default, about twice the text, and at least 2,048."""


class JudgeWeights(Struct, frozen=True, forbid_unknown_fields=True):
    rules: Annotated[float, Meta(gt=0, le=1e6)]
    """The weight of all the checks that need no judge."""
    judge: Annotated[float, Meta(gt=0, le=1e6)]
    """The weight of all those that do."""


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """The settings of a project.

    Example: `seconds = source.settings.request_timeout`
    """

    model: Name | Annotated[tuple[Name, ...], Meta(min_length=1)] = "router"
    """The model to evaluate, or a list of them. `--llmeval-model` overrides it."""
    if_unavailable: Name | None = None
    """A model to stand in for a GGUF that cannot be fetched. Without it, that is an error."""
    paths: Name | tuple[Name, ...] = DEFAULT_PATHS
    """Folders that hold case files."""
    embedding_model: Name = "sentence-transformers/all-MiniLM-L6-v2"
    """The sentence-transformers model behind `similarity`: a hub name or a folder."""
    nli_model: Name | None = None
    """Another model than `entailment_model` for `agrees`: a hub name or a folder."""
    judge: Name | tuple[Name, ...] = ()
    """The model that scores rubrics, or several. `--llmeval-judge` overrides it."""
    judge_samples: Annotated[int, Meta(ge=1, le=25)] = 1
    """How often each judge is asked. With more than one verdict, the median counts."""
    judge_mode: Literal["capability-assisted", "rule-only"] = "capability-assisted"
    """`rule-only` runs with no judge. `--llmeval-judge-mode` overrides it."""
    judge_weights: Literal["hybrid"] | JudgeWeights | None = None
    """`{rules = 0.8, judge = 0.2}`, or `"hybrid"` for short. Unset, each check has its own."""
    persona_prompt: Name | None = None
    """Which of a persona's system prompts to use. `--llmeval-persona-prompt` overrides it."""
    perplexity_model: Name | None = None
    """The model that gives `mean_ppl` and `burstiness`. By default, the one that answered."""
    results_dir: Name = ".llmeval/runs"
    """Where each run makes its folder."""
    cache_dir: Name = ".llmeval/cache"
    """Where replies and embeddings are cached."""
    baselines_dir: Name = "baselines"
    """Where named baselines are kept."""
    gate: GateMode = "confirm"
    """`strict` and `paired` sample no failure again. `--llmeval-gate` overrides it."""
    max_score_drop: Share = 0.02
    """How far the mean score may fall below the baseline's, overall or in a suite."""
    max_pass_rate_drop: Share = 0.02
    """The same for the pass rate."""
    max_cost_increase: Annotated[float, Meta(ge=0)] | None = None
    """The share by which the cost, or else the tokens, may rise above the baseline's."""
    min_pass_rate: Share | None = None
    """A floor for each model's pass rate, xfailed cases included. It needs no baseline."""
    max_drift: Share = 0.05
    """Share of the compared cases that may drift before the gate fails."""
    timeout_ms: Annotated[float, Meta(gt=0, le=1e9)] = 300_000.0
    """How long an agent or your own code may take over a case that sets no `timeout_ms`."""
    max_turns: Count = 10
    """How often a model with scripted `tools` may speak for each user turn, if a case sets none."""
    max_concurrency: Count = 8
    """Most API calls at a time, over all workers. It also bounds how far they are made ahead."""
    request_timeout: Annotated[float, Meta(gt=0)] = 120.0
    """Seconds that one try at an API call may take."""
    max_retries: Annotated[int, Meta(ge=0, le=20)] = 3
    """Further tries after a timeout, a lost connection, a 429 or a 5xx."""
    max_retry_after: Annotated[float, Meta(ge=0)] = 30.0
    """Most seconds to wait between two tries, whatever `Retry-After` says."""
    api_max_tokens: Count = 1024
    """Longest API reply, for cases that set none."""
    cache_ttl: Annotated[float, Meta(ge=0)] = 86400.0
    """Seconds for which an API's reply is reused."""
    max_cost: Annotated[float, Meta(ge=0)] | None = None
    """Most dollars that a run may spend on APIs. `--llmeval-max-cost` overrides it."""
    capture: bool = True
    """Whether the model calls that your own code makes are observed."""
    calls: Literal["live", "record", "refresh", "replay"] = "live"
    """Whether model calls go out, or are recorded or replayed. `--llmeval-calls` overrides it."""
    recordings_dir: Name = "recordings"
    """Where recorded model calls are kept. Commit it."""
    recording_ignore: tuple[Name, ...] = ()
    """Regular expressions for text that does not count when requests are matched."""
    local: LocalSettings = LocalSettings()
    router: RouterSettings = RouterSettings()
    distill: DistillSettings = DistillSettings()
    models: dict[str, ModelSettings] = {}
    keep_warm: Annotated[float, Meta(ge=0, le=86400)] = 0.0
    """Seconds for which models stay loaded after a run. `--llmeval-keep-warm` overrides it."""
    judge_max_tokens: Count | None = None
    """Room for a judge that thinks. By default, 400 tokens, and 400 more for each criterion."""
    entailment_model: Name = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
    """The NLI model behind `correct` and `grounded`: a hub name or a folder."""
    allow_unisolated_code: bool = False
    """Lets `code_exec` run a model's code with your rights where bubblewrap does not work."""
    fail_on: tuple[FailOn, ...] = ()
    """Which of `checks_changed` and `newly_xfailed` also fail the gate. `worse` always does."""
    confirm_samples: Annotated[int, Meta(ge=1, le=100)] = 9
    """How many fresh samples must fail too, for the `confirm` gate to call a case regressed."""

    @property
    def model_specs(self) -> tuple[str, ...]:
        return listed(self.model)

    @property
    def judge_share(self) -> float | None:
        weights = JudgeWeights(0.8, 0.2) if self.judge_weights == "hybrid" else self.judge_weights
        if not isinstance(weights, JudgeWeights):
            return None
        return weights.judge / (weights.rules + weights.judge)

    def spec_of(self, name: str) -> str:
        return self.models[name].spec if name in self.models else name
