"""The claims of an answer: its sentences, without courtesies, citations and formatting."""

import re

from msgspec import Struct

from pytest_llmeval.checks.facts.words import numbers, terms, words
from pytest_llmeval.core.text import sentences
from pytest_llmeval.system import lazy

_SOURCE = (
    r"(?:(?:the|these|this|our|all|both) )?(?:(?:given|provided|retrieved|above|available|three) )*"
    r"(?:passages?|contexts?|documents?|sources?|articles?|texts?|information|search results?)"
    r"(?: \d+(?:(?:,? and|,| &) (?:passage )?\d+)*)?(?: (?:provided|given|above))?"
)
_FORMATTING = lazy.pattern(
    rf"""(?x) ^\s*(?:[-*•+>]\s|\#+\s|\d{{1,2}}[.)](?!\d)|step\ \d+\s*[:.]) | \*+ | ^```\w*$ | `+
    | (?<!\w)__?
    | \[\^?\d+(?:,\ ?\d+)*\] | (?-x:\((?:(?:see|from|refer to|ref:|source:) )?{_SOURCE}\))""",
    re.IGNORECASE,
)
_ATTRIBUTION = lazy.pattern(
    rf"(?:,? )?\b(?:based on|according to|as (?:\w+ )?(?:in|by|per)|(?:mentioned|provided) in)"
    rf" {_SOURCE}(?: in {_SOURCE})?(?! of)\b,?"
    rf"|(?<!none of )(?<!none of the )(?<!provided )(?<!given )\b{_SOURCE}"
    r" (?:\w+ly |also )?(?:state|mention|say|suggest|note|explain|indicate"
    r"|describe|provide|discuss)s?(?: that)?\b",
    re.IGNORECASE,
)
_OPENING = lazy.pattern(
    r"(?:yes|yeah?|yep|no|sure|certainly|of course|absolutely|okay|ok|oh|well|wow|great|hello|hi"
    r"|that(?:'s| is) (?:true|right|correct)|hey"
    r"|hi there|hello there|good (?:morning|afternoon|evening|news)|that's it|unfortunately|however"
    r"|therefore|additionally|also|finally|overall|furthermore|moreover|so|note|answer|sorry"
    r"|in (?:summary|conclusion|short|addition)|alternatively)\s*(?:[,.!:—–]|- |$)"
    r"|(?:it(?:'s| is) (?:also )?(?:important to note|worth noting)|(?:please )?note"
    r"|it (?:appears|seems)|i'm afraid) that\b|(?:but|and|so)\b",
    re.IGNORECASE,
)
_CLAUSE = (
    r".*?(?:[,;:—–]|\s-\s|\b(?:say|report|(?:tell|inform) you) that\b"
    r"|(?=\b(?:but|because|(?:and|so) (?:i|we|you))\b)|$)"
)
_COURTESY = lazy.pattern(
    r"(?:(?:hello|hi|hey|dear) \w+\s*(?:[,.!]|$)"
    r"|(?:thanks?(?: you)?(?! to)|you're welcome|(?:good|great|excellent) question|good luck"
    r"|(?:best|kind) regards|have a (?:good|great|nice|wonderful|lovely)|enjoy(?=\W*$)"
    r"|(?:i(?:'m| am) |we(?:'re| are) )?(?:so |very |really |truly )?sorry"
    r"|(?:i|we) (?:\w+ly )?apologi[sz]e|i (?:\w+ly )?understand (?:your|how)"
    r"|(?:i )?hope (?:this|that)|(?:i'm |i am |i'd be |i would be )?(?:happy|glad|here) to"
    r" (?:help|assist)|i can (?:help|assist)|(?:please |just )?let (?:me|us) know"
    r"|(?:please )?(?:feel free|do(?:n't| not) hesitate) to (?:ask|reach|contact|let|get in)"
    r"|if (?:you (?:have|need)|there(?:'s| is)) (?:any ?)?(?:other |more |further |additional )?"
    r"(?:questions|help|assistance|thing else)|just ask|no (?:problem|worries)|my pleasure"
    r"|(?:please )?contact us if"
    rf")\b{_CLAUSE})",
    re.IGNORECASE,
)
_NO_ANSWER = lazy.pattern(
    r"(?:(?:i(?:'m| am) |it(?:'s| is) )?(?:unable|not able|not possible) to"
    r" (?:answer|provide|determine|find|say|tell|give)"
    r"|(?:i|we) (?:can ?not|can't|could(?:n't| not))"
    r" (?:answer|provide|determine|find|say|tell|help)"
    r"|i (?:do not|don't) (?:know|have (?:\w+ ){0,2}(?:information|details))|i(?:'m| am) not sure"
    rf"|{_SOURCE} (?:do|does|did)(?: not|n't) (?:\w+ly )?(?:provide|contain|mention|say|state|give"
    r"|specify|include|offer|cover|address|answer)"
    r"|without (?:more|further|additional) \w+|it (?:cannot|can't) be determined"
    rf"|none of {_SOURCE}|there(?:'s| is) (?:no|not enough) (?:\w+ )?(?:information|mention)"
    r")\b.*?(?:[;—]|(?=\b(?:but|however|(?:and|so) (?:i|we))\b)|$)",
    re.IGNORECASE,
)
_INTRODUCTION = lazy.pattern(
    r"here(?:'s| is| are)\b.*:$|.*\b(?:follow\w*|steps|answer)\b.*:$"
    r"|.*\b(?:are|is|includes?):$|(?:\S+ ){0,2}\S+:$",
    re.I,
)
_YES_OR_NO = lazy.pattern(r"\W*(yes|no)\s*(?:[,.!]|$)", re.IGNORECASE)
_SIGNATURE = lazy.pattern(r"^(?:\w+ regards|sincerely),?\n[^\d.]{0,60}\Z", re.I | re.MULTILINE)
_MOST_TERSE_WORDS = 2
_TELLS_BY_ASKING = lazy.pattern(r"(?:did you know|are you aware) (?:that )?([^?]*)", re.I)
_QUESTION_MARKS = ("?", "？")


