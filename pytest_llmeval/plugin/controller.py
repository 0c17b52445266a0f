"""The plugin in the one process that owns the host and hears from every worker."""

import contextlib
import sys
import time
from collections.abc import Callable, Mapping, Sequence

import pytest

from pytest_llmeval.core.backend import Weights
from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.core.run import MetricValue, Run, StandIn
from pytest_llmeval.engine.suite_metrics import metric_values
from pytest_llmeval.errors import FatalError
from pytest_llmeval.host.evaluator import Evaluator
from pytest_llmeval.host.warm import host_manager
from pytest_llmeval.host.wire import Address, Progress
from pytest_llmeval.plugin.channel import ChannelToWorker
from pytest_llmeval.plugin.checkouts import mismatch
from pytest_llmeval.plugin.config import run_config
from pytest_llmeval.plugin.manifest import Manifest, ResolvedWeights
from pytest_llmeval.reports.text import visible
from pytest_llmeval.system.cache import Cache

_PROGRESS_SECONDS = 20.0


class Controller:
    """The methods of `Link` are called by workers, from any thread."""

    def __init__(
        self,
        session: pytest.Session,
        project: Project,
        run_id: str,
        environment: Mapping[str, str],
        workers: Sequence[ChannelToWorker],
        registry: Callable[[], Registry],
    ) -> None:
        self._registry = registry
        self._environment = environment
        self._session = session
        self._config = session.config
        self._run_id = run_id
        self._workers = workers
        self._setup = setup = run_config(session.config, project)
        _ = setup.baseline, setup.overwritten
        self._weights = ResolvedWeights()
        self._said: set[str] = set()
        self._host_manager = host_manager(
            project.root, setup.settings, environment=environment, say=self.say
        )
        self._manifest: Manifest | None = None
        self._begun = False
        self._started = time.monotonic()
        self._next_progress = self._started + _PROGRESS_SECONDS
        self._warnings: dict[str, None] = {}
        self._config.pluginmanager.register(self, "llmeval-controller")

    def weights(self, spec: str) -> Weights:
        """Fetch weights, with output let through, since a download shows its progress."""
        with self._uncaptured():
            try:
                return self._host_manager.weights(spec)
            finally:
                if outcome := self._host_manager.outcome(spec):
                    self.found(spec, outcome)

    def found(self, spec: str, outcome: str | StandIn) -> None:
        self._weights.note(spec, outcome)

    def private_folder(self) -> str:
        return self._host_manager.private_folder()

    def host(self) -> Address:
        return self._host_manager.host()

    def still_waiting(self, progress: Progress | None) -> None:
        """Now and then, say how far the host has got. pytest's dots come only in bursts."""
        now = time.monotonic()
        if progress is None or progress.seconds_left is None or now < self._next_progress:
            return
        self._next_progress = now + _PROGRESS_SECONDS
        if progress.seconds_left > _PROGRESS_SECONDS / 2 and self._config.get_verbosity() >= -1:
            seconds = progress.seconds_left
            left = f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
            with self._uncaptured():
                self.say(f"{progress.done:,} of {progress.total:,} answered, about {left} left")

    def _uncaptured(self) -> contextlib.AbstractContextManager[None]:
        capture = self._config.pluginmanager.getplugin("capturemanager")
        in_a_test = capture is not None and not self._workers
        return capture.global_and_fixture_disabled() if in_a_test else contextlib.nullcontext()

    def collected(self, manifest: Manifest) -> None:
        if manifest.checkout and not manifest.error:
            setup = self._setup
            manifest.error = mismatch(manifest.checkout, setup.project.root, setup.settings)
        if self._manifest is None or manifest.error:
            self._manifest = manifest

    def begin(self) -> None:
        """Start reporting, once a worker has collected and before any test is run."""
        manifest, setup = self._manifest or Manifest(), self._setup
        if manifest.error:
            raise FatalError(manifest.error)
        wanted = manifest.selected or manifest.shard or setup.baseline_name or setup.save_name
        if self._begun or setup.runs_nothing or not wanted:
            return
        self._begun = True
        from pytest_llmeval.plugin.reporter import Reporter

        if setup.settings.max_cost is not None and any(w.remote for w in self._workers):
            raise FatalError(
                "max_cost cannot be kept with remote workers, since each machine counts its own"
                " spending. Use -n, or --llmeval-shard with a limit for each shard."
            )
        setup.refuse_stand_ins(self._weights.stand_ins)
        reporter = Reporter(
            self._session,
            setup,
            manifest,
            self._run_id,
            self._weights,
            self._workers,
            self._after_tests,
            self._warnings,
        )
        self._config.pluginmanager.register(reporter, "llmeval-reporter")

    def warn(self, message: str) -> None:
        self._warnings[message] = None

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self) -> None:
        """Print the warnings of a run of plain tests, which has no summary of ours."""
        for message in () if self._begun else self._warnings:
            self.say(message)

    def _after_tests(self, run: Run) -> None:
        """Work out the suites' metrics. The host stays on, since the gate may do that again."""
        if not run.info.completed:
            self.close()  # First, so that workers which still wait for it can end.
        if any(spec.summary == "own" for spec in run.info.goals):
            self._setup.measure = self._with_own_metrics
        if run.info.goals:
            run.info.metrics = self._setup.measure(run)
        if run.info.completed and not self._environment.get("CI"):
            self._advise_keep_warm()

    def _with_own_metrics(self, run: Run) -> list[MetricValue]:
        """Work out all metrics. The project's own may call helper models."""
        setup, registry = self._setup, self._registry()
        cache = Cache(setup.cache_folder, self._run_id, self.warn)
        evaluator = Evaluator(
            setup.project.root, setup.settings, registry, self, cache, self._environment
        )
        with contextlib.closing(evaluator):
            return metric_values(run, registry, evaluator.catalog.helper)

    def _advise_keep_warm(self) -> None:
        loading, whole = self._host_manager.loading_seconds(), time.monotonic() - self._started
        if loading > max(1.0, whole / 2):
            self.warn(
                f"{loading:.0f} of this run's {whole:.0f} s went into loading models. To keep them"
                " loaded between runs, set keep_warm = 600, or use llmeval watch."
            )

    def close(self) -> None:
        self._host_manager.close()

    def say(self, message: str) -> None:
        if message in self._said:  # By another remote worker.
            return
        self._said.add(message)
        terminal = self._config.pluginmanager.getplugin("terminalreporter")
        line = f"llmeval: {visible(mask_secrets(message))}"
        if terminal is None:
            print(line, file=sys.stderr)
        else:
            terminal.write(f"\n{line}\n", flush=True, yellow=True, bold=True)
