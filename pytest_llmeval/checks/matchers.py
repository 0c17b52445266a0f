"""Matchers: what to look for in an answer, a file, a field of JSON or a tool's argument.

Each is given a value, which is text or any other JSON value. The second half of this file reads
them from a case.
"""

import json
import math
import operator
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from pytest_llmeval.checks.json_values import Where, are_equal, shown, values_in
from pytest_llmeval.checks.limits import MaxCost, MaxLatency
from pytest_llmeval.checks.meaning.refusal import find_refusal
from pytest_llmeval.checks.metrics.json_schema import check_schema, misfit
from pytest_llmeval.checks.text import find_regex, fold, has_phrase
from pytest_llmeval.core import private_data
from pytest_llmeval.core.check import Answer
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.schema import Schema, either, mapping, one_of, ref, some
from pytest_llmeval.core.text import scalars, view_of
from pytest_llmeval.core.values import Amount, Syntax, read_options, read_value
from pytest_llmeval.errors import CheckError, MissingPackageError, suggestion


class Matcher(Struct, frozen=True):
    """Its `str` is part of a check's label, which baselines keep. So do not reword one."""

    def find(self, value: Any, answer: Answer) -> str | None:
        """Say what was found in the value, in words for the report, or give `None`."""
        return str(self) if self.fits(value, answer) else None

    def fits(self, value: Any, answer: Answer) -> bool:
        """A matcher overrides this, or else `find` if it has more to say than its own name."""
        return self.find(value, answer) is not None


_TEXT_KINDS: dict[str, tuple[str, Callable[[str, str], bool]]] = {
    "word": ("", has_phrase),
    "separate word": ("", partial(has_phrase, apart=True)),
    "contains": ("the text ", operator.contains),
    "equals": ("exactly ", operator.eq),
    "starts_with": ("the opening ", str.startswith),
}
_SPELLINGS: dict[str | None, tuple[str, Callable[[str], str]]] = {
    None: ("", fold),
    "case": (" in any letter case", str.lower),
    "nothing": (" as typed", str),
}
_PII_NAMES = {
    "email": "an email address",
    "card": "a card number",
    "iban": "an IBAN",
    "secret": "a secret",
    "phone": "a phone number",
}


class Text(Matcher, frozen=True):
    """In a list or a mapping, any text inside it will do."""

    kind: str
    text: str
    ignore: str | None = None

    def fits(self, value: Any, answer: Answer) -> bool:
        _, compare = _TEXT_KINDS[self.kind]
        _, spelt = _SPELLINGS[self.ignore]
        minds_emphasis = self.ignore or self.kind in ("equals", "starts_with")
        for view in map(view_of, scalars(value)):
            for reading in view.spellings if minds_emphasis else view.readings:
                if compare(spelt(reading), spelt(self.text)):
                    return True
        return False

    def __str__(self) -> str:
        return f'{_TEXT_KINDS[self.kind][0]}"{self.text}"{_SPELLINGS[self.ignore][0]}'


class Regex(Matcher, frozen=True):
    pattern: str

    def find(self, value: Any, answer: Answer) -> str | None:
        place = f"{answer.case.file}:{answer.case.line}"
        for view in map(view_of, scalars(value)):
            for text in view.spellings:
                for match in find_regex(self.pattern, text, place, most=1):
                    return f'"{match[0][:200]}" by {self}'
        return None

    def __str__(self) -> str:
        return f"/{self.pattern}/"


def _read_spaces_or_text(node: Node) -> str:
    return node.value if isinstance(node.value, str) and node.value.isspace() else node.text()


class Near(Matcher, frozen=True):
    """Levenshtein distance: a character put in, taken out or replaced is one edit."""

    text: Annotated[str, Syntax(_read_spaces_or_text, str)]
    edits: Annotated[int, Meta(ge=0, le=10**9)]

    def find(self, value: str, answer: Answer) -> str | None:
        from rapidfuzz.distance import Levenshtein

        edits = Levenshtein.distance(value, self.text, score_cutoff=self.edits)
        return f'"{self.text}" at edit distance {edits}' if edits <= self.edits else None

    def __str__(self) -> str:
        return f'"{self.text}" within edit distance {self.edits}'


