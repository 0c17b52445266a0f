"""A case file to its cases, or to the list of everything that is wrong with it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from pytest_llmeval.case import Case
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.loading.case_reader import CaseReader
from pytest_llmeval.loading.documents import read_documents
from pytest_llmeval.loading.includes import Includes
from pytest_llmeval.node import Mistake, Node
from pytest_llmeval.project import Project
from pytest_llmeval.registry import Registry

_FILE_KEYS = ("suite", "defaults", "cases")
_MOST_MISTAKES_SHOWN = 50

Places = dict[tuple[str, str], tuple[str, int]]
"""The file and line of each case, by suite and id."""


class LoadedFile(Struct):
    cases: list[Case]
    warnings: list[Mistake]


def load_file(
    path: Path, project: Project, registry: Registry, places: Places | None = None
) -> LoadedFile:
    """`places` holds the cases of other files, whose ids are taken, and gains this file's."""
    file = project.display(path)
    loaded = LoadedFile([], [])
    mistakes: list[Mistake] = []
    includes = Includes(path, project, mistakes)
    try:
        for document in read_documents(path, file, mistakes):
            suite = project.suite_name(path)
            loaded.cases += _cases(document, suite, registry, includes, mistakes, loaded.warnings)
    except Mistake as mistake:
        mistakes.append(mistake)
    mistakes += _repeated_ids(loaded.cases, {} if places is None else places)
    if not mistakes and not loaded.cases:
        fix = 'Add some, or start the file\'s name with "_" if it is data.'
        mistakes.append(Mistake(file, 1, "no cases", fix))
    if mistakes:
        raise CaseFileError(_listing(mistakes))
    loaded.warnings = _distinct(loaded.warnings)
    return loaded


def _cases(
    document: Node,
    suite: str,
    registry: Registry,
    includes: Includes,
    mistakes: list[Mistake],
    warnings: list[Mistake],
) -> Iterator[Case]:
    fields: dict[str, Node] = {"cases": document}
    if isinstance(document.value, dict):
        fields = document.value
        if "cases" not in fields and fields.keys() & {"prompt", "messages"}:
            raise document.mistake("a case stands outside any list", 'Put "- " before it.')
        unknown = [
            node.unknown_key(_FILE_KEYS) for k, node in fields.items() if k not in _FILE_KEYS
        ]
        mistakes += unknown
        if "cases" not in fields:
            if not unknown:
                fix = 'Add "cases": "suite" and "defaults" do not reach past a "---".'
                mistakes.append(document.mistake('no "cases"', fix))
            return
    if not isinstance(fields["cases"].value, list):
        raise fields["cases"].mistake("the cases are not a list", 'Start each one with "- ".')
    name = fields["suite"].text() if "suite" in fields else suite
    reader = CaseReader(name, registry, includes, mistakes, warnings)
    if "defaults" in fields:
        reader.set_defaults(fields["defaults"])
    yield from filter(None, map(reader.read, fields["cases"].value))


def _repeated_ids(cases: Iterable[Case], places: Places) -> Iterator[Mistake]:
    # By id alone within a file, since a test's name leaves out the suite.
    here: dict[str, tuple[str, int]] = {}
    for case in cases:
        place = (case.file, case.line)
        first = places.setdefault((case.suite, case.id), place)
        if first != place or case.id in here:
            file, line = here.get(case.id, first)
            fix = f'It is also at {file}:{line}. Give each case an "id" of its own.'
            yield Mistake(*place, f'repeated id "{case.id}" in suite "{case.suite}"', fix)
        here.setdefault(case.id, place)


def _distinct(mistakes: Iterable[Mistake]) -> list[Mistake]:
    """A mistake in `defaults` turns up in every case; the first is enough."""
    first: dict[tuple[str, int, str, str], Mistake] = {}
    for mistake in mistakes:
        problem = mistake.problem.partition(' in case "')[0].removesuffix(" in this case")
        first.setdefault((mistake.file, mistake.line, problem, mistake.fix), mistake)
    return [first[key] for key in sorted(first, key=lambda key: key[:2])]


def _listing(mistakes: Iterable[Mistake]) -> str:
    lines = [str(mistake) for mistake in _distinct(mistakes)]
    if (hidden := len(lines) - _MOST_MISTAKES_SHOWN) > 0:
        lines[_MOST_MISTAKES_SHOWN:] = [f"... and {hidden} more"]
    return "\n".join(lines)
