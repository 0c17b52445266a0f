"""One view of a text, which every check reads: its plain form, its JSON and its sentences."""

import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

import sentencex  # type: ignore[import-untyped]

from pytest_llmeval.errors import CheckError
from pytest_llmeval.system.text import lazy_pattern

UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar, Khmer
    "\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff"  # kana
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
    "\uac00-\ud7af"  # Hangul has spaces, but writes particles onto their words
)
"""Character ranges of scripts in which no space marks the end of a word."""


class FoundJson(NamedTuple):
    """The one JSON value of a text, and where it stands. With no `place`, `fault` says why."""

    value: Any
    place: Literal["whole", "fenced", "prose"] | None
    fault: str = ""


class View:
    """A text in each form that a check needs. A form is computed once, on first use.

    Example: `return len(answer.view.sentences) <= 2`
    """

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def plain(self) -> str:
        """Without Markdown's bold, italics and code marks."""
        return without_emphasis(self.text)

    @cached_property
    def spellings(self) -> tuple[str, ...]:
        """As it was typed, and then with the real text of its JSON strings, at each depth."""
        opening = _OPENS_A_STRING.search(self.text) if "\\" in self.text else None
        if opening is None:
            return (self.text,)
        found, head, rest = [self.text], self.text[: opening.start()], self.text[opening.start() :]
        for _ in range(_DEEPEST_ESCAPE):
            rest = _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), rest)
            found.append(head + rest)
        return tuple(dict.fromkeys(found))

    @cached_property
    def readings(self) -> tuple[str, ...]:
        """Each spelling, with and without its emphasis."""
        return tuple(dict.fromkeys((*self.spellings, *map(without_emphasis, self.spellings))))

    @cached_property
    def sentences(self) -> tuple[str, ...]:
        """Each exactly as it stands in the text. A line's end ends one too."""
        parts = (part for line in self.text.splitlines() for part in _split_line(line.strip()))
        return tuple(filter(None, map(str.strip, parts)))

    @cached_property
    def json(self) -> FoundJson:
        """The whole text, or else its last fenced block, or else its one object among prose."""
        try:
            return FoundJson(_DECODER.decode(self.text), "whole")
        except (ValueError, RecursionError) as error:
            fault = _fault(error) if self.text.strip() else "it is empty"
        blocks = fenced_blocks(self.text, ["json"])
        try:
            if blocks:
                return FoundJson(_DECODER.decode(blocks[-1]), "fenced")
        except (ValueError, RecursionError) as error:
            fault = _fault(error)
        found = list(itertools.islice(json_among_prose(self.text), 2))
        if len(found) != 1:
            return FoundJson(None, None, "it holds several objects" if found else fault)
        start, value = found[0]
        before = self.text[:start]
        if before.count("{") > before.count("}") or before.count("[") > before.count("]"):
            return FoundJson(None, None, fault)  # It is only a part of JSON that is broken.
        return FoundJson(value, "prose")


def scalars(value: Any) -> Iterator[str]:
    """Each text, number and flag inside a JSON value, as text."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from scalars(item)
    elif value is not None:
        yield str(value)


@lru_cache(maxsize=256)
def view_of(text: str) -> View:
    return View(text)


def sentences(text: str) -> tuple[str, ...]:
    return view_of(text).sentences


_EMPHASIS = re.compile(r"[*_`]+")


def without_emphasis(text: str) -> str:
    """`text` without Markdown's bold, italics and code marks. `2*3` and `a_b` keep theirs."""
    return _EMPHASIS.sub(_unless_emphasis, text)


def _unless_emphasis(marks: re.Match[str]) -> str:
    before, after = char_at(marks.string, marks.start() - 1), char_at(marks.string, marks.end())
    stands_alone = not (before + after).strip()
    is_inside = in_word(before) and in_word(after)
    is_bold = marks[0].startswith("**") and not (before + after).isdigit()
    return marks[0] if stands_alone or (is_inside and not is_bold) else ""


def char_at(text: str, at: int) -> str:
    return text[at : at + 1] if at >= 0 else ""


