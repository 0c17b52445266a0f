"""The command that follows a project's files: watch."""

import argparse
import contextlib
import os
import select
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from pytest_llmeval.cli.arguments import argument, case_paths, command, passes_on, project_of
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.errors import SettingsError
from pytest_llmeval.host.manager import WarmHostManager
from pytest_llmeval.reports.text import visible
from pytest_llmeval.system.files import CAN_SHARE_LOCKS
from pytest_llmeval.system.text import listing

_POLL_SECONDS = 0.02
_PRELOADED = [
    *(f"pytest_llmeval.plugin.{name}" for name in ("watch", "worker", "reporter")),
    *("pytest_llmeval.models.router.router", "xdist.plugin", "multiprocessing.connection"),
    "pytest_llmeval.cli.preloaded",
]


@command(
    argument("paths", "PATH", "What to run. By default, the folders of cases.", nargs="*"),
    passes_on,
)
def watch(arguments: argparse.Namespace) -> int:
    """Run the cases, and run them again after each edit, with the models kept loaded.

    Enter runs them again too, and Ctrl-C ends. What follows -- is passed on to pytest.
    """
    import multiprocessing

    from pytest_llmeval.plugin.watch import Answers, run_pass

    if not CAN_SHARE_LOCKS:
        raise SettingsError("llmeval watch needs Linux or macOS.")
    project = project_of(arguments.paths)
    settings, root = load_settings(project), project.root
    options = [
        *(arguments.paths or map(os.path.relpath, case_paths())),
        f"--llmeval-keep-warm={settings.keep_warm or 600}",
        f"--llmeval-out={root / settings.results_dir / 'watch'}",
        *arguments.pytest_arguments,
    ]
    # Each pass is forked from a process that has imported pytest, and none of the user's code.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(_PRELOADED)
    host = WarmHostManager(root, settings, environment=os.environ, say=print)
    files = _Files(project, [root / settings.results_dir, root / settings.cache_dir])
    answers: Answers = {}
    is_rerun = False
    with contextlib.closing(host):
        host.host()  # Its lease keeps the host for as long as this command runs.
        while True:
            ours_end, its_end = processes.Pipe(duplex=False)
            one = processes.Process(target=run_pass, args=(options, answers, its_end))
            with ours_end, its_end:
                one.start()
                its_end.close()
                try:
                    answers, summary = ours_end.recv()
                except EOFError:
                    summary = "pytest died. Press Enter to run it again."
            # The pass may have written these itself, so they must not start one after another.
            changed = files.changed()
            print(summary, flush=True)
            is_rerun = not is_rerun and any(map(files.is_source, changed))
            if changed and not is_rerun:
                print(f"Changed meanwhile: {files.names(changed)}. Enter runs again.", flush=True)
            if not is_rerun:
                changed = _wait_for_an_edit(files)
            print(f"\n{time.strftime('%X')} {files.names(changed)}", flush=True)


class _Files:
    """The project's files, without hidden ones, logs, installed packages and what we write."""

    def __init__(self, project: Project, ours: Iterable[Path]) -> None:
        self._project = project
        self._ours = set(ours)
        self._stamps = self._look()

    def changed(self) -> list[Path]:
        """Those that were edited, added or removed since the last call."""
        before, self._stamps = self._stamps, self._look()
        return sorted({Path(path) for path, _ in before.items() ^ self._stamps.items()})

    def is_source(self, path: Path) -> bool:
        return path.suffix in (".py", ".toml") or self._project.holds_cases(path)

    def names(self, paths: Iterable[Path]) -> str:
        names = [self._project.display(path) for path in paths]
        return visible(listing(names)) if names else ""

    def _look(self) -> dict[str, tuple[int, int, int]]:
        stamps = {}
        for folder, folders, names in os.walk(self._project.root):
            if "pyvenv.cfg" in names or "conda-meta" in folders or Path(folder) in self._ours:
                folders.clear()
                continue
            folders[:] = filter(_is_watched, folders)
            for name in filter(_is_watched, names):
                path = f"{folder}{os.sep}{name}"
                with contextlib.suppress(OSError):
                    found = os.stat(path)  # noqa: PTH116
                    stamps[path] = (found.st_mtime_ns, found.st_size, found.st_ino)
        return stamps


def _is_watched(name: str) -> bool:
    is_hidden = name.startswith(".") and name != ".env"
    return not (is_hidden or name.endswith(".log") or name in ("__pycache__", "node_modules"))


def _wait_for_an_edit(files: _Files) -> list[Path]:
    """Give the files that were edited, or none if Enter was pressed."""
    keyboard = [sys.stdin] if sys.stdin and sys.stdin.isatty() else []
    while True:
        started = time.monotonic()
        if edited := files.changed():
            time.sleep(_POLL_SECONDS)  # An editor may save in several steps.
            return sorted({*edited, *files.changed()})
        # However many files there are, looking at them takes at most a tenth of a core.
        pause = max(_POLL_SECONDS, 10 * (time.monotonic() - started))
        if select.select(keyboard, [], [], pause)[0]:
            if sys.stdin.readline():
                return []
            keyboard = []
