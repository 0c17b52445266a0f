"""Reads the config's files as promptfoo does, and notes what is lost.

No file outside its project is opened, and none is run.
"""

import base64
import glob
import mimetypes
import os
import re
from pathlib import Path

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.loading.documents import read_documents, read_text
from pytest_llmeval.loading.limits import MAX_ALIASED_VALUES, MAX_DEPTH
from pytest_llmeval.promptfoo.scripts import SCHEME, ScriptFile

DATA_SUFFIXES = (".yaml", ".yml", ".json")

_CODE = re.compile(r"\.([cm]?[jt]s|py|rb|go|sh)(:[\w.]+)?$")
_MEDIA = re.compile(r"\.(pdf|png|jpe?g|gif|webp|mp[34]|wav)$", re.IGNORECASE)
_MOST_MEDIA_BYTES = 500_000


class ImportLog:
    """What was not carried over, and what is only worth a look. Each is listed once."""

    def __init__(self) -> None:
        self.losses: dict[str, Mistake] = {}
        self.notes: dict[str, Mistake] = {}

    def lose(self, *mistakes: Mistake) -> None:
        self.losses |= {str(mistake): mistake for mistake in mistakes}

    def note(self, node: Node, problem: str, fix: str = "") -> None:
        mistake = node.mistake(problem, fix)
        self.notes[str(mistake)] = mistake


def slug(text: str, longest: int = 48) -> str:
    name = "-".join(re.findall(r"[^\W_]+", text[:1000].lower()))
    return name if len(name) <= longest else name[: longest + 1].rsplit("-", 1)[0][:longest]


def names_a_file(node: Node) -> bool:
    return isinstance(node.value, str) and node.value.startswith(SCHEME)


