"""Matchers: what `must`, `must_not` and `hard_fail` look for in an answer."""

import operator
import re
from collections.abc import Callable, Collection
from functools import partial
from typing import Annotated, Any, Literal, Protocol, cast

from msgspec import Meta, Struct

from pytest_llmeval.checks.bounded_regex import search
from pytest_llmeval.checks.delivery import MaxCost, MaxLatency
from pytest_llmeval.checks.json_matchers import EqualsJson, read_json
from pytest_llmeval.checks.pii import pii_schema, read_pii
from pytest_llmeval.checks.refusal import Refuses
from pytest_llmeval.checks.text import fold, has_phrase, readings
from pytest_llmeval.core.check import Answer
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.schema import Schema, either, mapping, ref, some
from pytest_llmeval.core.values import Amount, Syntax, read_options, read_value
from pytest_llmeval.errors import suggestion

_VERBATIM_KINDS: dict[str, tuple[str, Callable[[str, str], bool]]] = {
    "contains": ("the text", operator.contains),
    "equals": ("exactly", operator.eq),
    "starts_with": ("the opening", str.startswith),
}
LITERAL_KINDS = frozenset(_VERBATIM_KINDS)


class Verbatim(Struct, frozen=True):
    kind: str
    text: str
    ignores_case: bool

    def find(self, answer: Answer) -> str | None:
        compare, spelt = _VERBATIM_KINDS[self.kind][1], str.lower if self.ignores_case else str
        holds = any(compare(spelt(text), spelt(self.text)) for text in answer.view.spellings)
        return str(self) if holds else None

    def __str__(self) -> str:
        manner = "in any letter case" if self.ignores_case else "as typed"
        return f'{_VERBATIM_KINDS[self.kind][0]} "{self.text}" {manner}'


def read_literal(kind: str, node: Node, ignore: Node) -> Verbatim:
    # Empty text is in every answer, so only `equals` can mean it.
    text = "" if kind == "equals" and node.value == "" and not node.bare else _text(node)
    return Verbatim(kind, text, ignore.choice(("nothing", "case")) == "case")


def _text(node: Node) -> str:
    """Read text that may be nothing but white space."""
    return node.value if isinstance(node.value, str) and node.value.isspace() else node.text()


class Near(Struct, frozen=True):
    """Levenshtein distance: a character put in, taken out or replaced is one edit."""

    text: Annotated[str, Syntax(_text, str)]
    edits: Annotated[int, Meta(ge=0, le=10**9)]

    def find(self, answer: Answer) -> str | None:
        from rapidfuzz.distance import Levenshtein

        edits = Levenshtein.distance(answer.text, self.text, score_cutoff=self.edits)
        return f'"{self.text}" at edit distance {edits}' if edits <= self.edits else None

    def __str__(self) -> str:
        return f'"{self.text}" within edit distance {self.edits}'


def read_near(node: Node) -> Near:
    return Near(**read_options(node, Near))


class Matcher(Protocol):
    def find(self, answer: Answer) -> str | None:
        """What was found, in words for the report, or `None`."""

    def __str__(self) -> str: ...


class Phrase(Struct, frozen=True):
    text: str
    apart: bool = False

    def find(self, answer: Answer) -> str | None:
        phrase = fold(self.text)
        found = any(has_phrase(text, phrase, apart=self.apart) for text in readings(answer.text))
        return str(self) if found else None

    def __str__(self) -> str:
        return f'"{self.text}"'


class Contains(Struct, frozen=True):
    text: str

    def find(self, answer: Answer) -> str | None:
        found = any(fold(self.text) in text for text in readings(answer.text))
        return f'"{self.text}"' if found else None

    def __str__(self) -> str:
        return f'the text "{self.text}"'


class Equals(Struct, frozen=True):
    text: str

    def find(self, answer: Answer) -> str | None:
        return str(self) if fold(self.text) == fold(answer.text) else None

    def __str__(self) -> str:
        return f'exactly "{self.text}"'


