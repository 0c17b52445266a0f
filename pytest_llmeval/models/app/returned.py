"""Makes a reply of what the user's code returned.

Only the user's own data is written out as an answer. A library's object is full of internals, such
as the system prompt, on which a check would pass. So its answer is read, or it is refused.
"""

import contextlib
import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import msgspec

from pytest_llmeval.core.reply import Reply
from pytest_llmeval.errors import ModelError
from pytest_llmeval.formats.agents import read_returned
from pytest_llmeval.formats.messages import FormatError
from pytest_llmeval.system.packages import is_library

_WHAT_TO_RETURN = "Return the answer itself: text, a Reply, or data of your own"


def as_reply(output: object, name: str) -> Reply:
    try:
        reply = _checked(output) if isinstance(output, Reply) else _reply_of(output)
    except FormatError as error:
        problem = f"messages or tool calls that cannot be read: {error}"
        raise ModelError(f"{name} returned {problem}") from None
    except (TypeError, RecursionError) as error:
        raise ModelError(f"{name} returned what cannot be written as JSON: {error}") from None
    except ValueError as problem:
        raise ModelError(f"{name} returned {problem}") from None
    return reply if reply.model else msgspec.structs.replace(reply, model=name)


def _checked(reply: Reply) -> Reply:
    """Nothing checks a Struct as it is made, and a numpy number would break the report."""
    try:
        return msgspec.convert(msgspec.to_builtins(reply, enc_hook=_plain_number), Reply)
    except (msgspec.ValidationError, TypeError) as error:
        raise ValueError(f"a malformed Reply: {error}") from None


def _reply_of(value: object) -> Reply:
    if isinstance(value, str):
        return Reply(str(value))
    if not isinstance(value, Mapping | list):
        if _is_a_librarys(value):
            return _reply_of_result(value)
        if _fields(value) is None:
            kinds = "a mapping, list, dataclass or pydantic model"
            raise ValueError(f"{value!r:.80}, not text or a Reply, nor {kinds}")
    foreign: list[object] = []
    data = _plain(value, foreign)
    if reply := read_returned(data):
        return reply
    if foreign:
        raise ValueError(f"data that holds {_described(foreign[0])}. {_WHAT_TO_RETURN}")
    return Reply(json.dumps(data, ensure_ascii=False))


def _reply_of_result(result: Any) -> Reply:
    """Read an SDK's response or message, or else take the output of a framework's run."""
    with contextlib.suppress(TypeError, RecursionError):
        if reply := read_returned(_plain(result, [])):
            return reply
    for name in ("final_output", "output"):
        if hasattr(result, name):
            return _reply_of(getattr(result, name))
    raise ValueError(f"{_described(result)}, in which no answer was found. {_WHAT_TO_RETURN}")


def _plain(value: Any, foreign: list[object]) -> object:
    """Give the value as JSON has it. The libraries' records in it are added to `foreign`."""
    if isinstance(value, Mapping):
        return _builtins({key: _plain(item, foreign) for key, item in value.items()})
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item, foreign) for item in value]
    fields = _fields(value)
    if fields is None:
        return _builtins(value)
    if _is_a_librarys(value):
        foreign.append(value)
    if not hasattr(value, "model_dump"):
        return _plain(fields, foreign)
    for item in fields.values():
        with contextlib.suppress(TypeError):  # pydantic knows more types than we do.
            _plain(item, foreign)
    try:
        return value.model_dump(mode="json")
    except Exception as error:
        raise TypeError(str(error)) from None


def _fields(value: Any) -> dict[str, object] | None:
    """The public fields of a dataclass, a `Struct` or a pydantic model, and `None` for the rest."""
    if isinstance(value, msgspec.Struct):
        found = {f.encode_name: getattr(value, f.name) for f in msgspec.structs.fields(value)}
    elif dataclasses.is_dataclass(value):
        found = {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
    elif hasattr(value, "model_dump"):
        found = getattr(value, "__dict__", {})
    else:
        return None
    return {name: item for name, item in found.items() if not name.startswith("_")}


def _is_a_librarys(value: object) -> bool:
    return is_library(type(value).__module__)


def _described(value: object) -> str:
    return f"{type(value).__module__.partition('.')[0]}'s {type(value).__name__}"


def _builtins(value: object) -> object:
    return msgspec.to_builtins(value, enc_hook=_of_numpy)


def _of_numpy(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else _plain_number(value)


def _plain_number(value: Any) -> object:
    with contextlib.suppress(AttributeError, ValueError):  # An array of several has no one item.
        return value.item()
    raise TypeError(
        f"it holds a value of the type {type(value).__name__}. Use text, numbers, lists and dicts"
    )
