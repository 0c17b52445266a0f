"""Finds the program in an answer, without the prose around it or the demo after it."""

import ast
import re
import textwrap
import warnings
from typing import cast

from pytest_llmeval.core.text import fenced_blocks

_DEFINITIONS = (
    ast.FunctionDef,
    ast.ClassDef,
    ast.Import,
    ast.ImportFrom,
    ast.Assign,
    ast.AnnAssign,
)
_STARTS_CODE = re.compile(r"(?:def|class|import|from|for|while|if|try)\b|@\w|[\w.]++(?:[(\[]|.*=)")
_MOST_PARTS_OF_A_STATEMENT = 20
_MOST_PARTS = 400


def find_program(answer: str, entry_point: str, prompt: str = "") -> list[str]:
    """Pieces of source, to be run in order. `prompt` is code that the answer may continue."""
    blocks = fenced_blocks(answer, ["python", "python3", "py"])
    pieces = [answer] if not blocks or parse(answer) else blocks
    whole = [textwrap.dedent(piece) for piece in pieces]
    if not any(defines(piece, entry_point) for piece in whole):
        # Prose may stand around code that has no fence, or inside its fence.
        whole += [code for code in map(_without_prose, whole) if defines(code, entry_point)]
    places = [n for n, piece in enumerate(whole) if defines(piece, entry_point)]
    if places:
        # Other blocks may hold helpers, or only show the function in use.
        before, (main, *after) = whole[: places[-1]], whole[places[-1] :]
        before = [piece for piece in before if _only_defines(piece) or _helps(piece, main)]
        after = [piece for piece in after if _helps(piece, main)]
        return [closed(prompt) or "", *before, *_without_demo([main, *after], entry_point)]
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


def _without_prose(text: str) -> str:
    """Keep the statements of a text in which lines of prose stand among them."""
    if indented := re.search(r"(?m)^([ \t]*)def ", text):
        text = re.sub(rf"(?m)^{indented[1]}", "", text)
    # Each part is an unindented line, with the indented ones below it.
    parts = re.split(r"(?m)^(?=[^\s)\]}#])(?!else\b|elif |except\b|finally:)", text)[:_MOST_PARTS]
    code, start = [], 0
    while start < len(parts):
        ends = range(start + 1, start + 1 + _MOST_PARTS_OF_A_STATEMENT)
        candidates = ends if _STARTS_CODE.match(parts[start]) else ()
        end = next((end for end in candidates if parse("".join(parts[start:end]))), None)
        code += parts[start:end] if end else []
        start = end or start + 1
    return "".join(code)


def _without_demo(sources: list[str], entry_point: str) -> list[str]:
    """Drop the statements that only show the function in use."""
    trees = [cast(ast.Module, parse(source)) for source in sources]
    statements = [statement for tree in trees for statement in tree.body]
    last = max(n for n, one in enumerate(statements) if entry_point in _bound_by(one))
    own = {name for statement in statements for name in _writes(statement)} | {"sys"}
    showing = {entry_point, "print", "input", "exit"}
    for statement in statements:  # So does a `main` that calls one of these.
        if isinstance(statement, ast.FunctionDef) and _calls(statement) & showing:
            showing.add(statement.name)
    # Above the function, all stays but what talks to a user.
    above = [s for s in statements[:last] if not _calls(s) & {"input", "print"}]
    kept, needed = {*above, statements[last]}, {entry_point, "sys"}
    needed.update(*(_reads(s) & own for s in above if not isinstance(s, ast.FunctionDef)))
    while True:
        before = (len(kept), len(needed))
        for statement in statements:
            reads = _reads(statement)
            is_setup = _may_set_up(statement, showing)
            if _writes(statement) & (needed | {"*"}) or (is_setup and reads & needed):
                kept.add(statement)
                needed |= reads & own
        if before == (len(kept), len(needed)):
            break
    return [_only(kept, source, tree) for source, tree in zip(sources, trees, strict=True)]


def _may_set_up(statement: ast.stmt, showing: set[str]) -> bool:
    """Whether a statement may change what it names, as `table.append(1)` does."""
    if isinstance(statement, ast.FunctionDef):
        return bool(statement.decorator_list)
    only_names = isinstance(statement, ast.ClassDef | ast.Assert) or bool(_bound_by(statement))
    return not only_names and not _calls(statement) & showing


def _only(kept: set[ast.stmt], source: str, tree: ast.Module) -> str:
    """Blank the lines of all other statements, so that an error still names the answer's line."""

    def lines_of(statement: ast.stmt) -> range:
        first = min(part.lineno for part in [statement, *getattr(statement, "decorator_list", ())])
        return range(first, (statement.end_lineno or first) + 1)

    blank = {n for statement in tree.body for n in lines_of(statement)}
    blank = blank.difference(*map(lines_of, kept.intersection(tree.body)))
    lines = re.split(r"\r\n?|\n", source)
    return "\n".join("" if n in blank else line for n, line in enumerate(lines, 1))


def _names(statement: ast.stmt, use: type[ast.expr_context]) -> set[str]:
    nodes = ast.walk(statement)
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def _reads(statement: ast.stmt) -> set[str]:
    """The names that a statement takes from outside itself."""
    nodes = list(ast.walk(statement))
    local = {node.arg for node in nodes if isinstance(node, ast.arg)} | _names(statement, ast.Store)
    shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    return _names(statement, ast.Load) - local | shared


def _writes(statement: ast.stmt) -> set[str]:
    """The names that a statement gives a value in its module."""
    match statement:
        case ast.FunctionDef() | ast.ClassDef():
            return {statement.name}
        case ast.Import() | ast.ImportFrom():
            return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    inner = (node for node in ast.iter_child_nodes(statement) if isinstance(node, ast.stmt))
    return _names(statement, ast.Store).union(*map(_writes, inner))


def _calls(statement: ast.stmt) -> set[str]:
    called = (node.func for node in ast.walk(statement) if isinstance(node, ast.Call))
    return {getattr(function, "id", None) or getattr(function, "attr", "") for function in called}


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
