"""Finds text that parses, but probably not as its author meant.

Each find is a mistake, since a case that asks or checks the wrong thing can pass. Its fix says how
to write either meaning.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.loading.templates import RAW_BLOCK

_MATCHER_KEYS = frozenset({"must", "must_not", "hard_fail", "any", "regex", "contains", "word"})
_TEXT_KEYS = frozenset({"prompt", "system", "content", "user", "turns", "targets", "equals"})
_PROHIBITIONS = ("must_not", "hard_fail", "forbid_tools")

# YAML and JSON

_ESCAPES = {"\a": "a", "\b": "b", "\f": "f", "\v": "v"}
_CONTROL = re.compile("([\a\b\f\v])([A-Za-z]?)")
_IN_CURLY_QUOTES = re.compile(
    "\u201c[^\u201d]*\u201d?|\u2018[^\u2019]*\u2019?|\u201e[^\u201c]*\u201c?"
)
_COMMENT = re.compile(r"[ \t]*#[^\s#]\S{0,20}|( # \S{0,20})")
_KEY_WITHOUT_SPACE = re.compile(r"(regex|contains|equals|word|any|judge)[:\uff1a]|\w+:[\xa0\u3000]")
_THOUSANDS = re.compile(r",\d{3}(?![\d,])|,\d{3},\d{3}(?!\d)")


def misread_escapes(text: str, documents: Iterable[Node]) -> Iterator[Mistake]:
    """Find a backslash that was meant as one, as in a regex, a formula or a path."""
    if not re.search(r"\\[abfv]", text):
        return
    for node in (node for document in documents for node in document.walk()):
        if not isinstance(node.value, str) or node.key == "output":
            continue
        for control, following in _CONTROL.findall(node.value):
            escape = f"\\{_ESCAPES[control]}"
            if (following or node.key in _MATCHER_KEYS) and escape + following in text:
                problem = f'"{escape}" in "{node.key}" is read as a control character'
                fix = (
                    f'For a backslash, write "\\{escape}", or in YAML use single quotes.'
                    f' For that character, write "\\u{ord(control):04x}".'
                )
                yield node.mistake(problem, fix)
                break


def misread_plain(node: Node, line: str, end: int, later_lines: Iterable[str]) -> Iterator[Mistake]:
    """Find traps in YAML text without quotes, which ends at `end` of `line`."""
    text = str(node.value)
    if _IN_CURLY_QUOTES.fullmatch(text):
        problem = f'the curly quotes in "{node.key}" are read as part of its text'
        yield node.mistake(problem, "Use straight quotes, or put straight ones around them.")
    key = _KEY_WITHOUT_SPACE.match(text)
    if key and node.key not in _TEXT_KEYS:
        fix = 'Follow a key with ":" and a plain space, or put quotes around text.'
        yield node.mistake(f"{key[0]!a} is read as text, not as a key", fix)
    if any(later.lstrip().startswith("- ") for later in later_lines):
        problem = f'a line that starts with "- " is read as more text of "{node.key}"'
        fix = 'Indent the items of a list alike, or start text of several lines with "|".'
        yield node.mistake(problem, fix)
    comment = _COMMENT.match(line, end)
    if comment and _may_be_cut_short(node, is_spaced=bool(comment[1])):
        problem = f'"{node.key}" ends before "{comment[0].strip()}", which starts a comment'
        fix = 'Put quotes around the text, or two spaces before "# " if it is a comment.'
        yield node.mistake(problem, fix)
    rest = _THOUSANDS.match(line, end)
    if rest and re.search(r"(?<![\d.])\d{1,3}$", text):
        fix = "Put quotes around it, or a space after the comma if these are two."
        yield node.mistake(f'"{text}{rest[0]}" in "{node.key}" is split at the comma', fix)


def _may_be_cut_short(node: Node, *, is_spaced: bool) -> bool:
    """Whether what follows a "#" may be more of the value. After "# ", that takes prose."""
    is_prose = node.key in _MATCHER_KEYS | _TEXT_KEYS
    if not is_spaced:
        return is_prose or isinstance(node.data(), str)
    # A forbidden phrase that is cut short forbids more, and so passes nothing.
    ends_a_sentence = str(node.value).endswith(tuple(".?!。？！"))
    return is_prose and node.key not in _PROHIBITIONS and not ends_a_sentence


# What a model is sent

_AS_IT_STANDS = "If it is meant as it stands, put {% raw %} and {% endraw %} around it."
_FILE_AS_IT_STANDS = "To send the file as it stands, write {file: ..., raw: true}."
_LEFT_ALONE = re.compile(rf"{RAW_BLOCK.pattern}|```.*?```|`[^`\n]*`", re.DOTALL)
_PLACEHOLDER = r"(?<![{$\\^_}A-Za-z0-9])\{(?P<name>[^\W\d]\w*)\}(?!\})"
_VARIABLE = r"\{\{\s*[^\W\d]\w*\s*\}\}"
_CHECK_IN_TEXT = r"(?<=\n)[ \t]*(?P<check>must_not|hard_fail|\w+_tools|tool_order|must(?= *: *\[)):"
_FILE_NAME = r"\A(?P<file>(file://)?[\w./-]+\.(txt|md|j2|jinja2?|prompt)|file://\S*\.\w+)\Z"
_SUSPECT_WITH_VARS = re.compile(f"{_FILE_NAME}|{_CHECK_IN_TEXT}|{_PLACEHOLDER}")
_SUSPECT_WITHOUT_VARS = re.compile(f"{_SUSPECT_WITH_VARS.pattern}|{_VARIABLE}")
_RELATIVE_FILE_ADDRESS = re.compile(r"file://[^/\s]\S*\.\w+")


@lru_cache(maxsize=64)  # Many cases share a long system prompt.
def _suspects(text: str, variables: frozenset[str]) -> list[re.Match[str]]:
    """Find them outside code and raw blocks."""
    pattern = _SUSPECT_WITH_VARS if variables else _SUSPECT_WITHOUT_VARS
    prose = _LEFT_ALONE.sub(lambda part: "\0" * len(part[0]), text)
    # One letter in braces is more often a set than a placeholder.
    return [
        found
        for found in pattern.finditer(prose)
        if len(found["name"] or "") != 1 or found["name"] in variables
    ]


def misread_message(
    node: Node, variables: Collection[str], *, from_file: bool = False
) -> Iterator[Mistake]:
    """Find a placeholder, a check or a file's name that would reach the model as text."""
    if node.verbatim or not isinstance(node.value, str):
        return
    otherwise = _FILE_AS_IT_STANDS if from_file else _AS_IT_STANDS
    for found in _suspects(node.value, frozenset(variables)):
        if found["file"] and node.key == "turns":  # A user may well answer with a file's name.
            continue
        if found["file"]:
            problem = f'"{found[0]}" in "{node.key}" is read as plain text'
            fix = f"To read the file, write {{file: {found[0].removeprefix('file://')}}}."
        elif found["check"]:
            problem, fix = f'"{found["check"]}" is read as part of "{node.key}"', "Indent it less."
        else:
            problem = f"unfilled placeholder {found[0]}"
            fix = f'Write {{{{ {found[0].strip("{ }")} }}}}, and set it in "vars".'
        yield node.mistake(problem, f"{fix} {otherwise}")


