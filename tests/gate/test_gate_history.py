"""`llmeval history`, `llmeval runs`, and the trend in the report."""

import json
import re
import subprocess

from pytest_llmeval.cli import main

CASES = """
    metrics: {{distinct_1: 0}}
    cases:
      - {{id: paris, prompt: Say {}., must: Paris}}
      - {{id: rome, prompt: Say Rome., must: Rome}}
"""


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    done = subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)
    return done.stdout.decode().strip()


def commit(subject):
    git("add", "baselines")
    git("commit", "-qm", subject)
    return git("rev-parse", "HEAD")[:7]


def test_a_baselines_git_log(project, capsys):
    def llmeval(*arguments, code=0):
        capsys.readouterr()
        assert main(arguments) == code
        return "".join(capsys.readouterr())

    project.settings("")
    git("init", "-qb", "trunk")
    old = project.write("cases/old.yaml", CASES.format("Paris"))
    project.run("--save-baseline=first")
    first = commit("Start")
    git("mv", "baselines/first.json", "baselines/main.json")
    git("mv", "baselines/first.cases", "baselines/main.cases")
    commit("Rename the baseline")
    good = (project.path / "baselines/main.json").read_text()
    project.write("baselines/main.json", "<<<<<<< ours")
    commit("Leave a conflict")
    project.write("baselines/main.json", good)
    old.unlink()
    project.write("cases/geo.yaml", CASES.format("Lyon"))
    project.run("--save-baseline=main")
    broke = commit("Reword \x1b[2J the prompt")

    table = llmeval("history", "main")
    assert re.search(rf"{first} +\S+ +Start +echo +2/2 +100% +1.000", table)
    assert re.search(rf"{broke} .* Reword \\x1b.* 1/2 +50% +0.500", table)
    assert all(text in table for text in ("(cannot be read)", "metrics of geo", "distinct_1"))
    for arguments, count in [(("main", "--last=2"), 2), (("git:HEAD~1:main",), 3)]:
        assert len(json.loads(llmeval("history", *arguments, "--json"))) == count
    case = llmeval("history", "main", "paris")
    assert re.search(rf"^{broke} .*\n  geo::paris \(echo\) FLIPPED: passed -> failed", case, re.M)
    assert "changed since: prompt, name (it was old::paris)" in case
    assert 'Did you mean "paris"' in llmeval("history", "main", "pariss", code=4)
    assert "There are: main" in llmeval("history", "mian", code=4)

    project.write("cases/geo.yaml", CASES.format("Paris"))
    history = project.run("--baseline=main").json("regression.json")["history"]
    passed = [[own["passed"] for own in point["models"]] for point in history]
    assert (passed, history[-1]["commit"]["hash"]) == ([[2], [2], [], [1], [2]], "this run")
    project.write("cases/geo.yaml", CASES.format("Paris").replace("Say Rome", "Say no"))
    project.run("--baseline=main", "-k", "rome")
    newest, whole = llmeval("runs", "--last", "2").split("\n\n")[0].splitlines()[2:]
    assert newest.endswith(f"| `{broke}` | `trunk` | **Gate failed** |")
    assert ("| **partial** |" in newest, "| complete |" in whole) == (True, True)
