"""The cases of a run: which are held out, and rubrics for those that have no check.

There is one rubric for each workflow. It is written once, and kept in a file.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, NoReturn

import msgspec
import yaml
from msgspec import Meta, Struct, structs

from pytest_llmeval.checks.judge.rubric import Rubric
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import CaseSource, Check
from pytest_llmeval.core.model import Model
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.core.request import Message, Params, Request
from pytest_llmeval.core.text import view_of
from pytest_llmeval.errors import ModelError, SettingsError
from pytest_llmeval.loading.documents import read_documents
from pytest_llmeval.loading.shapes import EXPECTED
from pytest_llmeval.loading.suite import Places, load_file
from pytest_llmeval.system.files import make_ignored_folder, write_atomically
from pytest_llmeval.system.serial import digest, short_digest

_HOLDOUT_TAG = "holdout"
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


class PromptedCase(Case, frozen=True, kw_only=True):
    """A case under one text. Only the student is sent that, so it cannot sway the judge."""

    text: str

    @classmethod
    def of(cls, case: Case, text: str) -> PromptedCase:
        return structs.replace(cls(**structs.asdict(case), text=text), messages=_said(case))

    @property
    def request(self) -> Request:
        messages = (Message("system", self.text), *self.messages)
        return structs.replace(super().request, messages=messages)


class Split(Struct, frozen=True):
    training: list[Case]
    held_out: list[Case]

    @property
    def digest(self) -> str:
        return short_digest([*map(_identity, self.training)], [*map(_identity, self.held_out)])


def _identity(case: Case) -> str:
    labels = (case.suite, case.id, case.category, case.metadata.get(EXPECTED))
    requests = PromptedCase.of(case, "").requests
    return digest(labels, requests, case.follow_ups, case.tools, case.checks_digest)


def case_files(project: Project, paths: Sequence[Path]) -> list[Path]:
    files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise SettingsError(f"no cases at {path}. Name a file or a folder with --cases.")
        folder = Project(path, table={"paths": "."})
        files += filter(folder.holds_cases, sorted(path.rglob("*"))) if path.is_dir() else [path]
    if not files:
        shown = ", ".join(map(project.display, paths))
        raise SettingsError(f"no case file in {shown}. Name one with --cases.")
    return list(dict.fromkeys(files))


def load(
    files: Sequence[Path], project: Project, registry: Registry, persona_prompt: str | None
) -> Iterator[Case]:
    """Load case files. Unlike under pytest, a case may have no check: it will get a rubric."""
    places: Places = {}
    for file in files:
        yield from load_file(
            file, project, registry, places, persona_prompt=persona_prompt, need_checks=False
        ).cases


def split(cases: Sequence[Case], share: float, seed: int) -> Split:
    """Split the cases into a training part and a held-out part.

    Each category gives its part, and cases that ask the same stay on one side.
    """
    held = {_question(case) for case in cases if _HOLDOUT_TAG in case.tags}
    if not held:
        category_of = {_question(case): case.category for case in cases}
        categories: dict[str | None, list[str]] = {}
        for question in sorted(category_of, key=lambda question: digest(seed, question)):
            categories.setdefault(category_of[question], []).append(question)
        order = sorted(
            ((place + 0.5) / len(own), digest(seed, question), question)
            for own in categories.values()
            for place, question in enumerate(own)
        )
        held = {row[-1] for row in order[: min(round(share * len(order)), len(order) - 1)]}
    training = [case for case in cases if _question(case) not in held]
    if not training:
        raise SettingsError(f'no case is left to learn from: all are skipped or "{_HOLDOUT_TAG}".')
    return Split(training, [case for case in cases if _question(case) in held])


def _said(case: Case) -> tuple[Message, ...]:
    return tuple(message for message in case.messages if message.role != "system")


def _question(case: Case) -> str:
    said = [*(message.content for message in _said(case)), *case.follow_ups]
    return digest([text.casefold().split() for text in said])


def conftest_digest(project: Project, case_files: Sequence[Path]) -> str:
    """Hash the `conftest.py` files above the cases that register a check or a plugin."""
    folders = [project.root]
    for file in case_files:
        inside = [folder for folder in file.parents if folder.is_relative_to(project.root)]
        folders += reversed(inside or [file.parent])
    files = (folder / "conftest.py" for folder in dict.fromkeys(folders))
    words = (b"pytest_llmeval_register", b"pytest_plugins")
    texts = [file.read_bytes() for file in files if file.is_file()]
    return short_digest([text for text in texts if any(word in text for word in words)])


class _Criterion(Struct):
    name: Annotated[str, Meta(pattern=r"\S")]
    description: Annotated[str, Meta(pattern=r"\S")]
    weight: Annotated[float, Meta(gt=0, le=1000)] = 1


class _Written(Struct):
    criteria: (
        Annotated[dict[str, _Criterion], Meta(min_length=1)]
        | Annotated[list[_Criterion], Meta(min_length=1)]
    )


def _own_checks(case: Case) -> tuple[Check, ...]:
    """Its checks, without the rubric that is only its `expected_behavior`."""
    return tuple(
        check
        for check in case.checks
        if not (isinstance(check, Rubric) and [c.name for c in check.criteria] == [EXPECTED])
    )


def lacks_rubric(case: Case) -> bool:
    """Whether a case needs a rubric. Its `expected_behavior` is no measure that cases share."""
    return not case.checks or _own_checks(case) != case.checks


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
            if file.exists():
                continue
            cached = self._cache / file.name
            if not cached.exists():
                own = [case for case in self._cases.training if case.category == workflow]
                make_ignored_folder(self._cache)
                write_atomically(cached, _generate(author, _request(self._text, workflow, own)))
            write_atomically(file, cached.read_bytes())

    def applied(self, registry: Registry) -> Split:
        rubrics = {workflow: _read(file, registry) for workflow, file in self.files.items()}

        def graded(case: Case) -> Case:
            if not lacks_rubric(case):
                return case
            # The judge is shown a case's targets, and so what was expected of this one.
            expected = (str(case.metadata[EXPECTED]),) if EXPECTED in case.metadata else ()
            checks = (*_own_checks(case), rubrics[case.category])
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