def as_it_stands(text: str, variables: Collection[str]) -> str:
    """Write a message so that `misread_message` finds nothing, and the model gets the same text."""
    for found in reversed(_suspects(text, frozenset(variables))):
        text = f"{text[: found.start()]}{{% raw %}}{found[0]}{{% endraw %}}{text[found.end() :]}"
    return text


def misread_values(case: Mapping[str, Node]) -> Iterator[Mistake]:
    """Find traps in the keys of a case or of `defaults`, before the two are merged."""
    for key in ("vars", "metadata", "description"):
        node = case.get(key)
        if node is None or node.verbatim:
            continue
        if isinstance(node.value, str):
            inner = [found["check"] for found in re.finditer(_CHECK_IN_TEXT, node.value)]
        else:
            inner = [name for name in ("must", *_PROHIBITIONS) if name in node.value]
        for name in inner:
            if name not in case:
                fix = "Indent it less, or if it is no check, give it another name."
                yield node.mistake(f'"{name}" is read as part of "{key}"', fix)
    for key in ("must_not", "hard_fail"):  # Once defaults join it, it is an item of a list.
        if key in case and isinstance(case[key].value, str):
            yield from _misread_phrase(case[key], _look_alone(case[key]))
    for node in case["vars"].walk() if "vars" in case else ():
        if node.verbatim or not isinstance(node.value, str):
            continue
        if node.bare and not node.value:  # As from {city: Paris, France}.
            fix = 'Put quotes around text that holds a comma, or write "" for none.'
            yield node.mistake(f'the variable "{node.key}" has no value', fix)
        elif _RELATIVE_FILE_ADDRESS.fullmatch(node.value):
            fix = 'Put the file\'s text in its place. An address starts with "file:///".'
            yield node.mistake(f'"{node.value}" in "vars" is read as plain text', fix)


