"""The tables `local` and `models.NAME`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from pytest_llmeval.core.values import Count, Name
from pytest_llmeval.errors import SettingsError


def listed(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value


class CommandSettings(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How to run a `command:` model."""

    args: tuple[str, ...] = ()
    """More arguments, after those of the spec."""
    model: Name | None = None
    """For `command:claude-code`: its `--model`."""
    env: dict[str, str] = {}
    """More variables. A secret is written `${VARIABLE}`, and read from the environment."""
    skill: Name | None = None
    """A folder with a `SKILL.md`. Each case gets a copy."""
    output: Literal["auto", "text", "stream-json"] = "auto"
    """What the program prints. With `auto`, it is a stream once a line is one of its events."""
    max_turns: Count = 20
    """How often the agent's model may speak for each user turn, if a case sets no limit."""
    max_output_bytes: Count = 32_000_000
    """A program that prints more is ended, and the case is an error."""
    max_files: Count = 100
    """Most written files that are looked at."""
    max_file_bytes: Count = 16_000_000
    """Most bytes that are read of them, all together."""


PromptFile = Annotated[dict[Literal["file"], Name], Meta(min_length=1)]
OneOrMore = Name | tuple[Name, ...]


class AgentRequest(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Where the POST's JSON holds each part. A dot nests, and `""` leaves the part out."""

    prompt: str = "message"
    """What the user says now."""
    session: str = "session_id"
    """A UUID that the turns of one conversation share."""
    messages: str = "messages"
    """The whole conversation as `{role, content}`, with the system prompt and the prompt."""
    history: str = ""
    """The same, without the system prompt and the prompt."""
    system: str = "system"
    """The system prompt, if the case has one."""
    params: str = "params"
    """The case's `params`, if it has any."""


class AgentFields(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Where a JSON reply or an event's data holds each part. The first that is there counts."""

    event: OneOrMore = ("type", "event")
    """An event's name, if its `event:` line gives no known one."""
    text: OneOrMore = (
        *("answer", "reply", "response", "output", "text", "content", "delta", "token"),
        *("message", "message.content", "delta.text"),
        *("choices.0.delta.content", "choices.0.message.content"),
    )
    """The answer, or a piece of it. With `"."`, the whole JSON reply is the answer."""
    tool_calls: OneOrMore = ("tool_calls", "message.tool_calls")
    """A list of calls, each with the five parts below."""
    id: OneOrMore = ("tool_call_id", "call_id", "tool_use_id", "id")
    """What ties a result to its call. Without it, the oldest open call of that name is meant."""
    name: OneOrMore = ("tool_name", "tool", "name", "function.name")
    """The tool."""
    arguments: OneOrMore = (
        "arguments",
        "args",
        "input",
        "parameters",
        "params",
        "function.arguments",
    )
    """An object, or one as JSON text."""
    result: OneOrMore = ("result", "results", "output", "content", "data")
    """What the tool returned."""
    error: OneOrMore = ("error.message", "error", "errors.0.message")
    """Why a tool failed, or the agent."""
    turns: OneOrMore = ("turns", "turn_count")
    """How often the agent's model spoke."""
    input_tokens: OneOrMore = ("usage.input_tokens", "usage.prompt_tokens")
    """Tokens read."""
    output_tokens: OneOrMore = ("usage.output_tokens", "usage.completion_tokens")
    """Tokens written."""
    status: OneOrMore = ("status", "status_code", "code", "errcode", "error_code")
    """One such as `cancelled`, `queued` or 500 makes the case an error. `[]` reads none."""
    stop_reason: OneOrMore = (
        *("finish_reason", "stop_reason", "done_reason"),
        *("choices.0.finish_reason", "delta.stop_reason"),
    )
    """Why the answer ended. One such as `abort` makes the case an error."""
    retrieved: OneOrMore = ("retrieved",)
    """A list of passages, best first. Each is text, or has the three parts below."""
    source: OneOrMore = ("source", "metadata.source", "url", "path", "doc_id", "id")
    """Where a passage is from."""
    passage: OneOrMore = ("text", "content", "page_content")
    """Its text."""
    similarity: OneOrMore = ("similarity", "score")
    """The retriever's score for it."""


class AgentEvents(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The names of a stream's events. Letter case, `_` and `-` do not count."""

    text: OneOrMore = ("text", "delta", "text_delta", "token", "chunk", "content", "message")
    """A piece of the answer. An event with no name is a `message`."""
    tool_call: OneOrMore = ("tool_call", "tool_use", "tool_start")
    """A tool is called."""
    tool_result: OneOrMore = ("tool_result", "tool_output", "tool_end")
    """A tool has returned."""
    tool_error: OneOrMore = ("tool_error",)
    """A tool has failed."""
    final: OneOrMore = ("final", "final_answer", "answer")
    """The whole answer, in place of the pieces."""
    done: OneOrMore = ("done", "end", "complete", "finish")
    """The end of the stream, as is the data `[DONE]`."""
    error: OneOrMore = ("error",)
    """The agent has failed."""
    ignore: OneOrMore = ()
    """Events to pass over, though `tool`, `error` or `fail` is in their names."""


class AgentSettings(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How to talk to an `agent:URL`."""

    headers: dict[str, str] = {}
    """Sent with each request. A secret is written `${VARIABLE}`, and read from the environment."""
    body: dict[str, Any] = {}
    """More fields for each request's JSON. Templates can use the case's `vars` and `metadata`."""
    max_reply_bytes: Count = 8_000_000
    """A longer reply or stream is an error."""
    request: AgentRequest = AgentRequest()
    fields: AgentFields = AgentFields()
    events: AgentEvents = AgentEvents()


class LocalSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """How GGUF and `transformers:` models run."""

    n_ctx: Count = 8192
    """Most tokens of one prompt and its reply. A model trained on fewer gets its own limit."""
    max_tokens: Count = 256
    """Longest reply, for cases that set none."""
    n_gpu_layers: Annotated[int, Meta(ge=-1)] = -1
    """Layers to put on the GPU; -1 is all. The variable `LOCAL_N_GPU_LAYERS` overrides it."""
    n_threads: Count | None = None
    """CPU threads. By default, the cores that the process may use, up to `OMP_NUM_THREADS`."""
    batch_size: Annotated[int, Meta(ge=1, le=64)] = 16
    """Most replies generated side by side."""
    reproducible: bool = True
    """Pad a GGUF model's batches where an answer would otherwise depend on its neighbours."""
    flash_attention: bool = False
    """Read a GGUF model's long prompts faster. It turns `reproducible` off."""


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """Dollars for a million tokens."""

    input: Annotated[float, Meta(ge=0)]
    """For the prompt."""
    output: Annotated[float, Meta(ge=0)]
    """For the reply."""


class RagSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """Adds the memories that are nearest to the prompt to the system prompt."""

    path: Name
    """A file or folder of memories: `.txt`, `.md`, or `.jsonl` with `text`."""
    top_k: Count = 3
    """How many to add."""
    heading: str = "Things that you remember:"
    """The line above them."""


class VersionFiles(Struct, frozen=True, forbid_unknown_fields=True):
    """Caches the replies of your own code or server, until one of these files changes.

    In place of the table, `version` may be a text that you change by hand.
    """

    files: Annotated[tuple[Name, ...], Meta(min_length=1)]
    """Files, folders or patterns such as `src/**/*.py`, from the folder of the settings."""


class ModelSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A model with a name of its own.

    Example: `url = source.options.base_url`
    """

    spec: Name
    """What it runs, such as `gguf:models/tuned.gguf`."""
    version: Name | VersionFiles | None = None
    """Caches replies of your own code or server: `{files = [...]}`, or text that you change."""
    base_url: Name | None = None
    """Another server that speaks the API. It is sent no key but that of `api_key_env`."""
    api_key_env: Name | None = None
    """The environment variable that holds the key."""
    max_concurrency: Count | None = None
    """For `python:` and `agent:`, the cases asked side by side. For an API, a limit of its own."""
    price: Price | None = None
    """`{input = 1.0, output = 5.0}`: dollars for a million tokens, in place of the list price."""
    lora: Name | None = None
    """For a GGUF model: a LoRA adapter, in GGUF form too."""
    base: Name | None = None
    """For a `transformers:` adapter: its base model, in place of the one that it names."""
    batch_size: Annotated[int, Meta(ge=1, le=64)] | None = None
    """For a GGUF or `transformers:` model: in place of `local.batch_size`."""
    vision: bool | None = None
    """Whether an API, as a judge, is sent images. By default, Anthropic's and OpenAI's own are."""
    rag: RagSettings | None = None
    agent: AgentSettings = AgentSettings()
    command: CommandSettings = CommandSettings()
    template_args: dict[str, Any] = {}
    """For a GGUF or `transformers:` model: more variables for its chat template."""
    extra_body: dict[str, Any] = {}
    """For an API: the provider's own fields, which are merged into each request's JSON."""
    requests_per_minute: Annotated[float, Meta(gt=0)] | None = None
    """For an API: the most tries that start in a minute, over all workers."""
    system: str | PromptFile | None = None
    """The system prompt, in place of the case's: a template, or `{file = PATH}`."""
    prompt: Name | PromptFile | None = None
    """A template around the case's `{{ prompt }}` and `vars`, or `{file = PATH}`."""
    params: dict[str, Any] = {}
    """How to generate, as in a case. Each one that is set here replaces the case's."""
    args: dict[str, Any] = {}
    """For a `python:` function: its keyword arguments."""
    upstream: Name | None = None
    """For `python:`: the model that answers its chat calls, in place of the provider."""


def refuse_own_system(models: Mapping[str, ModelSettings], name: str, role: str) -> None:
    """Raise for a variant in a role whose instructions its `system` would replace."""
    if name in models and models[name].system is not None:
        raise SettingsError(
            f'the {role} "{name}" sets "system", which would replace its instructions.'
            " Choose a model without it."
        )
