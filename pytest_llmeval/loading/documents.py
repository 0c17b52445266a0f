"""Reads a file to nodes, whatever its format."""

from collections.abc import Collection, Mapping
from pathlib import Path

from pytest_llmeval.core.check import CaseKey
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.project import DATA_SUFFIXES
from pytest_llmeval.loading.cells import with_keys
from pytest_llmeval.loading.diagnostics import misread_escapes
from pytest_llmeval.loading.json_format import drop_nulls, read_json, read_jsonl
from pytest_llmeval.loading.limits import MAX_FILE_BYTES, MAX_FILE_VALUES
from pytest_llmeval.loading.tables import named_rows, read_delimited
from pytest_llmeval.loading.yaml_format import read_yaml
from pytest_llmeval.system.text import decode_text

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", *_DELIMITERS, ".txt", *sorted(DATA_SUFFIXES))


def read_documents(
    path: Path,
    file: str,
    mistakes: list[Mistake],
    *,
    keys: Mapping[str, CaseKey] = {},
    columns: Collection[str] | None = None,
    names: Node | None = None,
    sheet: Node | None = None,
) -> list[Node]:
    """Read a file's documents. A mistake that leaves the rest readable is added to `mistakes`.

    A table's header is found by the `keys` of a case. A data set, which has `columns` of its own,
    keeps their names, and its text is not doubted. `names` stand in for a table's header.
    """
    suffix, is_data = path.suffix.lower(), columns is not None
    if suffix not in _SUFFIXES:
        fix = f"Save it as one of: {', '.join(_SUFFIXES)}."
        raise Mistake(file, 1, f"cases cannot be read from a {path.suffix or 'bare'} file", fix)
    if suffix in (*_DELIMITERS, ".xlsx"):
        known = keys if columns is None else columns
        given = names.texts() if names else ()
        if suffix == ".xlsx":
            from pytest_llmeval.loading.binary_formats import read_sheet

            cells = read_sheet(path, file, sheet, known)
        else:
            text = _text_to_parse(path, file)
            cells = read_delimited(text, file, mistakes, _DELIMITERS[suffix], known, given)
        rows = named_rows(cells, file, mistakes, known, given)
        return [Node(rows if is_data else with_keys(rows, keys, mistakes), file, 1)]
    if names:
        raise names.mistake(f'"columns" is for a table, and {file} is none', "Remove it.")
    if suffix == ".parquet":
        from pytest_llmeval.loading.binary_formats import read_parquet

        return [drop_nulls(read_parquet(path, file))]
    text = _text_to_parse(path, file)
    if suffix == ".txt":
        return [_prompts(text, file)]
    if suffix in (".yaml", ".yml"):
        documents = read_yaml(text, file, mistakes, is_data=is_data)
    elif suffix == ".json":
        nullable = [name for name, key in keys.items() if key.nullable]
        documents = [drop_nulls(value, nullable) for value in read_json(text, file, mistakes)]
    else:
        documents = [drop_nulls(read_jsonl(text, file, mistakes))]
    if not is_data:
        mistakes += misread_escapes(text, documents)
    return documents


def _text_to_parse(path: Path, file: str) -> str:
    text = read_text(path, file)
    if sum(map(text.count, "\n,;\t")) > MAX_FILE_VALUES:
        raise Mistake(file, 1, f"more than {MAX_FILE_VALUES:,} lines and values", "Split it.")
    return text


def _prompts(text: str, file: str) -> Node:
    rows = [
        Node({"prompt": Node(line.strip(), file, number, key="prompt")}, file, number)
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip()
    ]
    return Node(rows, file, 1)


def read_text(path: Path, file: str) -> str:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise Mistake(file, 1, f"larger than {MAX_FILE_BYTES / 1e6:g} MB", "Split it.")
        data = path.read_bytes()
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            fix = 'Save as "CSV UTF-8", or as .xlsx.'
            raise Mistake(file, 1, "a workbook or an archive, not text", fix)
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
