"""A file on disk to nodes, whatever its format."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path

from pytest_llmeval.core.limits import MAX_FILE_BYTES, MAX_FILE_VALUES
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.registry import CaseKey
from pytest_llmeval.loading.cells import with_keys
from pytest_llmeval.loading.csv_format import read_table
from pytest_llmeval.loading.diagnostics import Diagnostics
from pytest_llmeval.loading.json_format import read_json, read_jsonl
from pytest_llmeval.loading.yaml_format import read_yaml
from pytest_llmeval.system.text import decode_text

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", *_DELIMITERS, ".txt")


def read_documents(
    path: Path,
    file: str,
    mistakes: list[Mistake],
    warnings: list[Mistake] | None = None,
    *,
    keys: Mapping[str, CaseKey] = {},
    columns: Collection[str] | None = None,
) -> list[Node]:
    """Read a file's documents. A mistake that leaves the rest readable is added to `mistakes`.

    A table's header is found by the `keys` of a case. A data set, which has `columns` of its own,
    keeps their names, and its text is not doubted.
    """
    data_set = columns is not None
    if (suffix := path.suffix.lower()) not in _SUFFIXES:
        fix = f"Save it as one of: {', '.join(_SUFFIXES)}."
        raise Mistake(file, 1, f"cases cannot be read from a {path.suffix or 'bare'} file", fix)
    text = read_text(path, file)
    if sum(map(text.count, "\n,;\t")) > MAX_FILE_VALUES:
        raise Mistake(file, 1, f"more than {MAX_FILE_VALUES:,} lines and values", "Split it.")
    diagnostics = (
        Diagnostics([], [])
        if data_set
        else Diagnostics(mistakes, [] if warnings is None else warnings)
    )
    if suffix == ".txt":
        return [_prompts(text, file)]
    if suffix in _DELIMITERS:
        rows = read_table(
            text, file, mistakes, _DELIMITERS[suffix], keys if columns is None else columns
        )
        return [Node(rows if data_set else with_keys(rows, keys, diagnostics), file, 1)]
    if suffix in (".yaml", ".yml"):
        documents = read_yaml(text, file, mistakes, diagnostics)
    elif suffix == ".json":
        documents = read_json(text, file, mistakes, nullable=[n for n in keys if keys[n].nullable])
    else:
        documents = read_jsonl(text, file, mistakes)
    diagnostics.look_at_escapes(text, documents)
    return documents


def _prompts(text: str, file: str) -> Node:
    lines = ((number, line.strip()) for number, line in enumerate(text.split("\n"), 1))
    prompts = [Node(prompt, file, number, key="prompt") for number, prompt in lines if prompt]
    return Node([Node({"prompt": node}, file, node.line) for node in prompts], file, 1)


def read_text(path: Path, file: str) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Mistake(file, 1, f"larger than {MAX_FILE_BYTES / 1e6:g} MB", "Split it.")
        data = path.read_bytes()
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise Mistake(file, 1, "a workbook or an archive, not text", 'Save as "CSV UTF-8".')
        return decode_text(data)
    except OSError as error:
        raise Mistake(file, 1, f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        near = error.object[max(0, error.start - 20) : error.end].rpartition(b"\n")[2]
        problem = f"not UTF-8 text, at {str(near).removeprefix('b')}"
        fix = "Save the file as UTF-8."
        if path.suffix.lower() in _DELIMITERS:
            fix = 'Excel\'s plain "CSV" is Windows-1252 or the like. Save it as "CSV UTF-8".'
        raise Mistake(file, line, problem, fix) from None
