"""The fields of a request or a response that differ from run to run, and mean the same.

Recordings leave them out, or number them. The keys here are those of all the formats.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from pytest_llmeval.core.masking import SECRET_NAME, SHORTEST_SECRET
from pytest_llmeval.formats.messages import Json
from pytest_llmeval.system.serial import to_json

_LABELS = ("user", "safety_identifier", "prompt_cache_key", "metadata")
"""They tell the provider who asks, and do not shape the answer."""
_TIMES = ("created", "created_at", "completed_at")
_NOISE = ("timings", "createTime")
_CALL_IDS = ("tool_call_id", "tool_use_id", "call_id")
_CONVERSATION = ("messages", "input", "contents", "prompt", "parameters", "input_schema")
_APPLICATION_DATA = ("args", "response", "input", "prompt")
"""An object under these keys is the application's, so an `id` in it is no message's or call's."""
_PROVIDERS_STATE = re.compile(rb'"object":"response"|ignature":|"encrypted_|__thought__')


def without_labels(request: Json) -> Json:
    return {name: value for name, value in request.items() if name not in _LABELS}


def without_times(response: Json) -> Json:
    """The SDKs insist on a time, so it becomes 0."""
    zeroed = {name: 0 for name in _TIMES if response.get(name)}
    return {name: value for name, value in response.items() if name not in _NOISE} | zeroed


def credentials_in(request: Any) -> Iterator[str]:
    """Find those that a provider is to use, as for an MCP server. They are beside the messages."""
    if isinstance(request, list):
        for item in request:
            yield from credentials_in(item)
    elif isinstance(request, dict):
        for name, item in request.items():
            if isinstance(item, str) and len(item) >= SHORTEST_SECRET and SECRET_NAME.search(name):
                yield item
            elif name not in _CONVERSATION:
                yield from credentials_in(item)


def number_ids(request: Json) -> None:
    """Number the ids of calls and messages, in place, and put parallel results in their order."""
    ids: list[str] = []
    for part in _parts(request):
        for name in _id_keys(part):
            # A server may give two calls the same id. A result then answers the later one.
            if part[name] not in ids or (name != "tool_call_id" and _is_call(part)):
                ids.append(part[name])
            part[name] = f"<id {len(ids) - ids[::-1].index(part[name])}>"
    for part in _parts(request):
        for listed in part.values():
            if isinstance(listed, list):
                rows = itertools.groupby(listed, lambda item: bool(_answered_call(item)))
                listed[:] = [item for _, row in rows for item in sorted(row, key=_answered_call)]


def random_ids(response: Json) -> list[str]:
    """The ids that may be renamed. A provider that keeps or signs a response needs them back."""
    if _PROVIDERS_STATE.search(to_json(response)):
        return []
    ids = [part["id"] for part in _parts(response) if "id" in _id_keys(part)]
    if isinstance(response.get("responseId"), str):
        ids.append(response["responseId"])
    return list(dict.fromkeys(ids))


def _parts(value: Any) -> Iterator[Json]:
    """Each object that belongs to the format, and not to the application."""
    if isinstance(value, list):
        for item in value:
            yield from _parts(item)
    elif isinstance(value, dict):
        yield value
        for name, item in value.items():
            if name != "tools" and not (name in _APPLICATION_DATA and isinstance(item, dict)):
                yield from _parts(item)


def _id_keys(part: Json) -> list[str]:
    """An `id` counts only where its call or message is there in full, and not kept elsewhere."""
    is_whole = _is_call(part) or "role" in part or "choices" in part
    names = [name for name in part if name in _CALL_IDS or (name == "id" and is_whole)]
    return [name for name in names if isinstance(part[name], str)]


def _is_call(part: Json) -> bool:
    return "name" in part or "function" in part


def _answered_call(item: Any) -> str:
    """The id of the call whose result this is, or nothing if it is no result."""
    if not isinstance(item, dict) or ("tool_call_id" not in item and _is_call(item)):
        return ""
    return next((str(item[name]) for name in _CALL_IDS if name in item), "")