class Sources:
    """The files of one import, and its log."""

    def __init__(self, config: Path, root: Path | None = None, project: Path | None = None) -> None:
        self.folder = config.absolute().parent.resolve()
        folders = (self.folder, *self.folder.parents)
        repository = next((f for f in folders if (f / ".git").exists()), self.folder)
        self._root = root.resolve() if root else repository
        self._values = 0
        self._config = config.name
        self.project = project.resolve() if project else self.folder
        self.log = ImportLog()
        self.names_code = False
        self.copied: list[Path] = []
        """Each file that was read for its content, once for each use."""

    def script(self, node: Node) -> str:
        """Find the `PATH:FUNCTION` that `node` names, and write its path from the project."""
        file = ScriptFile.named_in(node.text().strip().replace("\\", "/"))
        if not file:
            raise node.mistake(f'"{node.value}" is no file of JavaScript or Python')
        path = Path(os.path.normpath(self.folder / file.path))
        try:
            self._require_inside(node, file.path, path)
            is_file = path.is_file()
        except (OSError, ValueError, RuntimeError):
            is_file = False
        if not is_file:
            raise node.mistake(f'no file "{file.path}"', "Give its path from the config's folder.")
        self.names_code = True
        return str(ScriptFile(Path(os.path.relpath(path, self.project)).as_posix(), file.name))

    def paths(self, node: Node, folder: Path | None = None) -> list[Path]:
        """The file that `node` names, or those that match it."""
        name, folder = node.text().removeprefix(SCHEME).replace("\\", "/"), folder or self.folder
        if "://" in name or name.startswith(("package:", "exec:")):
            fix = "Save what it gives in a file, and name that."
            raise node.mistake(f'"{name.partition(":")[0]}:" is neither fetched nor run', fix)
        if _CODE.search(name):
            raise node.mistake(f'"{name}" is code, which is not run', "Write out what it gives.")
        try:
            self._require_inside(node, name, folder / name)
            found = [name] if (folder / name).is_file() else _matches(name, folder)
            for match in found:
                self._require_inside(node, name, folder / match)
        except (OSError, ValueError, RuntimeError):
            raise node.mistake(f"cannot open {name!r:.80}", "Check the file's name.") from None
        if not found:
            raise node.mistake(f'no file "{name}"', "Give its path from the config's folder.")
        if code := next(filter(_CODE.search, found), None):
            raise node.mistake(f'"{code}" is code, which is not run', "Write out what it gives.")
        paths = [Path(os.path.normpath(folder / match)) for match in found]
        self.copied += paths
        return paths

    def path(self, node: Node) -> Path:
        paths = self.paths(node)
        if len(paths) > 1:
            raise node.mistake(f'"{node.value}" matches {len(paths)} files', "Name one.")
        return paths[0]

    def _require_inside(self, node: Node, name: str, path: Path) -> None:
        if not path.resolve().is_relative_to(self._root):
            fix = "Move it in, or name a folder that holds it with --root."
            raise node.mistake(f'"{name}" is outside the project', fix)

    def is_in_included_data(self, node: Node) -> bool:
        return node.file != self._config and not node.file.endswith(".csv")

    def display(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.folder)).as_posix()

    def text(self, path: Path) -> str:
        file = self.display(path)
        text = None if _MEDIA.search(path.name) else read_text(path, file)
        if text is None or "\0" in text:
            raise Mistake(file, 1, "not text", "Cases hold only text.")
        return text

    def media(self, path: Path) -> str | None:
        """An image or a sound as promptfoo puts it in a var. `None` for any other file."""
        kind = mimetypes.guess_type(path.name)[0] or f"image/{path.suffix[1:].lower()}"
        if not _MEDIA.search(path.name) or kind == "application/pdf":
            return None
        if path.stat().st_size > _MOST_MEDIA_BYTES:
            raise Mistake(self.display(path), 1, "too large to copy into a case")
        encoded = base64.b64encode(path.read_bytes()).decode()
        return f"data:{kind};base64,{encoded}" if kind.startswith("image/") else encoded

    def document(self, path: Path, *, with_references: bool = False) -> Node:
        file, mistakes = self.display(path), list[Mistake]()
        if path.suffix.lower() not in (*DATA_SUFFIXES, ".jsonl"):
            raise Mistake(file, 1, "not a YAML or JSON file", "Save it as one.")
        documents = read_documents(path, file, mistakes, columns=())
        if mistakes:
            raise mistakes[0]
        if len(documents) != 1:
            raise Mistake(file, 1, f"holds {len(documents)} documents", "Keep one.")
        return self._resolved(documents[0], documents[0], 0) if with_references else documents[0]

    def content(self, node: Node) -> Node:
        """The data or the text of the file that `node` names."""
        path = self.path(node)
        if path.suffix in DATA_SUFFIXES:
            return self.document(path)
        return Node(self.text(path), node.file, node.line)

    def included(self, node: Node) -> Node:
        """The node, or the content of the file that it names."""
        return self.document(self.path(node), with_references=True) if names_a_file(node) else node

    def _resolved(self, node: Node, top: Node, depth: int) -> Node:
        """Replace each `$ref` to a part of the file. Others may be a JSON Schema's own."""
        self._values += 1
        if depth > 2 * MAX_DEPTH or self._values > MAX_ALIASED_VALUES:
            raise node.mistake('"$ref" loops, or expands too far', "Write it out.")
        if isinstance(node.value, str):
            return node
        if isinstance(node.value, list):
            return node.with_value([self._resolved(n, top, depth + 1) for n in node.value])
        fields = dict(node.value)
        if "$ref" in fields and (target := _pointed_at(str(fields["$ref"].value), top)):
            del fields["$ref"]
            if not fields or not isinstance(target.value, dict):
                return self._resolved(target, top, depth + 1)
            fields = target.value | fields
        return node.with_value({k: self._resolved(n, top, depth + 1) for k, n in fields.items()})


def _matches(pattern: str, folder: Path) -> list[str]:
    if ".." in re.split(r"[*?\[]", pattern, maxsplit=1)[-1].split("/"):
        return []  # After a wildcard, it could list folders outside.
    found = glob.glob(pattern, root_dir=folder, recursive=True)  # noqa: PTH207
    return sorted(name for name in found if (folder / name).is_file())


def _pointed_at(pointer: str, node: Node) -> Node | None:
    if not pointer.startswith("#/"):
        return None
    for step in pointer[2:].split("/"):
        listed = {str(place): item for place, item in enumerate(node.items())}
        parts = node.value if isinstance(node.value, dict) else listed
        key = step.replace("~1", "/").replace("~0", "~")
        if key not in parts:
            return None
        node = parts[key]
    return node
