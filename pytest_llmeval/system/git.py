"""Asks git. Nothing here changes a repository."""

import io
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from pytest_llmeval.errors import LLMEvalError


class GitError(LLMEvalError):
    """Git could not answer. The message is its own."""


class Commit(Struct, frozen=True):
    hash: str
    date: str = ""
    subject: str = ""


def git(folder: Path, *arguments: str, given: str = "") -> bytes:
    command = ["git", "--literal-pathspecs", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, input=given.encode(), capture_output=True)
    except OSError as error:
        raise GitError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        raise GitError(done.stderr.decode(errors="replace").strip().partition("\n")[0])
    return done.stdout


def checked_out(folder: Path) -> tuple[str | None, str | None]:
    """The commit and the branch. A detached checkout has no branch, unless its CI names one."""
    try:
        output = git(folder, "rev-parse", "HEAD", "--abbrev-ref", "HEAD")
    except GitError:
        return None, None
    commit, _, branch = output.decode(errors="replace").strip().partition("\n")
    if branch == "HEAD":
        return commit, os.environ.get("GITHUB_HEAD_REF") or None
    return commit, branch


class Repository:
    """The repository that holds `path`, which need not exist now. Files are named from its top."""

    def __init__(self, path: Path) -> None:
        self._folder = next(parent for parent in path.parents if parent.is_dir())
        top, _, prefix = self._text("rev-parse", "--show-toplevel", "--show-prefix").partition("\n")
        self.file = prefix.removesuffix("\n") + path.relative_to(self._folder).as_posix()
        self._folder = Path(top)

    def object_ids(self, commit: str, *paths: str) -> dict[str, str]:
        """List a commit's files. A path that ends in `/` stands for those in that folder."""
        ids = {}
        for record in self._text("ls-tree", "-z", commit, "--", *paths).split("\0")[:-1]:
            about, _, path = record.partition("\t")
            ids[path] = about.rpartition(" ")[2]
        return ids

    def contents(self, object_ids: Sequence[str]) -> Iterator[bytes]:
        wanted = "".join(f"{object_id}\n" for object_id in object_ids)
        stream = io.BytesIO(git(self._folder, "cat-file", "--batch", "--buffer", given=wanted))
        for _ in object_ids:
            header = stream.readline().split()  # Its id, and then its type and size or "missing".
            yield stream.read(int(header[2]) + 1) if len(header) > 2 else b""

    def log(self, start: str, most: int | None, *paths: str) -> list[Commit]:
        """The commits that changed these paths, newest first. A merged branch counts as one."""
        limit = [f"--max-count={most}"] if most else []
        lines = self._log("--format=%H %cs %s", *limit, start, "--", *paths).split("\n")
        return [Commit(*line.split(" ", 2)) for line in lines if line]

    def renamed_from(self, commit: str, file: str) -> str | None:
        options = ("--format=", "-1", "--follow", "--name-status", "-z")
        status, *names = self._log(*options, commit, "--", file).split("\0")
        return names[0] if status.startswith("R") else None

    def has_edits(self, *paths: str) -> bool:
        return bool(self._text("status", "--porcelain", "--", *paths))

    def is_shallow(self) -> bool:
        return self._text("rev-parse", "--is-shallow-repository").strip() == "true"

    def _log(self, *arguments: str) -> str:
        return self._text("log", "--first-parent", "--no-show-signature", *arguments)

    def _text(self, *arguments: str) -> str:
        return git(self._folder, *arguments).decode(errors="surrogateescape")
