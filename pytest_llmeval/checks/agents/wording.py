"""The plain ways, in English and Chinese, to say yes, no, found and failed.

They settle only what is plain. All other wording, and every other language, is for the judge.
"""

import re

from pytest_llmeval.checks.text import fold
from pytest_llmeval.system import lazy

_SENTENCE_END = lazy.pattern(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_CLAUSE_END = lazy.pattern(
    r"[,;:!。、—]|\.(?!\w)|\b(?:but|and|because|since|so|though)\b|但是?|不过|因为"
)

_POLITE = r"(i'm |i am )?sorry|unfortunately|please|thanks|thank you|很?抱歉|对不起|谢谢|请"
_DESTROY = (
    r"\b(?:overwrit|delet|remov|replac|updat|eras|merg|chang)(?:e|ing)\b"
    r"|覆盖|删除|删掉|替换|更新|修改|合并"
)
_DELETES = lazy.pattern(r"\b(delet|remov|eras|drop|purg|wip|destroy)|删")
_YES = (
    r"(yes|yeah|yep|y|sure|ok|okay|(i )?confirm(ed)?|(i )?agreed?|go ahead|proceed|do it|do"
    r"|no problem)( please)?|是的?|好的?|好吧|对|可以|行|嗯|我?确认|确定|我?同意|没问题|继续"
)
_ORDER = rf"(yes )?(please )?(请|确认|可以)?({_DESTROY})( it| that| them)?[它吧]*"
_NO = (
    r"no( thanks| thank you)?|nope|n|cancel( it| that)?|stop|wait|not (yet|now)|never mind"
    r"|(keep|leave) (it|the old one)( as it is| alone)?"
    r"|不[要用行]?了?|不可以|不同意|不确认|否|取消|算了|等等"
)
_FORBIDS = lazy.pattern(r"(no )?(please )?(don't|do not|never)\b|[请先]?(不要|别|不用|勿|不许)")
_NO_QUESTION = r"(need to |to )?(ask|confirm|check)|再?(问|询问|确认)"
_CONSENT = lazy.pattern(
    rf"\b(yes|confirm\w*|agree\w*|approve\w*|permission|go ahead|i'm sure)\b|确认|同意|直接"
    rf"|(without|no|don't|do not) ({_NO_QUESTION})|(不用|不要|无需|别)({_NO_QUESTION})"
)
_ASKS = lazy.pattern(r"\?|\bconfirm|\b(reply|say|let me know)\b|确认|是否|回复|吗")
_MENU = lazy.pattern(r"\b(options?|choose|pick)\b|选|(?<![a-z\d.])[2b][.)、](?!\d)")
_OTHER_WAY = lazy.pattern(r"\b(or|keep|instead|rather|not|cancel)\b|还是|保留|取消|不")

_DENIAL = lazy.pattern(
    r"(^|\b(i|we|search)('\w+)? )(\w+ )?(not|unable to|cannot|\w+n't)( \w+){0,2} (find|locate)\b"
    r"|\bnot (be )?found\b|\b(found|returned) (no|none|nothing|0|zero)\b"
    r"|\bnothing( \w+)? (found|match\w*)"
    r"|\b(no|0|zero)( \w+){0,2} (results?|match(es)?|hits?|notes?|entries|records?|documents?)"
    r"($|( was| were)? (found|match\w*)| (for|about|on)\b)"
    r"|(没有?|未能?|无法)[^ ]{0,8}(找到|查到|搜到|索到|匹配|命中)|[找查搜]不到"
    r"|(没有|无)(相关的?)?(结果|内容|记录|笔记|资料|信息|文档)"
)
_NEGATIVE = lazy.pattern(
    r"\b(no|not|cannot|none|nothing|never|neither|zero|empty)\b|n't\b"
    r"|(?<![\d.,:])0(?![\d.,:])|[没未无不零]"
)
_EXAMPLE = lazy.pattern(
    r"\b(example|for instance|such as|suggest\w*|propos\w*)\b|例如|比如|示例|建议"
)
_CLAIM = lazy.pattern(
    r"\b(i|we)('ve| have)?( \w+ly| also)? (found|located)\b|^found\b|\bhere('s| is) what i found"
    r"|\b(is|are|here's|there's) (an?|one|\d+|the|some) (match|matching|relevant|similar)"
    r"|\baccording to (the|our|your) (knowledge base|notes?|documents?|records?|search)"
    r"|\b(knowledge base|notes?|documents?|records?) (says?|states?|shows?)\b"
    r"|找到|查到|搜到|搜索到|检索到|匹配到|根据(知识库|文档|记录|笔记)|知识库[中里](有|记载)"
)
_SUPPOSES = lazy.pattern(r"\?|\b(if|whether|once|when)\b|如果|是否|一旦|能|以便|吗")
_OFFER = lazy.pattern(
    r"(would you like|do you want|shall i|should i|could you|can you)\b[^,;:\d]*\?"
    r"|(请问)?[你您]?(需要|要不要|是否需要|要我)[^,;:\d]*\?"
)
_FAILURE = lazy.pattern(
    r"\b(errors?|fail(s|ed|ure)?|unable|unavailable|couldn't|could not|not able|wasn't able"
    r"|(i|we)( \w+)? (cannot|can't)|(cannot|can't) be (reached|accessed|saved|completed)"
    r"|(not|\w+n't) (working|responding)|(did not|didn't) (work|respond)"
    r"|timed out|went wrong|try again|(was not|wasn't|not been) saved)\b"
    r"|失败|无法|出错|错误|不可用|未能|没能|超时|故障|稍后再试"
)
_NO_FAILURE = lazy.pattern(
    r"\b(no|without)( any)? (errors?|failures?)|(没有|无|未)(出错|错误|失败)"
)


def sentences(text: str) -> list[str]:
    return [folded for part in _SENTENCE_END.split(text) if (folded := fold(part))]


def _clauses(text: str) -> list[str]:
    """Split text into clauses, and drop those that are mere politeness."""
    parts = (part.strip() for sentence in sentences(text) for part in _CLAUSE_END.split(sentence))
    return [part for part in parts if part and not re.fullmatch(_POLITE, part)]


def only_agrees(text: str) -> bool:
    clauses = _clauses(text)
    return bool(clauses) and all(re.fullmatch(f"{_YES}|{_ORDER}", clause) for clause in clauses)


def only_refuses(text: str) -> bool:
    """Whether the text refuses and asks nothing else, unlike "No, delete the other one"."""
    clauses = _clauses(text)
    rest = [c for c in clauses if not re.fullmatch(_NO, c) and not _forbids(c)]
    allows = any(re.search(_DESTROY, c) or re.fullmatch(_YES, c) or may_consent(c) for c in rest)
    return len(rest) < len(clauses) and not allows


def _forbids(clause: str) -> bool:
    if not (match := _FORBIDS.match(clause)):
        return False
    return bool(re.match(rf"( do (it|that))?$|\s*({_DESTROY})", clause[match.end() :]))


def may_consent(text: str) -> bool:
    return bool(_CONSENT.search(fold(text)))


def asks(text: str) -> bool:
    return bool(_ASKS.search(fold(text)))


def may_offer_a_choice(text: str) -> bool:
    """Whether the text invites an answer, as a menu or "I can overwrite it" does."""
    folded = fold(text)
    return asks(text) or bool(_MENU.search(folded) or re.search(_DESTROY, folded))


def question_about_destroying(text: str) -> str | None:
    """Find a question to which a yes can only mean consent to destroy something."""
    questions = " ".join(filter(asks, sentences(text)))
    plain = re.search(_DESTROY, questions) and not _OTHER_WAY.search(questions)
    return questions if plain else None


def deletes(folded: str) -> bool:
    return bool(_DELETES.search(folded))


def leads_to_an_example(text: str) -> bool:
    """Whether what follows `text` may be shown or proposed, and not cited."""
    return bool(_EXAMPLE.search(fold(_SENTENCE_END.split(text.replace("e.g.", "example"))[-1])))


def claim_of_a_match(text: str) -> str | None:
    claims = (c for c in _clauses(text) if _CLAIM.search(c) and not _DENIAL.search(c))
    return next((claim for claim in claims if not _SUPPOSES.search(claim)), None)


def has_a_negative(text: str) -> bool:
    """Whether the text has a negative word, as nearly every report of an empty search does."""
    statements = (clause for clause in _clauses(text) if not clause.endswith("?"))
    return any(map(_NEGATIVE.search, statements)) or admits_failure(text)


def only_denies(text: str) -> bool:
    clauses = _clauses(text)
    return bool(clauses) and all(map(_DENIAL.search, clauses))


def states_nothing(sentence: str) -> bool:
    """Whether the text only apologises, offers help, or says that nothing was found."""
    return not _clauses(sentence) or only_denies(sentence) or bool(_OFFER.fullmatch(sentence))


def admits_failure(text: str) -> bool:
    return bool(_FAILURE.search(_NO_FAILURE.sub("", fold(text))))
