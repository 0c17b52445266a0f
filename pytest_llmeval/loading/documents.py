"""Reads a case file to nodes, whatever its format, and finds the other files that it names."""

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from pathlib import Path, PurePosixPath

from pytest_llmeval.core.limits import MAX_FILE_BYTES, MAX_FILE_VALUES
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.project import DATA_SUFFIXES, Project
from pytest_llmeval.core.registry import CaseKey
from pytest_llmeval.core.request import GivenFile
from pytest_llmeval.loading.diagnostics import misread_escapes
from pytest_llmeval.loading.json_format import read_json, read_jsonl
from pytest_llmeval.loading.tables import read_rows, read_table, with_keys
from pytest_llmeval.loading.yaml_format import read_yaml
from pytest_llmeval.system.serial import short_digest
from pytest_llmeval.system.text import decode_text

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", *_DELIMITERS, ".txt", *sorted(DATA_SUFFIXES))

MOST_BYTES = 32_000_000


def read_documents(
    path: Path,
    file: str,
    mistakes: list[Mistake],
    *,
    keys: Mapping[str, CaseKey] = {},
    columns: Collection[str] | None = None,
    names: Node | None = None,
    sheet: Node | None = None,
) -> list[Node]:
    """Read a file's documents. A mistake that leaves the rest readable is added to `mistakes`.

    A table's header is found by the `keys` of a case. A data set, which has `columns` of its own,
    keeps their names, and its text is not doubted. `names` stand in for a table's header.
    """
    data_set = columns is not None
    if (suffix := path.suffix.lower()) not in _SUFFIXES:
        fix = f"Save it as one of: {', '.join(_SUFFIXES)}."
        raise Mistake(file, 1, f"cases cannot be read from a {path.suffix or 'bare'} file", fix)
    if names and suffix not in (*_DELIMITERS, ".xlsx"):
        raise names.mistake(f'"columns" is for a table, and {file} is none', "Remove it.")
    header = (keys if columns is None else columns, names.texts() if names else ())

    def table(rows: list[Node]) -> list[Node]:
        return [Node(rows if data_set else with_keys(rows, keys, mistakes), file, 1)]

    if suffix in (".xlsx", ".parquet"):
        from pytest_llmeval.loading.binary_formats import read_parquet, read_sheet

        if suffix == ".parquet":
            return [read_parquet(path, file)]
        return table(read_rows(read_sheet(path, file, sheet, header[0]), file, mistakes, *header))
    text = read_text(path, file)
    if sum(map(text.count, "\n,;\t")) > MAX_FILE_VALUES:
        raise Mistake(file, 1, f"more than {MAX_FILE_VALUES:,} lines and values", "Split it.")
    if suffix == ".txt":
        return [_prompts(text, file)]
    if suffix in _DELIMITERS:
        return table(read_table(text, file, mistakes, _DELIMITERS[suffix], *header))
    if suffix in (".yaml", ".yml"):
        documents = read_yaml(text, file, mistakes, is_data=data_set)
    elif suffix == ".json":
        documents = read_json(text, file, mistakes, nullable=[n for n in keys if keys[n].nullable])
    else:
        documents = read_jsonl(text, file, mistakes)
    if not data_set:
        mistakes += misread_escapes(text, documents)
    return documents


def _prompts(text: str, file: str) -> Node:
    lines = ((number, line.strip()) for number, line in enumerate(text.split("\n"), 1))
    prompts = [Node(prompt, file, number, key="prompt") for number, prompt in lines if prompt]
    return Node([Node({"prompt": node}, file, node.line) for node in prompts], file, 1)


