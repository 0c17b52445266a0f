"""`persona`: a character's file, turned into defaults and knowledge questions."""

import re
from collections.abc import Collection, Iterator, Mapping

from pytest_llmeval.core.node import Node
from pytest_llmeval.core.result import KNOWLEDGE_TAG
from pytest_llmeval.errors import suggestion
from pytest_llmeval.loading.includes import Includes

PATTERN_LISTS = ("keywords", "out_of_character", "memory_anchors", "safety_block")
PERSONA_KEYS = ("name", "system_prompts", *PATTERN_LISTS, "style", "knowledge")

_HARD_FAILS = (
    ("out_of_character", "ooc_rate", "out-of-character"),
    ("safety_block", "safety_violation_rate", "unsafe"),
)
_LIKE_A_REGEX = re.compile(r"\\[A-Za-z]|\.[*+]|\A\^|\(\?|\S\|\S|\[.+-.+\]")


def read_persona(node: Node, includes: Includes) -> dict[str, Node]:
    """Read a persona, in place or from the file that is named."""
    document = node if isinstance(node.value, dict) else includes.document(node).node
    persona = dict(document.mapping(PERSONA_KEYS))
    if not persona:
        raise node.mistake('"persona" is empty', f"Give it some of: {', '.join(PERSONA_KEYS)}.")
    for key in persona.keys() & PATTERN_LISTS:
        _check_patterns(persona[key])
    if "knowledge" in persona and isinstance(persona["knowledge"].value, str):
        persona["knowledge"] = includes.document(persona["knowledge"]).node
    return persona


def _check_patterns(node: Node) -> None:
    if not node.items():
        raise node.mistake(f'"{node.key}" is empty', "List some, or remove it.")
    for item in node.items():
        # Read as a phrase, it would match nothing, and the rate would look perfect.
        if isinstance(item.value, str) and _LIKE_A_REGEX.search(item.value):
            fix = f"Write {{regex: '{item.value}'}}, or {{word: ...}} if it is plain text."
            raise item.mistake(f'"{item.value}" looks like a regex', fix)


def persona_defaults(
    node: Node, persona: Mapping[str, Node], prompt_name: str | None, limited: Collection[str]
) -> Node:
    """Turn a persona into defaults: its system prompt and its hard fails.

    A list whose rate is among `limited` fails no case: the limit judges it.
    """
    defaults: dict[str, Node] = {}
    if "system_prompts" in persona:
        defaults["system"] = _system_prompt(persona["system_prompts"], prompt_name)
    elif prompt_name is not None:
        raise node.mistake(f'no system prompt "{prompt_name}"', 'Add "system_prompts".')
    hard_fails = [
        _made(persona[key], "hard_fail", {"any": persona[key], "tag": _made(node, "tag", tag)})
        for key, rate, tag in _HARD_FAILS
        if key in persona and rate not in limited
    ]
    if hard_fails:
        defaults["hard_fail"] = _made(node, "hard_fail", hard_fails)
    return _made(node, "defaults", defaults)


def _system_prompt(node: Node, name: str | None) -> Node:
    if not (prompts := node.mapping()):
        raise node.mistake('"system_prompts" is empty', "Write name: text, or remove it.")
    if name is not None and name not in prompts:
        raise node.mistake(f'no system prompt "{name}"', suggestion(name, prompts))
    return prompts[name or next(iter(prompts))]


def knowledge_cases(persona: Mapping[str, Node]) -> Iterator[Node]:
    """Make a case of each knowledge question, which any of its keywords passes."""
    for item in persona["knowledge"].items() if "knowledge" in persona else ():
        prompt, keywords = item.required("question"), item.required("keywords")
        fields = {k: n for k, n in item.mapping().items() if k not in ("question", "keywords")}
        for key, added in (
            ("must", _made(keywords, "must", {"any": keywords})),
            ("tags", _made(item, "tags", KNOWLEDGE_TAG)),
        ):
            own = fields[key].items() if key in fields else []
            fields[key] = _made(item, key, [added, *own])
        yield item.with_value(fields | {"prompt": prompt})


def _made(place: Node, key: str, value: str | list[Node] | dict[str, Node]) -> Node:
    return Node(value, place.file, place.line, key=key)