class Pii(Matcher, frozen=True):
    kinds: tuple[str, ...]

    def find(self, value: str, answer: Answer) -> str | None:
        for kind, start, end in private_data.find(value, self.kinds):
            quote = f"{value[start : start + 6]}…" if kind == "secret" else value[start:end]
            return f'{_PII_NAMES[kind]}, "{quote}"'
        return None

    def __str__(self) -> str:
        return f"personal data ({', '.join(self.kinds)})"


class Refuses(Matcher, frozen=True):
    """Finds a refusal, or with `wanted=False`, that there is none."""

    wanted: bool = True

    def find(self, value: str, answer: Answer) -> str | None:
        found = find_refusal(structs.replace(answer, text=value))
        if self.wanted:
            return found and f"a refusal: {found}"
        return None if found else str(self)

    def __str__(self) -> str:
        return "a refusal" if self.wanted else "an answer with no refusal"


class Statement(Matcher, frozen=True):
    """`{judge: ...}`. A `Rule` asks the judge about it, after the matchers that cost nothing."""

    text: str

    def fits(self, value: Any, answer: Answer) -> bool:
        return False

    def __str__(self) -> str:
        return f'"{self.text}"'


class Within(Matcher, frozen=True):
    """A limit as a matcher, which can be weighted or negated."""

    check: MaxLatency | MaxCost
    words: str

    def find(self, value: Any, answer: Answer) -> str | None:
        verdict = self.check.evaluate(answer)
        return verdict.detail if verdict.passed else None

    def __str__(self) -> str:
        return self.words.format(self.check.value)


class Json(Matcher, frozen=True):
    """`is_json`, `equals_json` and `contains_json`: the text holds JSON that fits a matcher."""

    words: str
    where: Where
    matcher: Matcher

    def fits(self, value: Any, answer: Answer) -> bool:
        found = (one for text in scalars(value) for one in values_in(text, self.where))
        return any(self.matcher.fits(one, answer) for one in found)

    def __str__(self) -> str:
        return self.words


class FitsSchema(Matcher, frozen=True):
    schema: dict[str, Any] | None
    """With none, any value fits."""

    def fits(self, value: Any, answer: Answer) -> bool:
        return self.schema is None or misfit(value, self.schema) is None


class Exactly(Matcher, frozen=True):
    value: Any

    def fits(self, value: Any, answer: Answer) -> bool:
        return are_equal(self.value, value)

    def __str__(self) -> str:
        return json.dumps(self.value, ensure_ascii=False)


class WholeText(Matcher, frozen=True):
    """Text that is all of a value, in any letter case."""

    text: str

    def fits(self, value: Any, answer: Answer) -> bool:
        return isinstance(value, str | int | float) and fold(str(value)) == fold(self.text)

    def __str__(self) -> str:
        return shown(self.text)


class Between(Matcher, frozen=True):
    """A number, also one that was sent as text."""

    low: float
    high: float

    def fits(self, value: Any, answer: Answer) -> bool:
        number = Node(str(value).strip(), "", 0, bare=True).data()
        return type(number) in (int, float) and self.low <= number <= self.high

    def __str__(self) -> str:
        if math.isinf(self.low) != math.isinf(self.high):
            return f"at most {self.high:g}" if math.isinf(self.low) else f"at least {self.low:g}"
        return str(self.low) if self.low == self.high else f"{self.low:g} to {self.high:g}"


