"""Prints accuracy and latency for each category at each difficulty."""

from statistics import fmean

import pytest

from pytest_llmeval import Run

TABLE = pytest.StashKey[list[str]]()
DIFFICULTIES = ("easy", "medium", "hard")


def pytest_llmeval_report(run: Run, config: pytest.Config) -> None:
    lines = [f"{'category':<15}{'difficulty':<12}{'passed':>8}{'accuracy':>10}{'latency':>11}"]
    for category in ("factual", "summarization", "all"):
        for difficulty in (*DIFFICULTIES, "all"):
            results = [
                result
                for result in run.results
                if category in (result.category, "all") and difficulty in (result.difficulty, "all")
            ]
            if results:
                passed = sum(result.status == "passed" for result in results)
                latency = fmean(result.latency_ms or 0 for result in results)
                lines.append(
                    f"{category:<15}{difficulty:<12}{f'{passed}/{len(results)}':>8}"
                    f"{passed / len(results):>10.0%}{latency:>8.0f} ms"
                )
    config.stash[TABLE] = lines


def pytest_terminal_summary(terminalreporter, config: pytest.Config) -> None:
    if TABLE in config.stash:
        terminalreporter.section("accuracy and latency")
        terminalreporter.line("\n".join(config.stash[TABLE]))
