"""`code_exec`: run the answer's function against `extras.io_pairs` or `extras.test`."""

import ast
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any, cast

from pytest_llmeval.checks.metrics import code_exec as program
from pytest_llmeval.checks.metrics.common import (
    Explained,
    Extras,
    fenced_blocks,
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

_DEFINITIONS = (
    ast.FunctionDef,
    ast.ClassDef,
    ast.Import,
    ast.ImportFrom,
    ast.Assign,
    ast.AnnAssign,
)


def code_exec(prediction: str, targets: Sequence[str], extras: Extras) -> float:
    job = _job(extras)
    job["sources"] = program.find_program(prediction, job["entry_point"], extras.get("prompt", ""))
    must_isolate = _flag(extras, "require_bubblewrap")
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


def find_program(answer: str, entry_point: str, prompt: str = "") -> list[str]:
    """Pieces of source, to be run in order. `prompt` is code that the answer may continue."""
    blocks = fenced_blocks(answer, ["python", "python3", "py"])
    pieces = [answer] if not blocks or parse(answer) else blocks
    whole = [textwrap.dedent(piece) for piece in pieces]
    if places := [n for n, piece in enumerate(whole) if defines(piece, entry_point)]:
        # Other blocks may hold helpers, or only show the function in use.
        before, (main, *after) = whole[: places[-1]], whole[places[-1] :]
        before = [piece for piece in before if _only_defines(piece) or _helps(piece, main)]
        return [closed(prompt) or "", *before, main, *(p for p in after if _helps(p, main))]
    if prompt:
        for body in filter(str.strip, [*pieces, answer.partition("```")[0]]):
            if program := next(filter(parse, _continuations(prompt, body)), None):
                return [program]
    return whole[:1]


def closed(prompt: str) -> str | None:
    """`prompt` as a program of its own, though it may stop where a function's body begins."""
    endings = ("", "\n    pass", " None")
    return next((prompt + ending for ending in endings if parse(prompt + ending)), None)


def defines(source: str, name: str) -> bool:
    tree = parse(source)
    return tree is not None and any(name in _bound_by(statement) for statement in tree.body)


def parse(source: str) -> ast.Module | None:
    return None if syntax_error(source) else cast(ast.Module, _compile(source, ast.PyCF_ONLY_AST))


def syntax_error(source: str) -> str | None:
    try:
        _compile(source)  # The parser alone would accept a `return` outside a function.
    except SyntaxError as error:
        return f"{error.msg} (its line {error.lineno})"
    except (ValueError, RecursionError, MemoryError) as error:
        return str(error) or "it nests too deeply"
    return None


def _compile(source: str, flags: int = 0) -> object:
    with warnings.catch_warnings(action="ignore"):
        return compile(source, "<code>", "exec", flags, dont_inherit=True)


def _continuations(prompt: str, body: str) -> list[str]:
    """List the ways to read a body: indented, with its first line trimmed, or not indented."""
    start = prompt.rstrip() + "\n"
    indented = [f"{start}    {body}", start + textwrap.indent(body, "    ")]
    return [start + body, *indented] if body[0].isspace() else [*indented, prompt + body]


def _bound_by(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
        case ast.Assign(targets=targets):
            return [target.id for target in targets if isinstance(target, ast.Name)]
    return []


def _helps(source: str, main: str) -> bool:
    """Whether `source` defines a function that `main` names and lacks."""
    tree, user = parse(source), parse(main)
    if tree is None or user is None:
        return False
    named = {node.id for node in ast.walk(user) if isinstance(node, ast.Name)}
    lacking = named.difference(*map(_bound_by, user.body))
    return any(isinstance(s, ast.FunctionDef) and s.name in lacking for s in tree.body)


def _only_defines(source: str) -> bool:
    tree = parse(source)
    return tree is not None and all(isinstance(s, _DEFINITIONS) for s in tree.body)
