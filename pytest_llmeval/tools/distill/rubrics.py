"""Rubrics for cases that have none: one for each workflow, written once and kept in a file."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NoReturn

import msgspec
import yaml
from msgspec import Meta, Struct, structs

from pytest_llmeval.checks.judge.rubric import Rubric
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import Check
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.registry import CaseSource, Registry
from pytest_llmeval.core.request import Params, Request
from pytest_llmeval.core.text import view_of
from pytest_llmeval.errors import ModelError
from pytest_llmeval.loading.documents import read_documents
from pytest_llmeval.loading.shapes import EXPECTED
from pytest_llmeval.system.files import make_ignored_folder, write_atomically
from pytest_llmeval.system.serial import short_digest
from pytest_llmeval.tools.distill.suite import Split, without_rubric

_MOST_EXAMPLES = 8
_FRESH_TRIES = 2
_HEADER = "# Written by a model. If you edit it, the next run starts anew with your words.\n"
_SYSTEM = (
    "You write the rubric by which a judge will score answers to one kind of task. Give five"
    " criteria. Each must be something that can be seen in an answer, and must suit every task"
    " of this kind, not only the examples. The judge is also shown each task, and what is expected"
    " of it, so let one criterion ask how far that is met. Reply with one JSON object and nothing"
    ' else: {"criteria": {"1": {"name": SHORT_NAME, "description": ONE_SENTENCE,'
    ' "weight": 1_TO_5}, "2": ...}}'
)
_CRITERION = {
    "name": {"type": "string", "maxLength": 40},
    "description": {"type": "string", "maxLength": 300},
    "weight": {"type": "number", "enum": [1, 2, 3, 4, 5]},
}


class _Criterion(Struct):
    name: Annotated[str, Meta(pattern=r"\S")]
    description: Annotated[str, Meta(pattern=r"\S")]
    weight: Annotated[float, Meta(gt=0, le=1000)] = 1


class _Written(Struct):
    criteria: (
        Annotated[dict[str, _Criterion], Meta(min_length=1)]
        | Annotated[list[_Criterion], Meta(min_length=1)]
    )


def lacks_rubric(case: Case) -> bool:
    """Whether a case needs a rubric. Its `expected_behavior` is no measure that cases share."""
    return not case.checks or without_rubric(case, EXPECTED) != case.checks


class Rubrics:
    def __init__(self, text: str, cases: Split, folder: Path, cache: Path) -> None:
        self._text = text
        self._cases = cases
        self._cache = cache
        key = short_digest(text, cases.digest)
        lacking = filter(lacks_rubric, [*cases.training, *cases.held_out])
        self.files = {case.category: folder / _file_name(case.category, key) for case in lacking}

    @property
    def are_written(self) -> bool:
        return all(file.exists() for file in self.files.values())

    @property
    def digest(self) -> str:
        return short_digest([f.read_bytes() if f.exists() else b"" for f in self.files.values()])

    def write_missing(self, author: Model) -> None:
        """Have the missing rubrics written. Runs on the same text and cases share them."""
        for workflow, file in self.files.items():
            if not file.exists():
                if not (cached := self._cache / file.name).exists():
                    own = [case for case in self._cases.training if case.category == workflow]
                    written = _generate(author, _request(self._text, workflow, own))
                    make_ignored_folder(self._cache)
                    write_atomically(cached, written)
                write_atomically(file, cached.read_bytes())

    def applied(self, registry: Registry) -> Split:
        rubrics = {workflow: _read(file, registry) for workflow, file in self.files.items()}

        def graded(case: Case) -> Case:
            if not lacks_rubric(case):
                return case
            # The judge is shown a case's targets, and so what was expected of this one.
            expected = (str(case.metadata[EXPECTED]),) if EXPECTED in case.metadata else ()
            checks = (*without_rubric(case, EXPECTED), rubrics[case.category])
            return structs.replace(case, checks=checks, targets=case.targets or expected)

        return Split([*map(graded, self._cases.training)], [*map(graded, self._cases.held_out)])


def _file_name(workflow: str | None, key: str) -> str:
    slug = re.sub(r"\W+", "-", workflow or "").strip("-")[:40] or "rubric"
    return f"{slug}-{short_digest(key, workflow)}.yaml"


def _request(text: str, workflow: str | None, cases: Sequence[Case]) -> Request:
    parts = [f"<instructions>\n{text}\n</instructions>", f"Kind of task: {workflow or 'any'}"]
    for case in cases[:_MOST_EXAMPLES]:
        expected = case.metadata.get(EXPECTED) or " | ".join(case.targets)
        lines = [f"Task: {case.messages[-1].content[:800]}"]
        lines += [f"Expected: {str(expected)[:800]}"] if expected else []
        parts.append("\n".join(["<example>", *lines, "</example>"]))
    request = Request.of("\n\n".join([*parts, "Write the rubric."]), _SYSTEM, Params(2048))
    # Not a list, whose length no schema that every model takes can limit.
    criteria = _object(dict.fromkeys("12345", _object(_CRITERION)))
    return structs.replace(request, json_schema=json.dumps(_object({"criteria": criteria})))


def _object(properties: dict[str, object]) -> dict[str, object]:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _generate(author: Model, request: Request) -> bytes:
    """Ask for a rubric until one can be read. A cached reply does not count as a try."""
    tries = 0
    while True:
        reply = author.answer(request)
        text = reply.answer
        try:
            written = msgspec.convert(view_of(text).json.value, _Written)
            given = written.criteria
            return _as_yaml([*given.values()] if isinstance(given, dict) else given)
        except (msgspec.ValidationError, UnicodeError) as error:
            tries += not reply.cached
            if tries == _FRESH_TRIES:
                problem = f"{author.name} wrote no rubric that can be read ({error})"
                raise ModelError(f"{problem}: {text[:200]!r}. Try another judge.") from None
        request = structs.replace(request, sample=request.sample + 1)


def _as_yaml(criteria: Sequence[_Criterion]) -> bytes:
    """Write a rubric, with whole numbers for weights, which need not add up after an edit."""
    least = min(1, *(criterion.weight for criterion in criteria))
    rows = {
        c.name: {"name": c.name, "description": c.description, "weight": round(c.weight / least)}
        for c in criteria
    }
    body = yaml.safe_dump({"criteria": [*rows.values()]}, allow_unicode=True, sort_keys=False)
    return (_HEADER + body).encode()


def _read(file: Path, registry: Registry) -> Check:
    def refuse(name: Node) -> NoReturn:
        raise name.mistake("this rubric names another file", "Put the criteria here.")

    mistakes: list[Mistake] = []
    documents = read_documents(file, str(file), mistakes)
    if mistakes:
        raise mistakes[0]
    for document in documents:
        document.key = "rubric"
        for rubric in Rubric.read(document, CaseSource({}, (), None, registry, refuse, refuse)):
            return rubric
    raise Mistake(str(file), 1, "no criteria", "Add some, or delete the file to get them back.")
