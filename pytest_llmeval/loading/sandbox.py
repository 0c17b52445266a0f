"""Jinja2's sandbox keeps a template from running code. This one also bounds its time and memory.

Each value that a template makes is charged to an budget. A step that can make much from
little, such as `"x" * 10**10`, is estimated first, and only steps known to be safe are offered.
"""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import cache, lru_cache, wraps
from itertools import islice
from typing import Any

from jinja2 import ChainableUndefined, StrictUndefined, Template, nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from pytest_llmeval.core.limits import MAX_TEMPLATE_CHARACTERS, MAX_TEMPLATE_TOKENS
from pytest_llmeval.core.node import as_written
from pytest_llmeval.loading.budget import ITEM_SIZE, OverLimit, TemplateBudget, digits, size
from pytest_llmeval.loading.typed_text import to_float, to_int

_FILTERS = """abs batch capitalize center count d default dictsort e escape first float format
    groupby indent int items join last length list lower map max min reject rejectattr replace
    reverse round safe select selectattr slice sort string sum title tojson trim truncate unique
    upper urlencode wordcount"""
_METHODS = """capitalize casefold count endswith find get index isalpha isdigit items join keys
    lower lstrip partition removeprefix removesuffix replace rpartition rsplit rstrip split
    splitlines startswith strip title upper values zfill"""
_SCANNING = ("trim", "strip", "lstrip", "rstrip", "rsplit", "rpartition")
_ITEMIZING = ("list", "sort", "groupby", "batch", "slice", "join", "unique")
_SPLITTING = ("split", "rsplit", "splitlines", "title", "wordcount", "urlencode")
_FORMAT_FIELD = re.compile(r"%(?:\([^()%]*\))?[-#0 +]*(\*|\d*)(?:\.(\*|\d*))?")

_budget: ContextVar[TemplateBudget] = ContextVar("budget")
_printed: ContextVar[list[Any]] = ContextVar("printed")


def render(
    source: str,
    values: Mapping[str, Any],
    budget: TemplateBudget,
    printed: list[Any] | None = None,
    *,
    strict: bool = True,
) -> str:
    """Fill in a template. `printed` gains each list or mapping that it prints, with its text."""
    tokens = _budget.set(budget), _printed.set([] if printed is None else printed)
    try:
        return _compile(source, strict).render(values)
    finally:
        _budget.reset(tokens[0])
        _printed.reset(tokens[1])


def names_in(source: str) -> set[str]:
    """The variables that a template reads."""
    _compile(source, False)
    names = list(_environment(False).parse(source).find_all(nodes.Name))
    return {n.name for n in names if n.ctx == "load"}.difference(_environment(False).globals)


@lru_cache(maxsize=512)
def _compile(source: str, strict: bool) -> Template:
    environment = _environment(strict)
    if next(islice(environment.lex(source), MAX_TEMPLATE_TOKENS, None), None):
        raise OverLimit(f"has more than {MAX_TEMPLATE_TOKENS:,} parts")
    tree = _Metering().visit(_KeysFirst().visit(environment.parse(source)))
    return environment.from_string(tree.set_environment(environment))


def _finalize(value: object) -> object:
    if not isinstance(value, list | tuple | dict):
        return as_written(value)
    text = str(value)
    if _holds_a_mapping(value):
        text = json.dumps(value, ensure_ascii=False)
    _printed.get().append((value, text))
    return text


def _holds_a_mapping(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_a_mapping, value))
    return isinstance(value, dict)


class _KeysFirst(NodeTransformer):
    """Reads `order.items` as a key. Only `order.items()` is the method."""

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        return nodes.Getitem(
            self.visit(node.node), nodes.Const(node.attr), node.ctx, lineno=node.lineno
        )

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        called = node.node
        self.generic_visit(node)
        if isinstance(called, nodes.Getattr) and isinstance(node.node, nodes.Getitem):
            node.node = nodes.Getattr(node.node.node, called.attr, called.ctx, lineno=node.lineno)
        return node


@cache
def _environment(strict: bool) -> _Sandbox:
    environment = _Sandbox(
        undefined=StrictUndefined if strict else ChainableUndefined,
        keep_trailing_newline=True,
        finalize=_finalize,
        optimized=False,
    )
    environment.filters |= {"float": to_float, "int": to_int}
    environment.filters = {
        **{name: _metered(name, environment.filters[name]) for name in _FILTERS.split()},
        "(charged)": _charged,
        "(timed)": _timed,
    }
    environment.tests = {name: _metered(name, test) for name, test in environment.tests.items()}
    del environment.globals["lipsum"]
    environment.globals["namespace"] = _Namespace
    return environment


