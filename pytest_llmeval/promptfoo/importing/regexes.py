"""Rewrites JavaScript regexes, and draft 7 JSON Schemas, so that they mean the same to us."""

import re
import warnings
from typing import Any

from pytest_llmeval.core.node import Node

_ESCAPE = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|c[A-Za-z]|k<\w+>|\d+|.)"
_REPEAT = r"(?:[*+?]|\{\d+(?:,\d*)?\})[?+]?"
_TOKEN = re.compile(
    rf"{_ESCAPE}|\[(?:\\.|[^\]\\])*\]|\(\?(?:<[=!]|<\w+>|.)|{_REPEAT}|.", re.DOTALL | re.ASCII
)
_CLASS_TOKEN = re.compile(rf"{_ESCAPE}|.", re.DOTALL | re.ASCII)
_SETS = (r"\d", r"\D", r"\w", r"\W", r"\s", r"\S")
_WIDE_SPACES = r"\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_REWRITTEN = {
    "$": r"\Z",  # Python's also matches before a last line break.
    ".": r"[^\r\n]",
    "{": r"\{",
    "[]": "(?!)",
    "[^]": r"[\s\S]",
}

_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_HOLD_SCHEMAS = """items additionalItems additionalProperties contains propertyNames not if then
    else allOf anyOf oneOf"""
_NAME_SCHEMAS = "properties patternProperties definitions $defs dependencies"


def python_regex(source: str, node: Node) -> str:
    tokens = _TOKEN.findall(source)
    # In JavaScript, these know only ASCII, and \s alone knows all of Unicode.
    in_ascii = any(re.fullmatch(r"\\[dDwWbB]", e) for e in re.findall(r"(?s)\\.", source))
    may_skip_groups = "|" in tokens or bool(re.search(r"\)(\?|\*|\{0)", source))
    try:
        parts = [_translated(token, in_ascii, may_skip_groups) for token in tokens]
        pattern = ("(?a)" if in_ascii else "") + "".join(parts)
        with warnings.catch_warnings(action="error"):
            re.compile(pattern)
    except (ValueError, re.error, OverflowError, RecursionError, Warning) as error:
        why = getattr(error, "msg", error)
        raise node.mistake(f"the regex /{source}/: {why}", "Write it for Python's re.") from None
    return pattern


def _translated(token: str, in_ascii: bool, may_skip_groups: bool) -> str:
    if token in _REWRITTEN:
        return _REWRITTEN[token]
    if token.startswith("(?"):
        if token in ("(?:", "(?=", "(?!", "(?<=", "(?<!"):
            return token
        if token.startswith("(?<"):
            return f"(?P{token[2:]}"
        raise ValueError(f'"{token}" is not valid in JavaScript')
    if len(token) > 1 and token.endswith("+") and token[0] != "\\":
        raise ValueError(f'"{token}" is not valid in JavaScript')
    if len(token) > 1 and token[0] == "[":
        return _class(token[1:-1], in_ascii)
    if token in (r"\s", r"\S") and in_ascii:
        return f"(?u:{token})"
    if group := re.fullmatch(r"\\([1-9]\d*)|\\k<(\w+)>", token):
        same = token if group[1] else f"(?P={group[2]})"
        # In JavaScript, a group that took no part stands for empty text.
        return f"(?({group[1] or group[2]}){same})" if may_skip_groups else same
    return token if token in (r"\b", r"\B") else _character(token)


def _class(inside: str, in_ascii: bool) -> str:
    negation = "^" if inside.startswith("^") else ""
    tokens, parts = _CLASS_TOKEN.findall(inside.removeprefix("^")), []
    for place, token in enumerate(tokens):
        before, after = tokens[place - 1] if place else "", "".join(tokens[place + 1 : place + 2])
        is_doubled = token in "&|~" and token == before
        if token == "[" or is_doubled or (token == "-" and {before, after} & {*_SETS}):
            parts.append(f"\\{token}")
        elif in_ascii and token in (r"\s", r"\S") and not {r"\s", r"\S"} <= {*tokens}:
            if token == r"\S":
                raise ValueError(r"Python has no class with \S that knows wide spaces here")
            parts.append(token + _WIDE_SPACES)
        else:
            parts.append(token if token == r"\b" else _character(token))
    return f"[{negation}{''.join(parts)}]"


def _character(token: str) -> str:
    """Read one character or escape.

    A backslash before a letter that means nothing to JavaScript leaves the letter.
    """
    if re.fullmatch(r"\\c[A-Za-z]", token):
        return rf"\x{ord(token[2]) % 32:02x}"
    if token == r"\c" or re.fullmatch(r"\\u[dD][89a-fA-F]..", token):
        raise ValueError(f'Python has nothing like "{token}"')
    is_letter = re.fullmatch(r"\\[A-Za-z]", token)
    return token[1] if is_letter and token not in _SETS and token[1] not in "fnrtv" else token


def carried_schema(schema: Any, node: Node) -> Any:
    if not isinstance(schema, dict):
        raise node.mistake("the schema is not a mapping")
    old_keywords: set[str] = set()
    carried = _carried(schema, node, old_keywords)
    return {"$schema": _DRAFT_7} | carried if old_keywords else carried


def _carried(schema: Any, node: Node, old_keywords: set[str]) -> Any:
    if isinstance(schema, list):
        return [_carried(part, node, old_keywords) for part in schema]
    if not isinstance(schema, dict):
        return schema
    if "format" in schema:
        problem = f'the schema\'s "format: {schema["format"]}", which we do not enforce'
        raise node.mistake(problem, 'Write it as a "pattern".')
    carried = dict(schema)
    if carried.pop("nullable", False) and isinstance(schema.get("type"), str):
        carried["type"] = [schema["type"], "null"]
    for key, value in schema.items():
        if key == "dependencies" or (key == "items" and isinstance(value, list)):
            old_keywords.add(key)
        if key in _HOLD_SCHEMAS.split():
            carried[key] = _carried(value, node, old_keywords)
        elif key in _NAME_SCHEMAS.split() and isinstance(value, dict):
            carried[key] = {n: _carried(part, node, old_keywords) for n, part in value.items()}
        elif key == "pattern" and isinstance(value, str):
            if "\\p{" in value.lower() or "\\u{" in value:
                raise node.mistake(f"the pattern /{value}/", "Write it for Python's re.")
            carried[key] = python_regex(value, node)
    return carried
