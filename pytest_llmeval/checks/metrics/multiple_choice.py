"""`multiple_choice`: the letter that an answer picks."""

import re
import unicodedata
from collections.abc import Sequence

from pytest_llmeval.checks.metrics.extras import BOXED, Explained, Extras, require_targets
from pytest_llmeval.core.text import UNSPACED, sentences
from pytest_llmeval.errors import CheckError
from pytest_llmeval.system.text import lazy_pattern

_WORD = rf"[^\W{UNSPACED}]"
# "A whale" and "I think" are English, but "A is right" and "I since" name options.
_NEVER_AFTER_AN_ARTICLE = (
    "is|or|and|because|since|as|given that|due to|which|that|for|with|in|so|but|if|when|while|not"
    "|here|based|the|it|seems|ist|weil|es|porque|est|parce|car|karena|vì"
)
_ENGLISH = rf"[AI] +(?!(?:{_NEVER_AFTER_AN_ARTICLE})\b)[a-z]"
_LETTER = rf"(?<!{_WORD})(?<!\w[-'’.°])(?<!°)(?!{_ENGLISH})([A-Z])(?!{_WORD}|[-'’.]{_WORD}|[+#])"
# In mid-sentence, a capital "A" is no article.
_AFTER_IS = (
    r"(?<= is )(A(?= [a-z])|I(?= (?!think|believe|guess|would|am|do|have|can|suppose)[a-z]))"
)
_CHOICE = rf"(?:{_LETTER}|(?<!{_WORD})([a-z])(?=[)\]\"]|\.\s|\.?\s*$)|{_AFTER_IS})"
_ANSWER = (
    r"(?i:\b(?:answer|antwort|lösung|antwoord|respuesta|réponse|resposta|risposta|jawaban(?:nya)?"
    r"|cevap|odpowiedź|jibu|đáp án|ответ|відповідь)"
    r"(?: (?:correc?ta|correcte|corretta|finale?|yang (?:benar|tepat)|đúng|here|to \w+ question))?"
    r"|答案|答え|正解|回答|정답|답|उत्तर|উত্তর|الإجابة(?: الصحيحة)?|الجواب|คำตอบ)"
)
_IS = r"(?:(?i:is|must be|ist|lautet|es|est|é|è|adalah|là|هي|هو)\b|是|为|為|は|은|คือ|है)"
_GAP = (
    r"(?:[\s:=(\[{\"'“「【—-]|(?i:option|choice|letter|la|opción|therefore|thus|clearly)\b|选项)*+"
)

_ALONE = lazy_pattern(r"\W*([A-Za-z])\W*")
_ON_ITS_OWN_LINE = lazy_pattern(r"^[^\w\n]*([A-Z])[^\w\n]*$", re.MULTILINE)
_BOLD_LETTER = lazy_pattern(r"^ *[(\[]?\*\*[(\[]?([A-Z])[)\].]*\*\*[)\].]*", re.MULTILINE)
_DECLARED = lazy_pattern(
    rf"(?:(?:{_ANSWER}|(?i:\b(?:correct|best|right|my) (?:option|choice)))\"? *(?:{_IS}|[:=\n])"
    rf"|\bI(?:'ll| will| would|'d)? (?:choose|pick|select)|故选|应选){_GAP}{_CHOICE}"
)
_SUPPOSED = lazy_pattern(
    rf"{_ANSWER} (?i:would|will|should) be\b{_GAP}{_CHOICE}"
    rf"|\b(?i:so|therefore|thus|hence)[,:]? \(?([A-Z])\)?\.?\s*\Z"
)
_CALLED_RIGHT = lazy_pattern(rf"{_LETTER}\)? is (?:the )?(?:correct|right|best|answer)\b")
_NAMED = lazy_pattern(
    rf"(?!(?i:option|choice)\W+[A-Z]\b)(?:{_ANSWER}|(?i:\b(?:choice|option|choose|pick))|选择?)"
    rf"{_GAP}(?:(?:{_IS}|(?i:would be|will be)\b){_GAP})?{_CHOICE}"
)
_RIVAL = lazy_pattern(
    r"[)\]]?(?:(?:[\s,(]*(?:or|或者?)|\s*(?:and|[/&和、]))"
    rf"\s*(?:maybe |perhaps |possibly )?\(?{_LETTER}"
    r"|\s*,\s*\(?[A-Z](?! +\w|['’])\b)"
)
_LEADING = lazy_pattern(r"^ *\(?([A-Za-z])(?:\)|[.:](?!\w)| [|-] | *$)", re.MULTILINE)
_LISTED = lazy_pattern(rf"{_LETTER}(?:\)| \|)")
_DENIED = lazy_pattern(
    r"(?:(?i:\b(?:not|cannot|never|neither|nor|anything but) |n['’]t )"
    r"(?i:(?:be|choose|pick|select|option|choice) )*|不[能要]?(?:是|选择?) ?)"
    rf"\(?{_LETTER}\)?(?: or \(?{_LETTER})*"
)
_CALLED_WRONG = lazy_pattern(
    rf"{_LETTER}\)?(?: is(?: not|n't| wrong| incorrect)\b|是?错|不对|不正确)"
    rf"|(?i:\b(?:wrong|incorrect|common|tempting|popular)"
    rf" (?:answer|choice|option)(?: is|:)?) \(?{_LETTER}"
)


