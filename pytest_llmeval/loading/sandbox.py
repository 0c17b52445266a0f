"""Jinja2's sandbox, with a cap on the size of what a template makes and on the time it takes.

Every value passes `_capped` once it is made. That is too late for the few steps that make much from
little, such as `"x" * 10**10`, so `_refuse_growth` looks at those first.
"""

import inspect
import json
import re
import time
from collections.abc import Callable, Iterator, Mapping, MappingView
from contextvars import ContextVar
from functools import cache, lru_cache, wraps
from itertools import islice
from typing import Any

from jinja2 import ChainableUndefined, StrictUndefined, Template, nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from pytest_llmeval.core.node import as_written
from pytest_llmeval.loading import limits
from pytest_llmeval.loading.limits import OverLimit, cap_characters
from pytest_llmeval.loading.typed_text import to_float, to_int

# Left out: what varies from run to run, and what has a cost that cannot be told beforehand.
_FILTERS = """abs batch capitalize center count d default dictsort e escape first float format
    groupby indent int items join last length list lower map max min reject rejectattr replace
    reverse round safe select selectattr slice sort string sum title tojson trim truncate unique
    upper urlencode wordcount"""
_METHODS = """capitalize casefold count endswith find get index isalpha isdigit items join keys
    lower lstrip partition removeprefix removesuffix replace rpartition rsplit rstrip split
    splitlines startswith strip title upper values zfill"""
_FORMAT_FIELD = re.compile(r"%(?:\([^()%]*\))?[-#0 +]*(\*|\d*)(?:\.(\*|\d*))?")
_ITEM_SIZE = 10
"""What an item of a list counts as, in characters."""


class _Rendering:
    """What the template that is being filled in has done so far."""

    def __init__(self) -> None:
        self.characters = 0
        self.deadline = time.thread_time() + limits.MAX_TEMPLATE_SECONDS
        self.printed: list[tuple[Any, str]] = []
        """Each list or mapping, with its text."""


_rendering: ContextVar[_Rendering] = ContextVar("rendering")


def render(source: str, values: Mapping[str, Any], *, strict: bool = True) -> tuple[str, Any]:
    """Fill in a template. Give its text, and the list or mapping if it printed only that."""
    rendering = _Rendering()
    _rendering.set(rendering)
    text = _compile(source, strict).render(values)
    if len(rendering.printed) == 1 and rendering.printed[0][1] == text.strip():
        return text, rendering.printed[0][0]
    return text, None


def names_in(source: str) -> set[str]:
    """The variables that a template reads."""
    read = {name.name for name in _parse(source).find_all(nodes.Name) if name.ctx == "load"}
    return read.difference(_sandbox(True).globals)


def _parse(source: str) -> nodes.Template:
    if next(islice(_sandbox(True).lex(source), limits.MAX_TEMPLATE_TOKENS, None), None):
        raise OverLimit(f"has more than {limits.MAX_TEMPLATE_TOKENS:,} parts")
    return _sandbox(True).parse(source)


@lru_cache(maxsize=512)
def _compile(source: str, strict: bool) -> Template:
    sandbox = _sandbox(strict)
    return sandbox.from_string(_Rewriter().visit(_parse(source)).set_environment(sandbox))


