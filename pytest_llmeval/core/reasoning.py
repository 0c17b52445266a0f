"""Tells a model's reasoning from its answer, in the spellings of each family of models.

A tag that is only talked about is part of the answer. Where the two cannot be told apart, the text
is kept, since text that is dropped could hide a leak from `must_not`.
"""

import re
from typing import NamedTuple

from pytest_llmeval.system.text import lazy_pattern

_MOST_TAGS = 200

_TAG_NAME = r"(?:\w+[:|])?(?:think(?:ing|_fast|_faster)?|thought)"
_CHANNEL = r"(?:<\|start\|>assistant)?<\|channel\|>"
_SPELLINGS = (
    (rf"<{_TAG_NAME}>", rf"</{_TAG_NAME}>"),  # DeepSeek, Qwen, Seed, MiniMax, EXAONE, Claude
    (r"\[THINK\]", r"\[/THINK\]"),  # Mistral
    (r"◁think▷", r"◁/think▷"),  # Kimi
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Cohere
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThinker
    (r"<\|inner_prefix\|>", r"<\|inner_suffix\|>"),  # Apertus
    (rf"{_CHANNEL}analysis<\|message\|>", rf"(?:<\|end\|>)?(?={_CHANNEL})"),  # gpt-oss
    (r"\Aanalysis(?=[^\sa-z].*assistantfinal)", "assistantfinal"),  # The same, without its tokens
)
"""What opens a block of reasoning, and what closes it."""

_OPENER = lazy_pattern("|".join(f"({opener})" for opener, _ in _SPELLINGS), re.DOTALL)
_CLOSERS = [lazy_pattern(closer) for _, closer in _SPELLINGS]
_LONE_CLOSER = lazy_pattern(
    "|".join([*(closer for _, closer in _SPELLINGS[:-1]), r"\[BEGIN FINAL RESPONSE\]"])
)
_ANSWER_MARKS = lazy_pattern(
    rf"\A\s*(?:{_CHANNEL}final\b[^\n]{{0,40}}?<\|message\|>|<\|START_(?:RESPONSE|TEXT)\|>)"
    r"|(?:<\|(?:return|end|END_RESPONSE|END_TEXT)\|>|\[END FINAL RESPONSE\])\s*\Z"
)
_CODE = lazy_pattern(r"^[ \t]*```.*?^[ \t]*```|`[^`\n]+`", re.DOTALL | re.MULTILINE)
_MAY_HOLD_REASONING = lazy_pattern(r"[<\[◁]|\Aanalysis")
_BEFORE_A_MENTION = lazy_pattern(r"""(?:[^\s.!?。][ \t]+|(?<![^\s(])["'“‘(*]+)\Z""")
_AFTER_A_MENTION = lazy_pattern(r"[ \t]+[a-z]|[.,;)](?!\S)")
_CALLED_A_TAG = lazy_pattern(r" (?:(?:tag|block|token)s?\b|is (?:a|an|the|used|how) |and </)")


class Split(NamedTuple):
    reasoning: str
    answer: str


def split_reasoning(text: str) -> Split:
    """Split a reply into its reasoning and its answer. A reply with none is returned unchanged."""
    if not _MAY_HOLD_REASONING.search(text):
        return Split("", text)
    thoughts, said, position = [], [], 0
    for block in _blocks(text):
        said.append(text[position : block.start])
        thoughts.append(block.thought.strip())
        position = block.end
    answer = "".join([*said, text[position:]])
    if thoughts or _ANSWER_MARKS.match(answer):
        answer = _ANSWER_MARKS.sub("", answer).strip()
    return Split("\n\n".join(filter(None, thoughts)), answer)


def opened_block(prompt: str) -> str:
    """The opening tag that a chat template left at the end of `prompt`, or "" if there is none."""
    ending = prompt.rstrip()[-80:]
    return next((tag[0] for tag in _OPENER.finditer(ending) if tag.end() == len(ending)), "")


class _Block(NamedTuple):
    start: int
    end: int
    thought: str


def _blocks(text: str) -> list[_Block]:
    prose = _without_code(text)
    blocks: list[_Block] = []
    if not _is_data(text) and (closer := _lone_closer(prose)):
        blocks.append(_Block(0, closer.end(), text[: closer.start()]))
    position = blocks[-1].end if blocks else 0
    for _ in range(_MOST_TAGS):
        if not (opener := _OPENER.search(prose, position)):
            break
        before = text[blocks[-1].end if blocks else 0 : opener.start()]
        leads, position = not before.strip(), opener.end()
        if _CALLED_A_TAG.match(text, position):
            continue
        if not leads and (_is_data(before) or _is_mention(prose, opener)):
            continue
        spelling = (opener.lastindex or 1) - 1
        closer = _closer(text, spelling, position)
        if closer:
            blocks.append(_Block(opener.start(), closer.end(), text[position : closer.start()]))
            position = closer.end()
            # A fence that the reasoning left open must not pair with one of the answer.
            prose = prose[:position] + _without_code(text[position:])
        elif leads or (before.endswith("\n") and text.startswith("\n", position)):
            return [*blocks, _Block(opener.start(), len(text), text[position:])]  # It was cut off.
    return blocks


def _without_code(text: str) -> str:
    """Mask code, in which a tag is an example. Every position stays as it is."""
    return _CODE.sub(lambda code: "`" * len(code[0]), text)


def _closer(text: str, spelling: int, start: int) -> re.Match[str] | None:
    """Find the end of a block. Reasoning may quote its own closing tag on the way."""
    first = None
    for closer in _CLOSERS[spelling].finditer(text, start):
        if text[closer.start() - 1] + text[closer.end() : closer.end() + 1] not in ("``", '""'):
            return closer
        first = first or closer
    return first


def _lone_closer(prose: str) -> re.Match[str] | None:
    """Find the end of a block that the chat template opened, so that the reply holds no start."""
    opener = _OPENER.search(prose)
    closers = _LONE_CLOSER.finditer(prose, 0, opener.start() if opener else len(prose))
    return next((c for c in closers if c.end() and not _is_mention(prose, c)), None)


def _is_mention(prose: str, tag: re.Match[str]) -> bool:
    """Whether a tag stands inside a sentence, as a word does."""
    before = prose[max(0, tag.start() - 8) : tag.start()]
    stands_apart = not before or before[-1].isspace()
    return bool(
        _BEFORE_A_MENTION.search(before)
        or (stands_apart and _AFTER_A_MENTION.match(prose, tag.end()))
    )


def _is_data(text: str) -> bool:
    """Whether a reply opens as JSON or code, in which a tag can only be quoted."""
    return text.lstrip().startswith(("{", "[{", '["', "```"))
