"""Whether a prompt plainly asks for a sentiment or for entities.

The handlers of those two routes force one word or JSON, which spoils any other task in silence.
The general handler can still do either. So in doubt, a prompt takes neither route.
"""

from pytest_llmeval.core.text import sentences
from pytest_llmeval.models.router.signals import any_word, edges_of, instruction_of, pattern

_NAMES_THE_TASK = {
    "sentiment": pattern(
        any_word(
            r"sentiments?|polarity|pos|neg|positive(?:ly)?|negative(?:ly)?|neutral|tone|mood|vibe"
            r"|emotions?|emotional|feel(?:s|ings?)?|attitude|opinion|impression|stance|thumbs"
            r"|(?:un)?(?:happy|favou?rabl[ey])|(?:dis)?(?:satisfied|pleased|approving)|angry|upset"
            r"|annoyed|good or bad|praise|compliment|complaint|liked?|loved?|enjoy(?:ed)?|recommend"
            r"|hostile|bullish|optimistic|upbeat|tích cực"
        )
        + "|情感|正面"
    ),
    "entities": pattern(
        any_word(
            r"entit(?:y|ies)|ner|proper nouns?|names?|named|people|persons?|organi[sz]ations?|orgs?"
            r"|companies|locations?|places?|cities|countries|brands|mention(?:s|ed)?|cited|extract"
            r"|tags?|trích xuất"
        )
        + "|提取|实体"
    ),
}
_HAS_A_TEXT = pattern(r"""(?:[:\n.?!]\s|[：？。\n]| - )\s*\S|["“‘]\w|(?<!\w)'\w""")
_SEVERAL_ITEMS = pattern(r"\b[1a][.)] .*\b[2b][.)] |:\s+(?:\w+, ){2,}\w+\W*$")
_ASKS_ABOUT_THE_SUBJECT = pattern(
    r"^(?:what|how) (?:is|are|does|do) (?:an? )?(?:sentiment|(?:named[- ])?entit|ner\b|proper noun)"
)
_OTHER_TASKS = (
    r"explain|describe|discuss|justify|compare|write|rewrite|draft|compose|translate|summari[sz]e"
    r"|suggest|imagine|pretend|act as|reply to|respond to|why|how (?:can|do|would|to) (?:i|you|we)"
)
_OTHER_FORMS = {
    "sentiment": r"json|csv|yaml|table|scale|stars?|score|rating|percent\w*|each|categories"
    r"|aspects?",
    "entities": r"csv|yaml|xml|table|bullets?|bulleted|comma[- ]separated|lines?|highest|lowest",
}
_ASKS_MORE = {
    route: pattern(any_word(f"{_OTHER_TASKS}|{forms}")) for route, forms in _OTHER_FORMS.items()
}
_FURTHER_ORDER = pattern(
    r"(?:^|[.?!]\s+|\n)(?:(?:then|also|please|and),? )*"
    + any_word(r"explain|describe|discuss|justify|write|return|output|format|give (?:an|your)")
)


def may_take(route: str, prompt: str, *, is_sure: bool) -> bool:
    """False for a route that forces a form, unless the prompt is that task and no more.

    With `is_sure`, the fitted model leaves no doubt, and the task may be put in any words.
    """
    if route not in _NAMES_THE_TASK:
        return True
    instruction = instruction_of(prompt)
    text = edges_of(prompt)
    return bool(
        (is_sure or _NAMES_THE_TASK[route].search(instruction))
        and not _ASKS_ABOUT_THE_SUBJECT.search(instruction)
        and _HAS_A_TEXT.search(text)
        and not _SEVERAL_ITEMS.search(text)
        and not _has_further_lines(text, instruction)
        and not _ASKS_MORE[route].search(instruction)
        and not _FURTHER_ORDER.search(text.replace(instruction, "", 1))
    )


def _has_further_lines(text: str, instruction: str) -> bool:
    """On several lines, a plain prompt has one for the text and one for a single sentence."""
    lines = [line for line in text.splitlines() if line.strip(" `")]
    if len(lines) != 2:
        return len(lines) > 2
    asking = next((line for line in lines if instruction in line), lines[0])
    return len(sentences(asking)) > 1
