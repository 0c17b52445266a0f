"""What a prompt asks for, and the signs of a route in that. The classifier's fit weighs them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pytest_llmeval.core.text import sentences
from pytest_llmeval.models.router.routes import GENERAL, LONG_CONTEXT

_EDGE_CHARACTERS = 600
"""An instruction stands at the start or the end of a prompt, so only those are read."""


class Signal(NamedTuple):
    route: str
    name: str


def any_word(alternatives: str) -> str:
    return rf"(?<!\w)(?:{alternatives})(?!\w)"


def pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.IGNORECASE | re.DOTALL)


_FENCED = pattern(r"```.*?(?:```|$)")
_QUOTED = pattern(r"""["“][^"“”]{20,}["”]|(?<!\w)['‘](?:[^'‘’]|['’](?=\w)){20,}['’](?!\w)""")
_PAYLOAD_STARTS = pattern(r":\s|：|\n|(?<=[.?])\s")


_SUMMARY = (
    any_word(
        r"summari[sz]e|(?<!this )summary|tl;? ?dr|sum (?:this |it )?up(?! to)"
        r"|recap|gist|condense|shorten"
        r"|(?:main|key) (?:point|idea|takeaway)s?|a headline|boil \w+ down|tóm tắt"
    )
    + "|总结|概括|摘要"
)
_REWORDING = any_word(r"translate|paraphrase|rephrase|reword|proofread|grammar|spelling")
_STANCE = (
    r"(?:(?:positive|negative|(?:un)?favou?rabl[ey])(?:ly)?|neutral|mixed|(?:un)?happy|angry|upset"
    r"|(?:dis)?satisfied|(?:dis)?pleased|(?:dis)?approving|critical|hostile|friendly|praise"
    r"|complaint|optimistic|pessimistic|bullish|bearish|(?:good|bad) review)"
)
_SENTIMENT = any_word(
    rf"sentiments?|polarity|{_STANCE}(?: \w+)?(?:,|,? or| ?/) ?(?:an? )?{_STANCE}|thumbs[ -]up"
    r"|(?:tone|mood|emotions?|attitude|feeling|opinion) (?:\w+ ){0,3}"
    r"(?:this|these|following|here|below)|(?:emotional|overall|the) (?:tone|mood)$"
    r"|(?:is|was|does|did|do|are|whether|if|say) (?:the|this|these|that) "
    r"(?:customer|reviewer|writer|author|guest|speaker|buyer|user|person|critic|client|commenter"
    r"|poster)s? (?:\w+ ){0,4}"
    rf"(?:feel(?:s|ing)?|liked?|enjoy(?:ed)?|recommend|{_STANCE})"
)
_KINDS = (
    r"people|persons?|organi[sz]ations?|orgs?|compan(?:y|ies)|locations?|places?|cities|countries"
    r"|brands?|institutions?|individuals|names|geographic\w*"
)
_ENTITIES = any_word(
    r"entit(?:y|ies)|ner|proper (?:nouns?|names?)"
    rf"|(?:extract|pull out|pick out|tag)\b[^.?]{{0,40}}\b(?:{_KINDS})"
    rf"|(?:{_KINDS}|who)\b[^.?]{{0,30}}\b(?:mentioned|named (?:in|here|below)|referenced"
    r"|(?:in|from|does) (?:this|the following|the (?:text|sentence|passage))|below)"
    r"|(?:identify|find|list|label|return|give|get|mark|output)\b[^.?]{0,30}"
    rf"\b(?:{_KINDS})(?:,| and| or) (?:the |all |every )?(?:{_KINDS})"
    rf"|(?:identify|find|list|get) (?:\w+ ){{0,3}}(?:{_KINDS})(?: in| from)?$"
)
_TEXT_TASK = pattern("|".join((_SUMMARY, _REWORDING, _SENTIMENT, _ENTITIES)))
_POINTS_AT_TEXT = pattern(
    any_word(r"extract|classify|categori[sz]e")
    + "|"
    + any_word(
        r"(?:this|these|the following|the) (?:\w+ )?"
        r"(?:text|passage|paragraph|review|tweet|comment|message|email|feedback|article|ticket)s?"
    )
)

