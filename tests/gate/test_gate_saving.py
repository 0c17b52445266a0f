"""What a save rewrites, what it masks, and what it says."""

import shutil

from made_runs import gate_at, result, results, run_of, save_at
from msgspec import structs
from saved import saved_cases, saved_files

from pytest_llmeval import Usage
from pytest_llmeval.core.request import Message
from pytest_llmeval.core.result import CheckResult, Fingerprint, Sample
from pytest_llmeval.core.run import MetricSpec

CARD, MAIL = "4111 1111 1111 1111", "kari@example.com"


def changed(before, now, root, **settings):
    shutil.rmtree(root / "baselines", ignore_errors=True)
    save_at(root, run_of([before]))
    files = saved_files(root)
    save_at(root, run_of([now]), **settings)
    assert gate_at(root, run_of([now]), **settings).passed
    return saved_files(root) != files


def answer(text, score=1.0, *failed, prompt="p", **fields):
    checks = [CheckResult(name, False, 0.0) for name in failed]
    return result("a", score, output=text, checks=checks, fingerprint=Fingerprint(prompt), **fields)


def test_only_another_verdict_answer_or_request_rewrites_an_entry(tmp_path):
    flaky = {"flaky": True, "confirmations": (Sample("yes", True, 1.0),)}
    steady = {"confirmations": (Sample("two", True, 1.0),)}
    rows = [
        (answer("one"), answer("one", latency_ms=9.0, cached=True, line=7), False),
        (answer("one", usage=Usage(9, 9)), answer("two", 0.9, usage=Usage(9, 11)), False),
        (answer("one"), answer("no", 0, "must", **flaky), False),
        (answer("no", 0, "must", **flaky), answer("one"), False),
        (answer("no", 0, "must"), answer("nope", 0, "must"), False),
        (answer("no", 0, "must"), answer("nope", 0, "must", "must_not"), True),
        (answer("no", 0, "must"), answer("no", 0, "must", **flaky), True),
        (answer("one"), answer("no", 0, "must"), True),
        (answer("one"), answer("one", prompt="other"), True),
        (answer("one"), answer("one", xfail="known"), True),
        (answer("one", greedy=True), answer("two", greedy=True), True),
        (answer("one"), answer("two", **steady), True),
        (answer("one"), answer("two", replayed_calls=1), True),
        (answer("one", usage=Usage(9, 9)), answer("two", usage=Usage(9, 900)), True),
    ]
    assert [changed(before, now, tmp_path) for before, now, _ in rows] == [row[2] for row in rows]
    assert changed(answer("one"), answer("two"), tmp_path, calls="refresh")


def test_two_branches_that_find_a_failure_flaky_make_the_same_edit(tmp_path):
    flaky = {"flaky": True, "confirmations": (Sample("yes", True, 1.0),)}
    found = []
    for text in ("nope", "never"):
        assert changed(answer("no", 0, "must"), answer(text, 0, "must", **flaky), tmp_path)
        found.append(saved_files(tmp_path))
    assert (found[0] == found[1], saved_cases(tmp_path)[0]["status"]) == (True, "flaky")


def test_a_save_accepts_a_drop_of_sampled_scores(tmp_path):
    save_at(tmp_path, run_of(results([0.9] * 12)))
    lower = run_of(results([0.6] * 12))
    assert not gate_at(tmp_path, lower).passed
    save_at(tmp_path, lower)
    assert gate_at(tmp_path, lower).passed


def test_a_save_accepts_a_metric_that_moved_with_no_other_answer(tmp_path):
    run = run_of(results([1]), goals=[MetricSpec("s", "distinct_1", "higher", "", 1)])
    save_at(tmp_path, run)
    run.info.metrics = [structs.replace(run.info.metrics[0], value=0.1)]
    assert not gate_at(tmp_path, run).passed
    save_at(tmp_path, run)
    assert gate_at(tmp_path, run).passed


def test_a_save_names_what_it_drops_and_replaces(tmp_path):
    def notes(*rows):
        run = run_of([result(i, 1, model=m, fingerprint=Fingerprint(p)) for i, m, p in rows])
        run.info.files = [""]
        return list(save_at(tmp_path, run).notes())

    assert notes(("a", "m", "1"), ("b", "m", "2"), ("c", "m", "3")) == []
    assert notes(("a", "m", "1"), ("renamed", "m", "2")) == ["Dropped (1): s::c"]
    assert notes(("a", "n", "1")) == [
        "Replaced the entries of m with those of n",
        "Dropped (1): s::renamed",
    ]
    assert notes(("a", "n", "1"), ("a", "o", "1")) == []
    assert notes(("a", "n", "1")) == ["Dropped the entries of o"]


def leaky(*failing, text=f"Write to {MAIL}, or pay with {CARD}."):
    subjects = ("kari@example.com", "ola@example.com")
    checks = [CheckResult("must_not", s not in failing, 0.0, subject=s) for s in subjects]
    asked = (Message("user", f"{'x' * 108} {CARD}"),)
    hashes = Fingerprint("p", checks="c")
    fields = {"output": text, "checks": checks, "messages": asked, "fingerprint": hashes}
    return run_of([result("a", 0, answered_model="replay", **fields)])


def test_personal_data_is_masked_and_that_changes_no_verdict(tmp_path):
    save_at(tmp_path, leaky(MAIL))
    (text,) = saved_files(tmp_path).values()
    assert "Write to [email], or pay with [card]." in text
    assert ("4111" in text, "example.com" in text) == (False, False)
    assert gate_at(tmp_path, leaky(MAIL)).cases == []
    assert save_at(tmp_path, leaky(MAIL)).written == []
    # Both checks have the label "must_not [email]".
    assert gate_at(tmp_path, leaky("ola@example.com")).reasons == ["1 worse"]


def test_a_secret_that_only_one_machine_knows_makes_nothing_worse(tmp_path, monkeypatch):
    def failing(secret):
        checks = [CheckResult("must", True, 1.0), CheckResult("must_not", False, 0, subject=secret)]
        return run_of([result("a", 0, checks=checks)])

    save_at(tmp_path, failing("[key]"))
    assert gate_at(tmp_path, failing("swordfish")).cases == []
