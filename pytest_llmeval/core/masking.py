"""Hides secrets in all that is written or shown, and personal data in all that is shared.

A secret is the value of a variable or setting with a secret's name, or has a well-known shape.
Each becomes a fixed word, so that the same answer is masked alike on every machine.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar, cast
from urllib.parse import quote, unquote

from msgspec import Struct, structs

from pytest_llmeval.core import private_data
from pytest_llmeval.core.private_data import Found
from pytest_llmeval.system.serial import to_json
from pytest_llmeval.system.text import lazy_pattern

T = TypeVar("T")

SHORTEST_SECRET = 8
"""A shorter value is a dummy such as "EMPTY", and hiding it would garble answers."""
_SHORTEST_PART = 16
"""So much of a secret's beginning is hidden too, since a message may have cut it short."""

VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
"""How a setting names an environment variable."""
_SECRET_WORD = (
    r"(?:auth|authorization|key|token|secret|passw(?:or)?d|cookie|credentials?|signature)"
)
SECRET_NAME = re.compile(rf"{_SECRET_WORD}$", re.IGNORECASE)
_RANDOM = lazy_pattern(r"(?=.*[0-9])(?=.*[A-Za-z])(?=.*[A-Za-z0-9]{12})[\w+=%-][\w+/=%.-]{15,}")
_IN_SPEC = lazy_pattern(r"""(?=(?<![\w-])([\w-]+)(?:=|:? +)["']?(?:Bearer +)?([^\s&"']+))""")
# "code" and "sig" are Azure's.
_IN_REQUEST = lazy_pattern(
    rf"(?i)(?:(?:[?&][\w-]{{0,40}}?{_SECRET_WORD}|[?&]code|[?&]sig)=|\bBearer (?=[\w.-]*[0-9]))"
    r"([\w+/=%.~-]{16,})"
)
_NAMING_FIELDS = frozenset(
    {"suite", "id", "model", "file", "listed_in", "nodeid", "role", "schema", "fingerprint"}
)
"""Results are matched by these, so they stay as they are."""

_spellings: frozenset[str] = frozenset()
_environment: dict[str, str] = {}


def add_secret(value: str) -> None:
    """Hide `value` from now on, as text, JSON and URLs write it."""
    global _spellings
    value = value.strip()
    if len(value) >= SHORTEST_SECRET and value not in _spellings:
        in_json = json.dumps(value)[1:-1]
        escaped = {in_json, in_json.replace("/", "\\/"), json.dumps(in_json)[1:-1]}
        _spellings |= {value, *escaped, quote(value), quote(value, safe="")}


def add_secrets_in(settings: object, name: str = "") -> None:
    """Hide what plain settings, specs or options hold or name as secrets."""
    if isinstance(settings, Mapping):
        for key, item in settings.items():
            add_secrets_in(item, str(key))
    elif isinstance(settings, list | tuple):
        for item in settings:
            add_secrets_in(item, name)
        if all(isinstance(item, str) for item in settings):  # A command's arguments
            add_secrets_in(" ".join(settings))
    elif isinstance(settings, str):
        variables = [settings] if name == "api_key_env" else []
        if _is_secret(name, settings):
            variables += VARIABLE.findall(settings)
        for variable in variables:
            add_secret(os.environ.get(variable, ""))
        for key, value in [(name, settings), *_assignments(settings)]:
            if _is_secret(key, value) and not VARIABLE.search(value):
                add_secret(value)
                add_secret(unquote(value))


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    """The names and values in a URL's query or a command line. Prose has none."""
    for found in _IN_SPEC.finditer(text):
        name, value = found[1], found[2]
        if text[found.start() - 1 : found.start()] in ("?", "&"):
            is_key = name in ("code", "sig") or _RANDOM.fullmatch(value)
            yield ("key" if is_key else name), value
        elif name.startswith("-") or text[found.end(1)] == "=" or _RANDOM.fullmatch(value):
            yield name, value


def _is_secret(name: str, value: str) -> bool:
    """`API_KEY` is one whatever it holds, and `API_KEY_2` or `TOKEN_URL` if it looks random."""
    if SECRET_NAME.search(name):
        return True
    return bool(re.search(_SECRET_WORD, name, re.IGNORECASE) and _RANDOM.fullmatch(value))


def _read_environment() -> None:
    """Look again each time, since an application may load a `.env` file at any moment."""
    global _environment
    now = dict(os.environ)
    for name, value in now.items() - _environment.items():
        if _is_secret(name, value):
            add_secret(value)
    _environment = now


def _secrets(text: str) -> Iterator[Found]:
    for secret in _spellings:
        beginning = secret if "://" in secret else secret[:_SHORTEST_PART]
        start = text.find(beginning)
        while start >= 0:
            length = len(secret)
            while not text.startswith(secret[:length], start):
                length -= 1
            yield Found("secret", start, start + length)
            start = text.find(beginning, start + 1)
    for span in private_data.keys(text):
        yield Found("secret", *span)
    if "=" in text or "earer " in text:
        for found in _IN_REQUEST.finditer(text):
            yield Found("secret", *found.span(1))


def _replaced(text: str, finds: Iterable[Found]) -> str:
    parts, done = [], 0
    for kind, start, end in sorted(finds, key=lambda found: (found.start, -found.end)):
        if start >= done:
            parts += [text[done:start], "[key]" if kind == "secret" else f"[{kind}]"]
        done = max(done, end)
    return "".join([*parts, text[done:]]) if parts else text


def _without_secrets(text: str) -> str:
    return _replaced(text, _secrets(text)) if len(text) >= SHORTEST_SECRET else text


def _without_private_data(text: str) -> str:
    text = _without_secrets(text)
    if not re.search(r"[@＠\d]", text):
        return text
    return _replaced(text, private_data.find(text, ("email", "card", "iban", "phone")))


def mask_secrets(value: T) -> T:
    """Text, or a copy of any data, with `[key]` for each secret."""
    _read_environment()
    if not isinstance(value, str) and not any(_secrets(to_json(value).decode())):
        return value  # One search of it all is much faster than one for each text.
    return cast("T", _masked(value, _without_secrets))


def secrets_in(text: str) -> list[str]:
    """The parts of a text that `mask_secrets` would hide."""
    _read_environment()
    return [text[start:end] for _, start, end in _secrets(text)]


def mask_private(value: T) -> T:
    """The same, and with `[email]`, `[card]`, `[iban]` and `[phone]` for personal data."""
    _read_environment()
    return cast("T", _masked(value, _without_private_data))


def _masked(value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, Struct):
        names = (name for name in value.__struct_fields__ if name not in _NAMING_FIELDS)
        fields = {name: getattr(value, name) for name in names}
        masked = {name: _masked(item, mask) for name, item in fields.items() if item}
        changed = {name: item for name, item in masked.items() if item != fields[name]}
        return structs.replace(value, **changed) if changed else value
    if isinstance(value, dict):
        return {_masked(key, mask): _masked(item, mask) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_masked(item, mask) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if type(value) is int and value >= 10**12:  # A tool may be given a card's number as a number.
        return value if mask(str(value)) == str(value) else mask(str(value))
    return value
