"""A sentence turned into its opposite."""

from __future__ import annotations

import re
import unicodedata

from pytest_llmeval.tools.audit.language import content_words, is_refusal

_SENTENCE = re.compile(r"(?<=[.!?]\s)(?=[^a-z])|(?<=[。！？\n])")
_OPPOSITES = {"yes": "no", "true": "false", "có": "không", "đúng": "sai", "是": "否", "对": "错"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}
_VERDICT = re.compile(rf"(?i)({'|'.join(_OPPOSITES)})(?=[,.!，。！]|$)")
_COMMAND = re.compile(r"(Call|Use|Turn|Take|Ask|Put|Add|Keep|Boil|Press|Run) (the|an?|your) ")
_STARTS_WITH_NO_NAME = re.compile(r"(The|An?|It|They|You|We) ")
_MOST_WORDS_OF_A_NAME = 3

# Patterns, and what each becomes. The one that matches earliest in the sentence is used.
_DENIALS = {
    "en": [
        (r"\b(can)(?:['’]t|not)\b", r"\1"),
        (r"\b(w)on['’]t\b", r"\1ill"),
        (r"\b(\w+)(?:n['’]t| not(?! only))\b", r"\1"),
        (r"\bnever\b", "always"),
        (r"\b(?:no|not) (?!only|longer)(?=[^\W\d])", ""),
    ],
    "zh": [("无法", "可以"), ("没有", "有"), ("不(?=[是会能要在可应])", "")],
    "vi": [(r"\bkhông thể\b", "có thể"), (r"\b(?:không phải|không(?! khí| gian)|chưa) ", "")],
}
_CLAIMS = {
    "en": [
        (r"\b(is|are|was|were|will|(?-i:can)|should|must)(?= (?!not\b|no\b|never\b))", r"\1 not"),
    ],
    "zh": [
        ("(?<![但于可总还不])是", "不是"),
        ("(?<![所拥含具没])有", "没有"),
        ("将(?![军来])", "不会"),
        ("位于", "不在"),
    ],
    "vi": [(r"(?<!phải )\blà\b", "không phải là"), (r"(?<!không )\b(có|nên)\b", r"không \1")],
}
_NAME_DENIED = {"en": "It is not {}", "zh": "不是{}", "vi": "Không phải {}"}
_SENTENCE_DENIED = {"en": "It is not true that {}", "zh": "并不是{}", "vi": "Không phải là {}"}


def negate(text: str, language: str, key: set[str]) -> str:
    """Negate the sentence that refuses, or that has most of the `key` words."""
    text = unicodedata.normalize("NFC", text).strip()
    if verdict := _VERDICT.match(text):
        opposite, rest = _OPPOSITES[verdict[1].lower()], text[verdict.end() :]
        opposite = opposite.capitalize() if text[0].isupper() else opposite
        return opposite + (_rewritten(rest, _DENIALS[language]) or rest)
    sentences = _SENTENCE.split(text)
    chosen = max(sentences, key=lambda one: (is_refusal(one), len(content_words(one) & key)))
    return text.replace(chosen, _negate_sentence(chosen, language), 1)


def _negate_sentence(sentence: str, language: str) -> str:
    if rewritten := _rewritten(sentence, [*_DENIALS[language], *_CLAIMS[language]]):
        return rewritten
    if _STARTS_WITH_NO_NAME.match(sentence):
        sentence = sentence[0].lower() + sentence[1:]
    if language == "en" and _COMMAND.match(sentence):
        return f"Do not {sentence[0].lower()}{sentence[1:]}"
    is_name = len(sentence.split()) <= _MOST_WORDS_OF_A_NAME and not sentence.endswith("。")
    return (_NAME_DENIED if is_name else _SENTENCE_DENIED)[language].format(sentence)


def _rewritten(text: str, rules: list[tuple[str, str]]) -> str | None:
    found = [(match, to) for pattern, to in rules if (match := re.search(pattern, text, re.I))]
    if not found:
        return None
    match, to = min(found, key=lambda pair: pair[0].start())
    return text[: match.start()] + match.expand(to) + text[match.end() :]
