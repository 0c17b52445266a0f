"""Reading a rubric's criteria, or a track's dimensions."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec import Struct

from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import read_weight
from pytest_llmeval.core.result import reaches

FILE_SUFFIXES = (".yaml", ".yml", ".json")
# A misspelt suffix must not turn a file's name into a criterion.
_FILE_NAME = re.compile(r"[\w./\\-]+\.[a-z]{2,5}|[\w.-]*/[\w./-]+", re.ASCII)
_CRITERION_KEYS = ("name", "description", "weight", "pass_threshold", "tag")


class Criterion(Struct, frozen=True):
    name: str
    description: str
    weight: float = 1.0
    pass_threshold: float | None = None
    """A score below this fails the rubric, however well the other criteria do."""
    tag: str | None = None


def names_a_file(node: Node) -> bool:
    text = node.value
    return isinstance(text, str) and bool(
        text.endswith(FILE_SUFFIXES) or _FILE_NAME.fullmatch(text)
    )


def read_criteria(node: Node, *, as_dimensions: bool = False) -> tuple[Criterion, ...]:
    items = node.items()
    if not items:
        raise node.mistake(f'"{node.key}" is empty', "List what a good answer does.")
    criteria: dict[str, Criterion] = {}
    for place, item in enumerate(items, 1):
        criterion = (
            _read_dimension(item) if as_dimensions else _read_criterion(item, f"criterion_{place}")
        )
        if criteria.setdefault(criterion.name, criterion) is not criterion:
            raise item.mistake(f'repeated criterion "{criterion.name}"', "Rename one.")
    check_weights(items, [criterion.weight for criterion in criteria.values()])
    return tuple(criteria.values())


def _read_criterion(node: Node, default_name: str) -> Criterion:
    if names_a_file(node):
        fix = 'Give a file as "rubric: FILE", and a sentence like this under "description".'
        raise node.mistake(f'the criterion "{node.value}" looks like a file', fix)
    if not isinstance(node.value, dict):
        return Criterion(default_name, node.text())
    fields = node.mapping(_CRITERION_KEYS)
    name = fields["name"].text() if "name" in fields else default_name
    return _criterion(name, node.required("description").text(), fields)


def _read_dimension(node: Node) -> Criterion:
    """It needs a name, and no description."""
    fields = node.mapping(_CRITERION_KEYS)
    description = fields["description"].text() if "description" in fields else ""
    return _criterion(node.required("name").text(), description, fields)


def _criterion(name: str, description: str, fields: dict[str, Node]) -> Criterion:
    return Criterion(
        name,
        description,
        read_weight(fields),
        fields["pass_threshold"].number(0, 1) if "pass_threshold" in fields else None,
        fields["tag"].text() if "tag" in fields else None,
    )


def check_weights(items: Sequence[Node], weights: Sequence[float], what: str = "criterion") -> None:
    """Weights are relative. But ones that are written as shares must add up, or one is a slip."""
    bare = [
        item for item in items if not isinstance(item.value, dict) or "weight" not in item.value
    ]
    if bare and min(weights) < 1:
        raise bare[0].mistake(f"a {what} has no weight, and others have shares", "Give it one.")
    if max(weights) < 1 and not reaches(0.011, abs(sum(weights) - 1)):
        fix = "Make them add up to 1, or use whole numbers, which are relative."
        raise items[0].mistake(f"the weights add up to {sum(weights):g}", fix)