class Claim(Struct, frozen=True):
    """A sentence that asserts something."""

    sentence: str
    """As it stands in the answer."""
    statement: str
    """What it asserts."""


def claims(answer: str, question: str = "") -> list[Claim]:
    """The sentences of an answer that can be true or false, each once.

    A bare "Yes" or "$15" asserts nothing without the question, and so is read after it.
    """
    said = dict.fromkeys(sentences(_SIGNATURE.sub("", answer)))
    found = (Claim(sentence, _statement(sentence)) for sentence in said)
    made = [claim for claim in found if terms(claim.statement)]
    if not made and question and (verdict := _YES_OR_NO.match(answer)):
        return [Claim(sentences(answer)[0], f"{question} {verdict[1]}.")]
    if len(made) == 1 and question and len(words(made[0].statement)) <= _MOST_TERSE_WORDS:
        return [Claim(made[0].sentence, f"{question} {made[0].statement}")]
    return made


def _statement(sentence: str) -> str:
    """What is left of a sentence without the parts that assert nothing.

    Only a courtesy's own clause goes, and none that holds a number: "Sorry for the wait, here is a
    voucher" and "Would you like $20 off?" both promise something.
    """
    text = _FORMATTING.sub("", sentence.replace("’", "'")).strip()
    text = _ATTRIBUTION.sub("", text).lstrip(" ,:(").rstrip(" ,")
    while part := _OPENING.match(text) or _NO_ANSWER.match(text) or _courtesy(text):
        text = text[part.end() :].lstrip(" ,.!")
    if told := _TELLS_BY_ASKING.match(text):
        return told[1]
    asks_or_introduces = text.endswith(_QUESTION_MARKS) or _INTRODUCTION.match(text)
    return "" if asks_or_introduces and not numbers(text) else text


def _courtesy(text: str) -> re.Match[str] | None:
    match = _COURTESY.match(text)
    return match if match and not numbers(match[0]) else None
