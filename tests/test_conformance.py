import json
import re

import pytest


def read_rows(shared_folder, name):
    lines = (shared_folder / "conformance" / name).read_bytes().splitlines()
    return [json.loads(line) for line in lines]


def test_checks(project, shared_folder):
    rows = read_rows(shared_folder, "checks.jsonl")
    project.write_jsonl(
        "cases/a.jsonl", [{"id": r["why"], "prompt": "p", **r["case"]} for r in rows]
    )
    project.write_jsonl("said.jsonl", [{"id": r["why"], "output": r["output"]} for r in rows])
    assert project.run(model="replay:said.jsonl").statuses == {r["why"]: r["status"] for r in rows}


@pytest.mark.parametrize(
    "name",
    ["answers.jsonl", "text.jsonl", pytest.param("meaning.jsonl", marks=pytest.mark.real_model)],
)
def test_answers(project, shared_folder, name):
    rows = {f"{n} {r['why']}": r for n, r in enumerate(read_rows(shared_folder, name))}
    project.write_jsonl(
        "cases/a.jsonl", [{"id": why, "prompt": "p", **r["case"]} for why, r in rows.items()]
    )
    said = [
        {"id": why, "output": r["output"], "tool_calls": r.get("tool_calls")}
        for why, r in rows.items()
    ]
    project.write_jsonl("said.jsonl", said)
    ran = project.run(model="replay:said.jsonl")
    assert ran.statuses == {why: r["status"] for why, r in rows.items()}


def test_files(project, shared_folder):
    rows = read_rows(shared_folder, "files.jsonl")
    for number, row in enumerate(rows):
        project.write(f"cases/{number}/{row['name']}", "").write_bytes(row["text"].encode())
    ran = project.run("--continue-on-collection-errors")
    assert rows
    for number, row in enumerate(rows):
        statuses = {r["id"]: r["status"] for r in ran.rows if r["suite"] == f"{number}/a"}
        assert statuses == row.get("statuses", {}), row["why"]
        message = "\n".join(re.findall(rf"^cases/{number}/a\.\w+:\d+: .*", ran.text, re.MULTILINE))
        assert [words for words in row.get("error", []) if words not in message] == [], row["why"]
