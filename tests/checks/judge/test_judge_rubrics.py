"""Reading rubrics, in place and from shared files."""

import pytest
from judge_helpers import load

from pytest_llmeval.errors import CaseFileError

SHARED = """\
threshold: 0.9
criteria:
  - {name: kind, description: Is kind., weight: 0.75}
  - {name: short, description: Is short., weight: 0.25, pass_threshold: 0.5}
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "outside.yaml").write_text(SHARED)
    (tmp_path / "project" / "cases").mkdir(parents=True)
    (tmp_path / "project" / "cases" / "_tone.yaml").write_text(SHARED)
    (tmp_path / "project" / "cases" / "_link.yaml").symlink_to(tmp_path / "outside.yaml")
    return tmp_path / "project"


@pytest.mark.parametrize(
    ("rubric", "weights", "threshold"),
    [
        ("Is kind.", [1], 0.8),
        ("[Is kind., {description: Is short., weight: 3}]", [1, 3], 0.8),
        ("{criteria: [Is kind.], pass_threshold: 0.6}", [1], 0.6),
        ("_tone.yaml", [0.75, 0.25], 0.9),
        ("cases/_tone.yaml", [0.75, 0.25], 0.9),
        ("{file: _tone.yaml, threshold: 0.5}", [0.75, 0.25], 0.5),
        ("{file: _tone.yaml, pass_threshold: 0.5}", [0.75, 0.25], 0.5),
    ],
)
def test_forms(folder, rubric, weights, threshold):
    [check] = load(folder, f"rubric: {rubric}").checks
    assert ([c.weight for c in check.criteria], check.threshold) == (weights, threshold)


@pytest.mark.parametrize(
    ("rubric", "problem"),
    [
        ("true", "has no criteria"),
        ("[]", "is empty"),
        ("{criteria: [a], threshold: 80}", "from 0 to 1"),
        ("{criteria: [a], threshold: 1, pass_threshold: 1}", "has both"),
        ("{criteria: [a], file: _tone.yaml}", "has both"),
        ("[{name: a}]", 'no "description"'),
        ("[{name: a, description: x}, {name: a, description: y}]", "repeated criterion"),
        ("[{description: x, weight: 0}]", '"weight" is 0'),
        ("[{description: x, weight: -1}]", "0 or more"),
        ("[{description: x, weight: nan}]", "Give a number"),
        ("[{description: x, weight: 0.5}, {description: y, weight: 0.4}]", "add up to 0.9"),
        ("[{description: x, weight: 0.5}, y]", "has no weight"),
        ("_gone.yaml", "no file"),
        ("_tone.yam", "is no rubric file"),
        ("rubrics/tone", "is no rubric file"),
        ("[_tone.yaml]", "looks like a file"),
        ("../../outside.yaml", "outside the project"),
        ("_link.yaml", "outside the project"),
        ('"a\\0.yaml"', "cannot open"),
        pytest.param("a" * 300 + ".yaml", "(cannot open|no file)", id="long"),
    ],
)
def test_mistakes(folder, rubric, problem):
    with pytest.raises(CaseFileError, match=f"cases/a.yaml:2: .*{problem}"):
        load(folder, f"rubric: {rubric}")


@pytest.mark.parametrize(
    ("text", "mistake"),
    [
        (SHARED.replace("weight: 0.25", "wieght: 0.25"), '_tone.yaml:4: .*mean "weight"'),
        (SHARED.replace("0.75", "0.5"), "_tone.yaml:3: .*add up to 0.75"),
        (SHARED + "threshold: 1\n", "_tone.yaml:5: "),
        ("criteria: [a\n", "_tone.yaml:[12]: "),
        ("file: _tone.yaml\n", '_tone.yaml:1: unknown key "file"'),
        ("", "a.yaml:2: .*0 documents"),
    ],
)
def test_mistakes_in_a_shared_file(folder, text, mistake):
    (folder / "cases" / "_tone.yaml").write_text(text)
    with pytest.raises(CaseFileError, match=mistake):
        load(folder, "rubric: _tone.yaml")


def test_an_edit_changes_the_fingerprint_and_a_comment_does_not(folder):
    def fingerprint(text):
        (folder / "cases" / "_tone.yaml").write_text(text)
        return load(folder, "rubric: _tone.yaml").checks_digest

    assert fingerprint(SHARED) == fingerprint(f"# Tone\n{SHARED}")
    assert fingerprint(SHARED) != fingerprint(SHARED.replace("Is kind", "Is warm"))
