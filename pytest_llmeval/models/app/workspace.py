"""A program's working folder: the skill and files that it is given, and what it wrote."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import subprocess
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from msgspec import Struct, structs

from pytest_llmeval.core.reply import WrittenFile
from pytest_llmeval.core.request import GivenFile
from pytest_llmeval.core.settings.models import CommandSettings
from pytest_llmeval.errors import ModelError, SettingsError
from pytest_llmeval.system.processes import read_plain_file
from pytest_llmeval.system.serial import well_formed

_BY_PRODUCTS = frozenset({".git", ".venv", "node_modules", "__pycache__", ".pytest_cache"})

SKILL_FILE = "SKILL.md"

_MOST_BYTES = 32_000_000
# It has to open with a key: two rules with prose between them are part of the text.
FRONT_MATTER = re.compile(
    r"---[ \t]*\r?\n(?:[ \t]*(?:#.*)?\r?\n)*[\"']?[\w-]+[\"']?:.*\n(?:.*\n)*?---[ \t]*(?:\r?\n|\Z)"
)


class Workspace:
    def __init__(self, top: Path, files: Iterable[GivenFile]) -> None:
        self.folder = top / "work"
        self.variables = {"HOME": str(top / "home"), "TMPDIR": str(top / "tmp")}
        self._given = {file.path: file for file in files}
        for name in ("work", "home", "tmp"):
            (top / name).mkdir()
        for file in self._given.values():
            self._put(file)

    def _put(self, file: GivenFile) -> None:
        path = Path(os.path.normpath(self.folder / file.path))
        if not path.is_relative_to(self.folder):
            raise ModelError(f'the file "{file.path}" would lie outside the working folder')
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.content)
            path.chmod(0o755 if file.executable else 0o644)
        except OSError as error:
            raise ModelError(f'cannot make the file "{file.path}": {error.strerror}') from None

    def written(self, limits: CommandSettings) -> tuple[tuple[WrittenFile, ...], bool]:
        """The files that are new or changed, and whether there are more of them."""
        files: list[WrittenFile] = []
        room = limits.max_file_bytes
        missed_some = False
        for found in self._walk():
            if found is None:
                missed_some = True
                continue
            path, facts = found
            name = path.relative_to(self.folder).as_posix()
            if self._is_as_given(path, name, facts):
                continue
            if len(files) == limits.max_files:
                return tuple(files), True
            content, why = _read(path, facts, room)
            room -= len(content)
            is_special = not stat.S_ISREG(facts.st_mode)
            size = 0 if is_special else facts.st_size
            files.append(WrittenFile(well_formed(name), size, content, why, is_special))
        return tuple(files), missed_some

    def _is_as_given(self, path: Path, name: str, facts: os.stat_result) -> bool:
        given = self._given.get(name)
        if given is None or len(given.content) != facts.st_size:
            return False
        return _read(path, facts, facts.st_size) == (given.content, None)

    def _walk(self) -> Iterator[tuple[Path, os.stat_result] | None]:
        """The upper folders first, where an agent leaves its results. No link is followed.

        A folder that cannot be read gives `None`, since there may be files in it.
        """
        waiting = deque([] if self.folder.is_symlink() else [self.folder])
        while waiting:
            try:
                for path in sorted(waiting.popleft().iterdir()):
                    facts = path.lstat()
                    if not stat.S_ISDIR(facts.st_mode):
                        yield path, facts
                    elif path.name not in _BY_PRODUCTS:
                        waiting.append(path)
            except FileNotFoundError:
                continue
            except OSError:
                yield None


def _read(path: Path, facts: os.stat_result, room: int) -> tuple[bytes, str | None]:
    """The content, or why there is none."""
    if not stat.S_ISREG(facts.st_mode):
        return b"", "it is a link" if stat.S_ISLNK(facts.st_mode) else "it is no plain file"
    if facts.st_size > room:
        return b"", "it is past command.max_file_bytes"
    try:
        return read_plain_file(path, facts.st_size), None
    except OSError as error:
        return b"", str(error.strerror).lower()


@contextlib.contextmanager
def fresh_workspace(files: Iterable[GivenFile]) -> Iterator[Workspace]:
    folder = tempfile.TemporaryDirectory(prefix="llmeval-", ignore_cleanup_errors=True)
    try:
        yield Workspace(Path(folder.name).resolve(), files)
    finally:
        try:
            folder.cleanup()
        except RecursionError:  # Before 3.13, Python removes folders by recursion.
            subprocess.run(["rm", "-rf", "--", folder.name], check=False, capture_output=True)


class SkillFolder(Struct, frozen=True):
    place: str
    """Where its copy lies in the working folder."""
    files: tuple[GivenFile, ...]

    @classmethod
    def read(cls, folder: Path, under: str) -> SkillFolder:
        """Read a skill's folder, without hidden files such as `.git` and `.env`."""
        if not (folder / SKILL_FILE).is_file():
            raise SettingsError(f'"command.skill" is {folder}, which holds no {SKILL_FILE}.')
        folder, files, room = folder.resolve(), [], _MOST_BYTES
        for parent, folders, names in os.walk(folder):
            folders[:] = sorted(n for n in folders if not n.startswith((".", "__pycache__")))
            for path in (Path(parent, n) for n in sorted(names + folders) if n[0] != "."):
                leads_out = not path.resolve().is_relative_to(folder)
                if leads_out or (path.is_symlink() and path.is_dir()):
                    raise SettingsError(f"{path} is a link. Put a copy into the skill's folder.")
                if not path.is_file():
                    continue
                room -= path.stat().st_size
                if room < 0:
                    raise SettingsError(f"the skill {folder} is over {_MOST_BYTES:,} bytes.")
                try:
                    files.append(GivenFile.read(path, path.relative_to(folder).as_posix()))
                except OSError as error:
                    raise SettingsError(f"cannot read {path}: {error.strerror}.") from None
        return cls(f"{under}/{folder.name}", tuple(files))

    def copy(self, text: str) -> list[GivenFile]:
        """Its files in place. Any `text` replaces that of SKILL.md, under its front matter."""
        return [
            structs.replace(
                file,
                path=str(PurePosixPath(self.place, file.path)),
                content=_with_text(file.content, text) if file.path == SKILL_FILE else file.content,
            )
            for file in self.files
        ]


def _with_text(original: bytes, text: str) -> bytes:
    if not text:
        return original
    text = f"{text.rstrip()}\n"
    head = FRONT_MATTER.match(original.decode("utf-8-sig", "replace"))
    if head and not FRONT_MATTER.match(text):
        text = f"{head[0].rstrip()}\n\n{text}"
    return text.encode()
