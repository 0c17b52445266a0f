"""Baselines that two branches saved, merged by plain git."""

import random
from typing import NamedTuple

from made_runs import commit, config_at, gate_at, git, result, run_of, save_at
from saved import saved_files

from pytest_llmeval import Usage
from pytest_llmeval.core.result import Fingerprint, Prediction
from pytest_llmeval.core.run import MetricSpec
from pytest_llmeval.gate.history import Point, revisions


class Case(NamedTuple):
    prompt: str
    right: bool = True
    passes: bool = True


class Checkout(NamedTuple):
    """What a project's files say. The suite `labels` has a metric, and `chat` is sampled."""

    cases: dict
    edits: frozenset = frozenset()
    """Of a file that every case uses."""

    def run(self, rng):
        files = (("prompts/" + "long/" * 30 + "shared.md", str(sorted(self.edits))),)
        rows = []
        for (suite, name), case in self.cases.items():
            fields = {"output": f"{case}", "greedy": True, "file": f"{suite}.yaml"}
            if suite == "labels":
                fields["predictions"] = (Prediction("y", "y" if case.right else "n"),)
            if suite == "chat":
                usage = Usage(100, rng.randint(90, 110))
                fields |= {"output": str(rng.random()), "greedy": False, "usage": usage}
            hashes = Fingerprint(case.prompt, files=files)
            rows.append(result(name, int(case.passes), suite, fingerprint=hashes, **fields))
        goals = [
            MetricSpec("labels", n, "higher", "labels.yaml", 1) for n in ("accuracy", "recall")
        ]
        return run_of(rows, goals=goals, files=[f"{suite}.yaml" for suite, _ in self.cases])


START = Checkout(
    {
        (suite, f"c{n}"): Case(f"{suite} {n}", right=n % 2 == 0)
        for suite, size in [("chat", 4), ("labels", 6), ("tiny", 1)]
        for n in range(size)
    }
)


def random_edits(rng, side, own):
    """Edit some of `own`, which the other side leaves alone. `None` deletes a case."""
    edits = {}
    for number in range(rng.randint(1, 5)):
        kind, key = rng.choice(["add", "add", "delete", "answer", "prompt", "rename"]), own.pop()
        case, suite = START.cases[key], rng.choice(["chat", "labels", "tiny", "new", f"new-{side}"])
        if kind == "add":  # Both sides add at the end of a suite, next to each other.
            edits[suite, f"z{number}{side}"] = Case(f"{side} {number}", right=rng.random() < 0.5)
        elif kind == "answer":
            edits[key] = case._replace(right=not case.right, passes=key[0] == "labels")
        elif kind == "prompt":
            edits[key] = case._replace(prompt=f"{case.prompt} reworded")
        elif key != ("labels", "c0"):
            edits[key] = None
            if kind == "rename":
                edits[suite, f"moved{number}{side}"] = case
    return edits


def edited(edits, shared):
    cases = {key: case for key, case in (START.cases | edits).items() if case}
    return Checkout(cases, frozenset(shared))


def test_branches_that_touch_different_cases_merge_and_gate_rightly(tmp_path):
    rng = random.Random(0)
    git(tmp_path, "init", "-q")
    save_at(tmp_path, START.run(rng))
    start = commit(tmp_path)
    for _ in range(25):
        keys = rng.sample(sorted(START.cases), len(START.cases))
        sides = {"a": random_edits(rng, "a", keys[:5]), "b": random_edits(rng, "b", keys[5:])}
        shared = rng.choice(["", "a", "ab", "ab"])
        tips = []
        for side, edits in sides.items():
            git(tmp_path, "checkout", "-q", start)
            update = save_at(tmp_path, edited(edits, set(shared) & {side}).run(rng))
            assert {entry.key[:2] for entry in update.written} == {k for k in edits if edits[k]}
            tips.append(commit(tmp_path))
        git(tmp_path, "merge", "--no-edit", tips[0])

        merged = edited(sides["a"] | sides["b"], shared)
        run = merged.run(rng)
        found = gate_at(tmp_path, run)
        assert (found.reasons, found.cases, found.compared) == ([], [], len(merged.cases))
        assert [trend.verdict for trend in found.metrics] == ["same", "same"]
        store = config_at(tmp_path).baselines
        (newest,) = revisions(store, "main", 1)
        drawn = Point.of(newest.commit, newest.baseline).models[0].metrics
        assert [m.value for m in drawn] == [round(m.value, 4) for m in run.info.metrics]

        key = rng.choice([k for k, case in merged.cases.items() if case.passes])
        broken = Checkout(merged.cases | {key: Case("broken", False, False)}, merged.edits)
        assert gate_at(tmp_path, broken.run(rng)).reasons[0] == "1 regressed"
        assert save_at(tmp_path, run).written == []
        git(tmp_path, "add", "-A")
        git(tmp_path, "reset", "-q", "--hard")


