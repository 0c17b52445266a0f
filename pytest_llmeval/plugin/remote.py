"""The link of a worker that may be on another machine than the controller."""

from collections.abc import Mapping

from pytest_llmeval.core.backend import Weights
from pytest_llmeval.host.manager import SharedHostManager
from pytest_llmeval.host.wire import Address, Progress
from pytest_llmeval.plugin.channel import ChannelToController
from pytest_llmeval.plugin.config import RunConfig
from pytest_llmeval.plugin.manifest import Manifest


class RemoteLink:
    """Finds weights and a host on the worker's own machine, and reports what it found."""

    def __init__(
        self,
        controller: ChannelToController,
        setup: RunConfig,
        meeting: str,
        environment: Mapping[str, str],
    ) -> None:
        self._controller = controller
        self._machine = SharedHostManager(
            setup.project.root, setup.settings, environment=environment, say=controller.say
        )
        self._machine.join(meeting)

    def weights(self, spec: str) -> Weights:
        try:
            return self._machine.weights(spec)
        finally:
            if found := self._machine.outcome(spec):
                self._controller.found(spec, found)

    def private_folder(self) -> str:
        return self._machine.private_folder()

    def host(self) -> Address:
        return self._machine.host()

    def still_waiting(self, progress: Progress | None) -> None:
        self._controller.still_waiting(progress)

    def collected(self, manifest: Manifest) -> None:
        self._controller.collected(manifest)

    def warn(self, message: str) -> None:
        self._controller.warn(message)

    def close(self) -> None:
        self._machine.close()