class _Namespace(Namespace):
    def __repr__(self) -> str:
        return "<namespace>"  # Its content could hold other namespaces, many times over.


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset({"+", "*", "**", "%"})

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if isinstance(obj, str | int | float | list | tuple | dict | range) and (
            attr not in _METHODS.split()
        ):
            raise SecurityError(f'"{attr}" is not offered')
        return super().is_safe_attribute(obj, attr, value)

    def getitem(self, obj: Any, argument: Any) -> Any:
        _budget.get().tick()  # A filter such as `sort` may take a long path for each item.
        value = super().getitem(obj, argument)
        return self.undefined(obj=obj, name=argument) if inspect.isbuiltin(value) else value

    def wrap_str_format(self, value: Any) -> None:
        """Leaves `str.format` to be refused. The `format` filter does its work."""

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(text := getattr(function, "__self__", None), str):
            given = [value for key, value in kwargs.items() if not key.startswith("_")]
            subject, others = (args[0], [text]) if function.__name__ == "join" else (text, args)
            _expect(function.__name__, subject, [*others, *given])
        return _charge(super().call(context, function, *args, **kwargs))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        budget = _budget.get()
        if operator == "**" and isinstance(left, int) and isinstance(right, int):
            budget.expect_digits((abs(left).bit_length() - 1) * right * 3 // 10)
        elif operator == "*" and isinstance(left, int) != isinstance(right, int):
            times, repeated = (left, right) if isinstance(left, int) else (right, left)
            budget.expect(size(repeated) * times)
        elif operator == "%" and isinstance(left, str):
            _expect("format", left, list(right) if isinstance(right, tuple) else [right])
        return _charge(super().call_binop(context, operator, left, right))


def _expect(name: str, subject: Any, arguments: list[Any]) -> None:
    """Refuse a filter or method whose result or work may be far more than its input."""
    budget = _budget.get()
    number = max((abs(value) for value in arguments if isinstance(value, int)), default=0)
    longest = max((size(value) for value in arguments if not isinstance(value, int)), default=0)
    if name in _ITEMIZING and isinstance(subject, str):
        budget.expect(ITEM_SIZE * len(subject))
    if name in _SPLITTING:
        budget.expect(ITEM_SIZE * size(subject) // 3)
    if name in ("center", "zfill"):
        budget.expect(number)
    elif name in ("batch", "slice"):
        budget.expect(number * (ITEM_SIZE + longest))
    elif name == "indent":
        budget.expect((len(str(subject).splitlines()) + 1) * max(number, longest))
    elif name == "tojson":
        budget.expect(size(subject) * max(number, longest, 1))
    elif name == "join":
        budget.expect(len(subject) * longest if hasattr(subject, "__len__") else 0)
    elif name == "replace":
        times = max((str(subject).count(str(value)) for value in arguments), default=0)
        budget.expect(times * max(longest, digits(number)))
    elif name == "format":
        total = 0
        for field in _FORMAT_FIELD.finditer(str(subject)):
            if field.string.startswith("(", field.end()):
                raise SecurityError('a name in a format holds "(" or "%"')
            widths = (number if width == "*" else int(width or 0) for width in field.groups())
            budget.expect(total := total + sum(widths) + longest + ITEM_SIZE)
    elif name in ("odd", "even", "divisibleby") and isinstance(subject, str):
        raise SecurityError(f'"{name}" tests numbers only')  # Its "%" would format the text.
    elif name == "round":
        budget.expect_digits(number)
    elif name == "sum" and any(isinstance(value, list | tuple) for value in arguments):
        raise SecurityError('"sum" adds numbers only')
    elif name in _SCANNING:
        budget.expect(size(subject) * longest // 100)


def _metered(name: str, function: Any) -> Callable[..., Any]:
    first = 1 if hasattr(function, "jinja_pass_arg") else 0

    @wraps(function)
    def metered(*args: Any, **kwargs: Any) -> Any:
        _expect(name, args[first], [*args[first + 1 :], *kwargs.values()])
        return _charge(function(*args, **kwargs))

    return metered


def _charge(value: Any) -> Any:
    if isinstance(value, Iterator) and not hasattr(value, "index0"):  # But not a loop's `loop`.
        value = list(islice(_timed(None, value), MAX_TEMPLATE_CHARACTERS // ITEM_SIZE + 1))
    _budget.get().charge(value)
    return value


# Asking for the context keeps Jinja2 from working these out while it compiles.
@pass_context
def _charged(_: object, value: Any) -> Any:
    return _charge(value)


@pass_context
def _timed(_: object, items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _budget.get().tick()
        yield item


class _Metering(NodeTransformer):
    """Routes through the budget what the sandbox has no hook for."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.Output | nodes.Concat):
            node.nodes = [_through("(charged)", part) for part in node.nodes]
        elif isinstance(node, nodes.For):
            node.iter = _through("(timed)", node.iter)
            if node.recursive:  # Its inner rounds do not pass through `iter`.
                node.body.append(nodes.ExprStmt(_through("(charged)", nodes.Const(""))))
        elif (
            isinstance(node, nodes.List | nodes.Dict | nodes.Compare)
            or (isinstance(node, nodes.Tuple) and node.ctx == "load")
            or (isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice))
        ):
            return _through("(charged)", node)
        return node


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)
