"""`upstream`: one of our models answers an application's chat calls, in place of the provider."""

import json
import os
from collections.abc import Sequence

from msgspec import Struct, structs

from pytest_llmeval.capture.guards import start_without_keys
from pytest_llmeval.core.model import CONVERSATION, ConversationState, timed_answer
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.reply import TOOL_USE, Reply, total_cost, total_usage
from pytest_llmeval.core.request import Request, ToolCall, ToolDefinition
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.models import ModelSettings
from pytest_llmeval.errors import FatalError, ModelError
from pytest_llmeval.formats.dialect import Asked
from pytest_llmeval.formats.messages import decoded
from pytest_llmeval.models.api.endpoint import PROVIDERS
from pytest_llmeval.system.serial import short_digest

_SHAPE_NO_ANSWER = ("spec", "api_key_env", "max_concurrency", "requests_per_minute", "price")


class UpstreamModel:
    def __init__(self, spec: str, source: ModelSource) -> None:
        self.name = _name_of(spec, source.settings)
        self._model = source.build(spec)
        self._is_api = source.settings.spec_of(spec).partition(":")[0] in PROVIDERS
        self._is_replayed = source.settings.calls == "replay"

    def prepare(self) -> None:
        """Let the application's SDK start with no key, and fetch the weights that will answer."""
        start_without_keys(os.environ)
        if self._is_replayed:
            return
        self._model.expect([])
        if self._model.stands_in:
            raise FatalError(
                f"the upstream {self.name} cannot be fetched. No stand-in takes its place, since"
                " the results would not show it."
            )

    def answer(self, asked: Asked, sample: int) -> Reply:
        left_out = list(asked.left_out)
        if any(m.images for m in asked.request.messages) and not self._model.supports_images:
            left_out.append("an image")
        if left_out:
            raise ModelError(
                f"the upstream {self.name} cannot answer a call that has {', '.join(left_out)}."
                " Without upstream, the call goes to its provider."
            )
        # A greedy model would work out the same reply for each of a case's samples.
        is_greedy = self._model.greedy and not self._model.varied(asked.request).params.temperature
        request = structs.replace(asked.request, sample=0 if is_greedy else sample)
        # The application's call stands alone, whatever the case's user said before.
        case = CONVERSATION.get() or ConversationState()
        outer = CONVERSATION.set(ConversationState(case.timeout_ms, sample=sample))
        try:
            replies = self._replies(request, asked.tool_choice)
        finally:
            CONVERSATION.reset(outer)
        if replies[-1].cut_by_default:  # The provider would have gone on.
            raise ModelError(
                f"the upstream {self.name} was cut off by a limit that the application did not"
                " set. Raise local.max_tokens, or api_max_tokens for an API."
            )
        return structs.replace(
            replies[-1],
            text=replies[-1].answer,
            model=replies[-1].model or self.name,
            usage=total_usage(reply.usage for reply in replies),
            cost=total_cost(reply.cost for reply in replies),
        )

    def _replies(self, request: Request, tool_choice: str) -> list[Reply]:
        """Ask until a reply has the form that the call demands. The last one is the answer."""
        if tool_choice not in ("auto", "required"):
            chosen = tuple(tool for tool in request.tools if tool.name == tool_choice)
            request = structs.replace(request, tools=chosen)
        must_call = tool_choice != "auto"
        if not request.tools or (self._is_api and not must_call):
            return [self._ask(request)]
        # A schema would keep a local model from calling any tool, so it is first asked without.
        free = _held_to(request, None)
        if must_call and len(request.tools) == 1:
            return self._forced_call(free)
        first = self._ask(free)
        if first.tool_calls:
            return [first]
        if must_call:
            return [first, *self._forced_call(free)]
        return [first, self._ask(request)] if request.json_schema else [first]

    def _forced_call(self, request: Request) -> list[Reply]:
        """Hold a model to a call, by one schema for the tool and another for its arguments."""
        replies, tool = [], request.tools[0]
        if len(request.tools) > 1:
            choosing = request.with_instruction("You must call a tool now. Name it.")
            replies.append(self._ask(_held_to(choosing, _choice_of(request.tools))))
            if replies[-1].tool_calls:
                return replies
            name = self._object_in(replies[-1]).get("tool")
            tool = next((tool for tool in request.tools if tool.name == name), tool)
        filling = request.with_instruction(f"Give the arguments for a call of {tool.name}.")
        reply = self._ask(_held_to(filling, tool.parameters))
        if not reply.tool_calls and not reply.cut_off:
            call = ToolCall(tool.name, self._object_in(reply))
            reply = structs.replace(reply, text="", tool_calls=(call,), stop_reason=TOOL_USE)
        return [*replies, reply]

    def _object_in(self, reply: Reply) -> dict[str, object]:
        found = decoded(reply.answer)
        if not isinstance(found, dict):
            raise ModelError(
                f"the upstream {self.name} had to call a tool, and said {reply.answer!r:.80}"
            )
        return found

    def _ask(self, request: Request) -> Reply:
        if request.json_schema and not self._is_api:  # A grammar shows it no description.
            request = request.with_instruction(f"Reply in JSON that fits {request.json_schema}")
        try:
            return timed_answer(self._model, request)
        except ModelError as error:
            raise ModelError(f"the upstream {self.name} failed: {error}") from error


def _held_to(request: Request, schema: str | None) -> Request:
    params = structs.replace(request.params, json_schema=schema)
    return structs.replace(request, params=params, json_schema=schema)


def _choice_of(tools: Sequence[ToolDefinition]) -> str:
    names = {"type": "string", "enum": [tool.name for tool in tools]}
    schema = {"type": "object", "properties": {"tool": names}, "required": ["tool"]}
    return json.dumps(schema | {"additionalProperties": False})


def _name_of(spec: str, settings: Settings) -> str:
    """Name an upstream so that recordings stop matching when a setting changes its answers."""
    options = settings.models.get(spec) or ModelSettings(spec)
    own = _changed(options, ModelSettings(""))
    own = {key: value for key, value in own.items() if key not in _SHAPE_NO_ANSWER}
    if options.spec.partition(":")[0] == "router":
        own |= _changed(settings.router, Settings().router)
    return f"{options.spec} ({short_digest(own)[:6]})" if own else options.spec


def _changed(settings: Struct, defaults: Struct) -> dict[str, object]:
    return {k: v for k, v in structs.asdict(settings).items() if v != getattr(defaults, k)}
