"""The variables that a program gets, and keeping their secrets out of what it gives back."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from pytest_llmeval.core.settings.secrets import VARIABLE
from pytest_llmeval.errors import FatalError
from pytest_llmeval.models.api.faults import SHORTEST_SECRET, spellings
from pytest_llmeval.system.serial import well_formed

ALLOWED = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "SSL_CERT_FILE", "SSL_CERT_DIR")

_HIDDEN = "[key]"


class Environment:
    """The variables that a program is given.

    Made for each request, since a fixture may have set the variables only just now.
    """

    def __init__(self, name: str, given: Mapping[str, str]) -> None:
        self._name = name
        self._secrets: set[str] = set()
        self.variables = {key: os.environ[key] for key in ALLOWED if key in os.environ}
        self.variables |= {key: VARIABLE.sub(self._secret, value) for key, value in given.items()}
        self._longest_first = sorted(self._secrets, key=len, reverse=True)

    def scrub(self, text: str) -> str:
        for secret in self._longest_first:
            text = text.replace(secret, _HIDDEN)
        return well_formed(text)

    def scrub_bytes(self, data: bytes) -> bytes:
        for secret in self._longest_first:
            data = data.replace(os.fsencode(secret), _HIDDEN.encode())
        return data

    def _secret(self, match: re.Match[str]) -> str:
        if not (value := os.environ.get(match[1], "").strip()):
            raise FatalError(f"{self._name} needs the variable {match[1]}. Set it.")
        if len(value) >= SHORTEST_SECRET and match[1] not in ALLOWED:
            self._secrets |= spellings(value)
        return value
