"""Downloads from the Hugging Face hub, with errors that a person can act on."""

from __future__ import annotations

import errno
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pytest_llmeval.errors import FatalError, ModelUnavailableError, import_optional

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)


def download_file(repository: str, file: str, announce: Callable[[], None]) -> Path:
    """Download a file, unless it is cached. `announce` is called before a real download."""
    hub = _library()
    if isinstance(cached := hub.try_to_load_from_cache(repository, file), str):
        return Path(cached)
    check_reachable(repository, file)
    announce()
    return Path(_guarded(repository, lambda: hub.hf_hub_download(repository, file)))


def download_folder(repository: str, patterns: Sequence[str], announce: Callable[[], None]) -> Path:
    """Download a repository's files. With no network, an earlier download is used."""
    hub = _library()
    if not isinstance(hub.try_to_load_from_cache(repository, "config.json"), str):
        announce()
    options = {"allow_patterns": list(patterns), "ignore_patterns": ["onnx/*", "openvino/*"]}
    return Path(_guarded(repository, lambda: hub.snapshot_download(repository, **options)))


def check_reachable(repository: str, file: str) -> None:
    hub = _library()
    if not isinstance(hub.try_to_load_from_cache(repository, file), str):
        _guarded(repository, lambda: hub.get_hf_file_metadata(hub.hf_hub_url(repository, file)))


def _library() -> Any:
    return import_optional("huggingface_hub", "huggingface_hub", "Downloading a model")


def _guarded(repository: str, fetch: Callable[[], Any]) -> Any:
    try:
        return fetch()
    except Exception as error:  # The hub's errors, its HTTP client's and the system's.
        if getattr(error, "errno", None) in _DISK_ERRORS:
            raise FatalError(f"cannot store {repository}: {error}") from None
        status = getattr(getattr(error, "response", None), "status_code", None)
        lines = str(error).strip().splitlines() or [type(error).__name__]
        cause = f"the hub answered {status}" if status else lines[0].rstrip(".")
        raise ModelUnavailableError(f"cannot fetch {repository}: {cause}") from None
