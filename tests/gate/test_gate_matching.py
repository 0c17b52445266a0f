"""Cases that have moved, been renumbered or had a typo fixed are compared with their old selves."""

import random

from made_runs import gate, result

from pytest_llmeval.core.result import Fingerprint


def case(case_id, prompt, score=1, suite="s", checks="c"):
    hashes = Fingerprint(prompt=prompt, checks=checks)
    return result(case_id, score, suite, fingerprint=hashes, file=f"gone/{suite}.yaml")


def table(prompts, failing=()):
    return [case(f"row-{n}", p, int(p not in failing)) for n, p in enumerate(prompts, 1)]


def changes(comparison):
    return {case.id: (case.change, case.renamed_from) for case in comparison.cases}


def test_only_the_same_request_and_checks_are_a_rename():
    before = [case("a", "p"), case("b", "q"), case("c", "r"), case("kept", "k", 0)]
    now = [case("x", "p"), case("y", "q", checks="weaker"), case("z", "other")]
    now += [case("kept", "k", 0), case("copy", "k", 0), case("twin", "p")]
    assert changes(gate(before, now)) == {
        "twin": ("renamed", "s::a"),
        **dict.fromkeys("xyz", ("new", None)),
        **dict.fromkeys("bc", ("lost", None)),
        "copy": ("new_failure", None),
    }


def test_any_edit_of_numbered_rows_loses_only_what_was_deleted():
    rng = random.Random(0)
    for _ in range(200):
        old = [f"p{rng.randrange(15)}" for _ in range(rng.randint(3, 12))]
        failing, new = set(rng.sample(old, 1)), list(old)
        for number in range(rng.randrange(4)):
            new.insert(rng.randint(0, len(new)), f"added{number}")
        if rng.random() < 0.5:
            rng.shuffle(new)
        grown = gate(table(old, failing), table(new, failing))
        assert (grown.reasons, grown.compared) == ([], len(old))
        deleted = old[place := rng.randrange(len(old))]
        shrunk = gate(table(old, failing), table(old[:place] + old[place + 1 :], failing))
        lost = ["1 passed before, now skipped or removed"] * (deleted not in failing)
        assert (shrunk.reasons, shrunk.compared) == (lost, len(old) - 1)


def test_a_move_hides_no_regression_and_each_test_agrees_with_the_gate(any_project):
    project = any_project
    project.settings('[models.bot]\nspec = "echo"\nsystem = "Be brief."')
    rows = [{"id": name, "prompt": name, "must": name} for name in ("one", "two", "three")]
    rows.append({"id": "known", "prompt": "no", "must": "yes"})
    old = project.write_jsonl("cases/old.jsonl", rows)
    project.write("cases/plain.yaml", "- {prompt: Say Paris pleese., must: Paris}")
    assert project.run("--save-baseline=main", model="bot").code == 0

    old.unlink()
    rows[0]["prompt"] = "broken"
    project.write_jsonl("cases/new.jsonl", rows)
    project.write("cases/plain.yaml", "- {prompt: Say Paris please., must: Paris}")
    ran = project.run("--baseline=main", model="bot")
    assert ran.outcomes == {"failed": 1, "passed": 3, "xfailed": 1}
    counts = {"regressed": 1, "renamed": 5}
    assert (ran.code, ran.json("regression.json")["counts"]) == (1, counts)
    assert "passed in baseline main as old::one; changed since: prompt" in ran.text
    if not project.workers:
        assert project.run("--baseline=main", "-k", "two or known", model="bot").code == 0
        assert project.run("--baseline=main", "cases/plain.yaml", model="bot").code == 0