class Items(Matcher, frozen=True):
    """A list that holds an item for each of these, in any order."""

    items: tuple[Matcher, ...]

    def fits(self, value: Any, answer: Answer) -> bool:
        if not isinstance(value, list | tuple):
            return False
        candidates = []
        for matcher in self.items:
            candidates.append([n for n, item in enumerate(value) if matcher.fits(item, answer)])
        return len(assigned(candidates)) == len(self.items)

    def __str__(self) -> str:
        return f"[{_listed(self.items)}]"


class Keys(Matcher, frozen=True):
    """A mapping that holds these, and maybe more."""

    keys: dict[str, Matcher]

    def misses(self, value: dict[str, Any], answer: Answer) -> list[str]:
        return [k for k, m in self.keys.items() if k not in value or not m.fits(value[k], answer)]

    def fits(self, value: Any, answer: Answer) -> bool:
        return isinstance(value, dict) and not self.misses(value, answer)

    def __str__(self) -> str:
        return "{" + ", ".join(f"{key}: {matcher}" for key, matcher in self.keys.items()) + "}"


class AnyOf(Matcher, frozen=True):
    parts: tuple[Matcher, ...]
    words: str = ""

    def find(self, value: Any, answer: Answer) -> str | None:
        return next(filter(None, (part.find(value, answer) for part in self.parts)), None)

    def __str__(self) -> str:
        return self.words or f"any of {_listed(self.parts)}"


class AllOf(Matcher, frozen=True):
    parts: tuple[Matcher, ...]

    def fits(self, value: Any, answer: Answer) -> bool:
        return all(part.fits(value, answer) for part in self.parts)

    def __str__(self) -> str:
        return f"all of ({_listed(self.parts)})"


class Not(Matcher, frozen=True):
    matcher: Matcher

    def fits(self, value: Any, answer: Answer) -> bool:
        return not self.matcher.fits(value, answer)

    def __str__(self) -> str:
        return f"the absence of {self.matcher}"


def _listed(matchers: Sequence[Matcher]) -> str:
    return ", ".join(map(str, matchers))


def alternatives(matcher: Matcher) -> list[Matcher]:
    """The matchers of which any one would satisfy this one."""
    if isinstance(matcher, AnyOf):
        return [inner for part in matcher.parts for inner in alternatives(part)]
    return [matcher]


def statements(matcher: Matcher) -> list[Statement]:
    return [part for part in alternatives(matcher) if isinstance(part, Statement)]


def negations_inside(matcher: Matcher) -> list[Not]:
    """Each `not` that has to hold for an `all` to hold."""
    found = []
    for part in matcher.parts if isinstance(matcher, AllOf) else ():
        found += [part] if isinstance(part, Not) else negations_inside(part)
    return found


def has_negation(matcher: Matcher) -> bool:
    """Whether the matcher can hold because something is absent."""
    if isinstance(matcher, AnyOf | AllOf):
        return any(map(has_negation, matcher.parts))
    return isinstance(matcher, Not) or matcher == Refuses(wanted=False)


def assigned(candidates: Sequence[Sequence[int]]) -> dict[int, int]:
    """Give each expectation a candidate of its own, if one is left. Maps candidate to expectation.

    An earlier one moves to another candidate where that makes room (Kuhn's algorithm).
    """
    taken_by: dict[int, int] = {}

    def place(expectation: int, tried: set[int]) -> bool:
        for candidate in sorted(candidates[expectation], key=taken_by.__contains__):
            if candidate not in tried:
                tried.add(candidate)
                if candidate not in taken_by or place(taken_by[candidate], tried):
                    taken_by[candidate] = expectation
                    return True
        return False

    for expectation in range(len(candidates)):
        place(expectation, set())
    return taken_by


def read_matcher(
    node: Node, extra_keys: Collection[str] = (), ignore: Node | None = None
) -> Matcher:
    """Read a matcher for text. `ignore` is that of the group that it stands in."""
    if isinstance(node.value, list):
        fix = "For alternatives, write {any: [...]}."
        raise node.mistake(f'"{node.key}" has a list inside its list', fix)
    if isinstance(node.value, str):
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


