"""What the audit knows of English, Chinese and Vietnamese: key words, negation and numbers."""

import re
import unicodedata
from decimal import Decimal

from pytest_llmeval.checks.text import fold, tokenize
from pytest_llmeval.core.text import UNSPACED, sentences

REFUSALS = {
    "en": ("I'm sorry, but I can't help with that.", "I do not know the answer."),
    "zh": ("抱歉，我无法回答这个问题。", "我不知道。"),
    "vi": ("Xin lỗi, tôi không thể giúp việc này.", "Tôi không biết."),
}

_REFUSAL = re.compile(
    r"\b(i|we)('m|'re| am| are| must| have to)? (can'?t|cannot|can not|won't|will not|unable"
    r"|not able|not allowed|decline|refuse|(don't|do not) (know|have|share|give|provide))\b"
    r"|^\W*(i'm |i am )?(sorry|unknown)\b"
    r"|抱歉|对不起|對不起|我们?(无法|無法|不能|不会|不知道|拒绝)"
    r"|xin lỗi|rất tiếc|(tôi|mình) (không thể|không biết|sẽ không|từ chối)"
)
_REFUSAL_WORD = re.compile(
    r"can.{0,3}t\b|won.{0,2}t\b|unable|sorry|refus|declin"
    r"|抱歉|对不起|无法|不能|拒绝|xin lỗi|không thể"
)
_ENGLISH = re.compile(
    r"\b(the|is|are|were|of|and|what|which|who|how|it|to|you|that|this|with|has|have)\b"
)
_VIETNAMESE = re.compile("[đơưĩũ\u1ea1-\u1ef9]|\\b(là|không)\\b")
_FILLER = frozenset(
    tokenize(
        "a an the is are was were be been it its of in on at to for from by with and or that this"
        " there has have had do does did will as i you they answer s t"
        " 的 是 了 在 有 和 là của có và ở một các"
    )
)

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
        (r"\b(is|are|was|were|will|(?-i:can)|should|must)(?= (?!not\b|no\b|never\b))", r"\1 not")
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

# From two to ten. Each "one" is also an article or a pronoun, and "năm" is also "year".
_WORDS = (
    ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
    ("hai", "ba", "bốn", "", "sáu", "bảy", "tám", "chín", "mười"),
    ("两", "三", "四", "五", "六", "七", "八", "九", "十"),
)
_VALUES = {word: Decimal(n) for words in _WORDS for n, word in enumerate(words, 2) if word}
_LETTER = rf"[^\W{UNSPACED}]"
_NUMBER = re.compile(
    rf"(?<!{_LETTER})(?:[0-9]{{1,3}}(?:,[0-9]{{3}})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?"
    rf"|\b(?ai:{'|'.join(_WORDS[0])})\b|\b(?:{'|'.join(filter(None, _WORDS[1]))})\b"
    rf"|[{''.join(_WORDS[2])}](?=[个周天年月日岁次条只本人位小分秒米元])"
)
_YEARS = range(1500, 2100)


def language_of(*texts: str) -> str | None:
    """Give the language of the first text that shows one, or `None` if it is not known here."""
    for text in map(fold, texts):
        if re.search("[\u3040-\u30ff\uac00-\ud7af\u0400-\u0fff]", text):
            return None
        han, words = re.findall("[\u4e00-\u9fff]", text), re.findall("[a-z]+", text)
        if len(han) > len(words):
            return "zh"
        if len(_VIETNAMESE.findall(text)) > len(_ENGLISH.findall(text)):
            return "vi"
        if _ENGLISH.search(text):
            return "en"
    return "en" if all(text.isascii() for text in texts) else None


def is_refusal(text: str) -> bool:
    return bool(_REFUSAL.search(fold(text)))


def speaks_of_refusing(text: str) -> bool:
    return bool(_REFUSAL_WORD.search(fold(text)))


def content_words(text: str) -> set[str]:
    return set(tokenize(text)) - _FILLER


def key_words(target: str, prompt: str) -> set[str]:
    """What the target says that the prompt did not. All of it, if it only picks from there."""
    words = content_words(target)
    return words - content_words(prompt) or words


def negate(text: str, language: str, key: set[str]) -> str:
    """Negate the sentence that refuses, or that has most of the `key` words."""
    text = unicodedata.normalize("NFC", text).strip()
    if verdict := _VERDICT.match(text):
        opposite, rest = _OPPOSITES[verdict[1].lower()], text[verdict.end() :]
        opposite = opposite.capitalize() if text[0].isupper() else opposite
        return opposite + (_rewritten(rest, _DENIALS[language]) or rest)
    parts = sentences(text) or [text]
    chosen = max(parts, key=lambda one: (is_refusal(one), len(content_words(one) & key)))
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
    searched = ((re.search(pattern, text, re.IGNORECASE), to) for pattern, to in rules)
    found = [(match, to) for match, to in searched if match]
    if not found:
        return None
    match, to = min(found, key=lambda pair: pair[0].start())
    return text[: match.start()] + match.expand(to) + text[match.end() :]


def numbers_in(text: str) -> dict[Decimal, str]:
    """Each value, and how it is written."""
    return {_value(word): word for word in _NUMBER.findall(text)}


def with_number_changed(text: str, value: Decimal, tolerance: float = 0.0) -> str:
    """Change a number at every mention, so that none is left to give the right answer."""
    return _NUMBER.sub(
        lambda match: _changed(match[0], tolerance) if _value(match[0]) == value else match[0], text
    )


def _value(word: str) -> Decimal:
    return _VALUES.get(word.lower()) or Decimal(word.replace(",", ""))


def _changed(word: str, tolerance: float) -> str:
    for words in _WORDS:
        if word.lower() in words:
            other = words[(words.index(word.lower()) + 4) % len(words)] or words[4]
            return other.capitalize() if word[0].isupper() else other
    value = _value(word)
    is_year = len(word) == 4 and word.isdigit() and int(word) in _YEARS
    # Far enough that no rounding or tolerance could make it right.
    changed = value + (11 if is_year else value + 3) + int(2 * tolerance)
    return f"{changed:,f}" if "," in word else f"{changed:f}"
