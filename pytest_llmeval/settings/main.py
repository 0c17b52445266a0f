"""The top level of the settings."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct

from pytest_llmeval.project import DEFAULT_PATHS
from pytest_llmeval.settings.distill import DistillSettings
from pytest_llmeval.settings.models import LocalSettings, ModelSettings
from pytest_llmeval.settings.router import RouterSettings
from pytest_llmeval.settings.values import Count, Name, Share, listed

GateMode = Literal["strict", "paired"]


class JudgeWeights(Struct, frozen=True, forbid_unknown_fields=True):
    rules: Annotated[float, Meta(gt=0, le=1e6)]
    """The weight of all the checks that need no judge."""
    judge: Annotated[float, Meta(gt=0, le=1e6)]
    """The weight of all those that do."""


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    model: Name | Annotated[tuple[Name, ...], Meta(min_length=1)] = "router"
    """The model to evaluate, or a list of them. `--llmeval-model` overrides it."""
    if_unavailable: Name | None = None
    """A model to stand in for a GGUF that cannot be fetched. Without it, that is an error."""
    paths: Name | tuple[Name, ...] = DEFAULT_PATHS
    """Folders that hold case files."""
    embedding_model: Name = "sentence-transformers/all-MiniLM-L6-v2"
    """The sentence-transformers model behind `similarity`: a hub name or a folder."""
    nli_model: Name = "facebook/bart-large-mnli"
    """The model behind `agrees`: a hub name or a folder."""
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
    gate: GateMode = "strict"
    """`paired` suits sampled or remote models. `--llmeval-gate` overrides it."""
    max_score_drop: Share = 0.02
    """How far the mean score may fall below the baseline's, overall or in a suite."""
    max_pass_rate_drop: Share = 0.02
    """The same for the pass rate."""
    min_pass_rate: Share | None = None
    """A floor for each model's pass rate, xfailed cases included. It needs no baseline."""
    max_drift: Share = 0.05
    """Share of the compared cases that may drift before the strict gate fails."""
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
    local: LocalSettings = LocalSettings()
    router: RouterSettings = RouterSettings()
    distill: DistillSettings = DistillSettings()
    models: dict[str, ModelSettings] = {}

    @property
    def model_specs(self) -> tuple[str, ...]:
        return listed(self.model)

    @property
    def judge_share(self) -> float | None:
        weights = JudgeWeights(0.8, 0.2) if self.judge_weights == "hybrid" else self.judge_weights
        return (
            weights.judge / (weights.rules + weights.judge)
            if isinstance(weights, JudgeWeights)
            else None
        )

    def spec_of(self, name: str) -> str:
        return self.models[name].spec if name in self.models else name