def multiple_choice(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    letters = _picked(_without_markup(prediction))
    if len(letters) != 1:
        named = f"names {', '.join(sorted(letters))}, and picks none"
        return Explained.of(0, named if letters else "picks no letter")
    (letter,) = letters
    return Explained.of(letter in map(_target, targets), f"picks {letter}")


def validate(targets: Sequence[str], extras: Extras) -> None:
    require_targets(targets)
    for target in targets:
        _target(target)


def _target(target: str) -> str:
    letter = _ALONE.fullmatch(target)
    if not letter:
        raise CheckError(f'has the target "{target}". Give the letter of the right option.')
    return letter[1].upper()


def _without_markup(text: str) -> str:
    """Remove Markdown, LaTeX and tags. A box or an `<answer>` tag becomes the words for it."""
    bold = list(_BOLD_LETTER.finditer(text))
    if len(bold) == 1 and not text[bold[0].end() :].strip():  # So it is no item of a list.
        text = f"{text[: bold[0].start()]}{bold[0][1]}"
    text = re.sub(r"[*_`$]|\\[()\[\]]|</?(?:b|strong|em)>", "", unicodedata.normalize("NFKC", text))
    text = re.sub(r"\\(?:text|math)[a-z]{0,3} ?\{([^{}]*)\}", r"\1", text)
    tagged = r"(?:[<\[](?:(?:final)?answer|choice)[>\]]|\[\[(?=[A-Z]\]\]))(?P<tagged>[^<\[]*)"
    return re.sub(rf"(?is){BOXED}|{tagged}", _unboxed, text)


def _unboxed(box: re.Match[str]) -> str:
    content = (box["boxed"] or box["tagged"] or "").strip("{} \n")
    if alone := _ALONE.fullmatch(content):
        is_variable = alone[1].islower() and box["boxed"]  # So a stated letter wins over it.
        return f" {'pick' if is_variable else 'answer:'} {alone[1].upper()} ; "
    is_formula = re.match(r"(?!\(?[A-Z][).:,]).*[=^/<>\\]", content)
    return " ; " if is_formula else f" answer: {content} "


def _picked(text: str) -> set[str]:
    """The letters of the first kind of evidence that there is, from the strongest down."""
    if alone := _ALONE.fullmatch(text):
        return {alone[1].upper()}
    text = _DENIED.sub(" ; ", text)
    favoured = _CALLED_WRONG.sub(" ; ", text)
    return (
        _last(_DECLARED, favoured)
        or _set_apart(favoured)
        or _last(_SUPPOSED, favoured)
        or _only_one_called_right(favoured)
        or _last(_NAMED, favoured)
        # A question may ask which option is wrong, so such a one counts if no other is stated.
        or _last(_NAMED, text)
        or _leading(text, favoured)
        or set(re.findall(_LETTER, favoured))
    )


def _last(statement: re.Pattern[str], text: str) -> set[str]:
    """The last letter that is stated in this way, with any that stand beside it."""
    stated = list(statement.finditer(text))
    if not stated:
        return set()
    last = stated[-1]
    letters = {last[last.lastindex or 0].upper()}
    if _RIVAL.match(text, last.end()):
        return letters | set(re.findall(_LETTER, text[last.end() :]))
    if _LISTED.match(text, last.end() - 1):
        return letters | _listed_after(text, last.end())
    return letters


def _set_apart(text: str) -> set[str]:
    """The one letter that has the first or the last line to itself."""
    text = text.strip()
    lines = list(_ON_ITS_OWN_LINE.finditer(text))
    letters = {line[1] for line in lines}
    at_an_end = any(line.start() == 0 or line.end() == len(text) for line in lines)
    # "A) cat", and then a bare "B)", is a list that was cut off.
    goes_on = any(line[0].rstrip().endswith((")", ".", ":")) and line.start() for line in lines)
    leading = _LEADING.findall(text)
    is_cut_off = goes_on and len(leading) > 1 and leading.count(min(letters)) == 1
    return letters if len(letters) == 1 and at_an_end and not is_cut_off else set()


def _only_one_called_right(text: str) -> set[str]:
    """The letter of "B is correct", unless it is one of several, as in "A or B is correct"."""
    found = list(_CALLED_RIGHT.finditer(text))
    if len({one[1] for one in found}) != 1 or _LEADING.match(text.lstrip()):
        return set()
    before = text[max(0, found[0].start() - 20) : found[0].start()]
    return set() if re.search(r"\b(?:or|and|if|whether) (?:\w+ )?\(?$", before) else {found[0][1]}


def _leading(text: str, favoured: str) -> set[str]:
    """The letters that begin lines. After a list of the options, the one that is repeated."""
    if not _LEADING.match(text.lstrip()):
        return set()
    *listed, last = (letter.upper() for letter in _LEADING.findall(text.lstrip()))
    if last in listed and len(set(listed)) == len(listed) > 1:
        return {last}
    return {*listed, last} | _listed_after(favoured, 0)


def _listed_after(text: str, start: int) -> set[str]:
    """Options in a list on one line, as when the question is repeated: "A) cat, B) dog"."""
    paragraph = text[start:].partition("\n\n")[0].replace("\n", " ")
    return set(_LISTED.findall("".join(sentences(paragraph)[:1])))
