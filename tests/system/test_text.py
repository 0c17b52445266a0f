"""Every file of rows opens however it was saved."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.models.retrieval import read_memories
from pytest_llmeval.system.text import decode_text, json_rows
from pytest_llmeval.tools.calibration.labels import read_labels

LAYOUTS = {
    "lines": lambda rows: "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows),
    "windows": lambda rows: "# saved\r\n" + "\r\n\r\n".join(map(json.dumps, rows)),
    "array": lambda rows: json.dumps(rows, indent=2, ensure_ascii=False),
}
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32")


@settings(derandomize=True, max_examples=60)
@given(
    st.lists(st.dictionaries(st.text(max_size=3), st.text(max_size=5) | st.lists(st.integers()))),
    st.sampled_from(list(LAYOUTS)),
    st.sampled_from(ENCODINGS),
)
def test_rows_survive_any_layout_and_encoding(rows, layout, encoding):
    text = decode_text(LAYOUTS[layout](rows).encode(encoding))
    assert [row for _, row in json_rows(text)] == rows


def test_a_broken_row_has_its_line_and_hides_no_other():
    found = [(line, type(row)) for line, row in json_rows('{"a": 1}\n\n{"a":\n{"a": 1}\nnope')]
    assert found == [(1, dict), (3, ValueError), (4, dict), (5, ValueError)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_replays_labels_and_memories_take_what_case_files_take(project, layout):
    rows = [{"id": "a", "output": "café", "label": True, "text": "café"}]
    (file := project.path / "_rows.jsonl").write_bytes(LAYOUTS[layout](rows).encode("utf-16"))
    project.write("cases/a.yaml", "- {id: a, prompt: p, must: café}")
    assert project.run(model="replay:_rows.jsonl").outcomes == {"passed": 1}
    assert [label.reply.text for label in read_labels(file).answers] == ["café"]
    assert list(read_memories(project.path, file.name)) == ["café"]