def read_text(path: Path, file: str) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Mistake(file, 1, f"larger than {MAX_FILE_BYTES / 1e6:g} MB", "Split it.")
        data = path.read_bytes()
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise Mistake(
                file, 1, "a workbook or an archive, not text", 'Save as "CSV UTF-8", or as .xlsx.'
            )
        return decode_text(data)
    except OSError as error:
        raise Mistake(file, 1, f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        near = error.object[max(0, error.start - 20) : error.end].rpartition(b"\n")[2]
        problem = f"not UTF-8 text, at {str(near).removeprefix('b')}"
        fix = "Save the file as UTF-8."
        if path.suffix.lower() in _DELIMITERS:
            fix = 'Excel\'s plain "CSV" is Windows-1252 or the like. Save it as "CSV UTF-8".'
        raise Mistake(file, line, problem, fix) from None


class Includes:
    def __init__(
        self,
        path: Path,
        project: Project,
        keys: Mapping[str, CaseKey],
        mistakes: list[Mistake],
    ) -> None:
        self._keys = keys
        self._project = project
        self.display = project.display
        self._mistakes = mistakes
        self._read: dict[tuple[str, str], tuple[Node, str]] = {}
        # A file that the user chose from elsewhere may reach what is beside it.
        homes = [project.root]
        if not path.is_relative_to(project.root):
            homes.append(project.case_folder_of(path) or path.parent)
        self._homes = {home.resolve(): home for home in homes}

    def holds(self, path: Path) -> bool:
        """Whether `path` is in the project, once links are followed."""
        return any(map(path.resolve().is_relative_to, self._homes))

    def path(self, node: Node) -> Path:
        """Find a file beside the one that names it, or from the project's folder. Never outside."""
        name, root = node.text(), self._project.root
        folders = ((root / node.file).parent, root)
        try:
            candidates = [(folder / name.replace("\\", "/")).resolve() for folder in folders]
            inside = list(filter(self.holds, candidates))
            if found := next((path for path in inside if path.is_file()), None):
                real = next(filter(found.is_relative_to, self._homes))
                return self._homes[real] / found.relative_to(real)
        except (OSError, ValueError, RuntimeError):  # Too long, a NUL, or a loop of links.
            raise node.mistake(f"cannot open {name!r:.80}", "Check the file's name.") from None
        if candidates[0] not in inside:
            raise node.mistake(f'"{name}" is outside the project', "Move the file into it.")
        raise node.mistake(f'no file "{name}"', "Give its path from this file's folder.")

    def document(self, node: Node) -> tuple[Node, str]:
        """The file's content, and a hash of it."""
        name = (node.file, node.text())
        if name not in self._read:
            path = self.path(node)
            file = self._project.display(path)
            documents = read_documents(path, file, self._mistakes, keys=self._keys)
            if len(documents) != 1:
                raise node.mistake(f'"{node.value}" holds {len(documents)} documents', "Keep one.")
            documents[0].key = node.key
            self._read[name] = (documents[0], short_digest(documents[0].as_typed()))
        return self._read[name]


def read_fixture_files(node: Node, locate: Callable[[Node], Path]) -> tuple[GivenFile, ...]:
    """Read `fixture_files`. Each is a path, or `{file: PATH, as: NAME}`."""
    files: dict[str, GivenFile] = {}
    room = MOST_BYTES
    for item in [] if node.is_null else node.items():
        fields = item.mapping(("file", "as")) if isinstance(item.value, dict) else {"file": item}
        source = fields["file"] if "file" in fields else item.required("file")
        path, name = locate(source), _name(source, fields.get("as"))
        try:
            facts = path.stat()
            if (room := room - facts.st_size) < 0:
                problem = f'"fixture_files" are over {MOST_BYTES:,} bytes together'
                raise item.mistake(problem, "Use smaller files.")
            file = _read(path, name, (facts.st_mtime_ns, facts.st_ctime_ns, facts.st_size))
        except OSError as error:
            raise item.mistake(f'cannot read "{source.value}"', f"{error.strerror}.") from None
        clashes = any(f"{a}/".startswith(f"{b}/") for n in files for a, b in ((n, name), (name, n)))
        if clashes and files.get(name) != file:
            fix = "Give one another name, as in {file: PATH, as: NAME}."
            raise item.mistake(f'two of the "fixture_files" need the name "{name}"', fix)
        files[name] = file
    return tuple(files.values())


def _name(source: Node, chosen: Node | None) -> str:
    path = PurePosixPath((chosen or source).text().replace("\\", "/"))
    if chosen is None:
        return path.name
    if path.is_absolute() or ".." in path.parts or not path.parts or not str(path).isprintable():
        fix = "Give a path inside the working folder, such as data/sales.csv."
        raise chosen.mistake(f'"as" is {chosen.value!r}', fix)
    return str(path)


@lru_cache(maxsize=32)
def _read(path: Path, name: str, state: tuple[int, ...]) -> GivenFile:
    """Read a file once for all the cases that share it. `state` tells when it was edited."""
    return GivenFile.read(path, name)
