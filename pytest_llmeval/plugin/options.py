"""Our command-line options, and what a command line names or leaves out."""

import argparse
import contextlib
import os
import re
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pytest

OVERRIDING = ("judge", "judge_mode", "gate", "persona_prompt", "max_cost", "keep_warm", "calls")
"""The settings that have an option of the same name."""
SELECTING = (
    "deselect",
    "llmeval_suite",
    "llmeval_case",
    "llmeval_max_samples",
    "llmeval_regressed",
)
"""The options that leave out single tests, beside -k, -m, --lf and --stepwise."""


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("llmeval", "LLM eval cases")
    group.addoption(
        "--llmeval-model",
        action="append",
        metavar="[NAME=]SPEC",
        help="The model to evaluate, in place of the model setting. Repeat it for several.",
    )
    group.addoption(
        "--llmeval-suite", metavar="NAME", help="Of the tests collected, run only this suite."
    )
    group.addoption("--llmeval-case", metavar="ID", help="Run only the cases with this id.")
    group.addoption(
        "--llmeval-regressed",
        metavar="RUN",
        help="Run only the cases that got worse in this run: its folder, its id, or latest.",
    )
    group.addoption(
        "--llmeval-no-cache", action="store_true", help="Use no cached reply, and store none."
    )
    group.addoption("--llmeval-out", metavar="DIR", help="Write the run's files to this folder.")
    group.addoption(
        "--llmeval-max-cost",
        type=float,
        metavar="DOLLARS",
        help="Stop the run before an API call that could take its cost past this.",
    )
    group.addoption(
        "--llmeval-calls",
        choices=("live", "record", "refresh", "replay"),
        help="Let model calls go out, record the new ones, record all again, or only replay them.",
    )
    group.addoption(
        "--llmeval-keep-warm",
        type=float,
        metavar="SECONDS",
        help="Keep the models loaded for this long after the run, for the next one.",
    )
    group.addoption(
        "--llmeval-judge",
        action="append",
        metavar="SPEC",
        help="The judge, in place of the settings judge and judge_mode. Repeat it for a panel.",
    )
    group.addoption(
        "--llmeval-judge-mode",
        choices=("capability-assisted", "rule-only"),
        help="rule-only runs with no judge, and shows its checks as not run.",
    )
    group.addoption(
        "--llmeval-gate",
        choices=("strict", "paired", "confirm"),
        help="How --baseline judges: case by case, by a paired test, or by sampling again.",
    )
    group.addoption(
        "--llmeval-shard",
        type=_shard,
        metavar="I/N",
        help="Run the I-th of N shares of the selected tests. llmeval merge joins them.",
    )
    group.addoption(
        "--llmeval-max-samples",
        type=_count,
        metavar="N",
        help="Run a seeded sample of N of the selected cases.",
    )
    group.addoption(
        "--llmeval-sample-seed", type=int, default=0, metavar="N", help="Draw another sample."
    )
    group.addoption(
        "--llmeval-persona-prompt",
        metavar="NAME",
        help="Which of a persona's system prompts to use. By default, its first.",
    )
    _add_with_short_spelling(
        group,
        "include-per-example",
        action="store_true",
        help="Put each case's prompt, answer and score into leaderboard.json.",
    )
    _add_with_short_spelling(
        group, "baseline", metavar="NAME", help="Fail on what is worse than in this baseline."
    )
    _add_with_short_spelling(
        group, "save-baseline", metavar="NAME", help="Accept today's results as this baseline."
    )


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,9}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is no count: give a whole number from 1")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is no shard: give I/N, from 1/N to N/N")
    return int(found[1]), int(found[2])


def _add_with_short_spelling(group: pytest.OptionGroup, name: str, **attributes: Any) -> None:
    """Add `--llmeval-NAME`, and `--NAME` unless another plugin owns that."""
    destination = f"llmeval_{name.replace('-', '_')}"
    group.addoption(f"--llmeval-{name}", dest=destination, **attributes)
    attributes["help"] = f"The same as --llmeval-{name}."
    with contextlib.suppress(ValueError, argparse.ArgumentError):
        group.addoption(f"--{name}", dest=destination, **attributes)


def named_paths(config: pytest.Config) -> list[Path]:
    here = config.invocation_params.dir
    return [Path(os.path.normpath(here / str(arg).partition("::")[0])) for arg in config.args]


def is_given(config: pytest.Config, *names: str) -> bool:
    """Whether any of these options of ours is given. They are named without `llmeval_`."""
    return any(config.getoption(f"llmeval_{name}") is not None for name in names)


def is_ignored(config: pytest.Config, path: Path) -> bool:
    """Whether `--ignore` or `--ignore-glob` leaves out a path, or a folder above it."""
    here, places = config.invocation_params.dir, [str(place) for place in (path, *path.parents)]
    paths = [os.path.normpath(here / given) for given in config.option.ignore or ()]
    patterns = [os.path.normpath(here / given) for given in config.option.ignore_glob or ()]
    return any(
        place in paths or any(fnmatch(place, pattern) for pattern in patterns) for place in places
    )