# What an answer must not hold

_AS_A_LIST = "Write [one, two] for a list"
_LOOKS = tuple(
    (re.compile(pattern), what, fix)
    for pattern, what, fix in (
        (
            r"^(not-)?(regex|i?contains|equals|starts[_-]with|word|any|judge|pii):"
            r"""|^\{["']?\w+["']?:.*\}$""",
            "a matcher",
            "Write {regex: '...'} or {contains: ...}, in braces and with no quotes around",
        ),
        (r"""\S\s*\n\s*\S|^-\S.* -\S|^\[['"]|^\[[^\],]+,[^\]]*$""", "a list", _AS_A_LIST),
        (r"^- ", "an item of a list", 'Remove the "- "'),
        (r"^file://\S*\.\w+$", "a file's name", "Put the file's phrases in its place"),
        (
            r"^/.+/[gims]*$|\(\?[a-z:]|\\[bdsw]|\w\|\w|\w \| \w|\.[*+]|\[(0-9|a-z|A-Z)",
            "a regex",
            "Write {regex: '...'}",
        ),
        ('^["\u201c\u201e].+["\u201d\u201c]$', "quoted text", "Remove the inner quotes"),
        (r"\{\{\s*[^\W\d].{0,200}\}\}", "a template", 'Set the variable in "vars"'),
    )
)
_FULL_WIDTH_SEPARATOR = re.compile("\\w[\uff0c\uff1b\u3001]\\w")
_SEPARATOR = re.compile(r"\w[,;] +\w|[^\W\d][,;][^\W\d]")
_MATCHERS_WITHOUT_TEXT = ("pii", "refuses", "is_json", "contains_json")
_LIKE_A_NAME = re.compile(r"[a-z]+(_[a-z]+)+")


def misread_phrases(
    node: Node, variables: Collection[str], offences: Collection[str], *, forbids: bool
) -> Iterator[Mistake]:
    """Find forbidden phrases that were meant as something else, and so would never be found.

    `offences` are the names that were read as hard fails, and not as phrases.
    """
    for phrase, is_alone in _forbidden_phrases(node, forbids=forbids):
        if phrase.value not in offences:
            look = _look(phrase, variables) or (_look_alone(phrase) if is_alone else None)
            yield from _misread_phrase(phrase, look)


def _misread_phrase(phrase: Node, look: tuple[str, str] | None) -> Iterator[Mistake]:
    if look:
        what, fix = look
        problem = f'the phrase {phrase.value!r:.80} of "{phrase.key}" looks like {what}'
        yield phrase.mistake(problem, f"{fix}, or {{word: '...'}} for just these characters.")


def _forbidden_phrases(node: Node, *, forbids: bool) -> Iterator[tuple[Node, bool]]:
    """Give each, and whether it stands outside any list. A `not` turns a check around."""
    for item in node.items():
        if isinstance(item.value, str) and forbids:
            yield item, item is node
        for key, inner in item.fields.items():
            if key in ("any", "all", "must"):
                yield from _forbidden_phrases(inner, forbids=forbids)
            elif key in ("not", "must_not"):
                yield from _forbidden_phrases(inner, forbids=not forbids)


def _look_alone(phrase: Node) -> tuple[str, str] | None:
    """What a phrase that stands outside any list may have been meant as, and how to write that."""
    if phrase.verbatim or not phrase.bare or not phrase.value:
        return None
    if phrase.is_null:
        return "no value", "Remove the key"
    return ("a list", _AS_A_LIST) if _SEPARATOR.search(str(phrase.value)) else None


def _look(phrase: Node, variables: Collection[str]) -> tuple[str, str] | None:
    text = str(phrase.value).strip()
    is_offence = phrase.key == "hard_fail" and _LIKE_A_NAME.fullmatch(text)
    if is_offence or text.lower() in _MATCHERS_WITHOUT_TEXT:
        name = next((name for name in _MATCHERS_WITHOUT_TEXT if name in text.lower()), None)
        meant = f"{{{name}: true}}" if name else "{judge: 'what must not happen'}"
        return "the name of a check", f"Write {meant}"
    if phrase.verbatim:
        return None
    if phrase.bare and _FULL_WIDTH_SEPARATOR.search(text):
        return "a list", _AS_A_LIST
    if text[:1] + text[-1:] == "{}" and text[1:-1] in variables:
        return "a template", f"Write {{{text}}}"
    return next(((what, fix) for pattern, what, fix in _LOOKS if pattern.search(text)), None)
