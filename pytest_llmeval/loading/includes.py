"""Other files that a case file names, such as a shared rubric."""

from __future__ import annotations

from pathlib import Path

from pytest_llmeval.loading.documents import read_documents
from pytest_llmeval.node import Mistake, Node
from pytest_llmeval.project import Project
from pytest_llmeval.serial import short_digest


class Includes:
    def __init__(self, path: Path, project: Project, mistakes: list[Mistake]) -> None:
        self._folder = path.parent
        self._project = project
        self._mistakes = mistakes
        self._read: dict[tuple[str, str], tuple[Node, str]] = {}

    def path(self, node: Node) -> Path:
        """Beside the file that names it, or else from the project's folder. Never outside."""
        name, root = node.text(), self._project.root
        folders = ((root / node.file).parent, root)
        roots = [folder.resolve() for folder in (self._folder, root)]
        try:
            candidates = [(folder / name).resolve() for folder in folders]
            inside = [path for path in candidates if any(map(path.is_relative_to, roots))]
            if found := next((path for path in inside if path.is_file()), None):
                return found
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
            documents = read_documents(path, self._project.display(path), self._mistakes)
            if len(documents) != 1:
                raise node.mistake(f'"{node.value}" holds {len(documents)} documents', "Keep one.")
            documents[0].key = node.key
            self._read[name] = (documents[0], short_digest(documents[0].as_typed()))
        return self._read[name]
