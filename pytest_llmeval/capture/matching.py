"""Tells whether two requests are the same, and where they differ.

Some parts of a request change from run to run and mean the same: ids that were made up on the way,
and secrets. Each gets a numbered placeholder, in the request and in its response. On replay, the
response is filled in with the values of that run's request.
"""

import difflib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from pytest_llmeval.core.masking import mask_secrets, secrets_in
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.formats import volatile
from pytest_llmeval.formats.messages import Json
from pytest_llmeval.system.serial import digest, short_digest, to_json

Placeholders = dict[str, str]
"""The placeholder of each value."""

_UUID = re.compile(
    r"(?<![0-9A-Fa-f])[0-9a-f]{8}(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{24})(?![0-9A-Fa-f])"
)
"""With or without its dashes."""
_JUDGES_MARK = re.compile(r"<<<END ([0-9a-f]{12})>>>")
"""A hash of what is judged, and so of the ids in it."""
_SECRET = re.compile(r"(<secret \d+>)")
_SHORTEST_FILE = 2000
_BASE64 = re.compile(rf"(?<![A-Za-z0-9+/_=-])[A-Za-z0-9+/_=-]{{{_SHORTEST_FILE},}}")
_PROVIDERS_ID = re.compile(r"(?P<prefix>(?:[a-z]+[-_])*)(?P<random>[A-Za-z0-9-]{8,64})")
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
    return _UUID.sub("<uuid>", without_ignored(text, compiled(ignore)))


def steady_request(body: Json, ignore: Sequence[re.Pattern[str]]) -> tuple[Json, Placeholders]:
    """A request as it is recorded, with the placeholders that it got."""
    body = _mapped(volatile.without_labels(body), _with_hashed_files)
    secrets = _numbered("secret", [*secrets_in(_all_text(body)), *volatile.credentials_in(body)])
    body = without_ignored(replaced(body, secrets), ignore)
    volatile.number_ids(body)
    text = _all_text(body)
    ids = _numbered("uuid", _UUID.findall(text)) | _numbered("mark", _JUDGES_MARK.findall(text))
    return replaced(body, ids), secrets | ids


def steady_response(body: Json, placeholders: Placeholders, seed: str) -> tuple[Json, Placeholders]:
    """A response as it is recorded, with no time, secret or random id, and the ids that it got."""
    body = mask_secrets(replaced(volatile.without_times(body), placeholders))
    renamed: Placeholders = {}
    for number, given in enumerate(volatile.random_ids(body)):
        if found := _PROVIDERS_ID.fullmatch(given):
            renamed[given] = found["prefix"] + digest(seed, number)[: len(found["random"])]
    return replaced(body, renamed), renamed


def replaced(value: Any, words: Mapping[str, str]) -> Any:
    """Replace words in each text of some JSON."""
    longest_first = sorted(words, key=len, reverse=True)

    def replace(text: str) -> str:
        for word in longest_first:
            text = text.replace(word, words[word])
        return text

    return _mapped(value, replace) if words else value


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
    if not (_SECRET.search(recorded) or _SECRET.search(asked)):
        return None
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


def _with_hashed_files(text: str) -> str:
    if len(text) < _SHORTEST_FILE:
        return text
    return _BASE64.sub(lambda found: f"<base64 {short_digest(found[0])}>", text)


def _numbered(kind: str, values: Iterable[str]) -> Placeholders:
    return {value: f"<{kind} {n}>" for n, value in enumerate(dict.fromkeys(values), 1)}


def _all_text(value: Any) -> str:
    """Each key and text of some JSON, on lines of their own."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return "\n".join(map(_all_text, value))
    return value if isinstance(value, str) else ""


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of some JSON, with each key and text changed."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    if isinstance(value, dict):
        return {change(name): _mapped(item, change) for name, item in value.items()}
    return value


def difference(recorded: Json, asked: Json) -> list[str]:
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