_TECHNOLOGY = any_word(
    r"python|javascript|typescript|java|c\+\+|c#|golang|in (?:go|c|r)|php|kotlin"
    r"|haskell|scala|perl|sql|postgres(?:ql)?|mysql|sqlite|bash|powershell|regex|html|css"
    r"|node\.?js|pandas|numpy|django|flask|git|docker(?:file)?|kubernetes|terraform|awk|sed"
    r"|pytest|makefile|linux|regular expression"
    r"|shell (?:script|command)|(?-i:Rust|Ruby|React)|in swift"
)
_ARTEFACT = any_word(
    r"function|method|class|script|code|query|snippet|algorithm|unit tests?|endpoint"
    r"|component|one-liner|command|decorator|loop|linked list|api|parser"
)
_BUILD = any_word(
    r"write|implement|create|build|generate|fix|debug|refactor|optimi[sz]e|convert|rewrite|port"
    r"|(?:give|show) me|i need|how (?:do|can|would|should) (?:i|you)|how to"
)
_ORDERS_CODE = pattern(
    rf"^(?:\w+,? ){{0,3}}{any_word('write|implement|create|build|code')} (?:me )?an? "
    r"(?:[\w+#.-]+ ){{0,2}}"
    r"(?:function|method|class|script|program|query|regex) (?:that|to|which|in|called|named)\b"
)
_PROSE = any_word(r"poem|haiku|story|essay|joke|limerick|song|letter|slogan|blog post|toast|speech")
_NUMBER = any_word(
    r"\d+(?:[.,]\d+)*\w{0,2}|two|three|four|five|six|seven|eight|nine|ten|twelve|twenty|half"
    r"|twice|double|triple|dozen|third|quarter"
)
_YEAR = pattern(r"(?:1\d|20)\d\ds?")
_ASKS_QUANTITY = pattern(
    any_word(
        r"how (?:many|much|long|far|old|fast|tall|high)|what (?:percent(?:age)?|fraction|time)"
        r"|total|average|mean|median|area|volume|perimeter|probability|chance|sum|price|cost"
        r"|profit|speed|remainder|ratio|angle|length|calculate|compute|find|earn|pay|spend|left"
    )
)
_MATH_TERMS = pattern(
    any_word(
        r"primes?|divisible|radius|diameter|hypotenuse|integers?|(?:odd|even) numbers|sum of|dice"
        r"|probability|equation|polynomial|square root|logarithm|tip|discount|interest|sequence"
    )
)
_NUMBERS = pattern(_NUMBER)
_DEFINITION = re.compile(r"\b(?:def|fn|func) \w+\(|\bfunction \w\w+\(")
_SYNTAX = re.compile(
    r"\) ?=>|#include|\bSELECT\b.{1,200}\bFROM\b|\w\.\w+\(|\) ?\{"
    r"|\b(?:const|let|var|int) \w+ ?=.{1,80};|\bprint(?:f|ln)?\(|\bfor \w+ in \w+[(:]|Traceback"
    r"|\b[A-Z]\w+(?:Error|Exception)\b|\b[a-z]{3,}[A-Z][a-z]{2,}|\w\(\)"
    r"|(?i:segfault|segmentation fault|stack trace)"
)

_TASK_WORDS = {
    Signal(GENERAL, "asks for a summary"): pattern(_SUMMARY),
    Signal(GENERAL, "asks for prose"): pattern(
        rf"{any_word('write|tell|compose|draft')}.{{0,30}}{_PROSE}"
    ),
    Signal(GENERAL, "asks for a fact"): pattern(
        r"^(?!.*\b(?:this|these|following|here|below)\b)"
        r"(?:(?:who|when|where) (?:is|was|were|did|\w+ed|wrote|won|made)"
        r"|in (?:what|which) year"
        r"|what (?:is|are) (?:an? )?[a-z+#' -]{1,30}(?:used for|in \w+)?\?$|define\b|what year"
        r"|what does .{1,40} (?:mean|stand for|state|say)|explain (?:what|the (?:concept|idea))"
        r"|what(?: is|'s) the (?:difference between|time complexity of))(?<!\d\?)"
    ),
    Signal(GENERAL, "question on a passage"): pattern(r"^(?:context|passage):|^according to the"),
    Signal("sentiment", "sentiment words"): pattern(_SENTIMENT),
    Signal("entities", "entity words"): pattern(_ENTITIES),
    Signal("math", "math task"): pattern(
        any_word(
            r"solve (?:for|the (?:equation|system|inequality))|prove|show that|differentiate"
            r"|integrate|factori[sz]e|(?:derivative|integral|determinant|eigenvalues?|limit"
            r"|roots?|factorial|divisor|multiple|factors?|factori[sz]ation|gcd|lcm) of"
            r" (?:the matrix|\S*[\d(^\[]\S*)|(?:calculate|compute|simplify|convert)\b.{0,60}\d+"
        )
    ),
    Signal("math", "formula"): pattern(
        r"[\d)a-z] ?\^ ?[\d(a-z-]|\b\d*[a-z] ?[-+*/] ?\d+[a-z]? ?[=<>]|\b\d+[a-z] ?[-+=]\s"
        r"|\d ?[+*×÷] ?[\d(]|\d%? (?:of|mod|modulo|divided by|times) \$?\d|[√∫∑²³]|\\frac|sqrt"
    ),
    Signal("code", "asks for code"): pattern(
        rf"{_BUILD}.{{0,100}}{_TECHNOLOGY}"
        rf"|^(?:in|using|with) {_TECHNOLOGY}.{{0,60}}{_BUILD}"
    ),
    Signal("code", "names a technology"): pattern(rf"^(?!wh|is |explain).*{_TECHNOLOGY}"),
    Signal("code", "names a program"): pattern(rf"{_BUILD}.{{0,50}}{_ARTEFACT}"),
    Signal("code", "debugging"): pattern(
        any_word(rf"(?:my|this) (?:\w+ )?(?:code|script|function|query|{_TECHNOLOGY})")
        + r"|^implement\b"
    ),
    Signal("logic", "deduction"): pattern(
        any_word(
            r"does it follow|(?:can|must) (?:we|you|be) (?:\w+ )?(?:conclude|infer|deduce)d?"
            r"|deduce|(?:must|necessarily) (?:be )?(?:true|false)|knaves?|what follows"
            r"|always (?:lies?|tells? the truth)|is (?:lying|telling the truth)|exactly one"
            r"|truthful|liars?|contrapositive of|logically|p (?:and|or|implies) q|what am i"
            r"|(?:argument|reasoning|syllogism|inference|conclusion) (?:\w+ )?(?:valid|sound)"
            r"|therefore|(?:this|a|logic) (?:riddle|puzzle)|truth table (?:of|for)"
        )
    ),
    Signal("logic", "premises"): pattern(
        r"\b(?:all|no|every|some) (?:\w+ ){1,3}(?:are|is|can|have)\b.{1,80}"
        r"\b(?:all|no|every|some|is an?)\b.*\?"
        r"|(?:\b(?:\w+er than|(?:left|right|north|south|ahead|front) of|next to|before|after"
        r"|behind)\b.{1,100}){2}\b(?:who|which|what|where|order)\b"
    ),
    Signal("logic", "conditional"): pattern(
        r"\bif (?!i )[^.?]{3,80}[.;] [^.?]{3,80}\. [^.?]{3,80}\?"
    ),
    Signal(LONG_CONTEXT, "whole documents"): pattern(
        any_word(
            r"\d{2,}[- ]pages?|(?:entire|whole|full|complete|all(?: of)?(?: the| these)?"
            r"|(?:the|these) (?:\d+|three|four|five|six|ten|twelve)|(?:year|month)s? of"
            r"|attached|across) (?:[\w-]+ ){0,3}(?:reports?|documents?|transcripts?|contracts?"
            r"|manuscript|papers|logs?|filings?|chapters|thread|archive|agreements?|notes"
            r"|book|novel|codebase|files|emails|records|depositions|history below)"
        )
    ),
}


