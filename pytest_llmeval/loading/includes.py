"""The other files that a case file names: prompts, rubrics, personas, fixtures and more cases."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Annotated, NamedTuple

from msgspec import Struct, field

from pytest_llmeval.core.case import BUILT_IN_RUBRICS
from pytest_llmeval.core.check import CaseKey
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.request import GivenFile
from pytest_llmeval.core.values import Syntax, read_value
from pytest_llmeval.loading.documents import read_documents, read_text
from pytest_llmeval.system.serial import short_digest

MOST_FIXTURE_BYTES = 32_000_000

TextNode = Annotated[Node, Syntax(lambda node: node, str)]
"""Text that is kept as its node, so that a later mistake can name its line."""


class Included(NamedTuple):
    node: Node
    digest: str


class Includes:
    """Finds and reads the files for one case file. Each is read once, and none from outside."""

    def __init__(
        self, path: Path, project: Project, keys: Mapping[str, CaseKey], mistakes: list[Mistake]
    ) -> None:
        self._keys = keys
        self._project = project
        self._mistakes = mistakes
        self._documents: dict[tuple[str, str], Included] = {}
        self._prompts: dict[tuple[str, str], Included] = {}
        # A file that the user chose from elsewhere may reach what is beside it.
        homes = [project.root]
        if not path.is_relative_to(project.root):
            homes.append(project.case_folder_of(path) or path.parent)
        self._homes = {home.resolve(): home for home in homes}

    def holds(self, path: Path) -> bool:
        """Whether `path` is in the project, once links are followed."""
        return any(map(path.resolve().is_relative_to, self._homes))

    def path(self, node: Node) -> Path:
        """Find a file beside the one that names it, or from the project's folder."""
        name, root = node.text(), self._project.root
        folders = ((root / node.file).parent, root)
        try:
            candidates = [(folder / name.replace("\\", "/")).resolve() for folder in folders]
            for path in candidates:
                for real, home in self._homes.items():
                    if path.is_relative_to(real) and path.is_file():
                        return home / path.relative_to(real)
        except (OSError, ValueError, RuntimeError):  # Too long, a NUL, or a loop of links.
            raise node.mistake(f"cannot open {name!r:.80}", "Check the file's name.") from None
        if not self.holds(candidates[0]):
            raise node.mistake(f'"{name}" is outside the project', "Move the file into it.")
        raise node.mistake(f'no file "{name}"', "Give its path from this file's folder.")

    def document(self, name: Node) -> Included:
        known = (name.file, name.text())
        if known not in self._documents:
            built_in = BUILT_IN_RUBRICS.get(name.text())
            path = built_in or self.path(name)
            file = name.text() if built_in else self._project.display(path)
            documents = read_documents(path, file, self._mistakes, keys=self._keys)
            if len(documents) != 1:
                raise name.mistake(f'"{name.value}" holds {len(documents)} documents', "Keep one.")
            document = documents[0].under(name.key)
            self._documents[known] = Included(document, short_digest(document.as_typed()))
        return self._documents[known]

    def prompt(self, name: Node, key: str) -> Included:
        known = (name.file, name.text())
        if known not in self._prompts:
            path = self.path(name)
            prompt = read_prompt_file(path, self._project.display(path), key)
            self._prompts[known] = Included(prompt, short_digest(prompt.value))
        return self._prompts[known]


def named_file(node: Node) -> Node | None:
    """The PATH of a prompt's `{file: PATH}`, or `None` if `node` is anything else."""
    return node.mapping(("file", "raw"))["file"] if "file" in node.fields else None


def read_prompt_file(path: Path, file: str, key: str) -> Node:
    """Read a prompt, without the line break that editors add at its end."""
    text = read_text(path, file).rstrip("\n")
    if not text.strip():
        raise Mistake(file, 1, "the file is empty", f'Write the text of "{key}" in it.')
    return Node(text, file, 1, key=key)


class FixtureFile(Struct):
    file: TextNode
    name: TextNode | None = field(default=None, name="as")


def read_fixture_files(node: Node, locate: Callable[[Node], Path]) -> tuple[GivenFile, ...]:
    """Read `fixture_files`. Each is a path, or `{file: PATH, as: NAME}`."""
    files: dict[str, GivenFile] = {}
    size = 0
    for item in [] if node.is_null else node.items():
        given: FixtureFile = read_value(item, FixtureFile)
        path, name = locate(given.file), _name(given)
        try:
            facts = path.stat()
            size += facts.st_size
            if size > MOST_FIXTURE_BYTES:
                problem = f'"fixture_files" are over {MOST_FIXTURE_BYTES:,} bytes together'
                raise item.mistake(problem, "Use smaller files.")
            file = _read(path, name, (facts.st_mtime_ns, facts.st_ctime_ns, facts.st_size))
        except OSError as error:
            raise item.mistake(f'cannot read "{given.file.value}"', f"{error.strerror}.") from None
        if files.get(name) != file and any(_clash(name, other) for other in files):
            fix = "Give one another name, as in {file: PATH, as: NAME}."
            raise item.mistake(f'two of the "fixture_files" need the name "{name}"', fix)
        files[name] = file
    return tuple(files.values())


def _name(given: FixtureFile) -> str:
    path = PurePosixPath((given.name or given.file).text().replace("\\", "/"))
    if given.name is None:
        return path.name
    if path.is_absolute() or ".." in path.parts or not path.parts or not str(path).isprintable():
        fix = "Give a path inside the working folder, such as data/sales.csv."
        raise given.name.mistake(f'"as" is {given.name.value!r}', fix)
    return str(path)


def _clash(one: str, other: str) -> bool:
    """Whether two names are equal, or one would have to be the other's folder."""
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")


@lru_cache(maxsize=32)
def _read(path: Path, name: str, state: tuple[int, ...]) -> GivenFile:
    """Read a file once for all the cases that share it. `state` tells when it was edited."""
    return GivenFile.read(path, name)