@cache
def _sandbox(strict: bool) -> "_Sandbox":
    sandbox = _Sandbox(
        undefined=StrictUndefined if strict else ChainableUndefined,
        keep_trailing_newline=True,
        finalize=_printed,
        optimized=False,
    )
    filters = sandbox.filters | {"float": to_float, "int": to_int}
    sandbox.filters = {name: _guarded(name, filters[name]) for name in _FILTERS.split()}
    # Asking for the context keeps Jinja2 from calling it while it compiles.
    sandbox.filters["(capped)"] = pass_context(lambda _, value: _capped(value))
    sandbox.tests = {name: _guarded(name, test) for name, test in sandbox.tests.items()}
    sandbox.globals["namespace"] = _Namespace
    del sandbox.globals["lipsum"]
    return sandbox


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        is_data = isinstance(obj, str | int | float | list | tuple | dict | range)
        if is_data and attr not in _METHODS.split():
            raise SecurityError(f'"{attr}" is not offered')
        return super().is_safe_attribute(obj, attr, value)

    def getitem(self, obj: Any, argument: Any) -> Any:
        _capped("")  # A filter such as `sort` may follow a long path for each item.
        value = super().getitem(obj, argument)
        return self.undefined(obj=obj, name=argument) if inspect.isbuiltin(value) else value

    def wrap_str_format(self, value: Any) -> None:
        """Leaves `str.format` to be refused. The `format` filter does its work."""

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        text = getattr(function, "__self__", None)
        if isinstance(text, str) and function.__name__ == "join":
            _refuse_growth("join", args[0], [text])
        elif isinstance(text, str):
            named = [value for key, value in kwargs.items() if not key.startswith("_")]
            _refuse_growth(function.__name__, text, [*args, *named])
        return _capped(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" and isinstance(left, int) and isinstance(right, int):
            _cap_digits((abs(left).bit_length() - 1) * right * 3 // 10)
        elif operator == "*" and isinstance(left, int) != isinstance(right, int):
            cap_characters(left * _size(right) if isinstance(left, int) else right * _size(left))
        elif operator == "%" and isinstance(left, str):
            _refuse_growth("format", left, list(right) if isinstance(right, tuple) else [right])
        return _capped(super().call_binop(context, operator, left, right))


class _Namespace(Namespace):
    def __repr__(self) -> str:
        return "<namespace>"  # Its content could hold other namespaces, many times over.


class _Rewriter(NodeTransformer):
    """Does in a template's tree what the sandbox has no hook for."""

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        """Read `order.items` as a key."""
        key = nodes.Const(node.attr)
        return nodes.Getitem(self.visit(node.node), key, node.ctx, lineno=node.lineno)

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        """Leave `order.items()` the method."""
        called = node.node
        self.generic_visit(node)
        if isinstance(called, nodes.Getattr) and isinstance(node.node, nodes.Getitem):
            node.node = nodes.Getattr(node.node.node, called.attr, called.ctx, lineno=node.lineno)
        return node

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        """Cap what is printed, joined, listed, compared or sliced, and each round of a loop."""
        match super().generic_visit(node):
            case nodes.Output() | nodes.Concat() as joined:
                joined.nodes = [_through_cap(part) for part in joined.nodes]
            case nodes.For() as loop:
                loop.test = _through_cap(loop.test) if loop.test else None
                loop.body.append(nodes.ExprStmt(_through_cap(nodes.Const(""))))
            case nodes.List() | nodes.Dict() | nodes.Tuple(ctx="load"):
                return _through_cap(node)
            case nodes.Compare() | nodes.Getitem(arg=nodes.Slice()):
                return _through_cap(node)
        return node


def _through_cap(node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, "(capped)", [], [], None, None, lineno=node.lineno)


def _guarded(name: str, function: Any) -> Callable[..., Any]:
    """Wrap a filter or a test. Some take Jinja2's context before their subject."""
    first = 1 if hasattr(function, "jinja_pass_arg") else 0

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        _refuse_growth(name, args[first], [*args[first + 1 :], *kwargs.values()])
        return _capped(function(*args, **kwargs))

    return guarded


def _printed(value: object) -> object:
    if not isinstance(value, list | tuple | dict):
        return as_written(value)
    text = json.dumps(value, ensure_ascii=False) if _holds_a_mapping(value) else str(value)
    _rendering.get().printed.append((value, text))
    return text


def _holds_a_mapping(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_a_mapping, value))
    return isinstance(value, dict)


def _capped(value: Any) -> Any:
    if isinstance(value, Iterator) and not isinstance(value, LoopContext):
        value = list(value)
    if isinstance(value, int):
        _cap_digits(_size(value))
    rendering = _rendering.get()
    rendering.characters += _size(value)
    cap_characters(rendering.characters)
    if time.thread_time() > rendering.deadline:
        raise OverLimit(f"takes over {limits.MAX_TEMPLATE_SECONDS} s")
    return value


def _cap_digits(count: int) -> None:
    if count > limits.MAX_TEMPLATE_DIGITS:
        raise OverLimit(f"makes a number of more than {limits.MAX_TEMPLATE_DIGITS:,} digits")


def _size(value: object) -> int:
    """Roughly its length as text. Counting stops once that is past the limit."""
    total = 0
    waiting: list[Any] = [value]
    while waiting and total <= limits.MAX_TEMPLATE_CHARACTERS:
        item = waiting.pop()
        if isinstance(item, str):
            total += len(item)
        elif isinstance(item, int):
            total += item.bit_length() * 3 // 10 + 1
        elif isinstance(item, range):
            total += _ITEM_SIZE * len(item)
        elif isinstance(item, dict):
            waiting.append(item.items())
        elif isinstance(item, list | tuple | MappingView):
            total += _ITEM_SIZE * len(item)
            waiting.extend(item)  # type: ignore[arg-type]
    return total


def _refuse_growth(name: str, subject: Any, arguments: list[Any]) -> None:
    """Refuse a filter or method whose result or work would be far more than its input."""
    number = max((abs(value) for value in arguments if isinstance(value, int)), default=0)
    longest = max((_size(value) for value in arguments if not isinstance(value, int)), default=0)
    is_text = isinstance(subject, str)
    match name:
        case "center" | "zfill":
            cap_characters(number)
        case "round":
            _cap_digits(number)
        case "batch" | "slice":
            cap_characters((number + len(subject)) * _ITEM_SIZE + number * longest)
        case "indent":
            cap_characters((len(str(subject).splitlines()) + 1) * max(number, longest))
        case "tojson":
            cap_characters(_size(subject) * max(number, longest))
        case "join":
            cap_characters(len(subject) * max(longest, _ITEM_SIZE))
        case "replace":
            times = max((str(subject).count(str(value)) for value in arguments), default=0)
            cap_characters(times * max(longest, _size(number)))
        case "format":
            cap_characters(sum(width + longest for width in _widths(str(subject), number)))
        case "list" | "sort" | "groupby" | "unique" if is_text:
            cap_characters(_ITEM_SIZE * len(subject))
        case "split" | "rsplit" | "splitlines" | "title" | "wordcount" | "urlencode":
            cap_characters(_size(subject) * max(_ITEM_SIZE // 3, longest // 100))
        case "trim" | "strip" | "lstrip" | "rstrip" | "rpartition":
            cap_characters(_size(subject) * longest // 100)
        case "odd" | "even" | "divisibleby" if is_text:
            raise SecurityError(f'"{name}" tests numbers only')  # Its "%" would format the text.
        case "sum" if any(isinstance(value, list | tuple) for value in arguments):
            raise SecurityError('"sum" adds numbers only')


def _widths(format_text: str, star: int) -> Iterator[int]:
    for field in _FORMAT_FIELD.finditer(format_text):
        if format_text.startswith("(", field.end()):
            raise SecurityError('a name in a format holds "(" or "%"')
        yield _ITEM_SIZE + sum(star if part == "*" else int(part or 0) for part in field.groups())