@lru_cache(maxsize=4096)
def in_word(char: str) -> bool:
    """Whether `char` would join a neighbouring letter or digit into one word."""
    if char.isascii():
        return char.isalnum()
    is_variation_selector = "\ufe00" <= char <= "\ufe0f"
    return (
        unicodedata.category(char)[0] in "LNM"
        and not is_variation_selector
        and not re.match(f"[{UNSPACED}]", char)
    )


_NOT_PROSE = lazy_pattern(
    r"""
    [*`\ud800-\udfff] | (?<!\w)_+ | _+(?!\w)
    | ^[#>* ]*\d{1,3}[.)](?=[* ])  # A list item's number
    | ^["“](?=[^"“”]*["”]$)  # The library never splits a quotation, even one that is all there is.
    """,
    re.VERBOSE,
)
_AFTER_A_STOP = lazy_pattern(r"(?<=[.!?] )[a-z]")


def _split_line(line: str) -> Iterator[str]:
    """Split a line where sentencex splits its prose. Masking moves no character."""
    prose = _NOT_PROSE.sub(lambda marks: " " * len(marks[0]), line)
    if prose.islower():  # The library looks for a capital.
        prose = _AFTER_A_STOP.sub(lambda letter: letter[0].upper(), prose)
    start = 0
    for sentence in sentencex.get_sentence_boundaries("en", prose)[1:]:
        part = line[start : sentence["start_index"]]
        opening_marks = len(part) - len(part.rstrip("*_`")) if " " in part[-4:] else 0
        yield part[: len(part) - opening_marks]
        start += len(part) - opening_marks
    yield line[start:]


# Models open a fence in mid-line, close it at the end of the code's last line, or are cut off.
_BLOCK = lazy_pattern(
    r"(?P<indent>^[ \t]*)?(?P<fence>(?<!`)`{3,}|^~{3,})[ \t]*(?P<language>[\w+-]*)[^\n`]*\n"
    r"(?P<body>.*?)(?:(?P=fence)`*[ \t]*$|^[ \t]*(?P=fence)|\Z)",
    re.DOTALL | re.MULTILINE,
)


def fenced_blocks(text: str, languages: Collection[str]) -> list[str]:
    """The bodies of the blocks that name one of `languages`, or none."""
    blocks = [
        re.sub(rf"(?m)^{block['indent'] or ''}", "", block["body"])
        for block in _BLOCK.finditer(text.replace("\r\n", "\n"))
        if block["language"].lower() in ("", *languages)
    ]
    on_one_line = rf"(?i)```(?:(?:{'|'.join(languages)})\b)? *([^\s`][^\n`]*)```"
    return blocks or re.findall(on_one_line, text)


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is no JSON value")


_DECODER = json.JSONDecoder(parse_constant=_refuse)
_DEEPEST_ESCAPE = 6
_MOST_FALSE_STARTS = 200
# Escapes are undone from here on, so that JSON which is cut off or broken hides nothing either.
_OPENS_A_STRING = lazy_pattern(r"""(?<!\w)"|(?:[{\[,:]\s*|^\s*)\\*["']""", re.MULTILINE)
_ESCAPES = lazy_pattern(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
_OPENS_AN_OBJECT = lazy_pattern(r'(?:\[\s*)?\{(?=\s*["}])')


def json_among_prose(
    text: str, repair: Callable[[str, int], tuple[Any, int]] | None = None
) -> Iterator[tuple[int, Any]]:
    """Find the outermost objects, and lists of them, each with its start.

    `repair` is given each brace that starts no JSON. It gives a value or `None`, and its end.
    """
    opening = re.compile("{") if repair else _OPENS_AN_OBJECT
    end = false_starts = 0
    while found := opening.search(text, end):
        start = found.start()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):
            value, end = repair(text, start) if repair else (None, start + 1)
        if value is not None:
            yield start, value
            continue
        false_starts += 1
        if false_starts > _MOST_FALSE_STARTS:
            raise CheckError(f'more than {_MOST_FALSE_STARTS} "{{" in the answer start no JSON')


def _fault(error: Exception) -> str:
    message = error.msg if isinstance(error, json.JSONDecodeError) else str(error)
    return message.removesuffix(" starting at").lower()
