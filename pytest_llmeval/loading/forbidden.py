"""Forbidden phrases that were meant as something else.

Such a phrase is never found, so its check passes whatever the model says.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from pytest_llmeval.node import Mistake, Node

FORBIDDING_KEYS = ("must_not", "hard_fail")

_AS_A_LIST = "Write [one, two] for a list"
_LOOKS = tuple(
    (re.compile(pattern), what, fix)
    for pattern, what, fix in (
        (
            r"^(not-)?(regex|i?contains|equals|starts[_-]with|word|any|judge):",
            "a matcher",
            "Write {regex: '...'} or {contains: ...}, in braces",
        ),
        (r"""\S\s*\n\s*\S|^-\S.* -\S|^\[['"]|^\[[^\],]+,[^\]]*$""", "a list", _AS_A_LIST),
        (r"^- ", "an item of a list", 'Remove the "- "'),
        (
            r"^/.+/[gims]*$|\(\?[a-z:]|\\[bdsw]|\w\|\w|\.[*+]",
            "a regex",
            "Write {regex: '...'}",
        ),
        ('^["\u201c\u201e].+["\u201d\u201c]$', "quoted text", "Remove the inner quotes"),
        (r"\{\{\s*[^\W\d]\w*\s*\}\}", "a template", 'Set the variable in "vars"'),
    )
)
_FULL_WIDTH_SEPARATOR = re.compile("\\w[\uff0c\uff1b\u3001]\\w")
_SEPARATOR = re.compile(r"\w[,;] +\w")


def misread_phrases(node: Node, variables: Collection[str]) -> Iterator[Mistake]:
    """Of `must_not` or `hard_fail`, with its templates filled in."""
    for phrase in _phrases(node):
        if look := _look(phrase, variables, is_alone=phrase is node):
            what, fix = look
            problem = f'the phrase {phrase.value!r:.80} of "{node.key}" looks like {what}'
            yield phrase.mistake(problem, f"{fix}, or {{word: '...'}} if it is meant so.")


def _phrases(node: Node) -> Iterator[Node]:
    for item in node.items():
        if isinstance(item.value, str):
            yield item
        elif isinstance(item.value, dict):
            for group in ("any", "all"):
                yield from _phrases(item.value[group]) if group in item.value else ()


def _look(phrase: Node, variables: Collection[str], *, is_alone: bool) -> tuple[str, str] | None:
    if phrase.verbatim:
        return None
    text = str(phrase.value).strip()
    if is_alone and phrase.is_null:
        return "no value", "Remove the key"
    if phrase.bare and (
        _FULL_WIDTH_SEPARATOR.search(text) or (is_alone and _SEPARATOR.search(text))
    ):
        return "a list", _AS_A_LIST
    if text[:1] + text[-1:] == "{}" and text[1:-1] in variables:
        return "a template", f"Write {{{text}}}"
    return next(((what, fix) for pattern, what, fix in _LOOKS if pattern.search(text)), None)
