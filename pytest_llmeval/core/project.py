"""Where a project's settings are, and which of its files hold cases.

Every pytest run imports this, so it uses the standard library alone.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pytest_llmeval.errors import SettingsError
from pytest_llmeval.system.text import decode_text

CASE_SUFFIXES = frozenset({".yaml", ".yml", ".jsonl", ".json", ".csv", ".tsv"})
DATA_SUFFIXES = frozenset({".ndjson", ".xlsx", ".parquet"})
"""Read only on request, or as `*.eval.*`: among the cases, such a file may well be data."""
DEFAULT_PATHS = ("cases",)

_MISTAKEN_TABLES = ("pytest-llmeval", "pytest_llmeval")
_TOML_FIXES = (
    ("[\u2018\u2019\u201c\u201d]", "Use straight quotes in place of the curly ones."),
    ("[\xa0\u200b\u3000]", "Retype the line: it holds a no-break or invisible space."),
    (r'"[^"]*\\', "Put text with a backslash in single quotes."),
    (r"= *(True|False|TRUE|FALSE)", "Write true or false in small letters."),
    (r"= *\d+,\d", "Write a decimal point in place of the comma."),
    (r"= *[A-Za-z]", "Put quotes around text."),
    (r"^ *[\w-]+ *:", 'Write "=" in place of ":".'),
)


class Project:
    """The folder that relative paths start from, and its settings as they were written."""

    def __init__(
        self, root: Path, file: Path | None = None, table: dict[str, Any] | None = None
    ) -> None:
        self.root = root
        self.file = file
        self.table = table or {}
        paths = self.table.get("paths", DEFAULT_PATHS)
        if not isinstance(paths, list | tuple):
            paths = [paths]
        self.case_folders = [Path(os.path.normpath(root / str(path))) for path in paths]

    @classmethod
    def find(cls, starts: Iterable[Path], fallback: Path) -> Project:
        """The nearest settings at or above the first of `starts` that has any."""
        for start in starts:
            for folder in (start, *start.parents):
                if project := cls._at(folder):
                    return project
                if (folder / ".git").exists():
                    break
        return cls(fallback)

    @classmethod
    def _at(cls, folder: Path) -> Project | None:
        own, shared = folder / "llmeval.toml", folder / "pyproject.toml"
        tools = _read_toml(shared, only_with="llmeval").get("tool", {})
        if name := next((name for name in _MISTAKEN_TABLES if name in tools), None):
            raise SettingsError(f"{shared}: [tool.{name}] is not read. Name it [tool.llmeval].")
        nested = tools.get("llmeval")
        if own.is_file():
            if nested is not None:
                raise SettingsError(f"{own} and {shared} both hold llmeval settings. Keep one.")
            return cls(folder, own, _read_toml(own))
        if nested is not None and not isinstance(nested, dict):
            raise SettingsError(f"{shared}: tool.llmeval must be a table: [tool.llmeval]")
        return None if nested is None else cls(folder, shared, nested)

    def require_case_folders(self) -> None:
        """Refuse a misspelt `paths` folder, or a run would pass on its other tests alone."""
        for folder in self.case_folders if self.file and "paths" in self.table else ():
            if not folder.is_dir():
                raise SettingsError(
                    f'{self.file}: "paths" names {self.display(folder)}, which is no folder.'
                    " Make it, or correct the setting."
                )

    def holds_cases(self, path: Path) -> bool:
        """Whether `path` is a case file even when nobody names it on the command line."""
        suffixes = CASE_SUFFIXES | DATA_SUFFIXES if path.stem.endswith(".eval") else CASE_SUFFIXES
        if path.suffix.lower() not in suffixes:
            return False
        if folder := self.case_folder_of(path):
            return not is_data(path.relative_to(folder))
        if not path.stem.endswith(".eval"):
            return False
        inside = path.is_relative_to(self.root)
        return not is_data(path.relative_to(self.root) if inside else Path(path.name))

    def suite_name(self, path: Path) -> str:
        folder = self.case_folder_of(path)
        name = path.relative_to(folder).with_suffix("").as_posix() if folder else path.stem
        # The same under LANG=C, or the suite would not be found in its baseline.
        return os.fsencode(name).decode("utf-8", "replace")

    def display(self, path: Path) -> str:
        """`path` as messages and stored files give it: the same in every checkout."""
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()

    def case_folder_of(self, path: Path) -> Path | None:
        return next((folder for folder in self.case_folders if folder in path.parents), None)


def new_run_id() -> str:
    """Make an id that sorts by time, and differs between two runs that start at once."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"


def is_data(relative: Path) -> bool:
    # A leading dot marks an editor's lock file or a Mac's resource fork; "~$" marks Excel's.
    return any(part.startswith(("_", ".", "~$")) for part in relative.parts)


def _read_toml(path: Path, only_with: str = "") -> dict[str, Any]:
    try:
        data = path.read_bytes()
    except OSError as error:
        if only_with:
            return {}
        raise SettingsError(f"{path}: cannot be read: {error.strerror}") from None
    if only_with.encode() not in data.replace(b"\0", b""):
        return {}
    import tomllib  # Late, since most projects have no settings of ours.

    try:
        return tomllib.loads(text := decode_text(data))
    except UnicodeDecodeError:
        raise SettingsError(f"{path}: not UTF-8 text. Save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{path}: not valid TOML: {error}.{_toml_fix(text, error)}") from None


def _toml_fix(text: str, error: Exception) -> str:
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1 if place else -1]
    return next((f" {fix}" for pattern, fix in _TOML_FIXES if re.search(pattern, line)), "")
