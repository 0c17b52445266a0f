"""`fixture_files`: the files that a case's program finds in its folder."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path, PurePosixPath

from pytest_llmeval.exchange import GivenFile
from pytest_llmeval.loading.includes import Includes
from pytest_llmeval.node import Node

MOST_BYTES = 32_000_000


def read_fixture_files(node: Node, includes: Includes) -> tuple[GivenFile, ...]:
    """Each is a path, and keeps its last part as its name, or is `{file: PATH, as: NAME}`."""
    files: dict[str, GivenFile] = {}
    room = MOST_BYTES
    for item in [] if node.is_null else node.items():
        fields = item.mapping(("file", "as")) if isinstance(item.value, dict) else {"file": item}
        source = fields["file"] if "file" in fields else item.required("file")
        path, name = includes.path(source), _name(source, fields.get("as"))
        try:
            facts = path.stat()
            if (room := room - facts.st_size) < 0:
                problem = f'"fixture_files" are over {MOST_BYTES:,} bytes together'
                raise item.mistake(problem, "Use smaller files.")
            file = _read(path, name, (facts.st_mtime_ns, facts.st_ctime_ns, facts.st_size))
        except OSError as error:
            raise item.mistake(f'cannot read "{source.value}"', f"{error.strerror}.") from None
        clashes = any(f"{a}/".startswith(f"{b}/") for n in files for a, b in ((n, name), (name, n)))
        if clashes and files.get(name) != file:
            fix = "Give one another name, as in {file: PATH, as: NAME}."
            raise item.mistake(f'two of the "fixture_files" need the name "{name}"', fix)
        files[name] = file
    return tuple(files.values())


def _name(source: Node, chosen: Node | None) -> str:
    path = PurePosixPath((chosen or source).text().replace("\\", "/"))
    if chosen is None:
        return path.name
    if path.is_absolute() or ".." in path.parts or not path.parts or not str(path).isprintable():
        fix = "Give a path inside the working folder, such as data/sales.csv."
        raise chosen.mistake(f'"as" is {chosen.value!r}', fix)
    return str(path)


@lru_cache(maxsize=32)
def _read(path: Path, name: str, state: tuple[int, ...]) -> GivenFile:
    """Cases that share a file share its bytes. `state` tells when it was edited."""
    return GivenFile.read(path, name)
