"""Reads baselines out of git's history."""

import io
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from msgspec import Struct

from pytest_llmeval.errors import StoredFileError
from pytest_llmeval.gate import layout
from pytest_llmeval.gate.baseline import Baseline


class Commit(Struct, frozen=True):
    hash: str
    date: str = ""
    subject: str = ""


class GitError(StoredFileError):
    """Git could not answer, as against a baseline that cannot be read."""


class Repository:
    """The repository that holds a baseline's file. Files are named from its top."""

    def __init__(self, path: Path) -> None:
        self._folder = next(parent for parent in path.parents if parent.is_dir())
        top, _, prefix = self._text("rev-parse", "--show-toplevel", "--show-prefix").partition("\n")
        self.file = prefix.removesuffix("\n") + path.relative_to(self._folder).as_posix()
        self._folder = Path(top)
        self._parts: dict[str, layout.Part] = {}
        """By their object ids. Most are the same from one commit to the next."""

    def baseline(self, commit: str, file: str, shown: str) -> Baseline:
        folder = layout.folder_of(file)
        listed = self._text("ls-tree", "-z", commit, "--", file, f"{folder}/").split("\0")[:-1]
        records = (record.partition("\t") for record in listed)
        objects = {path: about.rpartition(" ")[2] for about, _, path in records}
        if file not in objects:
            raise GitError("there is no such file")
        head = objects.pop(file)
        names = {path.rpartition("/")[2]: oid for path, oid in objects.items()}
        names = {name: oid for name, oid in names.items() if layout.FILE_NAME.fullmatch(name)}
        unread = {name: oid for name, oid in names.items() if oid not in self._parts}
        blobs = self._blobs([head, *unread.values()])
        if whole := layout.in_one_file(next(blobs), shown):
            return whole
        shown_folder = f"{PurePosixPath(folder).name} of {shown}"
        for (name, oid), data in zip(unread.items(), blobs, strict=True):
            self._parts[oid] = layout.decode(name, data, shown_folder)
        return layout.assemble((self._parts[oid] for oid in names.values()), shown_folder)

    def log(self, start: str, most: int | None) -> list[tuple[Commit, str]]:
        """Give each commit that changed the baseline, newest first, with the file's name there.

        A merged branch counts as its merge commit, so that the revisions form one line.
        """
        found: list[tuple[Commit, str]] = []
        file: str | None = self.file
        while file and len(found) != most:
            limit = [f"--max-count={most - len(found)}"] if most else []
            paths = (file, layout.folder_of(file))
            lines = self._log("--format=%H %cs %s", *limit, start, "--", *paths).split("\n")
            commits = [Commit(*line.split(" ", 2)) for line in lines if line]
            found += ((commit, file) for commit in commits)
            if not commits:
                break
            start, file = f"{commits[-1].hash}^", self._old_name(commits[-1].hash, file)
        return found

    def _old_name(self, commit: str, file: str) -> str | None:
        changes = self._log(
            "--format=", "-1", "--follow", "--name-status", "-z", commit, "--", file
        )
        status, *names = changes.split("\0")
        return names[0] if status.startswith("R") else None

    def has_edits(self) -> bool:
        """Whether the baseline's files are not as they were committed."""
        paths = (self.file, layout.folder_of(self.file))
        return bool(self._git("--no-optional-locks", "status", "--porcelain", "--", *paths))

    def is_shallow(self) -> bool:
        return self._text("rev-parse", "--is-shallow-repository").strip() == "true"

    def _log(self, *arguments: str) -> str:
        return self._text("log", "--first-parent", "--no-show-signature", *arguments)

    def _blobs(self, ids: Sequence[str]) -> Iterator[bytes]:
        stream = io.BytesIO(self._git("cat-file", "--batch", "--buffer", given=ids))
        for _ in ids:
            header = stream.readline().split()
            yield stream.read(int(header[2]) + 1) if header[2:] else b""

    def _text(self, *arguments: str) -> str:
        return self._git(*arguments).decode(errors="surrogateescape")

    def _git(self, *arguments: str, given: Sequence[str] = ()) -> bytes:
        command = ["git", "--literal-pathspecs", *arguments]
        lines = "".join(f"{line}\n" for line in given).encode()
        try:
            done = subprocess.run(command, cwd=self._folder, input=lines, capture_output=True)
        except OSError as error:
            raise GitError(f"cannot run git: {error.strerror}") from None
        if done.returncode:
            raise GitError(done.stderr.decode(errors="replace").strip().partition("\n")[0])
        return done.stdout