class StartsWith(Struct, frozen=True):
    text: str

    def find(self, answer: Answer) -> str | None:
        return str(self) if fold(answer.text).startswith(fold(self.text)) else None

    def __str__(self) -> str:
        return f'the opening "{self.text}"'


class Regex(Struct, frozen=True):
    pattern: re.Pattern[str]

    def find(self, answer: Answer) -> str | None:
        for text in answer.view.spellings:
            match = search(self.pattern, text, f"{answer.case.file}:{answer.case.line}")
            if match is not None:
                return f'"{match[:200]}" by {self}'
        return None

    def __str__(self) -> str:
        return f"/{self.pattern.pattern}/"


class Statement(Struct, frozen=True):
    """`{judge: ...}`. A `Rule` asks the judge about it, after the matchers that cost nothing."""

    text: str

    def find(self, answer: Answer) -> str | None:
        return None

    def __str__(self) -> str:
        return f'"{self.text}"'


class AnyOf(Struct, frozen=True):
    options: tuple[Matcher, ...]

    def find(self, answer: Answer) -> str | None:
        return next(filter(None, (option.find(answer) for option in self.options)), None)

    def __str__(self) -> str:
        return f"any of {', '.join(map(str, self.options))}"


class AllOf(Struct, frozen=True):
    parts: tuple[Matcher, ...]

    def find(self, answer: Answer) -> str | None:
        return str(self) if all(part.find(answer) for part in self.parts) else None

    def __str__(self) -> str:
        return f"all of ({', '.join(map(str, self.parts))})"


class Not(Struct, frozen=True):
    matcher: Matcher

    def find(self, answer: Answer) -> str | None:
        return None if self.matcher.find(answer) else str(self)

    def __str__(self) -> str:
        return f"the absence of {self.matcher}"


class Within(Struct, frozen=True):
    """A limit as a matcher, which can be weighted or negated."""

    check: MaxLatency | MaxCost
    words: str

    def find(self, answer: Answer) -> str | None:
        return verdict.detail if (verdict := self.check.evaluate(answer)).passed else None

    def __str__(self) -> str:
        return self.words.format(self.check.value)


def statements(matcher: Matcher) -> list[Statement]:
    if isinstance(matcher, AnyOf):
        return [statement for option in matcher.options for statement in statements(option)]
    return [matcher] if isinstance(matcher, Statement) else []


def has_negation(matcher: Matcher) -> bool:
    """Whether the matcher can hold because something is absent."""
    if isinstance(matcher, AnyOf | AllOf):
        return any(
            map(has_negation, matcher.options if isinstance(matcher, AnyOf) else matcher.parts)
        )
    return isinstance(matcher, Not) or matcher == Refuses(wanted=False)


def has_refuses(matcher: Matcher) -> bool:
    """Whether a refusal satisfies the matcher, or one of its alternatives."""
    if isinstance(matcher, AnyOf):
        return any(map(has_refuses, matcher.options))
    return matcher == Refuses()


def read_matcher(
    node: Node, extra_keys: Collection[str] = (), ignore: Node | None = None
) -> Matcher:
    """Read one matcher. `ignore` is that of the group that it stands in."""
    if not isinstance(node.value, dict):
        if isinstance(node.value, list):
            fix = "For alternatives, write {any: [...]}."
            raise node.mistake(f'"{node.key}" has a list inside its list', fix)
        return _read_kind("word", node, ignore)
    known = [*_KINDS, "ignore", *extra_keys]
    for key, field in node.value.items():
        if key not in known:
            fix = f'{suggestion(key, known)} If it is text that holds ": ", put quotes around it.'
            raise field.mistake(f'unknown matcher "{key}"', fix)
    kinds = [key for key in node.value if key in _KINDS]
    if len(kinds) != 1:
        fix = f"Give exactly one of: {', '.join(_KINDS)}."
        raise node.mistake(f'a matcher of "{node.key}" has {len(kinds)} kinds', fix)
    return _read_kind(kinds[0], node.value[kinds[0]], node.value.get("ignore", ignore))


