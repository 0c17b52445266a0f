"""Every type in a public signature is public too, and shows an example."""

import ast
import doctest
import inspect
import textwrap
import typing

import pytest

import pytest_llmeval

PUBLIC = {name: getattr(pytest_llmeval, name) for name in pytest_llmeval.__all__}
TYPES = {name: value for name, value in PUBLIC.items() if isinstance(value, type)}


def is_plumbing(kind):
    """The tables of the settings are public as TOML. The manual shows none of the others."""
    others = ("Backend", "CallHashes", "Registered", "View")
    return ".settings." in kind.__module__ or kind.__name__ in others


def types_in(hint):
    if isinstance(hint, type) and hint.__module__.startswith("pytest_llmeval."):
        yield hint
    for part in hint if isinstance(hint, list) else typing.get_args(hint):
        yield from types_in(part)


def signatures(value):
    yield value
    # Only the fixture makes an LLMEval.
    special = ("__call__",) if value is pytest_llmeval.LLMEval else ("__init__", "__call__")
    for name, member in vars(value).items() if isinstance(value, type) else ():
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if inspect.isfunction(function) and (name[0] != "_" or name in special):
            yield function


@pytest.mark.parametrize("name", PUBLIC)
def test_the_types_of_its_signatures_are_exported(name):
    hints = [typing.get_type_hints(each, localns=PUBLIC) for each in signatures(PUBLIC[name])]
    used = {kind for own in hints for hint in own.values() for kind in types_in(hint)}
    assert {kind for kind in used - set(TYPES.values()) if not is_plumbing(kind)} == set()


@pytest.mark.parametrize("name", TYPES)
def test_a_type_has_an_example(name):
    text = inspect.getdoc(TYPES[name])
    if ">>>" in text:
        test = doctest.DocTestParser().get_doctest(text, dict(PUBLIC), name, None, 0)
        assert doctest.DocTestRunner().run(test).failed == 0
    else:
        example = textwrap.dedent(text.partition("Example:")[2].lstrip(":")).strip("`\n")
        assert example.startswith("pytest ") or ast.parse(example).body
