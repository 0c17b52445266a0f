"""Tells whether two requests are the same, and where they differ.

Some parts of a request change from run to run and mean the same: ids that were made up on the way,
and secrets. Each gets a numbered placeholder, in the request and in its response. On replay, the
response is filled in with the values of that run's request.
"""

import difflib
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pytest_llmeval.core.masking import SECRET_NAME, SHORTEST_SECRET, mask_secrets, secrets_in
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.system.serial import digest, short_digest, to_json

Placeholders = dict[str, str]
"""The placeholder of each value."""

_RANDOM_ID = re.compile(
    r"(?<![0-9A-Fa-f])[0-9a-f]{8}(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{24})(?![0-9A-Fa-f])"
)
"""A UUID, with or without its dashes."""
_JUDGES_MARK = re.compile(r"<<<END ([0-9a-f]{12})>>>")
"""A hash of what is judged, and so of the ids in it."""
_SECRET = re.compile(r"(<secret \d+>)")
_LABELS = ("user", "safety_identifier", "prompt_cache_key", "metadata")
"""They tell the provider who asks, and do not shape the answer."""
_NO_CREDENTIALS = ("messages", "input", "contents", "prompt", "parameters", "input_schema")
_SHORTEST_FILE = 2000
_BASE64 = re.compile(rf"(?<![A-Za-z0-9+/_=-])[A-Za-z0-9+/_=-]{{{_SHORTEST_FILE},}}")
_CALL_IDS = ("tool_call_id", "tool_use_id", "call_id")
_APPLICATION_DATA = ("args", "response", "input", "prompt", "tools")
"""An object under these keys is the application's, so an `id` in it is no message's or call's."""
_TIMES = ("created", "created_at", "completed_at")
_NOISE = ("timings", "createTime")
_PROVIDERS_STATE = re.compile(rb'"object":"response"|ignature":|"encrypted_|__thought__')
_PROVIDERS_ID = re.compile(r"((?:[a-z]+[-_])*)([A-Za-z0-9-]{8,64})")
_MOST_LINES, _WIDTH = 12, 110


def compiled(patterns: Sequence[str]) -> list[re.Pattern[str]]:
    try:
        return [re.compile(pattern) for pattern in patterns]
    except re.error as error:
        raise SettingsError(
            f'"recording_ignore" has {error.pattern!r}, which is no regular expression: {error}.'
        ) from None


def steady(text: str, ignore: Sequence[str]) -> str:
    """A text without what differs between two runs of the same request."""
    return _RANDOM_ID.sub("<uuid>", without_ignored(text, compiled(ignore)))


def steady_request(body: Any, ignore: Sequence[re.Pattern[str]]) -> tuple[Any, Placeholders]:
    """A request as it is recorded, with the placeholders that it got."""
    if isinstance(body, dict):
        body = {name: value for name, value in body.items() if name not in _LABELS}
    body = _mapped(body, _with_hashed_files)
    texts = "\n".join(_texts(body))
    secrets = _numbered("secret", [*secrets_in(texts), *_credentials(body)])
    body = without_ignored(replaced(body, secrets), ignore)
    body = _with_numbered_calls(body, [])
    texts = "\n".join(_texts(body))
    ids = _numbered("uuid", _RANDOM_ID.findall(texts))
    ids |= _numbered("mark", _JUDGES_MARK.findall(texts))
    return replaced(body, ids), secrets | ids


def steady_response(body: Any, placeholders: Placeholders, seed: str) -> tuple[Any, Placeholders]:
    """A response as it is recorded, with no time, secret or random id, and the ids that it got."""
    if isinstance(body, dict):
        times = {name: 0 for name in _TIMES if body.get(name)}
        body = {name: value for name, value in body.items() if name not in _NOISE} | times
    body = mask_secrets(replaced(body, placeholders))
    renamed: Placeholders = {}
    # A provider that keeps or signs a response must get its ids back as they were.
    if not _PROVIDERS_STATE.search(to_json(body)):
        for number, given in enumerate(dict.fromkeys(_ids_in(body))):
            if found := _PROVIDERS_ID.fullmatch(given):
                renamed[given] = found[1] + digest(seed, number)[: len(found[2])]
    return replaced(body, renamed), renamed


def replaced(value: Any, words: Mapping[str, str]) -> Any:
    """Replace words in each text of some JSON."""
    if not words:
        return value
    longest_first = sorted(words, key=len, reverse=True)

    def replace(text: str) -> str:
        for word in longest_first:
            text = text.replace(word, words[word])
        return text

    return _mapped(value, replace)


def without_ignored(value: Any, ignore: Sequence[re.Pattern[str]]) -> Any:
    def replace(text: str) -> str:
        for pattern in ignore:
            text = pattern.sub(lambda found: "<ignored>" if found[0] else "", text)
        return text

    return _mapped(value, replace) if ignore else value


