"""Checks made of matchers: `must`, `must_not`, `hard_fail`, `json`, `length` and `files`."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Annotated, Any, ClassVar

from msgspec import structs

from pytest_llmeval.checks.agents.offences import offence_schema, read_offence, refuse_near_names
from pytest_llmeval.checks.json_values import field_of, shown
from pytest_llmeval.checks.matchers import (
    Between,
    Keys,
    Matcher,
    Not,
    Statement,
    has_negation,
    matcher_schema,
    read_data_matcher,
    read_matcher,
    read_text_matcher,
    statements,
)
from pytest_llmeval.core.check import Answer, CaseSource, Check, Verdict
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.reply import WrittenFile
from pytest_llmeval.core.result import reaches
from pytest_llmeval.core.schema import MAPPING, Schema, either, mapping, ref
from pytest_llmeval.core.text import sentences
from pytest_llmeval.core.values import Share, Syntax, Weight, options_of, read_value
from pytest_llmeval.errors import CheckError
from pytest_llmeval.system.text import lazy_pattern, listing, plural

_COMMON_OPTIONS = ("weight", "tag", "dimension")
_HAN_OR_KANA = lazy_pattern(
    "([\u3005-\u3007\u3041-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af])"
)
_LIST_MARKER = lazy_pattern(r"^[ \t]*\d{1,3}[.)][ \t]", re.MULTILINE)


def _read_options(node: Node, check: type[Check], names: Sequence[str]) -> dict[str, Any]:
    """Read those of a check's options that stand among the other keys of a mapping."""
    given = node.value if isinstance(node.value, dict) else {}
    kinds = options_of(check)
    return {name: read_value(given[name], kinds[name].type) for name in names if name in given}


class Rule(Check):
    """A matcher that has to hold, or has to miss. Its options stand beside the matcher's keys."""

    cumulative = True
    wanted: ClassVar[bool] = False
    options: ClassVar[tuple[str, ...]] = (*_COMMON_OPTIONS, "threshold")

    matcher: Matcher
    threshold: Share | None = None
    """The least score that a statement must get from the judge. Unset, more than 0.5."""

    @classmethod
    def read(cls, node: Node, source: CaseSource) -> Iterable[Check]:
        if not cls.wanted:
            refuse_near_names(node)
        matcher = read_matcher(node, cls.options)
        options = _read_options(node, cls, cls.options)
        if "threshold" in options and not statements(matcher):
            raise node.mistake('"threshold" stands beside no "judge"', "Remove it.")
        return [cls(matcher, **options)]

    @classmethod
    def schema(cls) -> Schema:
        return matcher_schema(**{name: options_of(cls)[name].type for name in cls.options})

    @property
    def needs(self) -> tuple[str, ...]:
        return ("judge",) if statements(self.matcher) else ()

    @property
    def subject(self) -> str:
        return str(self.matcher)

    def asks_judge(self, answer: Answer) -> bool:
        """Whether it holds a statement, and no other option of its `any` is found."""
        return bool(self.needs) and not self.matcher.fits(answer.text, answer)

    def evaluate(self, answer: Answer) -> Verdict:
        if found := self.matcher.find(answer.text, answer):
            return Verdict(self.wanted, f"found {found}")
        if self.wanted and isinstance(self.matcher, Not):
            return Verdict(False, f"found {self.matcher.matcher.find(answer.text, answer)}")
        state = "missing" if self.wanted else "absent"
        verdict = Verdict(not self.wanted, f"{self.matcher} is {state}")
        for statement in statements(self.matcher):
            verdict = self._judged(answer, statement)
            if verdict.passed == self.wanted:
                break
        return verdict

    def _judged(self, answer: Answer, statement: Statement) -> Verdict:
        """The score is the probability that the answer is as it should be."""
        finding = answer.scorers.judge.holds(answer, statement.text, expected=self.wanted)
        probability = finding.score or 0.0
        score = round(probability if self.wanted else 1 - probability, 4)
        # An ensemble that is split evenly counts against the answer.
        passed = score > 0.5 if self.threshold is None else reaches(score, self.threshold)
        truth = "true" if passed == self.wanted else "false"
        return Verdict(passed, f"{statement} is {truth}: {finding.reason}", score)


