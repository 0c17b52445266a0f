"""Turns Python values into nodes, so that a test's arguments and settings are read as a file is."""

import json
import os
import re
from collections.abc import Mapping

import msgspec

from pytest_llmeval.core.node import Mistake, Node


def node_of(value: object, file: str, line: int, key: str = "", *, verbatim: bool = False) -> Node:
    """Make the node of a value that stands at `line`. With `verbatim`, no text is a template."""

    def convert(part: object, key: str) -> Node:
        if isinstance(part, str):
            node = Node(str.__str__(part), file, line, key=key)
        elif part is None or type(part) in (bool, int, float):
            node = Node(json.dumps(part), file, line, bare=True, key=key)
        elif isinstance(part, Mapping):
            fields = {str(name): convert(item, str(name)) for name, item in part.items()}
            node = Node(fields, file, line, key=key)
        elif isinstance(part, list | tuple):
            node = Node([convert(item, key) for item in part], file, line, key=key)
        else:
            try:
                return convert(
                    msgspec.to_builtins(part, enc_hook=_plain, order="deterministic"), key
                )
            except TypeError:
                problem = f'"{key}" holds a value of the type {type(part).__name__}'
                raise Mistake(file, line, problem, "Use text, numbers, lists and dicts.") from None
        node.verbatim = verbatim
        return node

    return convert(value, key)


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, re.Pattern):
        flags = "".join(name for name in "aimsx" if value.flags & re.RegexFlag[name.upper()])
        return {"regex": f"(?{flags}){value.pattern}" if flags else value.pattern}
    if hasattr(value, "tolist"):  # numpy's numbers and arrays.
        return value.tolist()
    raise TypeError
