"""`code_exec`: run the answer's function against `extras.io_pairs` or `extras.test`."""

from collections.abc import Sequence
from typing import Any

from pytest_llmeval.checks.metrics import program
from pytest_llmeval.checks.metrics.common import (
    Explained,
    Extras,
    read_number,
    refuse_misspelt,
)
from pytest_llmeval.checks.metrics.sandbox import run_job
from pytest_llmeval.errors import CheckError

DEFAULT_SECONDS = 3
DEFAULT_MEMORY_MB = 512
MOST_STARTS = 3
"""A pair that ends the process costs only itself, but an endless loop must not cost hours."""

_OPTIONS = ("entry_point", "unpack", "timeout", "memory_mb", "require_bubblewrap")


def code_exec(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    job = _job(extras)
    job["sources"] = program.find_program(prediction, job["entry_point"], extras.get("prompt", ""))
    must_isolate = _flag(extras, "require_bubblewrap") or not extras.get("allow_unisolated_code")
    if "test" in job:
        (fault,) = run_job(job, must_isolate)
        return Explained.of(0, fault) if fault else 1.0
    pairs, faults = job["pairs"], list[str]()
    for _ in range(MOST_STARTS):
        if len(faults) < len(pairs):
            faults += run_job(job | {"pairs": pairs[len(faults) :]}, must_isolate)
    score = faults.count("") / len(pairs)
    return Explained.of(score, next(filter(None, faults), ""))


def validate(targets: Sequence[str], extras: Extras) -> None:
    refuse_misspelt(extras, _OPTIONS, "extras")
    _job(extras)
    _flag(extras, "require_bubblewrap")


def _job(extras: Extras) -> dict[str, Any]:
    if ("io_pairs" in extras) == ("test" in extras):
        raise CheckError('needs either "extras.io_pairs" or "extras.test". Give one of them.')
    entry_point = extras.get("entry_point", "f")
    if not isinstance(entry_point, str) or not entry_point.isidentifier():
        raise CheckError(f'has {entry_point!r} as "extras.entry_point". Give a function\'s name.')
    prompt = extras.get("prompt", "")
    if not isinstance(prompt, str) or (preamble := program.closed(prompt)) is None:
        raise CheckError('has an "extras.prompt" that is not Python. Give the code to continue.')
    job = {
        "entry_point": entry_point,
        "preamble": preamble,
        "seconds": read_number(extras, "timeout", DEFAULT_SECONDS, 0.01, 600),
        "memory_mb": int(read_number(extras, "memory_mb", DEFAULT_MEMORY_MB, 64, 65536)),
    }
    return job | ({"test": _test(extras)} if "test" in extras else {"pairs": _pairs(extras)})


def _test(extras: Extras) -> str:
    test = extras["test"]
    if isinstance(test, str) and (error := program.syntax_error(test)):
        raise CheckError(f'has an "extras.test" that is not Python. Mend it: {error}.')
    if not isinstance(test, str) or not program.defines(test, "check"):
        raise CheckError('has an "extras.test" with no check. Define check(candidate) in it.')
    return test


def _pairs(extras: Extras) -> list[tuple[list[Any], Any]]:
    """The arguments and the expected value of each call."""
    pairs, unpack = extras["io_pairs"], _flag(extras, "unpack")
    if not isinstance(pairs, list) or not pairs:
        raise CheckError('has no pairs in "extras.io_pairs". Write [[input, output], ...].')
    for pair in pairs:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise CheckError(f'has {pair!r:.60} in "extras.io_pairs". Write [input, output].')
        if unpack and not isinstance(pair[0], list):
            raise CheckError(f"cannot unpack the input {pair[0]!r:.60}. Give a list of arguments.")
    return [(given if unpack else [given], expected) for given, expected in pairs]


def _flag(extras: Extras, key: str) -> bool:
    if not isinstance(value := extras.get(key, False), bool):
        raise CheckError(f'has {value!r} as "extras.{key}". Give true or false.')
    return value
