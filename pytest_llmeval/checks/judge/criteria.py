"""Reading a rubric's criteria, or a track's dimensions."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec import Struct, structs

from pytest_llmeval.checks.threshold import measured
from pytest_llmeval.core.case import Verdict
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.result import CheckResult, reaches
from pytest_llmeval.core.values import Share, Weight, options_of, read_options

FILE_SUFFIXES = (".yaml", ".yml", ".json")
# A misspelt suffix must not turn a file's name into a criterion.
_FILE_NAME = re.compile(r"[\w./\\-]+\.[a-z]{2,5}|[\w.-]*/[\w./-]+", re.ASCII)


class Criterion(Struct, frozen=True):
    description: str = ""
    name: str = ""
    weight: Weight = 1.0
    pass_threshold: Share | None = None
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
    options = read_options(node, Criterion)
    node.option("description")
    return Criterion(**{"name": default_name, **options})


def _read_dimension(node: Node) -> Criterion:
    """Read a track's dimension, which needs a name and no description."""
    node.mapping(options_of(Criterion))
    node.required("name")
    return Criterion(**read_options(node, Criterion))


def check_weights(items: Sequence[Node], weights: Sequence[float], what: str = "criterion") -> None:
    """Refuse weights that are written as shares and do not add up to 1."""
    bare = [
        item for item in items if not isinstance(item.value, dict) or "weight" not in item.value
    ]
    if bare and min(weights) < 1:
        raise bare[0].mistake(f"a {what} has no weight, and others have shares", "Give it one.")
    if max(weights) < 1 and not reaches(0.011, abs(sum(weights) - 1)):
        fix = "Make them add up to 1, or use whole numbers, which are relative."
        raise items[0].mistake(f"the weights add up to {sum(weights):g}", fix)


def rubric_verdict(
    score: float,
    threshold: float,
    parts: tuple[CheckResult, ...],
    vetoes: list[str],
    note: str = "",
) -> Verdict:
    """Pass if the score reaches the threshold, and no criterion is below its `pass_threshold`."""
    note += f"; below its pass_threshold: {', '.join(vetoes)}" * bool(vetoes)
    verdict = measured(round(score, 6), threshold, note=note)
    return structs.replace(verdict, passed=verdict.passed and not vetoes, parts=parts)
