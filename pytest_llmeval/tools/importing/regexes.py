"""A JavaScript regular expression, without flags, as one of Python's that matches the same."""

from __future__ import annotations

import re
import warnings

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