def secrets_that_fit(recorded: str, asked: str, own: Placeholders) -> Placeholders | None:
    """Match two requests, as JSON, of which one knew other secrets than the other.

    `own` are the placeholders of `asked`. A recorded secret fits any word, or none: a fork's run
    has a dummy in its place.
    """
    secrets = {name: to_json(value).decode()[1:-1] for value, name in own.items()}
    asked = _SECRET.sub(lambda found: secrets.get(found[0], found[0]), asked)
    first, *rest = _SECRET.split(recorded)
    if not asked.startswith(first):
        return None
    position, found = len(first), {}
    for name, following in zip(rest[::2], rest[1::2], strict=True):
        end = asked.find(following, position)
        word = asked[position:end]
        if end < 0 or not (word in secrets.values() or re.fullmatch(r'[^\s"\\]*', word)):
            return None
        found[json.loads(f'"{word}"')] = name
        position = end + len(following)
    return found if position == len(asked) else None


def difference(recorded: Any, asked: Any) -> list[str]:
    """The lines of two requests that differ, as a diff has them."""
    from rapidfuzz.distance import Prefix

    old, new = list(_lines(recorded, "")), list(_lines(asked, ""))
    lines: list[str] = []
    for kind, a, b, c, d in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if kind != "equal":
            shared = Prefix.similarity(old[a], new[c]) if kind == "replace" else 0
            lines += (f"- {_around(line, shared)}" for line in old[a:b])
            lines += (f"+ {_around(line, shared)}" for line in new[c:d])
    if len(lines) > _MOST_LINES:
        return [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more lines"]
    return lines


def _lines(value: Any, place: str) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for name in sorted(value):
            yield from _lines(value[name], f"{place}.{name}" if place else name)
    elif isinstance(value, list) and value:
        for number, item in enumerate(value):
            yield from _lines(item, f"{place}[{number}]")
    else:
        text = value if isinstance(value, str) else json.dumps(value)
        yield from (f"{place}: {line}" for line in text.split("\n"))


def _around(line: str, position: int) -> str:
    """Shorten a line to its label and the text around a position."""
    label, _, text = line.partition(": ")
    start = max(0, min(position - len(label) - _WIDTH // 3, len(text) - _WIDTH))
    before = "…" if start else ""
    after = "…" if start + _WIDTH < len(text) else ""
    return f"{label}: {before}{text[start : start + _WIDTH]}{after}"


def _with_hashed_files(text: str) -> str:
    if len(text) < _SHORTEST_FILE:
        return text
    return _BASE64.sub(lambda found: f"<base64 {short_digest(found[0])}>", text)


def _credentials(value: Any) -> Iterator[str]:
    """Find those that a provider is to use, as for an MCP server. They are beside the messages."""
    if isinstance(value, list):
        for item in value:
            yield from _credentials(item)
    elif isinstance(value, dict):
        for name, item in value.items():
            if isinstance(item, str) and len(item) >= SHORTEST_SECRET and SECRET_NAME.search(name):
                yield item
            elif name not in _NO_CREDENTIALS:
                yield from _credentials(item)


def _numbered(kind: str, values: Sequence[str]) -> Placeholders:
    return {value: f"<{kind} {n}>" for n, value in enumerate(dict.fromkeys(values), 1)}


def _with_numbered_calls(value: Any, ids: list[str]) -> Any:
    """Number the ids of tool calls and messages. An id that a server gives twice gets two."""
    if isinstance(value, list):
        items = [_with_numbered_calls(item, ids) for item in value]
        # Tools that ran side by side may have ended in any order.
        rows = itertools.groupby(items, lambda item: bool(_answered_call(item)))
        return [item for _, row in rows for item in sorted(row, key=_answered_call)]
    if not isinstance(value, dict):
        return value
    numbered = {}
    for name, item in value.items():
        if isinstance(item, str) and (name in _CALL_IDS or _is_own_id(name, value)):
            is_new = item not in ids or (name != "tool_call_id" and _is_call(value))
            if is_new:
                ids.append(item)
            item = f"<id {len(ids) - ids[::-1].index(item)}>"
        elif not _is_application_data(name, item):
            item = _with_numbered_calls(item, ids)
        numbered[name] = item
    return numbered


def _ids_in(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _ids_in(item)
    elif isinstance(value, dict):
        for name, item in value.items():
            if isinstance(item, str) and (name == "responseId" or _is_own_id(name, value)):
                yield item
            elif not _is_application_data(name, item):
                yield from _ids_in(item)


def _answered_call(item: Any) -> str:
    """The id of the call whose result this is, or nothing if it is no result."""
    if not isinstance(item, dict) or ("tool_call_id" not in item and _is_call(item)):
        return ""
    return next((str(item[name]) for name in _CALL_IDS if name in item), "")


def _is_call(value: Mapping[str, Any]) -> bool:
    return "name" in value or "function" in value


def _is_own_id(name: str, owner: Mapping[str, Any]) -> bool:
    """Whether it names a call, message or response that is there in full, and not one elsewhere."""
    return name == "id" and (_is_call(owner) or "role" in owner or "choices" in owner)


def _is_application_data(name: str, value: Any) -> bool:
    return name == "tools" or (name in _APPLICATION_DATA and isinstance(value, dict))


def _texts(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, list):
            pending += reversed(item)
        elif isinstance(item, dict):
            pending += reversed([*item, *item.values()])


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    if isinstance(value, dict):
        return {change(name): _mapped(item, change) for name, item in value.items()}
    return value
