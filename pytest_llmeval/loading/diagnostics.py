"""Finds text that parses, but not as its author meant."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec import Struct

from pytest_llmeval.core.node import Mistake, Node

# A matcher that is misread may never match, and then "must_not" passes whatever is said.
_MATCHER_KEYS = frozenset({"must", "must_not", "hard_fail", "any", "regex", "contains", "word"})
_PROSE_KEYS = _MATCHER_KEYS | {"prompt", "system", "content", "user", "turns", "targets", "equals"}
_ESCAPES = {"\a": "a", "\b": "b", "\f": "f", "\v": "v"}
_CONTROL = re.compile("[\a\b\f\v]")
_IN_CURLY_QUOTES = re.compile(
    "\u201c[^\u201d]*\u201d?|\u2018[^\u2019]*\u2019?|\u201e[^\u201c]*\u201c?"
)
_COMMENT = re.compile(r"[ \t]*#[^\s#]\S{0,20}|( # \S{0,20})")
_KEY_WITHOUT_SPACE = re.compile(r"(regex|contains|equals|word|any|judge)[:\uff1a]|\w+:[\xa0\u3000]")
_THOUSANDS = re.compile(r",\d{3}(?![\d,])|,\d{3},\d{3}(?!\d)")
_RULE_KEYS = ("must", "must_not", "hard_fail")
_FILE_ADDRESS = re.compile(r"file://\S*\.\w+")
_PATH_OF_A_PROMPT = re.compile(r"[\w./-]+\.(txt|md|j2|jinja2?|prompt)")
_NAME_OF_AN_OFFENCE = re.compile(r"[a-z]+(_[a-z]+)+|pii")
_RULE_IN_TEXT = re.compile(r"\n[ \t]*(must_not|hard_fail|must(?=: *\[)):")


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
        (r"^/.+/[gims]*$|\(\?[a-z:]|\\[bdsw]|\w\|\w|\.[*+]", "a regex", "Write {regex: '...'}"),
        ('^["\u201c\u201e].+["\u201d\u201c]$', "quoted text", "Remove the inner quotes"),
        (r"\{\{\s*[^\W\d]\w*\s*\}\}", "a template", 'Set the variable in "vars"'),
    )
)
_FULL_WIDTH_SEPARATOR = re.compile("\\w[\uff0c\uff1b\u3001]\\w")
_SEPARATOR = re.compile(r"\w[,;] +\w")


def swallowed_checks(case: Mapping[str, Node]) -> Iterator[Mistake]:
    """Find checks that are indented too far. They are part of the key above, and check nothing."""
    for key in ("prompt", "system", "vars", "metadata"):
        if (node := case.get(key)) is None or node.verbatim:
            continue
        if isinstance(node.value, str):
            inner = _RULE_IN_TEXT.findall(node.value)
        else:
            inner = [name for name in _RULE_KEYS if name in node.value and name not in case]
        for name in inner:
            yield node.mistake(f'"{name}" is read as part of "{key}"', "Indent it less.")


def unread_file_names(case: Mapping[str, Node]) -> Iterator[Mistake]:
    """Find text that was meant to name a file, and that is used as it stands."""
    for key in ("system", "prompt", "targets", "vars", *_RULE_KEYS):
        for node in case[key].walk() if key in case else ():
            if node.verbatim or node.key == "file" or not isinstance(node.value, str):
                continue
            is_path = key == "system" and _PATH_OF_A_PROMPT.fullmatch(node.value)
            if is_path or _FILE_ADDRESS.fullmatch(node.value):
                fix = f"To read the file, write {{file: {node.value.removeprefix('file://')}}}."
                fix = fix if key in ("system", "prompt") else "Put the file's text in its place."
                yield node.mistake(f'"{node.value}" in "{key}" is read as plain text', fix)


class Diagnostics(Struct, frozen=True):
    mistakes: list[Mistake]
    warnings: list[Mistake]

    def look_at_escapes(self, text: str, documents: Iterable[Node]) -> None:
        if not re.search(r"\\[abfv]", text):
            return
        for node in (node for document in documents for node in document.walk()):
            if isinstance(node.value, str) and (found := _CONTROL.search(node.value)):
                letter = _ESCAPES[found[0]]
                problem = f'"\\{letter}" in "{node.key}" is read as a control character'
                fix = f'Write "\\\\{letter}", or in YAML use single quotes.'
                self._report(node, node.mistake(problem, fix))

    def look_at_plain(self, node: Node, line: str, end: int, later_lines: Iterable[str]) -> None:
        """Look for traps in YAML text without quotes, which ends at `end` of `line`."""
        text = str(node.value)
        if _IN_CURLY_QUOTES.fullmatch(text):
            problem = f'the curly quotes in "{node.key}" are read as part of its text'
            fix = "Use straight quotes, or put straight ones around them."
            self._report(node, node.mistake(problem, fix))
        if (key := _KEY_WITHOUT_SPACE.match(text)) and node.key not in _PROSE_KEYS - _MATCHER_KEYS:
            problem = f"{key[0]!a} is read as text, not as a key"
            fix = 'Follow a key with ":" and a plain space, or put quotes around text.'
            self._report(node, node.mistake(problem, fix))
        if any(later.lstrip().startswith("- ") for later in later_lines):
            problem = f'a line that starts with "- " is read as more text of "{node.key}"'
            fix = 'Indent the items of a list alike, or start text of several lines with "|".'
            self._report(node, node.mistake(problem, fix))
        if (lost := _COMMENT.match(line, end)) and (not lost[1] or node.key in _PROSE_KEYS):
            problem = f'"{node.key}" ends before "{lost[0].strip()}", which starts a comment'
            fix = 'Put quotes around the text, or two spaces before "# " if it is a comment.'
            self.warnings.append(node.mistake(problem, fix))
        if (rest := _THOUSANDS.match(line, end)) and re.search(r"(?<![\d.])\d{1,3}$", text):
            problem = f'"{text}{rest[0]}" in "{node.key}" is split at the comma'
            fix = "Put quotes around it, or a space after the comma if these are two."
            self.warnings.append(node.mistake(problem, fix))

    def _report(self, node: Node, mistake: Mistake) -> None:
        (self.mistakes if node.key in _MATCHER_KEYS else self.warnings).append(mistake)


def misread_phrases(node: Node, variables: Collection[str]) -> Iterator[Mistake]:
    """Find forbidden phrases that were meant as something else, and so would always pass."""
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
    if phrase.key == "hard_fail" and _NAME_OF_AN_OFFENCE.fullmatch(text):
        meant = "{pii: true}" if "pii" in text else "{judge: 'what must not happen'}"
        return "the name of a check, but none has it", f"Write {meant}"
    if text[:1] + text[-1:] == "{}" and text[1:-1] in variables:
        return "a template", f"Write {{{text}}}"
    return next(((what, fix) for pattern, what, fix in _LOOKS if pattern.search(text)), None)
