"""Run the cases, and after each edit run those that it touches, with the models kept loaded.

Enter runs all of them again, and Ctrl-C ends. What follows -- is passed on to pytest.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import select
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.host.warm import WarmHostManager
from pytest_llmeval.reports.text import visible
from pytest_llmeval.system.files import CAN_SHARE_LOCKS
from pytest_llmeval.system.text import listing

if TYPE_CHECKING:
    from pytest_llmeval.plugin.watch import Memory

_POLL_SECONDS = 0.02
_PRELOADED = [
    *(f"pytest_llmeval.plugin.{name}" for name in ("watch", "worker", "controller", "conftests")),
    *("pytest_llmeval.models.router.router", "xdist.plugin", "multiprocessing.connection"),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="What to run. By default, the folders of cases."
    )
    parser.set_defaults(pytest_arguments=[])


def run(arguments: argparse.Namespace) -> int:
    import multiprocessing

    from pytest_llmeval.plugin.watch import Memory, run_pass, stamp

    if not CAN_SHARE_LOCKS:
        raise SettingsError("llmeval watch needs Linux or macOS.")
    here = Path.cwd()
    project = Project.find([*(here / path for path in arguments.paths[:1]), here], here)
    settings, root = load_settings(project), project.root
    ours = [root / settings.results_dir, root / settings.cache_dir, root / ".llmeval"]
    options = [
        *(arguments.paths or [os.path.relpath(f) for f in project.case_folders if f.is_dir()]),
        f"--llmeval-keep-warm={settings.keep_warm or 600}",
        f"--llmeval-out={ours[0] / 'watch'}",
        *arguments.pytest_arguments,
    ]
    # Each pass is forked from a process that has imported pytest, and none of the user's code.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(_PRELOADED)
    host = WarmHostManager(root, settings, environment=os.environ, say=print)
    memory = Memory()
    with contextlib.closing(host):
        host.host()  # Its lease keeps the host for as long as this command runs.
        while True:
            ours_end, its_end = processes.Pipe(duplex=False)
            one = processes.Process(target=run_pass, args=(options, root, ours, memory, its_end))
            with ours_end, its_end:
                one.start()
                its_end.close()
                try:
                    memory = ours_end.recv()
                except EOFError:
                    print("pytest died. Press Enter to run it again.", flush=True)
                    memory = Memory({path: stamp(path) for path in memory.files})
            _wait_for_an_edit(memory, project)


def _wait_for_an_edit(memory: Memory, project: Project) -> None:
    keyboard = [sys.stdin] if sys.stdin and sys.stdin.isatty() else []
    while True:
        started = time.monotonic()
        edited = memory.edited()
        # However many files there are, looking at them takes at most a tenth of a core.
        pause = max(_POLL_SECONDS, 10 * (time.monotonic() - started))
        if edited:
            time.sleep(_POLL_SECONDS)  # An editor may save in several steps.
            break
        if select.select(keyboard, [], [], pause)[0]:
            if sys.stdin.readline():
                memory.settled.clear()
                return
            keyboard = []
    if files := [project.display(Path(path)) for path in edited if Path(path).is_file()]:
        print(f"\n{time.strftime('%X')} {visible(listing(files))}", flush=True)
