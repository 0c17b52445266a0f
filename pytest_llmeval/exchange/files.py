"""Files that a model is given or writes."""

from __future__ import annotations

import base64
import re
from pathlib import Path

from msgspec import Struct


class Image(Struct, frozen=True):
    media_type: str
    content: bytes

    @property
    def base64(self) -> str:
        return base64.b64encode(self.content).decode()

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


class GivenFile(Struct, frozen=True, omit_defaults=True):
    """A file that a program finds in its working folder."""

    path: str
    content: bytes
    executable: bool = False

    @classmethod
    def read(cls, source: Path, path: str) -> GivenFile:
        return cls(path, source.read_bytes(), bool(source.stat().st_mode & 0o100))


_IMAGE_TYPES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
}


class WrittenFile(Struct, frozen=True, omit_defaults=True):
    """A file that a program made or changed."""

    path: str
    """From its working folder, with `/`."""
    size: int
    content: bytes = b""
    unread: str | None = None
    """Why `content` is left empty."""
    is_special: bool = False
    """A link, a pipe or the like."""

    @property
    def text(self) -> str | None:
        """`None` unless it is UTF-8 text."""
        if self.unread or b"\0" in self.content:
            return None
        try:
            return self.content.decode("utf-8-sig")
        except UnicodeDecodeError:
            return None

    @property
    def image(self) -> Image | None:
        """Told by its first bytes, whatever its name."""
        kinds = (kind for kind, start in _IMAGE_TYPES.items() if start.match(self.content))
        return next((Image(kind, self.content) for kind in kinds), None)
