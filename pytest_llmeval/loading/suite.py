"""A case file to its cases, or to the list of everything that is wrong with it."""

import contextlib
import gc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct, structs

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.limits import MAX_IMPORT_DEPTH, MAX_IMPORTED_FILES
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.core.run import MetricSpec
from pytest_llmeval.core.values import Names, read_value
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.loading.budget import FileRefused, TemplateBudget
from pytest_llmeval.loading.case_imports import (
    CaseImport,
    as_cases,
    named_columns,
    read_case_imports,
    with_unique_ids,
)
from pytest_llmeval.loading.case_keys import refuse_commands_and_urls
from pytest_llmeval.loading.case_reader import CaseReader
from pytest_llmeval.loading.documents import Includes, read_documents
from pytest_llmeval.loading.persona import knowledge_cases, persona_defaults, read_persona
from pytest_llmeval.loading.rows import numbered, rows_under
from pytest_llmeval.loading.shapes import file_fields, with_lone_cases_listed
from pytest_llmeval.suite_metrics.reading import DeclaredMetrics, read_metrics, with_case_probes

_MOST_MISTAKES_SHOWN = 50

Places = dict[tuple[str, str], tuple[str, int, str]]
"""The file and line of each case, and the file that imports it, by suite and id."""


class LoadedFile(Struct):
    cases: list[Case]
    goals: list[MetricSpec] = []
    models: list[Node] = []
    """Each `model` that stands beside `cases`."""


def load_file(
    path: Path,
    project: Project,
    registry: Registry,
    places: Places | None = None,
    *,
    persona_prompt: str | None = None,
    need_checks: bool = True,
) -> LoadedFile:
    """Read a case file, or raise a `CaseFileError` that lists every mistake.

    `places` holds the cases of other files, whose ids are taken, and gains this file's.
    """
    file = project.display(path)
    reader = _FileReader(path, project, registry, persona_prompt, need_checks)
    loaded, mistakes = reader.loaded, reader.mistakes
    try:
        with _without_gc():
            reader.read()
    except Mistake as mistake:
        mistakes.append(mistake)
    except FileRefused as refusal:
        mistakes.append(refusal.mistake)
    mistakes += _repeated_ids(loaded.cases, {} if places is None else places)
    if not mistakes and not loaded.cases:
        fix = 'Add some, or start the file\'s name with "_" if it is data.'
        mistakes.append(Mistake(file, 1, "no cases", fix))
    if mistakes:
        raise CaseFileError(_listing(mistakes))
    return loaded


