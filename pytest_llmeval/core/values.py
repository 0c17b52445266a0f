"""Reads a value of a case file by its type annotation.

`core/schema.py` describes the same annotations to editors, so the two cannot disagree.
"""

import math
from collections.abc import Callable, Collection
from functools import cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec import Meta, Struct, structs

from pytest_llmeval.core.node import Node

Count = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Amount = Annotated[float, Meta(ge=0)]
Weight = Annotated[float, Meta(gt=0)]
Name = Annotated[str, Meta(min_length=1)]
Names = Annotated[tuple[str, ...], Meta(min_length=1)]


class Syntax:
    """Annotates a value that has a reader of its own: `Annotated[Regex, Syntax(read_regex, str)]`.

    `shape` tells editors what the reader takes. It is a type, a JSON Schema, or a function that
    gives one.
    """

    def __init__(self, read: Callable[[Node], Any], shape: Any) -> None:
        self.read = read
        self.shape = shape


def unpacked(kind: Any) -> tuple[Any, Meta, Syntax | None]:
    """Split an annotation into its bare type, limits and syntax. `None` only means "left out"."""
    limits, syntax = Meta(), None
    while True:
        origin, arguments = get_origin(kind), get_args(kind)
        if origin is Annotated:
            kind = arguments[0]
            limits = next((note for note in arguments if isinstance(note, Meta)), limits)
            syntax = next((note for note in arguments if isinstance(note, Syntax)), syntax)
        elif origin in (Union, UnionType) and len(arguments) == 2 and NoneType in arguments:
            (kind,) = set(arguments) - {NoneType}
        else:
            return kind, limits, syntax


def item_type(kind: Any) -> Any:
    """The type of the items of `list[X]` or `tuple[X, ...]`, and `None` for any other type."""
    arguments = get_args(kind)
    is_list = get_origin(kind) is list or (get_origin(kind) is tuple and ... in arguments)
    return arguments[0] if is_list else None


def is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


@cache
def options_of(kind: type[Struct]) -> dict[str, structs.FieldInfo]:
    """The fields that a file may set. One whose name starts with `_` is the code's own."""
    return {f.encode_name: f for f in structs.fields(kind) if not f.name.startswith("_")}


@cache
def short_option(kind: type[Struct]) -> structs.FieldInfo | None:
    """The option that a lone value stands for: the first, unless another is required."""
    options = list(options_of(kind).values())
    return options[0] if options and not any(other.required for other in options[1:]) else None


def read_value(node: Node, kind: Any) -> Any:
    """Read `node` as a value of the annotated type, or raise a `Mistake`."""
    return _reader(kind)(node)


@cache
def _reader(annotation: Any) -> Callable[[Node], Any]:
    kind, limits, syntax = unpacked(annotation)
    if syntax:
        return syntax.read
    if kind in (int, float):
        return partial(_read_number, Node.integer if kind is int else Node.number, limits)
    if kind is str and not (limits.pattern or limits.max_length or limits.min_length):
        return Node.text
    if plain := {bool: Node.flag, Any: Node.data}.get(kind):
        return plain
    if get_origin(kind) is Literal and all(isinstance(word, str) for word in get_args(kind)):
        return lambda node: node.choice(get_args(kind))
    if item := item_type(kind):
        return lambda node: get_origin(kind)(_read_items(node, item, limits))
    if get_origin(kind) is dict and get_args(kind)[0] is str:
        value = get_args(kind)[1]
        return lambda node: {key: read_value(n, value) for key, n in node.mapping().items()}
    if is_struct(kind):
        return lambda node: kind(**read_options(node, kind))
    return lambda node: convert(node, annotation)


def convert(node: Node, kind: Any) -> Any:
    """Read `node` by msgspec's lax rules, which know more types than the readers above."""
    try:
        return msgspec.convert(node.data() if kind is Any else node.as_typed(), kind, strict=False)
    except msgspec.ValidationError as error:
        raise node.mistake(f'"{node.key}" is {node.data()!r}', f"{error}.") from None


def read_options(node: Node, kind: type[Struct]) -> dict[str, Any]:
    """Read the arguments of a struct, from a mapping or from a lone value."""
    options, short = options_of(kind), short_option(kind)
    if short and _is_lone_value(node, short, options):
        return {short.name: read_value(node, short.type)}
    given = node.mapping(options)
    return {
        option.name: read_value(node.required(name), option.type)
        for name, option in options.items()
        if option.required or name in given
    }


def _is_lone_value(node: Node, short: structs.FieldInfo, options: Collection[str]) -> bool:
    if not isinstance(node.value, dict):
        return True
    kind, _, syntax = unpacked(short.type)
    takes_mapping = not syntax and (kind is Any or get_origin(kind) is dict or is_struct(kind))
    return takes_mapping and not (short.encode_name in node.value and set(node.value) <= {*options})


def _read_items(node: Node, kind: Any, limits: Meta) -> list[Any]:
    count, least, most = len(node.items()), limits.min_length or 0, limits.max_length
    if least and not count:
        raise node.mistake(f'"{node.key}" is empty', "Give it a value, or remove it.")
    if count < least:
        raise node.mistake(f'"{node.key}" has fewer than {least} items', "Write [first, second].")
    if most is not None and count > most:
        raise node.mistake(f'"{node.key}" has more than {most} items', "Remove some.")
    return [read_value(item, kind) for item in node.items()]


def _read_number(read: Callable[[Node, float, float], float], limits: Meta, node: Node) -> float:
    low = next(limit for limit in (limits.ge, limits.gt, -math.inf) if limit is not None)
    high = next(limit for limit in (limits.le, limits.lt, math.inf) if limit is not None)
    number = read(node, low, high)
    if number in (limits.gt, limits.lt):
        fix = f"Give {'more' if number == low else 'less'} than that, or remove it."
        raise node.mistake(f'"{node.key}" is {number:g}', fix)
    return number
