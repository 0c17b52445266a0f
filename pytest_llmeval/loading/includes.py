"""Other files that a case file names, such as a shared rubric."""

from __future__ import annotations

from pathlib import Path

from pytest_llmeval.loading.documents import read_documents
from pytest_llmeval.node import Mistake, Node
from pytest_llmeval.project import Project
from pytest_llmeval.serial import short_digest


class Includes:
    def __init__(
        self, path: Path, project: Project, mistakes: list[Mistake], warnings: list[Mistake]
    ) -> None:
        self._project = project
        self._mistakes = mistakes
        self._warnings = warnings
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
        """Beside the file that names it, or else from the project's folder. Never outside."""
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
            documents = read_documents(path, file, self._mistakes, self._warnings)
            if len(documents) != 1:
                raise node.mistake(f'"{node.value}" holds {len(documents)} documents', "Keep one.")
            documents[0].key = node.key
            self._read[name] = (documents[0], short_digest(documents[0].as_typed()))
        return self._read[name]
