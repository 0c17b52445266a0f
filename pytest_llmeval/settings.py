"""The settings in `[tool.llmeval]` or `llmeval.toml`."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct, structs

from pytest_llmeval.errors import SettingsError, suggestion
from pytest_llmeval.project import DEFAULT_PATHS, Project

S = TypeVar("S", bound=Struct)
Count = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(ge=0, le=1)]
GateMode = Literal["strict", "paired"]
Name = Annotated[str, Meta(min_length=1)]


class LocalSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """How GGUF models run."""

    n_ctx: Count = 8192
    """Most tokens of one prompt and its reply. A model trained on fewer gets its own limit."""
    max_tokens: Count = 256
    """Longest reply, for cases that set none."""
    n_gpu_layers: Annotated[int, Meta(ge=-1)] = -1
    """Layers to put on the GPU; -1 is all. The variable `LOCAL_N_GPU_LAYERS` overrides it."""
    n_threads: Count | None = None
    """CPU threads. By default, the cores that the process may use."""
    batch_size: Annotated[int, Meta(ge=1, le=64)] = 16
    """Most replies generated side by side."""


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars for a million tokens."""

    input: Annotated[float, Meta(ge=0)]
    """For the prompt."""
    output: Annotated[float, Meta(ge=0)]
    """For the reply."""


class ModelSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A model with a name of its own."""

    spec: Name
    """What it runs, such as `gguf:models/tuned.gguf`."""
    version: Name | None = None
    """Caches the replies of your own code or server. Change it whenever they may change."""
    base_url: Name | None = None
    """Another server that speaks the API. It is sent no key but that of `api_key_env`."""
    api_key_env: Name | None = None
    """The environment variable that holds the key."""
    max_concurrency: Count | None = None
    """A limit of its own, in place of the one that all APIs share."""
    price: Price | None = None
    """`{input = 1.0, output = 5.0}`: dollars for a million tokens, in place of the list price."""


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
    """Most dollars that a run may spend. `--llmeval-max-cost` overrides it."""
    local: LocalSettings = LocalSettings()
    router: RouterSettings = RouterSettings()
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


def listed(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value


def overridden(table: S, changes: dict[str, Any], source: str) -> S:
    """A table of settings with some of its keys changed, validated like those in a file."""
    if problems := [problem for _, problem in _mistakes(type(table), changes, ())]:
        raise SettingsError(f"{source}: {' '.join(problems)}")
    return msgspec.convert(msgspec.to_builtins(table) | changes, type(table))


def load_settings(project: Project) -> Settings:
    """Validate a project's settings, and report every mistake with its line."""
    if mistakes := list(_mistakes(Settings, project.table, ())):
        assert project.file is not None
        lines = project.file.read_text("utf-8", errors="replace").splitlines()
        name = project.display(project.file)
        raise SettingsError(
            "\n".join(f"{name}:{_line_of(keys, lines)}: {problem}" for keys, problem in mistakes)
        )
    return _with_environment(msgspec.convert(project.table, Settings))


def _with_environment(settings: Settings) -> Settings:
    layers = os.environ.get("LOCAL_N_GPU_LAYERS", "").strip()
    if not layers:
        return settings
    if not re.fullmatch(r"-1|[0-9]{1,6}", layers):
        raise SettingsError(
            f'LOCAL_N_GPU_LAYERS is "{layers}". Give a number of layers, or -1 for all.'
        )
    local = structs.replace(settings.local, n_gpu_layers=int(layers))
    return structs.replace(settings, local=local)


def url_problem(url: object) -> str | None:
    """What is wrong with a server's URL, in words that do not quote it."""
    if isinstance(url, str) and re.search("[@?#]", url):
        return (
            "holds credentials or a query. Leave them out: put the key in an"
            " environment variable, and name that in api_key_env."
        )
    if isinstance(url, str) and re.fullmatch(r"[!-~]+", url):
        with contextlib.suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return None
    return "is not a URL. Write it like http://localhost:8080/v1."


def _variable_problem(name: object) -> str | None:
    # Keys such as Fireworks' fw_... are valid names too, but have a long run with digits in it.
    if (
        isinstance(name, str)
        and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)
        and all(len(part) < 20 or part.isalpha() for part in name.split("_"))
    ):
        return None
    return "must be the name of a variable, such as MY_API_KEY, and not the key itself."


# Checked even in a model that is not used, since run.json records all the settings.
_MAY_HOLD_SECRETS = {"base_url": url_problem, "api_key_env": _variable_problem}


def _mistakes(
    kind: Any, value: object, keys: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], str]]:
    """msgspec stops at the first mistake and suggests nothing, so tables are walked here."""
    dotted = ".".join(keys)
    if isinstance(value, dict) and get_origin(kind) is dict:
        for key, item in value.items():
            yield from _mistakes(get_args(kind)[1], item, (*keys, key))
    elif isinstance(value, dict) and isinstance(kind, type) and issubclass(kind, Struct):
        fields = {field.name: field for field in structs.fields(kind)}
        for key, item in value.items():
            if kind is ModelSettings and key in _MAY_HOLD_SECRETS:
                if problem := _MAY_HOLD_SECRETS[key](item):
                    yield (*keys, key), f'setting "{dotted}.{key}" {problem}'
            elif key in fields:
                yield from _mistakes(fields[key].type, item, (*keys, key))
            elif key == "tool" and not keys:
                yield (key,), "llmeval.toml has its settings at the top. Drop [tool.llmeval]."
            else:
                name = ".".join((*keys, key))
                yield (*keys, key), f'unknown setting "{name}". {suggestion(key, fields)}'
        for field in fields.values():
            if field.required and field.name not in value:
                yield keys, f'"{dotted}" needs the setting "{field.name}".'
    else:
        try:
            msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            problem = str(error).replace(" | null", "").replace("`object`", "a table")
            yield keys, f'setting "{dotted}" is {value!r}. {problem}.'


def _line_of(keys: Sequence[str], lines: Sequence[str]) -> int:
    """tomllib keeps no positions, so each key is looked for below the one before it."""
    at = next((n for n, line in enumerate(lines) if re.match(r"\s*\[+tool\.llmeval", line)), 0)
    for key in keys:
        pattern = re.compile(rf"""^[^#]*?(?<![\w-]){re.escape(key)}["']?\s*[=.\]]""")
        at = next((n for n in range(at, len(lines)) if pattern.match(lines[n])), at)
    return at + 1