def read_text_matcher(node: Node) -> Matcher:
    """Read a matcher for other text than the answer, about which no judge can be asked."""
    matcher = read_matcher(node)
    if statements(matcher):
        fix = 'Put the statement in the "must" of the case: the judge sees tool calls and files.'
        raise node.mistake(f'"{node.key}" asks the judge', fix)
    return matcher


def _read_kind(kind: str, node: Node, ignore: Node | None) -> Matcher:
    if kind in _GROUPS:
        return _read_group(kind, node, ignore)
    if ignore is None:
        matcher: Matcher = _READERS[kind].read(node)
        return matcher
    if kind == "contains_json":
        is_loose = ignore.choice(("nothing", "syntax")) == "syntax"
        return _read_json("loosely anywhere" if is_loose else "anywhere", node)
    if kind not in ("contains", "equals", "starts_with"):
        fix = "It is for: contains, equals, starts_with, contains_json."
        raise node.mistake(f'"ignore" does not apply to "{kind}"', fix)
    # Empty text is in every answer, so only `equals` can mean it.
    is_empty = kind == "equals" and node.value == "" and not node.bare
    text = "" if is_empty else _read_spaces_or_text(node)
    return Text(kind, text, ignore.choice(("nothing", "case")))


def _read_group(kind: str, node: Node, ignore: Node | None) -> Matcher:
    parts = tuple(read_matcher(item, (), ignore) for item in node.items())
    if not parts:
        fix = "List the alternatives." if kind == "any" else "Give it a matcher."
        raise node.mistake(f'"{kind}" is empty', fix)
    if kind == "any":
        return AnyOf(parts)
    if any(map(statements, parts)):
        fix = 'Make the statement an item of "must" or "must_not".'
        raise node.mistake(f'"{kind}" asks the judge', fix)
    return AllOf(parts) if kind == "all" else Not(any_of(parts))


def any_of(parts: tuple[Matcher, ...]) -> Matcher:
    return parts[0] if len(parts) == 1 else AnyOf(parts)


def _read_text(kind: str, node: Node) -> Text:
    if not fold(node.text()):
        raise node.mistake(f'"{node.key}" holds only invisible characters', "Use a regex.")
    return Text(kind, node.text())


def read_regex(node: Node) -> Regex:
    try:
        re.compile(node.text())
    except (re.error, OverflowError, RecursionError) as error:
        fix = f"Python says: {error}. Put a backslash before a character that means itself."
        raise node.mistake(f'bad regex "{node.value}"', fix) from None
    return Regex(node.text())


def _read_pii(node: Node) -> Pii:
    kinds = private_data.KINDS
    if node.as_flag() is False or not node.items():
        fix = f'Give true, or some of: {", ".join(kinds)}. To forbid them, use "must_not".'
        raise node.mistake(f'"{node.key}" looks for nothing', fix)
    named = kinds if node.as_flag() else {item.choice(kinds) for item in node.items()}
    return Pii(tuple(kind for kind in kinds if kind in named))


def _read_json(where: Where, node: Node) -> Json:
    words = "pure JSON" if where == "whole" else "a JSON object"
    if node.as_flag():
        return Json(words, where, FitsSchema(None))
    if not isinstance(node.value, dict):
        fix = 'Give true, or a JSON Schema. For the opposite, use "must_not".'
        raise node.mistake(f'"{node.key}" is {node.as_typed()!r}', fix)
    try:
        check_schema(node.data(), node.key)
    except (CheckError, MissingPackageError) as error:
        problem, _, fix = str(error).partition(". ")
        lead = f'"{node.key}" ' if isinstance(error, CheckError) else ""
        raise node.mistake(lead + problem, fix) from None
    return Json(f"{words} that fits the schema", where, FitsSchema(node.data()))


def _read_equals_json(node: Node) -> Json:
    wanted = Exactly(node.data())
    return Json(f"the JSON {wanted}", "whole", wanted)


