"""What a case says to the model: `prompt`, `messages` or `turns`, and `system`."""

from collections.abc import Mapping
from typing import cast, get_args

from msgspec import Struct

from pytest_llmeval.core.node import Node
from pytest_llmeval.core.request import Role
from pytest_llmeval.system.serial import short_digest

INPUT_KEYS = ("prompt", "messages", "turns")
TURN_PROMPT_KEYS = ("prompt", "user")


class Dialogue(Struct, frozen=True):
    opening: list[tuple[Role, Node]]
    """The messages before the first answer."""
    follow_ups: list[Node] = []


def read_dialogue(
    case: Node, fields: Mapping[str, Node], default_system: Node | None, *, simulated: bool = False
) -> Dialogue:
    """Read what is said. A `simulated` user needs no prompt, since it can open by itself."""
    given = [key for key in INPUT_KEYS if key in fields]
    if len(given) > 1:
        raise case.mistake(f'both "{given[0]}" and "{given[1]}"', "Keep one.")
    if not given and not simulated:
        is_data = case.verbatim and not case.file.endswith(".py")
        fix = 'Leave such rows out with "where".' if is_data else "Add one."
        raise case.mistake('no "prompt" or "messages"', fix)
    opening: list[tuple[Role, Node]]
    later: list[Node]
    if not given:
        opening, later = [], []
    elif "messages" in fields:
        opening, later = _read_messages(fields["messages"]), []
    else:
        first, *later = (
            _read_turn_prompts(fields["turns"]) if "turns" in fields else [fields["prompt"]]
        )
        opening = [("user", first)]
    system = fields.get("system")
    if system is None or system.value == "":
        return Dialogue(opening, later)
    if not opening or opening[0][0] != "system":
        return Dialogue([("system", system), *opening], later)
    if system is not default_system:
        raise system.mistake('both "system" and a system message', "Keep one.")
    return Dialogue(opening, later)


def default_id(dialogue: Dialogue, variables: Node | None, user: Node | None = None) -> str:
    """Hash the input, without the system prompt, so that a new one is compared with the old."""
    said = [(role, node.as_typed()) for role, node in dialogue.opening if role != "system"]
    later = [node.as_typed() for node in dialogue.follow_ups]
    later += [user.option("goal").as_typed()] if user else []
    return short_digest(said, later, variables.as_typed() if variables else None)


def _read_messages(node: Node) -> list[tuple[Role, Node]]:
    messages = []
    for item in node.items():
        item.mapping(("role", "content"))
        role = cast(Role, item.required("role").choice(get_args(Role)))
        messages.append((role, item.required("content")))
    if not messages or messages[-1][0] != "user":
        fix = 'End with the turn that the model is to answer, and put references in "targets".'
        raise node.mistake('"messages" does not end with a user turn', fix)
    return messages


def _read_turn_prompts(node: Node) -> list[Node]:
    if not node.items():
        raise node.mistake('"turns" is empty', "List what the user says.")
    prompts = []
    for turn in node.items():
        fields = turn.value if isinstance(turn.value, dict) else {"prompt": turn}
        said = [fields[key] for key in TURN_PROMPT_KEYS if key in fields]
        if len(said) != 1:
            raise turn.mistake('a turn needs exactly one "prompt"', "Give it what the user says.")
        prompts += said
    return prompts
