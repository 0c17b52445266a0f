"""`length`: how many words, sentences, lines or characters an answer has."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator

from pytest_llmeval.checks.agents.arguments import Between
from pytest_llmeval.core.check import Answer, Check, Verdict
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CaseSource
from pytest_llmeval.core.schema import Schema, either, mapping
from pytest_llmeval.core.text import sentences
from pytest_llmeval.core.values import Weight, options_of, read_value
from pytest_llmeval.system import lazy
from pytest_llmeval.system.text import plural

_OPTIONS = ("weight", "tag", "dimension")
_HAN_OR_KANA = lazy.pattern(
    "([\u3005-\u3007\u3041-\u30fa\u30fc\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U000323af])"
)
_LIST_MARKER = lazy.pattern(r"^[ \t]*\d{1,3}[.)][ \t]", re.MULTILINE)


def _words(text: str) -> int:
    parts = re.split(r"[\s—]+", _HAN_OR_KANA.sub(r" \1 ", _LIST_MARKER.sub("", text)))
    return sum(map(_says_something, parts))


def _sentences(text: str) -> int:
    return sum(map(_says_something, sentences(text)))


def _says_something(part: str) -> bool:
    return any(map(str.isalnum, part))


_COUNTERS: dict[str, Callable[[str], int]] = {
    "words": _words,
    "sentences": _sentences,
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
        if not given.keys() - {"min", "max", *_OPTIONS}:
            fix = f"Write {{words: {{max: 50}}}}. The units are: {', '.join(_COUNTERS)}."
            raise node.mistake(f'"{node.key}" has no unit', fix)
        node.mapping((*_COUNTERS, *_OPTIONS))
        kinds = options_of(Check)
        options = {key: read_value(given[key], kinds[key].type) for key in _OPTIONS if key in given}
        for unit in filter(given.__contains__, _COUNTERS):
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
    if not (given := node.mapping(("min", "max"))):
        raise node.mistake(f'"{node.key}" is empty', 'Give "min", "max" or both.')
    low = given["min"].integer(0) if "min" in given else -math.inf
    return Between(low, given["max"].integer(max(low, 0)) if "max" in given else math.inf)