def _read_kind(kind: str, node: Node, ignore: Node | None) -> Matcher:
    if kind in _GROUPS:
        return _read_group(kind, node, ignore)
    if ignore is None:
        return cast("Matcher", _READERS[kind].read(node))
    if kind == "contains_json":
        return read_json(node, anywhere=True, ignore=ignore)
    if kind not in LITERAL_KINDS:
        fix = f"It is for: {', '.join(sorted(LITERAL_KINDS))}, contains_json."
        raise node.mistake(f'"ignore" does not apply to "{kind}"', fix)
    return read_literal(kind, node, ignore)


def read_text_matcher(node: Node) -> Matcher:
    """Read a matcher for text other than the answer, such as a tool's argument."""
    if statements(matcher := read_matcher(node)):
        fix = 'Put the statement in "must": the judge is shown the tool calls.'
        raise node.mistake(f'"{node.key}" asks the judge', fix)
    return matcher


def _visible_text(node: Node) -> str:
    if not fold(text := node.text()):
        raise node.mistake(f'"{node.key}" holds only invisible characters', "Use a regex.")
    return text


def read_regex(node: Node) -> Regex:
    try:
        return Regex(re.compile(node.text()))
    except (re.error, OverflowError, RecursionError) as error:
        fix = f"Python says: {error}. Put a backslash before a character that means itself."
        raise node.mistake(f'bad regex "{node.value}"', fix) from None


def _read_group(kind: str, node: Node, ignore: Node | None) -> Matcher:
    if not (parts := tuple(read_matcher(item, (), ignore) for item in node.items())):
        fix = "List the alternatives." if kind == "any" else "Give it a matcher."
        raise node.mistake(f'"{kind}" is empty', fix)
    if kind == "any":
        return AnyOf(parts)
    if any(map(statements, parts)):
        fix = 'Make the statement an item of "must" or "must_not".'
        raise node.mistake(f'"{kind}" asks the judge', fix)
    return AllOf(parts) if kind == "all" else Not(parts[0] if len(parts) == 1 else AnyOf(parts))


def matcher_schema(**options: Any) -> Schema:
    """The schema of a matcher that may have these options beside it."""
    kinds = {name: syntax.shape for name, syntax in _READERS.items()}
    groups = dict.fromkeys(_GROUPS, some(ref("matcher")))
    return either(
        str, mapping(**kinds, **groups, ignore=Literal["nothing", "case", "syntax"], **options)
    )


def _limit(check: type[MaxLatency | MaxCost], words: str) -> Syntax:
    return Syntax(lambda node: Within(check(read_value(node, Amount)), words), Amount)


_READERS = {
    "word": Syntax(lambda node: Phrase(_visible_text(node)), str),
    "contains": Syntax(lambda node: Contains(_visible_text(node)), str),
    "equals": Syntax(lambda node: Equals(_visible_text(node)), str),
    "regex": Syntax(read_regex, str),
    "judge": Syntax(lambda node: Statement(node.text()), str),
    "starts_with": Syntax(lambda node: StartsWith(_visible_text(node)), str),
    "near": Syntax(read_near, Near),
    "is_json": Syntax(partial(read_json, anywhere=False), bool | dict[str, Any]),
    "contains_json": Syntax(partial(read_json, anywhere=True), bool | dict[str, Any]),
    "equals_json": Syntax(lambda node: EqualsJson(node.data()), Any),
    "refuses": Syntax(lambda node: Refuses(node.flag()), bool),
    "pii": Syntax(read_pii, pii_schema),
    "max_latency_ms": _limit(MaxLatency, "a reply within {:g} ms"),
    "max_cost": _limit(MaxCost, "a cost within ${:g}"),
}
_GROUPS = ("any", "all", "not")
_KINDS = (*_READERS, *_GROUPS)
MATCHER_KINDS = frozenset({"word", "contains", "equals", "starts_with", "regex", "any", "judge"})
"""Those that a tool's argument may be. The other names are too likely to be its own keys."""
