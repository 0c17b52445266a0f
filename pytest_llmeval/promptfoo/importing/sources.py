"""Reads the config's files and values as promptfoo does, and notes what is lost.

No file outside its project is opened, and none is run.
"""

import base64
import glob
import json
import mimetypes
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

from pytest_llmeval.core.limits import MAX_ALIASED_VALUES, MAX_DEPTH
from pytest_llmeval.core.node import Mistake, Node, as_written
from pytest_llmeval.loading.documents import read_documents, read_text
from pytest_llmeval.promptfoo.scripts import SCHEME, ScriptFile

_NUMBER = re.compile(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d{1,2})?", re.ASCII)
_OTHER_BASE = re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+")
_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}

DATA_SUFFIXES = (".yaml", ".yml", ".json")

_CODE = re.compile(r"\.([cm]?[jt]s|py|rb|go|sh)(:[\w.]+)?$")
_MEDIA = re.compile(r"\.(pdf|png|jpe?g|gif|webp|mp[34]|wav)$", re.IGNORECASE)
_MOST_MEDIA_BYTES = 500_000


class ImportLog:
    def __init__(self) -> None:
        self._losses: dict[str, Mistake] = {}
        self._notes: dict[str, Mistake] = {}

    @property
    def losses(self) -> list[Mistake]:
        return _in_order(self._losses.values())

    @property
    def notes(self) -> list[Mistake]:
        return _in_order(self._notes.values())

    def lose(self, *mistakes: Mistake) -> None:
        self._losses |= {str(mistake): mistake for mistake in mistakes}

    def note(self, node: Node, problem: str, fix: str = "") -> None:
        mistake = node.mistake(problem, fix)
        self._notes[str(mistake)] = mistake


@contextmanager
def noting(losses: list[Mistake]) -> Iterator[None]:
    """Note a loss in the block and go on, so that one does not hide the next."""
    try:
        yield
    except Mistake as mistake:
        losses.append(mistake)


def unknown_keys(node: Node, known: Collection[str]) -> list[Mistake]:
    return [field.unknown_key(known) for key, field in node.mapping().items() if key not in known]


def _in_order(mistakes: Collection[Mistake]) -> list[Mistake]:
    return sorted(mistakes, key=lambda mistake: (mistake.file, mistake.line))


def value_of(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: value_of(item) for key, item in node.value.items()}
    if isinstance(node.value, list):
        return [value_of(item) for item in node.value]
    if not node.bare or len(text := node.value) > 100:
        return node.value
    if _OTHER_BASE.fullmatch(text):
        return int(text, 0)
    if _NUMBER.fullmatch(text):
        return int(number) if (number := float(text)).is_integer() else number
    is_spelt_so = text in (text.lower(), text.upper(), text.title())
    return _CONSTANTS.get(text.lower(), text) if is_spelt_so else text


def text_of(value: Any) -> str:
    if isinstance(value, dict):
        return "[object Object]"
    if isinstance(value, list):
        return ",".join("" if item is None else text_of(item) for item in value)
    if isinstance(value, float):
        return f"{Decimal(repr(value)):{'f' if abs(value) >= 1e-6 else 'e'}}"
    return str(as_written(value))


def json_of(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def present(node: Node) -> dict[str, Node]:
    """The keys of a mapping that have a value."""
    return {} if node.is_null else {k: n for k, n in node.mapping().items() if not n.is_null}


def slug(text: str, longest: int = 48) -> str:
    name = "-".join(re.findall(r"[^\W_]+", text[:1000].lower()))
    return name if len(name) <= longest else name[: longest + 1].rsplit("-", 1)[0][:longest]


def variable_for(secret: Node, log: ImportLog) -> str:
    """Name a variable to hold a secret that stands in the config."""
    name = "PROVIDER_" + re.sub(r"[^A-Z0-9]+", "_", secret.key.upper())
    log.note(secret, f'"{secret.key}" is not copied', f"Put its value in the variable {name}.")
    return name


def names_a_file(node: Node) -> bool:
    return isinstance(node.value, str) and node.value.startswith(SCHEME)


class Sources:
    def __init__(self, config: Path, root: Path | None = None, project: Path | None = None) -> None:
        self.folder = config.absolute().parent.resolve()
        folders = (self.folder, *self.folder.parents)
        repository = next((f for f in folders if (f / ".git").exists()), self.folder)
        self._root = root.resolve() if root else repository
        self._values = 0
        self._config = config.name
        self.project = project.resolve() if project else self.folder
        self.names_code = False
        self.copied: list[Path] = []
        """Each file that was read for its content, once for each use."""

    def script(self, node: Node) -> str:
        """Find the `PATH:FUNCTION` that `node` names, and write its path from the project."""
        if not (file := ScriptFile.named_in(node.text().strip().replace("\\", "/"))):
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
        if len(paths := self.paths(node)) > 1:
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
        if _MEDIA.search(path.name) or "\0" in (text := read_text(path, file)):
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
        if (key := step.replace("~1", "/").replace("~0", "~")) not in parts:
            return None
        node = parts[key]
    return node
