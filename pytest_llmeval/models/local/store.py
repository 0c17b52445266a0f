"""Finds a model's files, fetching or converting them the first time.

A note of what was found is kept, so that a later run neither imports the hub's client, nor needs
the network, nor hashes gigabytes again.
"""

import contextlib
import errno
import functools
import hashlib
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from pytest_llmeval.core.backend import Weights
from pytest_llmeval.errors import FatalError, ModelUnavailableError
from pytest_llmeval.models.local.gguf.bindings import check_bindings
from pytest_llmeval.system.files import exclusive, models_folder, write_atomically
from pytest_llmeval.system.packages import import_optional
from pytest_llmeval.system.serial import digest, to_json

CONVERTER_VERSION = 1
"""Raise it whenever `gguf/convert.py` would give other bytes for the same checkpoint."""

CHECKPOINT_FILES = [
    "config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
]
"""All that the converter reads."""


class Preset(Struct, frozen=True):
    repository: str
    file: str | None
    """`None` where the publisher has no GGUF, so that one is converted from its safetensors."""
    size: str
    licence: str
    k_quant: bool = False
    """Whether it is converted to Q4_K_M, and not to Q8_0."""


PRESETS = {
    "qwen2.5-3b": Preset(
        "Qwen/Qwen2.5-3B-Instruct-GGUF",
        "qwen2.5-3b-instruct-q4_k_m.gguf",
        "2.1 GB",
        "Qwen Research License, for non-commercial use; qwen2.5-1.5b is Apache-2.0",
    ),
    "qwen2.5-1.5b": Preset(
        "Qwen/Qwen2.5-1.5B-Instruct-GGUF",
        "qwen2.5-1.5b-instruct-q4_k_m.gguf",
        "1.1 GB",
        "Apache-2.0",
    ),
    "qwen3-4b": Preset("Qwen/Qwen3-4B-GGUF", "Qwen3-4B-Q4_K_M.gguf", "2.5 GB", "Apache-2.0"),
    "smollm3-3b": Preset("HuggingFaceTB/SmolLM3-3B", None, "6.2 GB", "Apache-2.0", k_quant=True),
    "smollm2-135m": Preset("HuggingFaceTB/SmolLM2-135M-Instruct", None, "270 MB", "Apache-2.0"),
    "smollm2-360m": Preset("HuggingFaceTB/SmolLM2-360M-Instruct", None, "720 MB", "Apache-2.0"),
    "smollm2-1.7b": Preset(
        "HuggingFaceTB/SmolLM2-1.7B-Instruct", None, "3.4 GB", "Apache-2.0", k_quant=True
    ),
}

DEFAULT_LOCAL = "qwen2.5-3b"
SMALLEST = "smollm2-135m"


RETRY_AFTER_SECONDS = 3600

_HUB_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT")
_SPLIT = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
_CHECKPOINT_PATTERNS = ("*.json", "*.txt", "*.model", "*.jinja")

Stamp = tuple[str, int, int]

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)
_WAITS = (1, 2, 4)
"""Seconds between the tries at a busy hub, unless it names them."""
_LONGEST_WAIT = 30