APP = """
    import random

    LABELS = {{
        "one": "{one}",
        "two": "y",
        "three": "y",
        "four": "{four}",
    }}

    def answer(prompt):
        return LABELS.get(prompt) or f"{{prompt}} {{random.random()}}"
"""
OWN_METRICS = """
    import sys

    # Python would take an edit of the same size, in the same second, for no edit.
    sys.dont_write_bytecode = True

    def right(suite):
        return sum(r.output == r.targets[0] for r in suite.answered) / len(suite.answered)

    def pytest_llmeval_register(registry):
        registry.add_suite_metric("right", summarize=right)
        registry.add_suite_metric("ms", summarize=lambda suite: 5 + suite.answered[0].latency_ms)
"""
LABELS = """
    metrics: [accuracy, right, distinct_1, {}]
    defaults: {{targets: y}}
    cases: [{{id: one, prompt: one}}, {{prompt: two}}, {{prompt: three}}, {{prompt: four}}]
"""


def test_two_pull_requests_that_edit_one_application(project):
    def save(one, four, added):
        project.write("app.py", APP.format(one=one, four=four))
        for name in added:
            project.write(f"cases/{name}.yaml", f"# A comment\n- {{prompt: {name}, must: {name}}}")
        assert project.run("--save-baseline=main", model=None).code == 0
        return commit(root)

    root = project.path
    project.write(".gitignore", "*\n!app.py\n!cases/\n!*.yaml\n!baselines/\n!baselines/**")
    project.settings(
        'model = "app"\n[models.app]\nspec = "python:app:answer"\nversion.files = ["app.py"]'
    )
    project.write("conftest.py", OWN_METRICS)
    project.write("cases/labels.yaml", LABELS.format("macro_f1"))
    git(root, "init", "-q")
    start, before = save("n", "n", ["old"]), saved_files(root)
    first = save("y", "n", ["first"])
    changed = [name for name, text in saved_files(root).items() if before.get(name) != text]
    assert [name.partition("-")[0] for name in changed] == ["_file", "_values", "first", "labels"]
    git(root, "checkout", "-q", start)
    save("n", "y", ["second"])
    git(root, "merge", "--no-edit", first)
    assert project.run("--baseline=main", model=None).json("run.json")["verdict"] == "Gate passed"

    # Each branch saved an accuracy of 0.75, and the two together have 1.
    project.write("app.py", APP.format(one="y", four="n"))
    reasons = project.run("--baseline=main", model=None).json("regression.json")["reasons"]
    for name in ("accuracy", "right"):
        assert any(r.startswith(f"{name} in labels fell from 1 to 0.75") for r in reasons)


def test_a_metric_that_entries_cannot_give_asks_for_a_save(project):
    def run(*options):
        return project.run(*options, model="python:app:answer")

    project.write("app.py", APP.format(one="n", four="n"))
    project.write("conftest.py", OWN_METRICS)
    project.write("cases/labels.yaml", LABELS.format("{ms: {max_drop: 1000}}"))
    run("--save-baseline=main")
    project.write("app.py", APP.format(one="y", four="n"))
    run("--save-baseline=main", "-k", "one")
    reasons = run("--baseline=main").json("regression.json")["reasons"]
    assert reasons == [
        "ms in labels cannot be worked out from the baseline's entries. Save it again"
    ]
