"""The skill that a program is given."""

from __future__ import annotations

import os
import re
from pathlib import Path, PurePosixPath

from msgspec import Struct, structs

from pytest_llmeval.core.request import GivenFile
from pytest_llmeval.errors import SettingsError

SKILL_FILE = "SKILL.md"

_MOST_BYTES = 32_000_000
# It has to open with a key: two rules with prose between them are part of the text.
FRONT_MATTER = re.compile(
    r"---[ \t]*\r?\n(?:[ \t]*(?:#.*)?\r?\n)*[\"']?[\w-]+[\"']?:.*\n(?:.*\n)*?---[ \t]*(?:\r?\n|\Z)"
)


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
                if not path.resolve().is_relative_to(folder) or (
                    path.is_symlink() and path.is_dir()
                ):
                    raise SettingsError(f"{path} is a link. Put a copy into the skill's folder.")
                if not path.is_file():
                    continue
                if (room := room - path.stat().st_size) < 0:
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
    new, head = f"{text.rstrip()}\n", FRONT_MATTER.match(original.decode("utf-8-sig", "replace"))
    return (
        f"{head[0].rstrip()}\n\n{new}" if head and not FRONT_MATTER.match(new) else new
    ).encode()
