"""The weights and stand-ins of a run, over all of its machines."""

from __future__ import annotations

import threading

from pytest_llmeval.errors import FatalError
from pytest_llmeval.result import StandIn


class Provisions:
    def __init__(self) -> None:
        self.hashes: dict[str, str] = {}
        self.stand_ins: list[StandIn] = []
        self._found: dict[str, str] = {}
        self._lock = threading.Lock()

    def note(self, spec: str, found: str | StandIn) -> None:
        """`found` is the hash of the weights that a machine has for `spec`, or their stand-in."""
        words = f"the stand-in {found.name}" if isinstance(found, StandIn) else f"SHA-256 {found}"
        with self._lock:
            if spec in self._found:
                if self._found[spec] != words:
                    raise FatalError(
                        f"the machines of this run differ on {spec}: one has {self._found[spec]},"
                        f" and another {words}. Give each the same weights."
                    )
                return
            self._found[spec] = words
            if isinstance(found, StandIn):
                self.stand_ins.append(found)
            else:
                self.hashes[spec] = found
