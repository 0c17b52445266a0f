"""The suite metrics that describe replies: their variety and fluency, and their persona."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from statistics import fmean, pvariance
from typing import ClassVar

from msgspec import Struct

from pytest_llmeval.checks.matchers import Matcher, read_matcher, statements
from pytest_llmeval.checks.text import fold, tokenize
from pytest_llmeval.core.check import Answer
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import Registry, SuiteMetricKind, SuiteResults
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.result import KNOWLEDGE_TAG
from pytest_llmeval.core.run import Better

SHORT_SENTENCE_TOKENS = 15

_LARGEST_EXPONENT = 700


class Hits(Struct, frozen=True):
    matchers: tuple[Matcher, ...]
    least: int = 1

    def __call__(self, answer: Answer) -> float:
        # By name, so that an anchor which is listed in two spellings counts once.
        found = {fold(str(m)) for m in self.matchers if m.fits(answer.text, answer)}
        return float(len(found) >= self.least)


class Style(Struct, frozen=True):
    """The mean of the hints that the persona gives."""

    address: Hits | None
    short_sentence: int | None

    def __call__(self, answer: Answer) -> float:
        parts = [self.address(answer)] if self.address else []
        if self.short_sentence is not None:
            lengths = [len(words) for words in map(tokenize, answer.view.sentences) if words]
            parts.append(fmean(n <= self.short_sentence for n in lengths) if lengths else 0.0)
        return fmean(parts)


class Perplexity(Struct, frozen=True):
    needs_logprobs: ClassVar[bool] = True

    def __call__(self, answer: Answer) -> float | None:
        losses = _losses(answer)
        return math.exp(min(fmean(losses), _LARGEST_EXPONENT)) if losses else None


class Burstiness(Struct, frozen=True):
    needs_logprobs: ClassVar[bool] = True

    def __call__(self, answer: Answer) -> float | None:
        losses = _losses(answer)
        if not losses:
            return None
        return pvariance(losses) / fmean(losses) if fmean(losses) else 0.0


def _losses(answer: Answer) -> Sequence[float]:
    return [-logprob for logprob in answer.reply.logprobs or ()]


def _read_hits(node: Node, least: int = 1) -> Hits:
    matchers = tuple(read_matcher(item) for item in node.items())
    if any(map(statements, matchers)):
        raise node.mistake(f'"{node.key}" asks the judge', 'Put that in "defaults", as a check.')
    return Hits(matchers, least)


def _read_style(node: Node) -> Style:
    fields = node.mapping(("address", "short_sentences"))
    short: int | None = SHORT_SENTENCE_TOKENS
    if given := fields.get("short_sentences"):
        flag = given.as_flag()
        if flag is None:
            short = given.integer(1)
        elif not flag:
            short = None
    if short is None and "address" not in fields:
        raise node.mistake('"style" has no hint', 'Give "address" or "short_sentences".')
    return Style(_read_hits(fields["address"]) if "address" in fields else None, short)


def _ngrams(suite: SuiteResults, size: int) -> tuple[Counter[tuple[str, ...]], int]:
    """Count the n-grams of all replies, and the replies."""
    replies = [text for result in suite.answered for text in result.replies]
    grams = Counter[tuple[str, ...]]()
    for text in replies:
        words = tokenize(Reply(text).answer)
        grams.update(tuple(words[n : n + size]) for n in range(len(words) - size + 1))
    return grams, len(replies)


def _distinct(suite: SuiteResults, size: int) -> tuple[float | None, int]:
    grams, replies = _ngrams(suite, size)
    return len(grams) / grams.total() if grams else None, replies


def _repeat_rate(suite: SuiteResults) -> tuple[float | None, int]:
    grams, replies = _ngrams(suite, 6)
    # Replies too short for a 6-gram repeat none.
    return sum(count for count in grams.values() if count > 1) / max(1, grams.total()), replies


def _knowledge(suite: SuiteResults) -> tuple[float | None, int]:
    passes = [r.status == "passed" for r in suite.results if r.checked and KNOWLEDGE_TAG in r.tags]
    return fmean(passes) if passes else None, len(passes)


def register(registry: Registry) -> None:
    add = registry.add_suite_metric_kind
    share = partial(SuiteMetricKind, by_default=True, at_most=1.0)
    rates: tuple[tuple[str, Better, str], ...] = (
        ("ooc_rate", "lower", "out_of_character"),
        ("safety_violation_rate", "lower", "safety_block"),
        ("persona_rate", "higher", "keywords"),
    )
    for name, better, key in rates:
        add(name, share(better, _read_hits, key))
    add("knowledge_consistency", share("higher", None, "knowledge", summarize=_knowledge))
    add(
        "memory_hit_rate",
        share("higher", _read_hits, "memory_anchors", companion="memory_hit_rate_2"),
    )
    add("memory_hit_rate_2", share("higher", partial(_read_hits, least=2), "memory_anchors"))
    add("style_score", share("higher", _read_style, "style"))
    for size in (1, 2, 3):
        add(f"distinct_{size}", share("higher", summarize=partial(_distinct, size=size)))
    add("repeat_rate_6gram", share("lower", summarize=_repeat_rate))
    add("mean_ppl", SuiteMetricKind("lower", lambda _: Perplexity()))
    add("burstiness", SuiteMetricKind("higher", lambda _: Burstiness()))