def edges_of(prompt: str) -> str:
    text = prompt.strip()
    is_long = len(text) > 2 * _EDGE_CHARACTERS
    return f"{text[:_EDGE_CHARACTERS]}\n{text[-_EDGE_CHARACTERS:]}" if is_long else text


def instruction_of(prompt: str) -> str:
    """What the prompt asks for, without the text to do it on. All of it, if that is not plain."""
    text = edges_of(prompt)
    unquoted = _QUOTED.sub("\n", _FENCED.sub("\n", text)).strip()
    first, *following = map(str.strip, _PAYLOAD_STARTS.split(unquoted, maxsplit=3)[:3])
    last = "".join(sentences(unquoted)[-1:])
    if _ORDERS_CODE.search(first):
        return text
    for part in (first, last, *following):
        if _TEXT_TASK.search(part):
            return part
    if _POINTS_AT_TEXT.search(first) and first != unquoted:
        return f"{first} {last}" if last.endswith("?") else first
    return text


def signals_in(prompt: str, instruction: str) -> list[Signal]:
    # What the program is to do, such as to summarize, says nothing about the route.
    if _ORDERS_CODE.search(instruction):
        return [Signal("code", "asks for code")]
    found = [signal for signal, words in _TASK_WORDS.items() if words.search(instruction)]
    if instruction == prompt.strip() and _is_one_question(instruction):
        found.append(Signal(GENERAL, "short question"))
    return [*found, *_form(instruction)]


def _is_one_question(text: str) -> bool:
    return text.endswith("?") and not re.search(r"""[:"“\n\d]|\s['‘]|[.?!;]\s""", text)


def _form(instruction: str) -> Iterator[Signal]:
    # A fence may as well hold a review, which is why the instruction is searched, not the prompt.
    if "```" in instruction:
        yield Signal("code", "code fence")
    if _DEFINITION.search(instruction):
        yield Signal("code", "function definition")
    elif _SYNTAX.search(instruction):
        yield Signal("code", "code syntax")
    numbers = [each for each in _NUMBERS.findall(instruction) if not _YEAR.fullmatch(each)]
    question = "".join(sentences(instruction)[-1:])
    amounts = sum(each[0].isdigit() for each in numbers)
    asks_quantity = len(numbers) >= 2 and _ASKS_QUANTITY.search(question)
    has_terms = numbers and _MATH_TERMS.search(instruction)
    if asks_quantity or has_terms or (amounts >= 3 and "?" in question):
        yield Signal("math", "numbers to work with")