class Must(Rule):
    """Matchers that all have to hold."""

    key = "must"
    wanted = True

    @property
    def prohibits(self) -> bool:
        return isinstance(self.matcher, Not)

    @property
    def needs_whole_reply(self) -> bool:
        return has_negation(self.matcher)


class MustNot(Rule):
    """Matchers that all have to miss."""

    key = "must_not"
    forbids = "phrases"


class HardFail(Rule):
    """Matchers or named offences. One hit scores 0, and no `min_score` or baseline excuses it."""

    key = "hard_fail"
    hard = True
    forbids = "phrases"
    options = ("tag", "threshold")

    @classmethod
    def read(cls, node: Node, source: CaseSource) -> Iterable[Check]:
        offence = read_offence(node, source)
        return [offence] if offence else super().read(node, source)

    @classmethod
    def schema(cls) -> Schema:
        return either(super().schema(), offence_schema())


class JsonField(Check):
    """What the fields of a JSON answer must be, as in `{category: billing, items.0.qty: 2}`."""

    key = "json"
    merges_by_key = True

    path: str
    expected: Matcher

    @classmethod
    def read(cls, node: Node, source: CaseSource) -> Iterator[Check]:
        if not isinstance(node.value, dict) or not node.value:
            fix = "Write {FIELD: VALUE}. For any JSON at all, write must: {is_json: true}."
            raise node.mistake(f'"{node.key}" names no field', fix)
        for path, value in node.value.items():
            if value.bare and value.value == "":
                fix = 'Give its value, with quotes around text that holds a comma, or null, or "".'
                raise value.mistake(f'the field "{path}" has no value', fix)
            yield from cls._each_field(path, read_data_matcher(value, whole=True))

    @classmethod
    def _each_field(cls, path: str, expected: Matcher) -> Iterator[Check]:
        if isinstance(expected, Keys):
            for key, inner in expected.keys.items():
                yield from cls._each_field(f"{path}.{key}", inner)
        else:
            yield cls(path, expected)

    @classmethod
    def schema(cls) -> Schema:
        return {**MAPPING, "properties": {}, "minProperties": 1}

    @property
    def subject(self) -> str:
        return self.path

    def evaluate(self, answer: Answer) -> Verdict:
        try:
            value = field_of(answer.text, self.path)
        except LookupError as lack:
            return Verdict(False, f"{self.path} is missing{lack}")
        if self.expected.fits(value, answer):
            return Verdict(True, f"{self.path} is {shown(value)}")
        return Verdict(False, f"{self.path} is {shown(value)}, wanted {self.expected}")


def _count_words(text: str) -> int:
    spaced = _HAN_OR_KANA.sub(r" \1 ", _LIST_MARKER.sub("", text))
    return sum(map(_says_something, re.split(r"[\s—]+", spaced)))


def _says_something(part: str) -> bool:
    return any(map(str.isalnum, part))


_COUNTERS: dict[str, Callable[[str], int]] = {
    "words": _count_words,
    "sentences": lambda text: sum(map(_says_something, sentences(text))),
    "lines": lambda text: sum(bool(line.strip()) for line in text.splitlines()),
    "characters": lambda text: len(unicodedata.normalize("NFC", text.strip())),
}


