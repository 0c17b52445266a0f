"""JSON and hashes that accept any text a model or a user can produce."""

import hashlib
import json
import re
from typing import TypeVar

import msgspec

from pytest_llmeval.errors import StoredFileError

T = TypeVar("T")

_SURROGATE = re.compile("[\ud800-\udfff]")


def to_json(value: object, *, sort_keys: bool = False) -> bytes:
    """UTF-8 JSON on one line. A lone surrogate, which UTF-8 cannot hold, becomes U+FFFD."""
    try:
        return msgspec.json.encode(value, order="deterministic" if sort_keys else None)
    except UnicodeEncodeError:
        plain = msgspec.to_builtins(value, order="deterministic" if sort_keys else None)
        return well_formed(json.dumps(plain, ensure_ascii=False, separators=(",", ":"))).encode()


def to_pretty_json(value: object) -> bytes:
    return msgspec.json.format(to_json(value), indent=2) + b"\n"


def well_formed(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def digest(*parts: object) -> str:
    return hashlib.sha256(to_json(parts, sort_keys=True)).hexdigest()


def short_digest(*parts: object) -> str:
    return digest(*parts)[:12]


def read_versioned(data: bytes, file: str, schema: str, kind: type[T]) -> T:
    """Decode a JSON file that we wrote, or say what has happened to it since."""
    if conflict := re.search(rb"^(<{7}|={7}|>{7})", data, re.MULTILINE):
        line = data.count(b"\n", 0, conflict.start()) + 1
        raise StoredFileError(
            f"{file}:{line}: an unresolved merge conflict. Take either side"
            f" (git checkout --theirs {file}), and save it again."
        )
    restore = "Restore it from git, or delete it and save it again."
    try:
        plain = json.loads(data)
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", 1)
        problem = getattr(error, "msg", "it is not text")
        raise StoredFileError(
            f"{file}:{line}: corrupt, not valid JSON ({problem}). {restore}"
        ) from None
    found = plain.get("schema") if isinstance(plain, dict) else None
    if found != schema:
        family = schema.rpartition(".v")[0]
        if isinstance(found, str) and found.startswith(f"{family}.v"):
            raise StoredFileError(
                f"{file} has the format {found}, and this version reads {schema}."
                " It is from a newer pytest-llmeval: upgrade."
            )
        raise StoredFileError(f'{file} is no {family} file: its "schema" is {found!r}.')
    try:
        return msgspec.convert(plain, kind)
    except msgspec.ValidationError as error:
        raise StoredFileError(f"{file}: corrupt ({error}). {restore}") from None


def as_row(value: object, kind: type[T]) -> T:
    """Convert what `json_rows` gave, or raise a `ValueError` or `msgspec.ValidationError`."""
    if isinstance(value, ValueError):
        raise value
    return msgspec.convert(value, kind)
