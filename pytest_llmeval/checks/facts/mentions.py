"""Telling when an answer names a target without giving it: to deny it, or as one guess of many.

NLI models often let these by. So the answer is reduced to its shape, in which `T` stands for words
of a target, `Q` for words of the question, `W` for other words that carry meaning, and `N` for
other numbers.
"""

from collections.abc import Set

from pytest_llmeval.checks.facts.words import numbers, terms, words
from pytest_llmeval.checks.text import fold
from pytest_llmeval.system import lazy

_DENIAL = "not|never|neither|nor|except|unlike|rather than|instead of|other than|no longer"
_HEDGE = "maybe|perhaps|possibly|either|could|might"
_WRONG = "wrong|incorrect|false|myth|misconception|mistake"
_KEPT = frozenset(
    f"{_DENIAL} {_HEDGE} {_WRONG} only answer right correct less fewer".replace("|", " ").split()
)

_TOKEN = lazy.pattern(r"(?<!\S)-\d[\w.,]*\w|\w+(?:(?:['-]|(?<=\d)[.,](?=\d))\w+)*|[,;:.!?/]")
_ASIDE = lazy.pattern(r"\([^()]*\)")
_LIST_MARK = lazy.pattern(r"[,;]?\n(?:[-*•]|\d{1,2}[.)])\s")
_ASKS_FOR_ONE = lazy.pattern(r"\b(?:what|which|who)(?:'s|(?: \w+)? (?:is|was)) the\b")

_ITEM = r"(?:(?:the|a|an|in|on|at|of) )?[WN](?: [WN]){0,2}"
_OWN = r"(?:[WN] )?T(?: [WN])?"
_DENIED = lazy.pattern(
    rf"\b(?:{_DENIAL})(?! only)(?: (?!but\b|and\b|until\b|because\b|than\b)\w+){{0,4}}? T\b"
    rf"|T (?:is|was|would be) (?:(?:a |the )?(?:W )?(?:{_WRONG})|not(?= [.,;]))"
    r"|T \? not? |T (?:(?:is|was) )?not (?:it|right|correct|the (?:right |correct )?answer)"
)
_ALTERNATIVES = lazy.pattern(
    rf"{_OWN}(?:(?: , {_ITEM})+(?: ,)?)? or (?:(?:{_HEDGE}|it|is|be) )*{_ITEM}"
    rf"|{_ITEM} , {_OWN} , or {_ITEM}"
    rf"|{_ITEM}(?: , {_ITEM} ,)? or (?:(?:{_HEDGE}|it|is|be|the|a|an|in|on|at) )*{_OWN}"
    rf"|T(?: \w+)? [,;.] (?:or|(?:or |it |but )*(?:{_HEDGE}))(?: (?:{_HEDGE}|it|is|also|be))+"
    rf" {_ITEM} [,;.?]"
    rf"|(?:{_HEDGE})(?: be)? {_ITEM} [,;.] (?:(?:or|it|is|also|be|{_HEDGE}) )+T"
    rf"|(?:{_HEDGE})(?: be)? T [,;.] (?:or|{_HEDGE}) {_ITEM}"
    rf"|T / W|W / T"
)
_IN_OTHER_UNITS = lazy.pattern(r"T or N W|N W or T")
_ANY_ITEM = rf"(?:{_ITEM}|(?:the )?{_OWN})"
_BARE_LIST = lazy.pattern(
    rf"(?:^|[:.?] (?:, )?|(?:be|are|of) )({_ANY_ITEM}(?: [,;] {_ANY_ITEM}){{2,}}) \."
)
_FULL_LIST = lazy.pattern(rf"^({_ANY_ITEM}(?: , {_ANY_ITEM})+(?: ,)? and {_ANY_ITEM}) \.")


def disowned(said: str, key: Set[str], accepted: Set[str], question: str) -> str | None:
    """How the answer takes back the target whose terms are `key`, if it does at every mention.

    `accepted` has the terms of all targets, since a choice between right answers is no guess.
    """
    lines = filter(None, map(str.strip, said.splitlines()))
    text = _LIST_MARK.sub(" , ", "".join(f"\n{line}" for line in lines))
    if key & terms(outside := _ASIDE.sub(" ", text)):
        text = outside
    shape = _shape(text, accepted, terms(question))
    if not (mentions := shape.count("T")):
        return None
    if sum(match[0].count("T") for match in _DENIED.finditer(shape)) >= mentions:
        return "denies"
    guesses = [m[0] for m in _ALTERNATIVES.finditer(shape) if not _IN_OTHER_UNITS.search(m[0])]
    lists = (_BARE_LIST, _FULL_LIST) if _ASKS_FOR_ONE.search(fold(question)) else (_BARE_LIST,)
    for pattern in lists:
        guesses += (found for found in pattern.findall(shape) if _is_mostly_others(found))
    return "only guesses at" if sum(g.count("T") for g in guesses) >= mentions else None


def _is_mostly_others(listed: str) -> bool:
    """Whether a list has two or more wrong items, all of one kind. "May 25, 1977, Ohio" has not."""
    items = listed.replace(";", ",").replace("and", ",").split(",")
    others = [item for item in items if item.strip() and "T" not in item]
    return len(others) >= 2 and len({"N" in item for item in others}) == 1


def _shape(text: str, accepted: Set[str], asked: Set[str]) -> str:
    marks: list[str] = []
    for token in _TOKEN.findall(fold(text)):
        if terms(token) & accepted:
            mark = "T"
        elif words(token) == ["not"]:
            mark = "not"
        elif token in _KEPT or not terms(token):
            mark = token
        elif terms(token) <= asked:
            mark = "Q"
        else:
            mark = "N" if numbers(token) else "W"
        if mark != "T" or marks[-1:] != ["T"]:
            marks.append(mark)
    return " ".join([*marks, "."]).lstrip(", ")
