import sys

AGENT = """
import os, pathlib
skill = pathlib.Path(os.environ["LLMEVAL_SKILL"])
parts = (skill / "SKILL.md", skill / "notes.md", pathlib.Path("given.txt"))
pathlib.Path("out.md").write_text(" ".join(part.read_text() for part in parts))
"""


def test_a_program_gets_the_skill_folder_with_each_rewrite_and_the_fixture_files(school):
    school.write("agent.py", AGENT)
    school.write("tidy/SKILL.md", "---\nname: tidy\n---\n\nBe vague.\n")
    school.write("tidy/notes.md", "NOTES")
    school.write("cases/_given.txt", "GIVEN")
    (school.path / "cases/a.jsonl").unlink()
    school.write(
        "cases/a.yaml",
        """
        defaults:
          fixture_files: [{file: _given.txt, as: given.txt}]
          files: [{path: out.md, must: ["name: tidy", NOTES, GIVEN, precise]}]
        cases: [{prompt: one}, {prompt: two}, {prompt: three}]
        """,
    )
    school.rewrites = ["Be precise."]
    student = f"command:{sys.executable} {{project}}/agent.py"
    school.run("--student", student, "--target-score=1", path="tidy")
    assert school.summary["score_history"] == [0.8, 1.0]
