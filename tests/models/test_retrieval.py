import shutil
from pathlib import Path

import pytest

from pytest_llmeval.errors import FatalError
from pytest_llmeval.models.retrieval import read_memories

EXAMPLE = Path(__file__).parents[2] / "examples" / "roleplay"


def test_passages_are_paragraphs_lines_or_rows(tmp_path):
    (folder := tmp_path / "m").mkdir()
    (folder / "a.md").write_bytes(b"# Boat\r\n\r\nIt is\r\nold.\r\n \r\nIt leaks.")
    (folder / "b.txt").write_text("一\n二\n", "utf-8-sig")
    (folder / "c.jsonl").write_text('{"text": "Tea."}\n\n{"text": "It leaks."}')
    (folder / ".trash").mkdir()
    (folder / ".trash" / "old.md").write_text("It is new.")
    (folder / "d.png").write_bytes(b"\xff")
    assert read_memories(tmp_path, "m") == {
        "Boat: It is old.": "m/a.md:3",
        "It leaks.": "m/a.md:6",
        "一": "m/b.txt:1",
        "二": "m/b.txt:2",
        "Tea.": "m/c.jsonl:1",
    }


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", " \n", "no memories in a.txt"),
        ("a.jsonl", '{"text": "a"}\n{"note": "b"}', "a.jsonl:2: no memory"),
        ("a.pdf", "x", "holds no memories"),
    ],
)
def test_what_holds_no_memories_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(FatalError, match=message):
        read_memories(tmp_path, name)


@pytest.mark.real_model
def test_the_example_runs_with_retrieval_on_and_off(project):
    ignored = shutil.ignore_patterns(".*", "__*")
    shutil.copytree(EXAMPLE, project.path, ignore=ignored, dirs_exist_ok=True)
    settings = project.path / "llmeval.toml"
    settings.write_text(settings.read_text().replace("qwen2.5-3b", "smollm2-135m"))
    project.workers = 2
    ran = project.run("-k", "boat", "--llmeval-model=plain", model="recalling")
    rows = {row["model"]: row for row in ran.rows if row["suite"] == "english"}
    assert len(ran.rows) == 4
    assert "retrieved" not in rows["plain"]
    recalled = rows["recalling"]["retrieved"]
    assert [passage["source"] for passage in recalled][:1] == ["memories.txt:1"]
    assert len(recalled) == 2
    assert rows["recalling"]["usage"]["input_tokens"] > rows["plain"]["usage"]["input_tokens"] + 20
    assert all(row["measures"]["mean_ppl"][0] > 1 for row in ran.rows)
    assert "Recalled `memories.txt:1`" in (ran.folder / "knowledge_qa.md").read_text("utf-8")
