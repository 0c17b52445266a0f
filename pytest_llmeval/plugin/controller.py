"""The plugin in the one process that owns the host and hears from every worker."""

import contextlib
import time
from collections.abc import Sequence

import pytest

from pytest_llmeval.core.backend import Weights
from pytest_llmeval.core.run import StandIn
from pytest_llmeval.errors import FatalError
from pytest_llmeval.host.manager import host_manager
from pytest_llmeval.host.wire import Address, Progress
from pytest_llmeval.plugin.channel import ChannelToWorker
from pytest_llmeval.plugin.config import RunConfig
from pytest_llmeval.plugin.link import Manifest, checkout_of
from pytest_llmeval.plugin.pytest_api import uncaptured
from pytest_llmeval.plugin.terminal import Terminal

_PROGRESS_SECONDS = 20.0


class Controller:
    """Workers call it as their `Link`, from any thread."""

    def __init__(
        self, config: pytest.Config, setup: RunConfig, workers: Sequence[ChannelToWorker]
    ) -> None:
        _ = setup.baseline, setup.overwritten  # A wrong one is reported before anything is run.
        self.manifest = Manifest()
        self.terminal = Terminal(config)
        self.workers = workers
        self._config = config
        self._setup = setup
        self._found: dict[str, str | StandIn] = {}
        self._begun = False
        self._started = time.monotonic()
        self._next_progress = self._started + _PROGRESS_SECONDS
        self._hosts = host_manager(
            setup.project.root, setup.settings, environment=setup.environment, say=self.say
        )
        config.add_cleanup(self.close)

    def collected(self, manifest: Manifest) -> None:
        if manifest.checkout:
            manifest.error = self._checkout_mismatch(manifest)
        if manifest.error or not (self._begun or self.manifest.error):
            self.manifest = manifest

    def _checkout_mismatch(self, manifest: Manifest) -> str | None:
        for what, ours in checkout_of(self._setup, manifest.files).items():
            if manifest.checkout.get(what, ours) != ours:
                return (
                    f"a worker's checkout is not this one: they differ in their {what}."
                    " Run every worker from the same checkout."
                )
        return None

    def begin(self) -> bool:
        """Refuse a run that cannot be made. True the first time that there is one to report."""
        manifest, setup = self.manifest, self._setup
        if manifest.error:
            raise FatalError(manifest.error)
        wanted = manifest.selected or manifest.shard or setup.baseline_name or setup.save_name
        if self._begun or setup.runs_nothing or not wanted:
            return False
        self._begun = True
        if setup.settings.max_cost is not None and any(worker.remote for worker in self.workers):
            raise FatalError(
                "max_cost cannot be kept with remote workers, since each machine counts its own"
                " spending. Use -n, or --llmeval-shard with a limit for each shard."
            )
        setup.refuse_stand_ins(self.stand_ins)
        return True

    def weights(self, spec: str) -> Weights:
        with self._uncaptured():  # A download shows its progress.
            try:
                return self._hosts.weights(spec)
            finally:
                self.found(spec, self._hosts.outcome(spec))

    def found(self, spec: str, outcome: str | StandIn | None) -> None:
        """Note the hash or the stand-in that a machine has for `spec`. All machines must agree."""
        if outcome is None:
            return
        first = _in_words(self._found.setdefault(spec, outcome))
        if first != _in_words(outcome):
            raise FatalError(
                f"the machines of this run differ on {spec}: one has {first},"
                f" and another {_in_words(outcome)}. Give each the same weights."
            )

    @property
    def hashes(self) -> dict[str, str]:
        return {spec: found for spec, found in self._found.items() if isinstance(found, str)}

    @property
    def stand_ins(self) -> list[StandIn]:
        return [found for found in self._found.copy().values() if isinstance(found, StandIn)]

    def private_folder(self) -> str:
        return self._hosts.private_folder()

    def host(self) -> Address:
        return self._hosts.host()

    def still_waiting(self, progress: Progress | None) -> None:
        """Now and then, say how far the host has got. pytest's dots come only in bursts."""
        now = time.monotonic()
        if progress is None or progress.seconds_left is None or now < self._next_progress:
            return
        self._next_progress = now + _PROGRESS_SECONDS
        seconds = progress.seconds_left
        if seconds > _PROGRESS_SECONDS / 2 and self._config.get_verbosity() >= -1:
            left = f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
            with self._uncaptured():
                self.say(f"{progress.done:,} of {progress.total:,} answered, about {left} left")

    def _uncaptured(self) -> contextlib.AbstractContextManager[object]:
        """Under xdist, this process runs no test, and so captures nothing."""
        return contextlib.nullcontext() if self.workers else uncaptured(self._config)

    def say(self, message: str) -> None:
        self.terminal.say(message)

    def warn(self, message: str) -> None:
        self.terminal.warnings[message] = None

    def advise_keep_warm(self) -> None:
        loading, whole = self._hosts.loading_seconds(), time.monotonic() - self._started
        if loading > max(1.0, whole / 2):
            self.warn(
                f"{loading:.0f} of this run's {whole:.0f} s went into loading models. To keep them"
                " loaded between runs, set keep_warm = 600, or use llmeval watch."
            )

    def close(self) -> None:
        self._hosts.close()


def _in_words(found: str | StandIn) -> str:
    return f"the stand-in {found.name}" if isinstance(found, StandIn) else f"SHA-256 {found}"