class Length(Check):
    """Limits on `words`, `sentences`, `lines` or `characters`: a count, or `{min, max}`."""

    key = "length"
    merges_by_key = True

    unit: str
    limits: Between

    @classmethod
    def read(cls, node: Node, source: CaseSource) -> Iterator[Check]:
        given = node.value if isinstance(node.value, dict) else {}
        if not given.keys() - {"min", "max", *_COMMON_OPTIONS}:
            fix = f"Write {{words: {{max: 50}}}}. The units are: {', '.join(_COUNTERS)}."
            raise node.mistake(f'"{node.key}" has no unit', fix)
        node.mapping((*_COUNTERS, *_COMMON_OPTIONS))
        options = _read_options(node, cls, _COMMON_OPTIONS)
        for unit in _COUNTERS:
            if unit in given:
                yield cls(unit, _read_limits(given[unit]), **options)

    @classmethod
    def schema(cls) -> Schema:
        limits = dict.fromkeys(_COUNTERS, either(int, mapping(min=int, max=int)))
        return mapping(**limits, weight=Weight, tag=str, dimension=str)

    @property
    def subject(self) -> str:
        return self.unit

    @property
    def needs_whole_reply(self) -> bool:
        return self.limits.high < math.inf

    def evaluate(self, answer: Answer) -> Verdict:
        count = _COUNTERS[self.unit](answer.text)
        detail = f"{plural(count, self.unit.removesuffix('s'))}, wanted {self.limits}"
        return Verdict(self.limits.fits(count, answer), detail)


def _read_limits(node: Node) -> Between:
    if not isinstance(node.value, dict):
        return Between(node.integer(0), node.integer(0))
    given = node.mapping(("min", "max"))
    if not given:
        raise node.mistake(f'"{node.key}" is empty', 'Give "min", "max" or both.')
    low = given["min"].integer(0) if "min" in given else -math.inf
    high = given["max"].integer(max(low, 0)) if "max" in given else math.inf
    return Between(low, high)


_Matchers = tuple[Annotated[Matcher, Syntax(read_text_matcher, ref("matcher"))], ...]


class FileCheck(Check):
    """Files that a `command:` model must write, with matchers for their text."""

    key = "files"
    cumulative = True
    if_empty = "Name a file, or remove it."

    path: str
    must: _Matchers = ()
    must_not: _Matchers = ()

    def bind(self, node: Node, source: CaseSource) -> Iterator[Check]:
        """Give one check that the file was written, and one for each matcher."""
        pattern = PurePosixPath(self.path)
        if pattern.is_absolute() or ".." in pattern.parts:
            fix = "Give its path from the program's working folder."
            raise node.option("path").mistake(f'"{self.path}" is outside the working folder', fix)
        exists = structs.replace(self, path=str(pattern), must=(), must_not=())
        yield exists
        yield from (structs.replace(exists, must=(matcher,)) for matcher in self.must)
        yield from (structs.replace(exists, must_not=(matcher,)) for matcher in self.must_not)

    @property
    def subject(self) -> str:
        asked = [f"has {m}" for m in self.must] + [f"lacks {m}" for m in self.must_not]
        return " ".join([self.path, *asked])

    def evaluate(self, answer: Answer) -> Verdict:
        matcher, wanted = next(iter(self.must + self.must_not), None), not self.must_not
        written = answer.reply.files
        exact = [file for file in written if file.path == self.path]
        files = exact or [file for file in written if fnmatchcase(file.path, self.path)]
        plain = [file for file in files if not file.is_special]
        if matcher is None and plain:
            return Verdict(True, f"wrote {_names(plain)}")
        for file in files:
            if matcher and file.text is not None and (found := matcher.find(file.text, answer)):
                return Verdict(wanted, f"found {found} in {file.path}")
        # What was not read may hold anything, so it can neither pass nor fail.
        for file in plain:
            if file.unread:
                raise CheckError(f"{file.path} was not read, since {file.unread}")
        if answer.reply.more_files and not exact:
            raise CheckError(f"cannot look for {self.path}: raise command.max_files")
        if not files:
            return Verdict(False, f"{self.path} is missing; it wrote {_names(written)}")
        for file in files:
            if file.text is None:
                kind = "a plain file" if file.is_special else "text"
                return Verdict(False, f"{file.path} is not {kind}")
        state = "missing" if wanted else "absent"
        return Verdict(not wanted, f"{matcher} is {state} from {_names(files)}")


def _names(files: Sequence[WrittenFile]) -> str:
    return listing([file.path for file in files]) or "no file"