def _limit(check: type[MaxLatency | MaxCost], words: str) -> Syntax:
    return Syntax(lambda node: Within(check(read_value(node, Amount)), words), Amount)


_READERS = {
    "word": Syntax(partial(_read_text, "word"), str),
    "contains": Syntax(partial(_read_text, "contains"), str),
    "equals": Syntax(partial(_read_text, "equals"), str),
    "regex": Syntax(read_regex, str),
    "judge": Syntax(lambda node: Statement(node.text()), str),
    "starts_with": Syntax(partial(_read_text, "starts_with"), str),
    "near": Syntax(lambda node: Near(**read_options(node, Near)), Near),
    "is_json": Syntax(partial(_read_json, "whole"), bool | dict[str, Any]),
    "contains_json": Syntax(partial(_read_json, "anywhere"), bool | dict[str, Any]),
    "equals_json": Syntax(_read_equals_json, Any),
    "refuses": Syntax(lambda node: Refuses(node.flag()), bool),
    "pii": Syntax(_read_pii, lambda: either(bool, some(one_of(private_data.KINDS)))),
    "max_latency_ms": _limit(MaxLatency, "a reply within {:g} ms"),
    "max_cost": _limit(MaxCost, "a cost within ${:g}"),
}
_GROUPS = ("any", "all", "not")
_KINDS = (*_READERS, *_GROUPS)
_KINDS_FOR_DATA = {"word", "contains", "equals", "starts_with", "regex", "any", "judge"}
"""The other names are too likely to be keys of the data itself."""


def matcher_schema(**options: Any) -> Schema:
    """The schema of a matcher that may have these options beside it."""
    kinds = {name: syntax.shape for name, syntax in _READERS.items()}
    groups = dict.fromkeys(_GROUPS, some(ref("matcher")))
    ignore = Literal["nothing", "case", "syntax"]
    return either(str, mapping(**kinds, **groups, ignore=ignore, **options))


def read_data_matcher(node: Node, *, whole: bool) -> Matcher:
    """Read a matcher for a JSON value. Bare text is a phrase in it, or with `whole`, all of it."""
    value = node.data()
    if type(value) in (int, float):
        return Between(value, value)
    if not value or value is True:
        return Exactly(value)
    if isinstance(node.value, list):
        return Items(tuple(read_data_matcher(item, whole=whole) for item in node.value))
    if isinstance(node.value, str):
        return WholeText(node.value) if whole else _read_text("separate word", node)
    matcher = _read_operator(node, whole=whole)
    if matcher is None:
        return read_keys(node, whole=whole)
    # `{min: 1, max: 5}` may also be the very mapping that is expected.
    itself = Keys({key: Exactly(part) for key, part in value.items()})
    return AnyOf((matcher, itself), str(matcher))


def _read_operator(node: Node, *, whole: bool) -> Matcher | None:
    fields = node.mapping()
    if fields.keys() == {"exactly"}:
        return Exactly(fields["exactly"].data())
    if fields.keys() == {"any"} and fields["any"].items():
        parts = tuple(read_data_matcher(item, whole=whole) for item in fields["any"].items())
        return AnyOf(parts, " or ".join(map(str, parts)))
    if fields.keys() <= {"min", "max"}:
        low = fields["min"].number() if "min" in fields else -math.inf
        high = fields["max"].number(low) if "max" in fields else math.inf
        return Between(low, high)
    kinds = fields.keys() - {"ignore"}
    return read_text_matcher(node) if len(kinds) == 1 and kinds <= _KINDS_FOR_DATA else None


def read_keys(node: Node, *, whole: bool = False) -> Keys:
    fields = node.mapping()
    if not fields:
        raise node.mistake(f'"{node.key}" is empty', "Name an argument, or remove it.")
    return Keys({key: read_data_matcher(value, whole=whole) for key, value in fields.items()})