class HubError(ModelUnavailableError):
    """The hub did not give a file. With no `status`, it was not reached."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.busy = status is not None and (status in (408, 429) or status >= 500)
        self.refused = status is not None and not self.busy


class _Note(Struct):
    weights: Weights | None = None
    stamps: list[Stamp] = []
    refusal: str = ""
    refused_at: float = 0.0


class Store:
    def __init__(self, root: Path, say: Callable[[str], None]) -> None:
        self._root = root
        self._say = say

    def weights(self, spec: str, *, trust_refusal: bool = False) -> Weights:
        """Find a model's files, and fetch them if need be.

        With `trust_refusal`, a hub that refused within the hour is not asked again.
        """
        kind, _, place = spec.partition(":")
        on_disk = None if spec in PRESETS else self._on_disk(kind, place)
        scope = [os.environ.get(name) for name in _HUB_VARIABLES]
        subject = str(on_disk) if on_disk else (spec, scope, CONVERTER_VERSION)
        note_file = models_folder() / "notes" / f"{digest(subject)[:24]}.json"
        note = _read_note(note_file)
        if note.weights and note.stamps == _stamps(Path(note.weights.path)):
            return note.weights
        if trust_refusal and 0 <= time.time() - note.refused_at < RETRY_AFTER_SECONDS:
            raise ModelUnavailableError(note.refusal)
        try:
            path = on_disk or self._fetch(spec, kind, place)
        except HubError as error:
            if error.refused:
                _write_note(note_file, _Note(refusal=str(error), refused_at=time.time()))
            raise ModelUnavailableError(str(error)) from None
        stamps = _stamps(path)
        weights = Weights(_name(spec, kind, place), str(path), _sha256(_files(path)))
        _write_note(note_file, _Note(weights, stamps))
        return weights

    def _on_disk(self, kind: str, place: str) -> Path | None:
        path = self._root / Path(place).expanduser()
        exists = path.is_file() if kind == "gguf" else path.is_dir()
        if exists:
            return path.with_name(_parts(path.name)[0]).absolute()
        first, *rest = place.split("/")
        hub_shaped = len(rest) >= 2 if kind == "gguf" else len(rest) <= 1
        if hub_shaped and re.fullmatch(r"\w[\w.-]*", first) and not (self._root / first).exists():
            return None
        # Not "unavailable": a stand-in must not cover up a mistyped path.
        raise FatalError(f"no model at {path}. Paths start from the project's folder.")

    def _fetch(self, spec: str, kind: str, place: str) -> Path:
        @functools.cache  # Once, however many files there are.
        def announce() -> None:
            preset = PRESETS.get(spec)
            about = f" ({preset.size}; licence: {preset.licence})" if preset else ""
            self._say(f"downloading {place or spec} from the Hugging Face hub, once{about}")

        if kind == "checkpoint":
            return _fetch_checkpoint(place, announce)
        if kind == "gguf":
            owner, name, file = place.split("/", 2)
            parts = [download_file(f"{owner}/{name}", p, announce) for p in _parts(file)]
            return parts[0]
        preset = PRESETS[spec]
        if preset.file:
            return download_file(preset.repository, preset.file, announce)
        return self._converted(spec, announce)

    def _converted(self, name: str, announce: Callable[[], None]) -> Path:
        preset = PRESETS[name]
        form = "Q4_K_M" if preset.k_quant else "Q8_0"
        target = models_folder() / f"{name}-{form.lower()}-v{CONVERTER_VERSION}.gguf"
        try:
            with exclusive(target.with_suffix(".lock")):
                if target.exists():
                    return target
                import_optional("gguf", "gguf", "Converting a checkpoint to GGUF")
                if preset.k_quant:
                    check_bindings()
                from pytest_llmeval.models.local.gguf.convert import convert

                folder = download_folder(preset.repository, CHECKPOINT_FILES, announce)
                self._say(f"converting {name} to a {form} GGUF, once")
                convert(folder, target, k_quant=preset.k_quant, progress=_show_progress)
        except OSError as error:
            fix = "Set LLMEVAL_HOME to a folder with room."
            raise FatalError(f"cannot store {target}: {error}. {fix}") from None
        return target


def _fetch_checkpoint(repository: str, announce: Callable[[], None]) -> Path:
    """Download a checkpoint, with its weights in only one of their formats."""
    for weights in ("*.safetensors", "*pytorch_model*.bin"):
        folder = download_folder(repository, [*_CHECKPOINT_PATTERNS, weights], announce)
        if any(folder.glob(weights)):
            return folder
    raise ModelUnavailableError(f"cannot fetch {repository}: found no PyTorch weights")


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        print(f"\r  {done}/{total} tensors", end="\n" if done == total else "", file=sys.stderr)


def _name(spec: str, kind: str, place: str) -> str:
    if kind != "gguf":
        return place or spec
    split = _SPLIT.fullmatch(Path(place).name)
    return split[1] if split else Path(place).name.removesuffix(".gguf")


def _parts(file: str) -> list[str]:
    """The names of all the files of a split GGUF, given any one."""
    split = _SPLIT.fullmatch(file)
    if not split or not int(split[2]):
        return [file]
    return [f"{split[1]}-{n:05}-of-{split[2]}.gguf" for n in range(1, int(split[2]) + 1)]


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path.with_name(part) for part in _parts(path.name)]
    inside = (file for file in path.rglob("*") if file.is_file())
    return sorted(f for f in inside if not f.relative_to(path).as_posix().startswith("."))


def _stamps(path: Path) -> list[Stamp]:
    try:
        stats = [(file, file.stat()) for file in _files(path)]
    except OSError:
        return []
    return [(file.name, stat.st_size, stat.st_mtime_ns) for file, stat in stats]


def _sha256(files: Sequence[Path]) -> str:
    hashes = []
    for path in files:
        try:
            with path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
        except OSError as error:
            raise FatalError(f"cannot read {path}: {error.strerror}") from None
    return hashes[0] if len(hashes) == 1 else digest(hashes)


def _read_note(file: Path) -> _Note:
    try:
        return msgspec.json.decode(file.read_bytes(), type=_Note)
    except (OSError, msgspec.DecodeError):
        return _Note()


def _write_note(file: Path, note: _Note) -> None:
    with contextlib.suppress(OSError):  # Without the note, the next run is only slower.
        write_atomically(file, to_json(note))


def download_file(repository: str, file: str, announce: Callable[[], None]) -> Path:
    """Download a file, unless it is cached. `announce` is called before a real download."""
    hub = _library()
    cached = hub.try_to_load_from_cache(repository, file)
    if isinstance(cached, str):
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


def _guarded(repository: str, fetch: Callable[[], Any], waits: Sequence[int] = _WAITS) -> Any:
    try:
        return fetch()
    except Exception as error:  # The hub's errors, its HTTP client's and the system's.
        if getattr(error, "errno", None) in _DISK_ERRORS:
            raise FatalError(f"cannot store {repository}: {error}") from None
        # The client reports some answers as "not in the cache", with the answer as the cause.
        responses = (getattr(raised, "response", None) for raised in (error, error.__cause__))
        response = next((found for found in responses if found is not None), None)
        status = getattr(response, "status_code", None)
        lines = str(error).strip().splitlines() or [type(error).__name__]
        cause = f"the hub answered {status}" if status else lines[0].rstrip(".")
        failure = HubError(f"cannot fetch {repository}: {cause}", status)
    if not (failure.busy and waits):
        raise failure
    asked = getattr(response, "headers", {}).get("Retry-After", "")
    time.sleep(min(int(asked) if asked.isdecimal() else waits[0], _LONGEST_WAIT))
    return _guarded(repository, fetch, waits[1:])
