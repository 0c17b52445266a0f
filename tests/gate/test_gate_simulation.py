"""False alarms and catches of the gates. Run this file for the figures in docs/accuracy.md."""

import itertools
import json
import random

import pytest
from made_runs import gate, result

from pytest_llmeval import Usage
from pytest_llmeval.core.statistics import fewest_visible_breaks, mcnemar
from pytest_llmeval.gate.baseline import BaselineEntry
from pytest_llmeval.gate.confirm import confirmed
from pytest_llmeval.gate.decision import Policy

CASES, SUITES, COINS = 200, 5, 40
BROKEN = {
    "nothing": (),
    "spread": range(COINS, COINS + 20),
    "one suite": range(COINS, COINS + 20 * SUITES, SUITES),
}


def sample(rng, n, broken, continuous):
    """Case n is in suite n % 5, and the first 40 pass by the toss of a coin."""
    passes = rng.random() < 0.5 if n < COINS else n not in broken
    score = float(passes)
    if continuous:
        score = rng.uniform(0.6, 1.0) if passes else rng.uniform(0.0, 0.4)
    return result(n, score, f"s{n % SUITES}")


def draw(rng, broken, continuous):
    return [sample(rng, n, broken, continuous) for n in range(CASES)]


def red_share(broken, continuous, trials):
    rng = random.Random(0)
    pairs = ((draw(rng, (), continuous), draw(rng, broken, continuous)) for _ in range(trials))
    return sum(not gate(*pair, gate="paired").passed for pair in pairs) / trials


@pytest.mark.parametrize("continuous", [False, True], ids=["pass-fail", "continuous"])
@pytest.mark.parametrize("broken", BROKEN)
def test_few_false_alarms_and_few_misses(broken, continuous):
    share = red_share(BROKEN[broken], continuous, trials=200)
    assert share <= 0.05 if broken == "nothing" else share >= 0.90


def one_at(n, rate):
    return lambda number: rate if number == n else usual(number)


def usual(number):
    return 0.5 if number < COINS else 1.0


def sampled(rng, policy, pass_rate, continuous):
    def one(n):
        passes = rng.random() < pass_rate(n)
        score = rng.uniform(0.6, 1.0) if passes else rng.uniform(0.0, 0.4)
        fields = {"output": str(rng.random()), "usage": Usage(9, 9)}
        return result(n, score if continuous else float(passes), f"s{n % SUITES}", **fields)

    return [confirmed(one(n), policy, lambda _, n=n: one(n)) for n in range(CASES)]


def flaky_case_at_0(before):
    return one_at(next(int(row.id) for row in before if row.flaky), 0.0)


CHANGES = {
    "nothing": lambda before: usual,
    "a sure pass falls to 0": lambda before: one_at(COINS, 0.0),
    "a sure pass falls to 30%": lambda before: one_at(COINS, 0.3),
    "a case saved as flaky falls to 0": flaky_case_at_0,
    "20 sure passes fall to 30%": lambda before: lambda n: 0.3 if 0 <= n - COINS < 20 else usual(n),
}


def confirm_figures(change, continuous, trials):
    """How often the confirm gate is red, and its further calls as a share of the cases."""
    rng, red, calls = random.Random(0), 0, 0
    for _ in range(trials):
        before = sampled(rng, Policy(saving="main"), usual, continuous)
        policy = Policy("main", {row.key: BaselineEntry.of(row) for row in before})
        now = sampled(rng, policy, CHANGES[change](before), continuous)
        red += not gate(before, now).passed
        calls += sum(len(row.confirmations) for row in now)
    return red / trials, calls / trials / CASES


@pytest.mark.parametrize("continuous", [False, True], ids=["pass-fail", "continuous"])
def test_confirm_catches_one_broken_case_cheaply(continuous):
    assert confirm_figures("nothing", continuous, trials=200)[0] <= 0.05
    for change in ("a sure pass falls to 0", "a case saved as flaky falls to 0"):
        caught, further_calls = confirm_figures(change, continuous, trials=20)
        assert (caught, further_calls <= 0.4) == (1, True)


def test_a_noisy_judge_seldom_fails_an_unchanged_prompt(shared_folder):
    lines = (shared_folder / "data/judge-noise/scores.jsonl").read_text().splitlines()
    rows = [row for row in map(json.loads, lines) if row["skill"] == "slack-gif-creator"]
    for mark in (0.5, 0.6, 0.7, 0.8, 1.0):
        rounds = [
            [result(r["id"], r["score"], pass_mark=mark) for r in rows if r["round"] == number]
            for number in (6, 7, 8, 9)
        ]
        verdicts = [gate(*pair, gate="paired") for pair in itertools.permutations(rounds, 2)]
        assert [verdict.compared for verdict in verdicts] == [23] * 12
        assert sum(not verdict.passed for verdict in verdicts) <= 1


@pytest.mark.parametrize("flips", [0, 6, 20, 100])
def test_a_drop_of_the_blind_spots_size_is_seen_four_times_in_five(flips):
    rng, breaks = random.Random(0), fewest_visible_breaks(flips, 0.025)
    falls = [rng.getrandbits(flips).bit_count() for _ in range(2000)]

    def power(broken):
        return sum(mcnemar(broken + n, flips - n) <= 0.025 for n in falls) / len(falls)

    assert power(breaks // 2) < 0.6
    assert power(breaks) >= 0.78


def blind_spot_power(trials):
    rng, caught = random.Random(1), 0
    for _ in range(trials):
        before = draw(rng, (), False)
        (spot,) = gate(before, draw(rng, (), False), gate="paired").blind_spots
        broken = range(COINS, COINS + spot.breaks)
        caught += not gate(draw(rng, (), False), draw(rng, broken, False), gate="paired").passed
    return caught / trials


def test_the_reported_blind_spot_holds_for_the_whole_gate():
    assert 0.75 <= blind_spot_power(200) <= 0.95


if __name__ == "__main__":
    for noisy, (name, cases) in itertools.product([False, True], BROKEN.items()):
        print("continuous" if noisy else "pass/fail", name, red_share(cases, noisy, 1000))
    for noisy, change in itertools.product([False, True], CHANGES):
        print(
            "confirm",
            "continuous" if noisy else "pass/fail",
            change,
            confirm_figures(change, noisy, 1000),
        )
    print("blind spot", blind_spot_power(1000))
