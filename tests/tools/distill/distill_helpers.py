"""A project whose student scores what its text says, and whose teacher reads from a script."""

import json
import sys
import types

from pytest_llmeval import Reply
from pytest_llmeval.cli import main

COUNT = 20


def cases_text(count=COUNT, held_out=8):
    """Case `qN` passes if the answer has `aN`. The last ones are held out."""
    rows = [
        {"id": f"q{n}", "prompt": f"question {n}", "must": f"a{n}"}
        | ({"tags": "holdout"} if n >= count - held_out else {})
        for n in range(count)
    ]
    return "".join(json.dumps(row) + "\n" for row in rows)


def knowing(*spans):
    """A text under which the student passes the cases in these ranges."""
    return "Know " + " ".join(f"#{n}" for span in spans for n in span)


def answer_of(system, prompt):
    number = prompt.split()[-1]
    return f"a{number}" if f"#{number}" in system.split() else "no idea"


class School:
    def __init__(self, path, capsys, monkeypatch):
        self.path, self.out, self._capsys = path, path / "out", capsys
        self.rewrites, self.asked, self.told = [], [], []
        self.models = types.ModuleType("school")
        self.models.student, self.models.teacher = self._student, self._teacher
        monkeypatch.setitem(sys.modules, "school", self.models)
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.chdir(path)
        self.write("cases/a.jsonl", cases_text())
        self.write("prompt.md", knowing(range(2)))
        self.write(
            "llmeval.toml",
            '[distill]\nstudent = "python:school:student"\nteacher = "python:school:teacher"\n',
        )

    def _student(self, prompt, system):
        self.asked.append((system, prompt))
        return answer_of(system, prompt)

    def _teacher(self, prompt):
        self.told.append(prompt)
        said = self.rewrites.pop(0)
        return said if isinstance(said, Reply) else Reply(said, cost=0.0)

    def write(self, name, text):
        (path := self.path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    def run(self, *options, path="prompt.md", code=0):
        """What the command printed."""
        out = [] if "--overview" in options or self.out is None else ["--out", str(self.out)]
        returned = main(["distill", path, *out, *map(str, options)])
        printed = "".join(self._capsys.readouterr())
        assert returned == code, printed
        return printed

    @property
    def summary(self):
        return json.loads((self.out / "summary.json").read_bytes())

    @property
    def outcomes(self):
        return [ended["outcome"] for ended in self.summary["rounds"]]

    def rows(self, name):
        return [json.loads(line) for line in (self.out / name).read_bytes().splitlines()]
