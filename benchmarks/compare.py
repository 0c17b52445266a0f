"""Compare the plugin with a plain session fixture, on one GGUF. See docs/performance.md."""

import argparse
import statistics
from pathlib import Path

from contenders import CONTENDERS, Questions
from measure import measure
from questions import QUESTIONS

from pytest_llmeval.models.store import Store
from pytest_llmeval.system import usable_cores

TIMED = ("llmeval-n4", "plain-n4", "plain-n0")
WATCHED = ("llmeval-n0", "llmeval-n4", "llmeval-shuffled")


def compare_time(names: list[str], weights: Path, questions: Questions, rounds: int) -> None:
    times: dict[str, list[float]] = {name: [] for name in names}
    words = {}
    for number in range(rounds):
        for name in reversed(names) if number % 2 else names:
            found = measure(CONTENDERS[name], weights, questions, memory=False)
            times[name].append(found.seconds)
            words[name] = sum(len(answer.split()) for answer in found.answers.values())
            print(f"round {number + 1}: {name} {found.seconds:.1f} s", flush=True)
    first = statistics.median(times[names[0]])
    _heading("Run", "Median", "Range", f"Time against {names[0]}", "Words written")
    for name, seconds in times.items():
        median, spread = statistics.median(seconds), f"{min(seconds):.1f} to {max(seconds):.1f} s"
        _row(name, f"{median:.1f} s", spread, f"{median / first:.2f}", words[name])


def compare_memory(names: list[str], weights: Path, questions: Questions) -> None:
    _heading("Run", "Peak summed PSS", "Processes that map the weights", f"Answers as {names[0]}")
    first = None
    for name in names:
        found = measure(CONTENDERS[name], weights, questions, memory=True)
        first = first or found.answers
        same = sum(found.answers[key] == first[key] for key in questions)
        _row(name, f"{found.peak_pss / 1e6:.0f} MB", len(found.mappers), f"{same} of {len(first)}")


def _heading(*titles: str) -> None:
    print()
    _row(*titles)
    print("|---" * len(titles) + "|")


def _row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2-135m", help="A preset or a gguf: spec.")
    parser.add_argument("--questions", type=int, default=len(QUESTIONS), metavar="N")
    parser.add_argument("--rounds", type=int, default=3, help="Timed runs of each contender.")
    parser.add_argument("--only", choices=("time", "memory"), help="Make one of the two tables.")
    parser.add_argument(
        "--contenders", nargs="+", choices=CONTENDERS, help="The first is the reference."
    )
    options = parser.parse_args()
    if not 1 <= options.questions <= len(QUESTIONS) or options.rounds < 1:
        parser.error(f"give 1 to {len(QUESTIONS)} questions, and at least 1 round")
    weights = Path(Store(Path.cwd(), print).weights(options.model).path).resolve()
    questions = {f"q{n:03}": text for n, text in enumerate(QUESTIONS[: options.questions])}
    print(f"{options.model}, {len(questions)} questions, {usable_cores()} cores")
    if options.only != "memory":
        compare_time(options.contenders or list(TIMED), weights, questions, options.rounds)
    if options.only != "time":
        compare_memory(options.contenders or list(WATCHED), weights, questions)


if __name__ == "__main__":
    main()
