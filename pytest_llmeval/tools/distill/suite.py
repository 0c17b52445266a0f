"""The cases of a run, and which of them are held out."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct, structs

from pytest_llmeval.checks.judge.rubric import Rubric
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import Check
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.core.request import Message, Request
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.loading.shapes import EXPECTED
from pytest_llmeval.loading.suite import LoadedFile, Places, load_file
from pytest_llmeval.system.serial import digest, short_digest

HOLDOUT_TAG = "holdout"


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
        return short_digest([identity(c) for c in self.training], [*map(identity, self.held_out)])


def identity(case: Case) -> str:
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


def load_files(
    files: Sequence[Path], project: Project, registry: Registry, persona_prompt: str | None
) -> list[LoadedFile]:
    """Load case files. Unlike under pytest, a case may have no check: it will get a rubric."""
    places: Places = {}
    load = partial(load_file, persona_prompt=persona_prompt, need_checks=False)
    return [load(file, project, registry, places) for file in files]


def without_rubric(case: Case, criterion: str) -> tuple[Check, ...]:
    """The checks of `case`, less a rubric of just that criterion."""
    return tuple(
        check
        for check in case.checks
        if not (isinstance(check, Rubric) and [c.name for c in check.criteria] == [criterion])
    )


def split(cases: Sequence[Case], share: float, seed: int) -> Split:
    """Split the cases into a training part and a held-out part.

    Each category gives its part, and cases that ask the same stay on one side.
    """
    held = {_question(case) for case in cases if HOLDOUT_TAG in case.tags}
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
    if not (training := [case for case in cases if _question(case) not in held]):
        raise SettingsError(f'no case is left to learn from: all are skipped or "{HOLDOUT_TAG}".')
    return Split(training, [case for case in cases if _question(case) in held])


def _said(case: Case) -> tuple[Message, ...]:
    return tuple(message for message in case.messages if message.role != "system")


def _question(case: Case) -> str:
    said = [*(message.content for message in _said(case)), *case.follow_ups]
    return digest([text.casefold().split() for text in said])


def conftests(project: Project, case_files: Sequence[Path]) -> list[Path]:
    """The `conftest.py` files between the project's folder and the cases that register."""
    folders = [project.root]
    for file in case_files:
        inside = [folder for folder in file.parents if folder.is_relative_to(project.root)]
        folders += reversed(inside or [file.parent])
    files = (folder / "conftest.py" for folder in dict.fromkeys(folders))
    words = (b"pytest_llmeval_register", b"pytest_plugins")
    return [f for f in files if f.is_file() and any(word in f.read_bytes() for word in words)]
