"""`llmeval report --csv`, and `llmeval calibrate` on what a spreadsheet makes of that file."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.cli import main
from pytest_llmeval.core.reply import Passage
from pytest_llmeval.core.result import CaseResult
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.tools.calibration.labels import as_cell, from_cell, read_labels, render_sheet

CONVERTED = ["=1+1", "+1", "- a\n- b", "@SUM(A1)", "\t=1", "#N/A", '="x"', "'tis", "007", "1/2"]
CONVERTED += ["1234567890123456789", "3.10", "1e5", "TRUE", "March 3", "$5", "50%", "5 PM"]
PLAIN = ['He said "no", twice; then\n\n  left.', "It is 42.", "北京 😀", "label", "Total"]


def rows_of(data):
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def save(path, rows, encoding="utf-8-sig", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def test_only_what_a_spreadsheet_would_change_gets_an_apostrophe():
    assert list(map(as_cell, CONVERTED + PLAIN)) == [f"'{text}" for text in CONVERTED] + PLAIN
    assert from_cell("'tis") == "'tis"


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("'=-1 a\ne").filter(str.strip))
def test_a_cell_gives_its_text_back(text):
    assert from_cell(as_cell(text)) == text


@pytest.mark.parametrize(
    ("encoding", "delimiter"), [("utf-8-sig", ","), ("utf-8", ";"), ("utf-16", "\t")]
)
def test_answers_come_back_as_they_went(tmp_path, encoding, delimiter):
    texts = [*CONVERTED, *PLAIN, ""]
    results = [CaseResult.unanswered(("s", f"00{n}", "m"), "passed") for n in range(len(texts))]
    for result, text in zip(results, texts, strict=True):
        result.output, result.retrieved = text, (Passage("a.md", "=" + text),)
    rows = [row | {"label": " Good"} for row in rows_of(render_sheet(results))]
    labels = read_labels(save(tmp_path / "l.csv", rows, encoding, delimiter=delimiter)).answers
    assert [(one.id, one.reply.text, one.reply.retrieved) for one in labels] == [
        (result.id, result.output, result.retrieved) for result in results
    ]


def test_a_sheet_with_no_data_gives_its_evidence_as_passages(tmp_path):
    row = {"id": "a", "output": "At 9.", "label": "good", "evidence 1": "Open at 9."}
    (label,) = read_labels(save(tmp_path / "l.csv", [row])).answers
    assert label.reply.retrieved == (Passage(text="Open at 9."),)


def test_mistakes_in_a_table(tmp_path):
    row = {"ID": "a", "Model": "x", "Output": "Yes", "Label": "good"}
    assert len(read_labels(save(tmp_path / "l.csv", [row, row | {"Model": "y"}])).answers) == 1
    for rows, words in (
        ([row, row | {"Model": "y", "Label": "bad"}], r'to "a" is good at .*:2, and bad at .*:3'),
        ([row | {"data 1": "[{broken]"}], 'l.csv:2: the "data" of this row was changed'),
        ([row | {"Label": "so-so"}], "l.csv:2: the label is 'so-so'"),
        ([row | {"Label": ""}], "no labelled answers. Write good or bad"),
        ([{"id": "a", "answer": "Yes", "label": "good"}], 'no column "output"'),
    ):
        with pytest.raises(CaseFileError, match=words):
            read_labels(save(tmp_path / "l.csv", rows))
    with pytest.raises(CaseFileError, match=r'\A.*l.txt:1: a table, .* as "CSV UTF-8".\Z'):
        read_labels(save(tmp_path / "l.txt", [row], "utf-16", delimiter="\t"))


def test_from_a_run_to_its_calibration(project, capsys, monkeypatch, tmp_path):
    project.write(
        "cases/sums.yaml",
        f"""
        defaults: {{metric: token_f1}}
        cases:
          - {{id: right, prompt: "=2+2", targets: ["=2+2"]}}
          - {{id: wrong, prompt: "007", targets: ["007"]}}
          - {{id: unseen, prompt: a, targets: [a]}}
          - {{id: talk, turns: [a, b], targets: [b]}}
          - {{id: long, prompt: {"la " * 11_000}, targets: [la]}}
          - {{id: off, prompt: a, targets: [a], skip: later}}
        """,
    )
    project.run("--llmeval-out=out")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    capsys.readouterr()
    assert main(["report", "out", "--csv", "labels.xlsx"]) == 4
    assert "ends in .csv" in capsys.readouterr().err
    sheet = tmp_path / "labels.csv"
    assert main(["report", "out", "--csv", str(sheet)]) == 0
    said = capsys.readouterr().out
    assert all(part in said for part in ("4 answers", "1 case with an", "for a cell: long"))
    labels = {"right": "good", "wrong": "bad", "talk": "good", "test_it": "bad"}
    rows = rows_of(sheet.read_bytes())
    rows.append(rows[0] | {"suite": "test_app", "id": "test_it"})
    save(sheet, [row | {"label": labels.get(row["id"]), "note": "a spy"} for row in rows])
    assert main(["report", "out", "--csv", str(sheet)]) == 4
    assert "may hold labels" in capsys.readouterr().err
    assert main(["calibrate", str(sheet), "--", "-p", "pytest_llmeval.plugin"]) == 0
    said = capsys.readouterr().out
    for part in ("file: talk, test_it.", "2 answers, 1 good, 1 bad", "answer  007", "a spy"):
        assert part in said
