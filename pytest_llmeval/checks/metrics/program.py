"""Finding the Python program in an answer. Nothing here runs it."""

from __future__ import annotations

import ast
import textwrap
import warnings
from typing import cast

from pytest_llmeval.checks.metrics.fences import fenced_blocks

_DEFINITIONS = (
    ast.FunctionDef,
    ast.ClassDef,
    ast.Import,
    ast.ImportFrom,
    ast.Assign,
    ast.AnnAssign,
)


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
