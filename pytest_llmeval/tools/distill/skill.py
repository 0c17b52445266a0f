"""The text under work, and how to get a new one out of a teacher's reply."""

from __future__ import annotations

import codecs
import hashlib
import os
import re
from pathlib import Path

from msgspec import Struct

from pytest_llmeval.errors import SettingsError, StoredFileError
from pytest_llmeval.models.command.skill import FRONT_MATTER, SKILL_FILE
from pytest_llmeval.system.files import write_atomically
from pytest_llmeval.system.serial import short_digest, well_formed
from pytest_llmeval.system.text import decode

_FENCE = re.compile(r"(`{3,}|~{3,})[ \t]*(markdown|md|text|txt|plaintext|yaml|)[ \t]*\n", re.I)
_PREAMBLE = re.compile(r"(?:sure|certainly|okay|here|below)\b.{0,160}:\n+(?=```|~~~|---)", re.I)
_ANNOUNCEMENT = re.compile(
    r"(?:(?:sure|certainly|okay)\W+)?(?:here|below)\b.{0,20}\b(?:new|improved|revised|updated|rewritten)"
    r" (?:system )?(?:text|prompt|version|instructions|skill)\b.{0,80}:\n+(?!\n|```|~~~)",
    re.I,
)
_TAGGED = re.compile(r"<(\w+_text)>(.*)</\1>", re.DOTALL)


class Skill(Struct, frozen=True):
    name: str
    file: Path
    folder: Path | None
    """`None` for a lone prompt file."""
    content: str
    """The file as it was read."""
    head: str
    """What stands before the text, such as front matter. It is never rewritten."""
    text: str

    @classmethod
    def read(cls, path: Path) -> Skill:
        file = path / SKILL_FILE if path.is_dir() else path
        try:
            content = _content(file)
        except OSError as error:
            fix = f"Give a prompt file, or a folder with a {SKILL_FILE}."
            raise SettingsError(f"cannot read {file}: {error.strerror}. {fix}") from None
        except UnicodeDecodeError:
            raise SettingsError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
        rest = _without_front_matter(content.removeprefix("\ufeff")).lstrip("\r\n")
        if not (text := rest.replace("\r\n", "\n").strip()):
            raise SettingsError(f"{file} holds no text to improve. Write a first draft.")
        folder = file.resolve().parent if file.name == SKILL_FILE else None
        name = folder.name if folder else file.stem
        return cls(name, file, folder, content, content.removesuffix(rest), text)

    def with_text(self, text: str) -> bytes:
        """The whole file, with `text` under its own front matter."""
        if text == self.text:
            return self.content.encode()
        newline = "\r\n" if "\r\n" in self.content else "\n"
        return (self.head + f"{text}\n".replace("\n", newline)).encode()

    def other_files(self, out: Path) -> dict[str, str]:
        """A hash of each further file of the skill, leaving out hidden ones and our own."""
        found = {}
        for parent, folders, names in os.walk(self.folder) if self.folder else ():
            here = Path(parent)
            if here == out.resolve():
                folders.clear()
                continue
            folders[:] = [name for name in folders if not name.startswith((".", "__"))]
            for path in (here / name for name in names if not name.startswith(".")):
                if self.folder and path.is_file() and path != self.folder / SKILL_FILE:
                    name = path.relative_to(self.folder).as_posix()
                    found[name] = hashlib.sha256(path.read_bytes()).hexdigest()
        return found

    def digest(self, out: Path) -> str:
        return short_digest(self.content, self.other_files(out))

    def overwrite(self, text: str) -> None:
        file = self.file.resolve()
        if _content(file) != self.content:
            raise StoredFileError(f"{self.file} was edited during the run, so it is left as it is.")
        mode = file.stat().st_mode
        write_atomically(file, self.with_text(text))
        file.chmod(mode)


def unwrapped(reply: str, previous: str) -> str:
    """The text in a teacher's reply, without a fence around it or front matter of its own."""
    text = well_formed(reply).replace("\r\n", "\n").removeprefix("\ufeff").strip()
    while (bare := _without_front_matter(_unframed(text, previous)).strip()) != text:
        text = bare
    return text


def _unframed(text: str, previous: str) -> str:
    """Remove the `<current_text>` tags that the teacher was given, and may send back."""
    if (tagged := _TAGGED.fullmatch(text)) and not _TAGGED.fullmatch(previous):
        return tagged[2]
    if (announced := _ANNOUNCEMENT.match(text)) and not _ANNOUNCEMENT.match(previous):
        return text[announced.end() :]
    return _unfenced(text, previous)


def _without_front_matter(text: str) -> str:
    return text[found.end() :] if (found := FRONT_MATTER.match(text)) else text


def _unfenced(text: str, previous: str) -> str:
    """Remove a code fence around the text, unless the previous text also opens with one."""
    preamble = None if _PREAMBLE.match(previous) else _PREAMBLE.match(text)
    rest = text[preamble.end() :] if preamble else text
    opening = _FENCE.match(f"{rest}\n")
    if opening is None or previous.startswith(opening[0]):
        return rest if FRONT_MATTER.match(rest) else text
    inner = rest[opening.end() :]
    marks = list(re.finditer(rf"^{opening[1]}.*$", inner, re.MULTILINE))
    if len(marks) % 2 == 0:  # It was never closed.
        return inner
    is_whole = marks[-1].end() == len(inner)
    if is_whole or preamble or opening[2].lower() in ("markdown", "md"):
        return inner[: marks[-1].start()]
    return text


def _content(file: Path) -> str:
    """Read a file. It keeps its line ends and UTF-8's byte-order mark, to be written back."""
    data = file.read_bytes()
    return "\ufeff" * data.startswith(codecs.BOM_UTF8) + decode(data)
