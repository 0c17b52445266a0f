"""Refuses a worker that runs in another checkout than the controller's, as a shard is refused."""

import hashlib
import subprocess
from collections.abc import Iterable
from pathlib import Path

from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.runs.folder import checked_out
from pytest_llmeval.system.serial import digest

Checkout = dict[str, str]
"""A hash of each thing that must agree, by its name. What a machine cannot tell is left out."""

_FILE = "file "


def checkout_of(root: Path, settings: Settings, case_files: Iterable[str]) -> Checkout:
    found = {}
    if commit := checked_out(root)[0]:  # A copy made by rsync has no history.
        command = ["git", "diff-index", "--patch", "--full-index", "HEAD", "--", "."]
        edits = subprocess.run(command, cwd=root, capture_output=True).stdout
        found = {"commit": commit, "uncommitted edits": hashlib.sha256(edits).hexdigest()}
    found["settings"] = digest(settings)
    for file in case_files:
        content = (root / file).read_bytes() if (root / file).is_file() else b""
        found[_FILE + file] = hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()
    return found


def mismatch(theirs: Checkout, root: Path, settings: Settings) -> str | None:
    """Say how a worker's checkout differs from the one at `root`, if it does."""
    files = [name.removeprefix(_FILE) for name in theirs if name.startswith(_FILE)]
    for what, ours in checkout_of(root, settings, files).items():
        if theirs.get(what, ours) != ours:
            return (
                f"a worker's checkout is not this one: they differ in their {what}."
                " Run every worker from the same checkout."
            )
    return None
