"""Running contenders side by side, and tabulating them."""

import contextlib
import os
import resource
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import psutil

_PROVIDERS = ("ANTHROPIC_", "OPENAI_", "FIREWORKS_", "OPENROUTER_")
_CLEARED = ("PYTHONDONTWRITEBYTECODE", "PYTEST_ADDOPTS", "GOMP_SPINCOUNT", *_PROVIDERS)
_QUIET = ("PROMPTFOO_DISABLE_TELEMETRY", "PROMPTFOO_DISABLE_UPDATE", "PROMPTFOO_DISABLE_SHARING")
# Reading PSS walks a process's page tables, so it is done seldom.
_SAMPLE_SECONDS = 1.0


class Contender:
    """One way to do a piece of work. Each run has a new folder, so that nothing is cached."""

    forks = False
    exit_codes = (0,)

    def prepare(self, folder: Path) -> list[str]:
        """Write a project into the folder, and give the command to run there."""
        raise NotImplementedError

    def answers(self, folder: Path) -> dict[str, str]:
        """What the run answered, by id. It raises if the work was not all done."""
        raise NotImplementedError

    def seconds(self, wall_clock: float) -> float:
        return wall_clock


@dataclass
class Measurement:
    seconds: list[float] = field(default_factory=list)
    answers: dict[str, str] = field(default_factory=dict)
    memory: int = 0
    """Peak bytes: PSS summed over the process tree, or the RSS of a lone process."""

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def pytest_command(*plugins: str, workers: int = 0) -> list[str]:
    """Plugins are not loaded unless they are named, so each side pays only for its own."""
    named = [f"-p{plugin}" for plugin in (*plugins, *["xdist"] * bool(workers))]
    return [sys.executable, "-m", "pytest", "-q", *named, *[f"-n{workers}"] * bool(workers)]


def environment(folder: Path) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_CLEARED)}
    switches = dict.fromkeys(("PYTEST_DISABLE_PLUGIN_AUTOLOAD", *_QUIET), "1")
    return kept | switches | {"PROMPTFOO_CONFIG_DIR": str(folder / ".promptfoo")}


def race(title: str, contenders: Mapping[str, Contender], rounds: int) -> dict[str, Measurement]:
    """The order alternates. The first contender is the reference."""
    found = {name: Measurement() for name in contenders}
    for number in range(rounds):
        for name in reversed(contenders) if number % 2 else contenders:
            _run(contenders[name], found[name])
            print(f"{title}: {name}: {found[name].seconds[-1]:.3f} s", file=sys.stderr, flush=True)
    _tabulate(f"{title} (rounds: {rounds})", found)
    return found


def _run(contender: Contender, found: Measurement) -> None:
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile() as log:
        folder = Path(name)
        command = contender.prepare(folder)
        started = time.perf_counter()
        run = psutil.Popen(command, cwd=folder, env=environment(folder), stdout=log, stderr=log)
        with _watching(run, found):
            _, status, usage = os.wait4(run.pid, 0)
        found.seconds.append(contender.seconds(time.perf_counter() - started))
        if os.waitstatus_to_exitcode(status) not in contender.exit_codes:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode(errors='replace')[-3000:]}")
        inherited = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if not contender.forks and usage.ru_maxrss > inherited:
            found.memory = usage.ru_maxrss * 1024
        found.answers = contender.answers(folder)


@contextlib.contextmanager
def _watching(root: psutil.Process, found: Measurement):
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(_SAMPLE_SECONDS):
            with contextlib.suppress(psutil.Error):  # One has just ended.
                tree = (root, *root.children(recursive=True))
                found.memory = max(found.memory, sum(p.memory_full_info().pss for p in tree))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def _tabulate(title: str, found: Mapping[str, Measurement]) -> None:
    first = next(iter(found.values()))
    print(f"\n{title}\n\n| Run | Median | Range | Ratio | Memory | Same answers | Words |")
    print("|---" * 7 + "|")
    for name, each in found.items():
        ratios = [own / other for own, other in zip(each.seconds, first.seconds, strict=True)]
        same = sum(first.answers.get(key) == text for key, text in each.answers.items())
        cells = (
            name,
            f"{each.median:.3f} s",
            f"{min(each.seconds):.3f} to {max(each.seconds):.3f}",
            f"{statistics.median(ratios):.2f}",
            f"{each.memory / 1e6:.0f} MB" if each.memory else "-",
            f"{same} of {len(each.answers)}" if each.answers else "-",
            sum(len(text.split()) for text in each.answers.values()) or "-",
        )
        print("|", " | ".join(map(str, cells)), "|", flush=True)
