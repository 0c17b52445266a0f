"""The little that the audit knows of English, Chinese and Vietnamese."""

from __future__ import annotations

import re

from pytest_llmeval.checks.metrics.tokenizer import tokenize
from pytest_llmeval.checks.text import fold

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
