"""Rewrite a skill or system prompt until a small model passes, and measure the gain.

Run the same command again to go on after a kill. Defaults come from [tool.llmeval.distill].
Arguments after -- go to pytest, which loads the plugins: -- -p my_checks
"""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

from msgspec import structs

from pytest_llmeval.cli.arguments import share
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.core.settings.reading import load_settings, overridden
from pytest_llmeval.reports.text import visible
from pytest_llmeval.tools.distill.summary import Summary


def _target(text: str) -> float | bool:
    return False if text.lower() in ("off", "false") else share(text)


_OPTIONS: dict[str, tuple[Callable[[str], object], str, str]] = {
    "student": (str, "SPEC", "The model that runs the cases."),
    "teacher": (str, "SPEC", "The model that rewrites the text."),
    "judge": (str, "SPEC", "The model that writes and scores rubrics."),
    "target_score": (_target, "SCORE", 'Stop at this score, or never, with "off".'),
    "min_change": (share, "SCORE", "A smaller change of score is no progress."),
    "patience": (int, "N", "Stop after this many such changes in a row."),
    "max_rounds": (int, "N", "Most rounds, counting the original's."),
    "max_cost": (float, "DOLLARS", "Spend no more than this, resumed runs included."),
    "gate1_drop": (share, "SCORE", "Drop a rewrite whose trial cases fall by more."),
    "gate2_drop": (share, "SCORE", "Restore the best text if a round falls by more."),
    "batch_size": (int, "N", "Cases that run at a time."),
    "holdout": (share, "SHARE", "Share of the cases that measure the gain."),
    "seed": (int, "N", "Decides which cases those are."),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=_path, metavar="PATH", help="A skill folder or a prompt file.")
    parser.add_argument(
        "--cases",
        type=_path,
        action="append",
        metavar="FILE",
        help="A case file or a folder of them. Repeatable. By default, all cases.",
    )
    parser.add_argument("--out", type=_path, metavar="DIR", help="Write the results here.")
    for key, (kind, metavar, text) in _OPTIONS.items():
        parser.add_argument(_flag(key), type=kind, metavar=metavar, help=text)
    parser.add_argument("--write", action="store_true", help="Put the best text into your file.")
    parser.add_argument(
        "--overview",
        action="store_true",
        help="Run nothing, and write one page of the runs in the folders below PATH.",
    )
    parser.set_defaults(pytest_arguments=[])


def run(arguments: argparse.Namespace) -> int:
    from pytest_llmeval.plugin.embedded import Collected, in_pytest
    from pytest_llmeval.tools.distill.folder import write_overview
    from pytest_llmeval.tools.distill.job import DistillJob
    from pytest_llmeval.tools.distill.suite import case_files
    from pytest_llmeval.tools.distill.teacher import Skill

    if arguments.overview:
        print(visible(str(write_overview(arguments.path))))
        return 0
    skill = Skill.read(arguments.path)
    project = Project.find([*(arguments.cases or ())[:1], Path.cwd()], Path.cwd())
    settings = _settings(project, arguments)
    files = case_files(project, arguments.cases or project.case_folders)

    def work(collected: Collected) -> Summary:
        return DistillJob(project, settings, skill, collected.registry, files, arguments.out).run()

    summary = in_pytest([*map(str, files), *arguments.pytest_arguments], work, collect=False)
    if summary.state != "finished":
        return 1
    if arguments.write:
        best, file = summary.best_round or 1, project.display(skill.file)
        if best == 1 or (summary.gain and summary.gain.verdict == "proven loss"):
            print(visible(f"left {file} as it is, since no rewrite is better"))
        else:
            skill.overwrite(summary.rounds[best - 1].text)
            print(visible(f"wrote round {best} to {file}"))
    return 0


def _path(text: str) -> Path:
    return Path(os.path.normpath(Path(text).absolute()))


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"


def _settings(project: Project, arguments: argparse.Namespace) -> Settings:
    settings = load_settings(project)
    own = settings.distill
    for key in _OPTIONS:
        if (value := getattr(arguments, key)) is not None:
            own = overridden(own, {key: value}, _flag(key))
    return structs.replace(settings, distill=own, judge=own.judge or settings.judge)