@contextlib.contextmanager
def _without_gc() -> Iterator[None]:
    """Pause the garbage collector. Loading makes many objects and no garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Scope(Struct, frozen=True):
    """What a suite hands down to the files that it takes cases from."""

    suite: str
    metrics: DeclaredMetrics
    files: tuple[Path, ...]
    defaults: tuple[Node, ...] = ()


class _FileReader:
    def __init__(
        self,
        path: Path,
        project: Project,
        registry: Registry,
        persona_prompt: str | None,
        need_checks: bool,
    ) -> None:
        self.loaded = LoadedFile([])
        self.mistakes: list[Mistake] = []
        self._path = path
        self._project = project
        self._registry = registry
        self._persona_prompt = persona_prompt
        self._includes = Includes(path, project, registry.keys, self.mistakes)
        self._budget = TemplateBudget()
        self._need_checks = need_checks
        self._imported = 0

    def read(self) -> None:
        if not self._includes.holds(self._path):
            fix = 'Copy the file into it, or name its real folder in "paths".'
            raise Mistake(self._project.display(self._path), 1, "a link out of the project", fix)
        for document in self._documents(self._path):
            try:
                self._read_suite(document)
            except Mistake as mistake:
                self.mistakes.append(mistake)

    def _documents(self, path: Path, taken: CaseImport | None = None) -> list[Node]:
        fields, rows, names = (taken.fields, taken.rows, taken.columns) if taken else (None,) * 3
        is_workbook = path.suffix.lower() == ".xlsx"
        documents = read_documents(
            path,
            self._project.display(path),
            self.mistakes,
            keys=self._registry.keys,
            columns=named_columns(fields) if fields else None,
            names=names,
            sheet=rows,
        )
        if rows and documents and not is_workbook:
            return [documents[0].with_value(rows_under(documents, rows))]
        if fields and len(documents) > 1:
            return [documents[0].with_value([row for part in documents for row in part.items()])]
        return with_lone_cases_listed(documents)

    def _read_suite(self, document: Node) -> None:
        fields = file_fields(document, self.mistakes)
        suite = (
            fields["suite"].text() if "suite" in fields else self._project.suite_name(self._path)
        )
        persona = self._persona(fields)
        metrics = read_metrics(suite, fields, persona, self._registry, self.mistakes)
        if metrics.goals and any(goal.suite == suite for goal in self.loaded.goals):
            fix = 'Keep its cases in one document, or give each a "suite" of its own.'
            raise document.mistake(f'the suite "{suite}" has metrics twice', fix)
        self.loaded.goals += metrics.goals
        file = self._project.display(self._path)
        models = read_value(fields["model"], Names) if "model" in fields else ()
        if models:
            refuse_commands_and_urls(fields["model"])
            self.loaded.models.append(fields["model"])
        cases = [
            structs.replace(case, listed_in="" if case.file == file else file, models=models)
            for case in self._cases(
                fields, persona, _Scope(suite, metrics, (self._path.resolve(),))
            )
        ]
        self.loaded.cases += with_case_probes(cases, metrics.goals, self._registry, self.mistakes)

    def _persona(self, fields: Mapping[str, Node]) -> dict[str, Node]:
        return read_persona(fields["persona"], self._includes) if "persona" in fields else {}

    def _cases(
        self, fields: Mapping[str, Node], persona: Mapping[str, Node], scope: _Scope
    ) -> Iterator[Case]:
        defaults = list(scope.defaults)
        if persona:
            # The suite's rates count its own persona's lists, so they excuse no imported one.
            limited = scope.metrics.limited if len(scope.files) == 1 else ()
            name = self._persona_prompt
            defaults.append(persona_defaults(fields["persona"], persona, name, limited))
        defaults += [fields["defaults"]] if "defaults" in fields else []
        scope = structs.replace(scope, defaults=tuple(defaults))
        yield from self._read_rows(fields["cases"].items() if "cases" in fields else (), scope)
        if "cases_from" in fields:
            for case_import in read_case_imports(fields["cases_from"], fields.get("fields")):
                before = len(self.mistakes)
                try:
                    cases = list(self._import(case_import, scope))
                    if len(self.mistakes) == before:
                        yield from case_import.chosen(cases, self.mistakes)
                except Mistake as mistake:
                    self.mistakes.append(mistake)
        yield from self._read_rows(list(knowledge_cases(persona)), scope)

    def _import(self, case_import: CaseImport, scope: _Scope) -> Iterator[Case]:
        path, self._imported = self._includes.path(case_import.file), self._imported + 1
        if path.resolve() in scope.files:
            raise case_import.file.mistake(
                f'"{case_import.file.value}" takes cases from itself', "End the loop."
            )
        if len(scope.files) > MAX_IMPORT_DEPTH or self._imported > MAX_IMPORTED_FILES:
            limits = f"{MAX_IMPORTED_FILES} files, or {MAX_IMPORT_DEPTH} deep"
            raise case_import.file.mistake(
                f'"cases_from" reaches more than {limits}', "Flatten it."
            )
        scope = structs.replace(scope, files=(*scope.files, path.resolve()))
        before, found = len(self.mistakes), 0
        for document in self._documents(path, case_import):
            for case in self._import_document(document, case_import, scope):
                found += 1
                yield case
        if not found and len(self.mistakes) == before:
            raise case_import.file.mistake(f'no cases in "{case_import.file.value}"', "Add some.")

    def _import_document(
        self, document: Node, case_import: CaseImport, scope: _Scope
    ) -> Iterable[Case]:
        if case_import.fields is not None:
            keys = self._registry.keys
            rows = list(
                as_cases(
                    document.items(),
                    case_import.fields,
                    case_import.where,
                    keys,
                    self._budget,
                    self.mistakes,
                )
            )
        elif isinstance(document.value, list):
            rows = [row for _, row in numbered(document.value, case_import.where, self._budget)]
        elif case_import.where is not None:
            fix = 'Add "rows: cases", or choose with "ids" or "tags".'
            raise case_import.where.mistake('"where" needs a list of rows', fix)
        else:
            fields = file_fields(document, self.mistakes)
            if "model" in fields and not self._project.holds_cases(scope.files[-1]):
                fix = 'Move it to the file that has "cases_from".'
                raise fields["model"].mistake('"model" is not imported with cases', fix)
            if "metrics" in fields and not self._project.holds_cases(scope.files[-1]):
                fix = 'Move them to the file that has "cases_from".'
                raise fields["metrics"].mistake('"metrics" are not imported with cases', fix)
            return self._cases(fields, self._persona(fields), scope)
        cases = list(self._read_rows(rows, scope))
        named = any(isinstance(row.value, dict) and "id" in row.value for row in rows)
        return cases if named else with_unique_ids(cases)

    def _read_rows(self, rows: Sequence[Node], scope: _Scope) -> Iterator[Case]:
        reader = CaseReader(
            scope.suite,
            scope.metrics.probes,
            self._need_checks,
            self._registry,
            self._includes,
            self._budget,
            self.mistakes,
            scope.metrics.goals,
        )
        for defaults in scope.defaults:
            reader.add_defaults(defaults, len(rows))
        return filter(None, map(reader.read, rows))


def _repeated_ids(cases: Iterable[Case], places: Places) -> Iterator[Mistake]:
    # By id alone within a file, since a test's name leaves out the suite.
    here: dict[str, tuple[str, int, str]] = {}
    for case in cases:
        place = (case.file, case.line, case.listed_in)
        first = places.setdefault((case.suite, case.id), place)
        if first != place or case.id in here:
            file, line, importer = here.get(case.id, first)
            other = f"{file}:{line}" + (f", which {importer} takes" if importer else "")
            fix = f'It is also at {other}. Give each case an "id" of its own.'
            yield Mistake(*place[:2], f'repeated id "{case.id}" in suite "{case.suite}"', fix)
        here.setdefault(case.id, place)


def _distinct(mistakes: Iterable[Mistake]) -> list[Mistake]:
    """Keep the first of equal mistakes. One in `defaults` turns up in every case."""
    first: dict[tuple[str, int, str, str], Mistake] = {}
    for mistake in mistakes:
        problem = mistake.problem.partition(' in case "')[0].removesuffix(" in this case")
        problem = problem.partition(" in the row at ")[0]
        first.setdefault((mistake.file, mistake.line, problem, mistake.fix), mistake)
    return [first[key] for key in sorted(first, key=lambda key: key[:2])]


def _listing(mistakes: Iterable[Mistake]) -> str:
    lines = [str(mistake) for mistake in _distinct(mistakes)]
    if (hidden := len(lines) - _MOST_MISTAKES_SHOWN) > 0:
        lines[_MOST_MISTAKES_SHOWN:] = [f"... and {hidden} more"]
    return "\n".join(lines)
