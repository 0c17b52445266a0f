"""A case file to its cases, or to the list of everything that is wrong with it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from msgspec import Struct, structs

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.node import Mistake, Node, node_of, noting
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.core.run import MetricSpec
from pytest_llmeval.core.values import Names, read_value
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.loading.case_keys import refuse_commands_and_urls
from pytest_llmeval.loading.case_reader import CaseReader, Fields, Suite
from pytest_llmeval.loading.data_sets import CaseImport, DataSet, named_columns, rows_under
from pytest_llmeval.loading.documents import read_documents
from pytest_llmeval.loading.limits import MAX_IMPORT_DEPTH, MAX_IMPORTED_FILES, FileRefused
from pytest_llmeval.loading.persona import knowledge_cases, persona_defaults, read_persona
from pytest_llmeval.loading.shapes import file_fields, with_lone_cases_listed
from pytest_llmeval.suite_metrics.reading import read_metrics, with_case_probes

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
    reader = _FileReader(path, project, registry, persona_prompt, need_checks)
    loaded, mistakes = reader.loaded, reader.mistakes
    try:
        with noting(mistakes):
            reader.read()
    except FileRefused as refusal:
        mistakes.append(refusal.mistake)
    mistakes += _repeated_ids(loaded.cases, {} if places is None else places)
    if not mistakes and not loaded.cases:
        fix = 'Add some, or start the file\'s name with "_" if it is data.'
        mistakes.append(Mistake(project.display(path), 1, "no cases", fix))
    if mistakes:
        raise CaseFileError(_listing(mistakes))
    return loaded


def load_keys(
    keys: Mapping[str, object], path: Path, line: int, project: Project, registry: Registry
) -> LoadedFile:
    """Read the keyword arguments of `llmeval.check` or `llmeval.run` as one case."""
    node = node_of(keys, project.display(path), line)
    # Python has f-strings. Without `vars`, braces are the data's own and no forgotten template.
    # A check is the author's own, though, and may be misread as it is in a file.
    for name, value in node.fields.items():
        if "vars" not in keys and name not in registry.checks:
            value.mark_verbatim()
    reader = CaseReader(path, project, registry)
    cases = reader.read([node], Suite())
    if reader.mistakes:
        raise CaseFileError(_listing(reader.mistakes))
    return LoadedFile(cases)


class _FileReader:
    def __init__(
        self,
        path: Path,
        project: Project,
        registry: Registry,
        persona_prompt: str | None,
        need_checks: bool,
    ) -> None:
        self._reader = CaseReader(path, project, registry, need_checks=need_checks)
        self.loaded = LoadedFile([])
        self.mistakes = self._reader.mistakes
        self._path = path
        self._file = project.display(path)
        self._project = project
        self._registry = registry
        self._persona_prompt = persona_prompt
        self._imported = 0

    def read(self) -> None:
        if not self._reader.includes.holds(self._path):
            fix = 'Copy the file into it, or name its real folder in "paths".'
            raise Mistake(self._file, 1, "a link out of the project", fix)
        documents = read_documents(self._path, self._file, self.mistakes, keys=self._registry.keys)
        for document in with_lone_cases_listed(documents):
            with noting(self.mistakes):
                self._read_suite(document)

    def _read_suite(self, document: Node) -> None:
        fields = file_fields(document, self.mistakes)
        name = fields["suite"].text() if "suite" in fields else self._project.suite_name(self._path)
        persona = self._persona(fields)
        metrics = read_metrics(name, fields, persona, self._registry, self.mistakes)
        if metrics.goals and any(goal.suite == name for goal in self.loaded.goals):
            fix = 'Keep its cases in one document, or give each a "suite" of its own.'
            raise document.mistake(f'the suite "{name}" has metrics twice', fix)
        self.loaded.goals += metrics.goals
        models = ()
        if "model" in fields:
            models = read_value(fields["model"], Names)
            refuse_commands_and_urls(fields["model"])
            self.loaded.models.append(fields["model"])
        cases = []
        for case in self._cases(fields, persona, Suite(name, metrics, (), (self._path.resolve(),))):
            listed_in = "" if case.file == self._file else self._file
            cases.append(structs.replace(case, listed_in=listed_in, models=models))
        self.loaded.cases += with_case_probes(cases, metrics.goals, self._registry, self.mistakes)

    def _persona(self, fields: Fields) -> Fields:
        return read_persona(fields["persona"], self._reader.includes) if "persona" in fields else {}

    def _cases(self, fields: Fields, persona: Fields, suite: Suite) -> list[Case]:
        """Read a document's own cases, then those that it takes, then its persona's questions."""
        defaults = list(suite.defaults)
        if persona:
            # The suite's rates count its own persona's lists, so they excuse no imported one.
            limited = suite.metrics.limited if len(suite.files) == 1 else ()
            name = self._persona_prompt
            defaults.append(persona_defaults(fields["persona"], persona, name, limited))
        if "defaults" in fields:
            defaults.append(fields["defaults"])
        suite = structs.replace(suite, defaults=tuple(defaults))
        cases = self._reader.read(fields["cases"].items() if "cases" in fields else [], suite)
        for item in fields["cases_from"].items() if "cases_from" in fields else []:
            with noting(self.mistakes):
                taken: CaseImport = read_value(item, CaseImport)
                taken = structs.replace(taken, fields=taken.fields or fields.get("fields"))
                cases += self._import(taken, suite)
        return cases + self._reader.read(list(knowledge_cases(persona)), suite)

    def _import(self, taken: CaseImport, suite: Suite) -> list[Case]:
        name, path = taken.file, self._reader.includes.path(taken.file)
        self._imported += 1
        if path.resolve() in suite.files:
            raise name.mistake(f'"{name.value}" takes cases from itself', "End the loop.")
        if len(suite.files) > MAX_IMPORT_DEPTH or self._imported > MAX_IMPORTED_FILES:
            limits = f"{MAX_IMPORTED_FILES} files, or {MAX_IMPORT_DEPTH} deep"
            raise name.mistake(f'"cases_from" reaches more than {limits}', "Flatten it.")
        suite = structs.replace(suite, files=(*suite.files, path.resolve()))
        before, cases = len(self.mistakes), []
        for document in self._imported_documents(path, taken):
            if taken.fields or isinstance(document.value, list):
                cases += self._import_rows(document.items(), taken, suite)
            else:
                cases += self._import_suite(document, taken, suite)
        if len(self.mistakes) > before:
            return []
        if not cases:
            raise name.mistake(f'no cases in "{name.value}"', "Add some.")
        return taken.chosen(cases, self.mistakes)

    def _imported_documents(self, path: Path, taken: CaseImport) -> list[Node]:
        documents = read_documents(
            path,
            self._project.display(path),
            self.mistakes,
            keys=self._registry.keys,
            columns=named_columns(taken.fields) if taken.fields else None,
            names=taken.columns,
            sheet=taken.rows,
        )
        if taken.rows and documents and path.suffix.lower() != ".xlsx":
            return [rows_under(documents, taken.rows)]
        if taken.fields and len(documents) > 1:
            return [documents[0].with_value([row for part in documents for row in part.items()])]
        return with_lone_cases_listed(documents)

    def _import_rows(self, rows: list[Node], taken: CaseImport, suite: Suite) -> list[Case]:
        data_set = DataSet(rows, self._registry.keys, self._reader.budget, self.mistakes)
        rows = data_set.cases(taken.fields, taken.where)
        cases = self._reader.read(rows, suite)
        return cases if any("id" in row.fields for row in rows) else list(_with_unique_ids(cases))

    def _import_suite(self, document: Node, taken: CaseImport, suite: Suite) -> list[Case]:
        if taken.where:
            fix = 'Add "rows: cases", or choose with "ids" or "tags".'
            raise taken.where.mistake('"where" needs a list of rows', fix)
        fields = file_fields(document, self.mistakes)
        runs_by_itself = self._project.holds_cases(suite.files[-1])
        if "model" in fields and not runs_by_itself:
            fix = 'Move it to the file that has "cases_from".'
            raise fields["model"].mistake('"model" is not imported with cases', fix)
        if "metrics" in fields and not runs_by_itself:
            fix = 'Move them to the file that has "cases_from".'
            raise fields["metrics"].mistake('"metrics" are not imported with cases', fix)
        return self._cases(fields, self._persona(fields), suite)


def _with_unique_ids(cases: Iterable[Case]) -> Iterator[Case]:
    """Number the ids that repeat. A data set may ask one thing twice, and has no ids to mend."""
    seen = Counter[str]()
    for case in cases:
        seen[case.id] += 1
        yield structs.replace(case, id=f"{case.id}-{seen[case.id]}") if seen[case.id] > 1 else case


def _repeated_ids(cases: Iterable[Case], places: Places) -> Iterator[Mistake]:
    # By id alone within a file, since a test's name leaves out the suite.
    here: dict[str, tuple[str, int, str]] = {}
    for case in cases:
        place = (case.file, case.line, case.listed_in)
        first = places.setdefault((case.suite, case.id), place)
        if first != place or case.id in here:
            file, line, importer = here.get(case.id, first)
            other = f"{file}:{line}, which {importer} takes" if importer else f"{file}:{line}"
            fix = f'It is also at {other}. Give each case an "id" of its own.'
            yield Mistake(*place[:2], f'repeated id "{case.id}" in suite "{case.suite}"', fix)
        here.setdefault(case.id, place)


def _listing(mistakes: Iterable[Mistake]) -> str:
    """List them in order, and each once. One in `defaults` turns up in every case."""
    first: dict[tuple[str, int, str, str], Mistake] = {}
    for mistake in sorted(mistakes, key=lambda mistake: (mistake.file, mistake.line)):
        first.setdefault((mistake.file, mistake.line, mistake.problem, mistake.fix), mistake)
    lines = [str(mistake) for mistake in first.values()]
    if len(lines) > _MOST_MISTAKES_SHOWN:
        lines[_MOST_MISTAKES_SHOWN:] = [f"... and {len(lines) - _MOST_MISTAKES_SHOWN} more"]
    return "\n".join(lines)
