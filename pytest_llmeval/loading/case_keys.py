"""Declares each key of a case that is no check.

To add one, declare it in `CASE_KEYS` and give `Case` a field of the same name.
"""

import contextlib
import json
import re
import sys
import unicodedata
from typing import Annotated, Any

from msgspec import Meta, Struct

from pytest_llmeval.core.case import Mark, ScriptedTool, SimulatedUser, ToolOutcome
from pytest_llmeval.core.check import CaseKey, CaseSource
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.reply import Passage
from pytest_llmeval.core.request import Params, Role, ToolDefinition
from pytest_llmeval.core.schema import (
    ANYTHING,
    NULL,
    Schema,
    array,
    either,
    mapping,
    options_schema,
    ref,
    some,
)
from pytest_llmeval.core.values import Count, Names, Share, Syntax, options_of, read_value
from pytest_llmeval.errors import CheckError, MissingPackageError
from pytest_llmeval.loading.includes import FixtureFile, read_fixture_files
from pytest_llmeval.loading.typed_text import MAY_MEAN_NO

INPUT_KEYS = ("prompt", "messages", "turns")
"""A case has one of these."""

# As marks, these would make pytest or a common plugin act on the case.
_RESERVED_TAGS = frozenset(
    {
        *("skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings"),
        *("timeout", "asyncio", "xdist_group"),
    }
)
_JOINERS = str.maketrans("", "", "\u200c\u200d")
"""They do not show, but Persian and the scripts of India spell words with them."""
_TAG = re.compile(r"[^\W_][\w.+/-]*")
# A router's settings may hold other specs, also behind TOML's escapes.
_COMMAND_OR_URL = re.compile(r"(^|=)\s*(command|agent|promptfoo):|(^|=)\s*router:[^:\\]*[:\\]|://")
_GIVE_A_SCHEMA = "Give a JSON Schema: {type: object, properties: {...}}."


def _read_id(node: Node) -> str:
    text = node.text()
    if "::" in text or not text.translate(_JOINERS).isprintable() or text != text.strip():
        fix = 'pytest cannot select an id with "::", a line break, or a space at either end.'
        raise node.mistake(f"bad id {text!r}", fix)
    if "[" in text:
        raise node.mistake(f"bad id {text!r}", 'Use "(": pytest\'s --lf leaves out an id with "[".')
    return text


def _read_tags(node: Node) -> tuple[str, ...]:
    for item in node.items():
        tag = item.text()
        if tag in _RESERVED_TAGS:
            fix = f'Use the key "{tag}".' if tag in ("skip", "xfail") else "Choose another."
            raise item.mistake(f'the tag "{tag}" is a mark that means something to pytest', fix)
        # To `\w`, the vowel signs of Hindi or Thai are no letters.
        letters = "".join(c for c in tag if not unicodedata.category(c).startswith("M"))
        if not _TAG.fullmatch(letters.translate(_JOINERS)):
            fix = "Tags are pytest marks: use letters, digits, - and _, and a list for several."
            raise item.mistake(f'bad tag "{tag}"', fix)
    return tuple(dict.fromkeys(node.texts()))


def read_params(node: Node) -> Params:
    options, values = options_of(Params), dict[str, Any]()
    for name, field in node.mapping(options).items():
        if field.is_null:
            continue
        if name == "json_schema":
            values[name] = _read_json_schema(field)
        elif name == "reasoning" and field.as_flag() is False:
            values[name] = "off"  # A program that writes YAML spells `off` as `false`.
        else:
            values[name] = read_value(field, options[name].type)
    return Params(**values)


def _read_json_schema(node: Node) -> Any:
    if not node.fields:
        raise node.mistake(f'"json_schema" is {node.as_typed()!r}', _GIVE_A_SCHEMA)
    return node.data()


def _read_case_params(node: Node, source: CaseSource) -> Params:
    """Also have the metric `json_schema` look at the schema, if its package is installed."""
    params, validate = read_params(node), source.registry.metrics["json_schema"].validate
    if params.json_schema and validate:
        schema = node.required("json_schema")
        try:
            with contextlib.suppress(MissingPackageError):
                validate((), {"schema": schema.data()})
        except CheckError as error:
            problem, _, fix = str(error).replace("extras.schema", schema.key).partition(". ")
            raise schema.mistake(f'"params" {problem}', fix) from None
    return params


class _Skip(Struct):
    reason: str = ""
    models: Names = ()


class _Xfail(_Skip):
    strict: bool = False


def _marks(kind: type[_Skip]) -> Syntax:
    """`xfail` or `skip`: a reason, a flag, a mapping, or a list of mappings."""

    def read(node: Node) -> tuple[Mark, ...]:
        if node.as_flag() is False:
            return ()
        return tuple(_read_mark(item, kind) for item in node.items())

    return Syntax(read, tuple[kind, ...])  # type: ignore[valid-type]


def _read_mark(node: Node, kind: type[_Skip]) -> Mark:
    given = kind() if node.as_flag() else read_value(node, kind)
    if isinstance(node.value, str) and MAY_MEAN_NO.fullmatch(node.value.strip()):
        fix = "Write false for no, and true or a reason for yes."  # A reason would excuse the case.
        raise node.mistake(f'"{node.key}" is "{node.value}"', fix)
    return Mark(given.reason or f"marked {node.key}", given.models, getattr(given, "strict", False))


def _read_outcome(node: Node) -> ToolOutcome:
    fields = node.mapping(options_of(ToolOutcome))
    if ("result" in fields) == ("error" in fields):
        raise node.mistake('an item of "results" is unclear', 'Give it "result" or "error".')
    given = {key: read_value(n, options_of(ToolOutcome)[key].type) for key, n in fields.items()}
    return ToolOutcome(**given)


_Outcome = Annotated[ToolOutcome, Syntax(_read_outcome, options_schema(ToolOutcome))]


class _Tool(Struct):
    name: str
    description: str = ""
    parameters: Any = None
    result: Any = None
    error: str | None = None
    results: Annotated[tuple[_Outcome, ...], Meta(min_length=1)] = ()


def _read_tools(node: Node) -> tuple[ScriptedTool, ...]:
    tools: dict[str, ScriptedTool] = {}
    for item in node.items():
        tool = _read_tool(item)
        if tools.setdefault(tool.offer.name, tool) is not tool:
            raise item.mistake(f'repeated tool "{tool.offer.name}"', "Rename one.")
    return tuple(tools.values())


def _read_tool(node: Node) -> ScriptedTool:
    if not isinstance(node.value, dict):
        fix = 'It defines tools for the model. To check for a call, use "expect_tools".'
        raise node.mistake('an item of "tools" is not a mapping', fix)
    tool: _Tool = read_value(node, _Tool)
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool.name):
        fix = "Use letters, digits, _ and -."
        raise node.value["name"].mistake(f'bad tool name "{tool.name}"', fix)
    schema = tool.parameters if "parameters" in node.value else {"type": "object", "properties": {}}
    if not isinstance(schema, dict) or schema.get("type") != "object":
        problem = f'bad "parameters" of the tool "{tool.name}"'
        raise node.value["parameters"].mistake(problem, _GIVE_A_SCHEMA)
    if len(node.value.keys() & {"result", "error", "results"}) != 1:
        fix = 'Give exactly one of "result", "error" and "results".'
        raise node.mistake(f'the tool "{tool.name}" has no clear outcome', fix)
    offer = ToolDefinition(tool.name, tool.description, json.dumps(schema))
    return ScriptedTool(offer, tool.results or (ToolOutcome(tool.result, tool.error),))


class _Passage(Struct):
    text: str
    source: str = ""


def _read_context(node: Node) -> tuple[Passage, ...]:
    return tuple(Passage(p.source, p.text) for p in read_value(node, tuple[_Passage, ...]))


def refuse_commands_and_urls(specs: Node) -> None:
    """Case files are often others' data. Only the settings may say what runs, or gets the cases."""
    for item in specs.items():
        if _COMMAND_OR_URL.search(item.text()) or _names_the_standard_library(item.text()):
            problem = f"a case file cannot name a command or a URL, as in {item.value!r:.80}"
            fix = 'Put it in the settings, as "spec" under [models.NAME], and write NAME here.'
            raise item.mistake(problem, fix)


def _names_the_standard_library(spec: str) -> bool:
    """Whether it is such as `python:os:system`, which would run each prompt."""
    module = re.search(r"\bpython:\s*(\w+)", spec)
    return module is not None and module[1] in sys.stdlib_module_names


def _read_user(node: Node, source: CaseSource) -> SimulatedUser:
    if "turns" in source.fields:
        raise node.mistake('both "user" and "turns"', 'Keep one. "messages" can open a simulation.')
    user: SimulatedUser = read_value(node, SimulatedUser)
    if user.model:
        refuse_commands_and_urls(node.required("model"))
    return user


def _read_max_turns(node: Node, source: CaseSource) -> int:
    return node.integer(len(source.fields["turns"].items()) if "turns" in source.fields else 1)


def _read_min_passes(node: Node, source: CaseSource) -> int:
    repeat = source.fields.get("repeat")
    return node.integer(1, read_value(repeat, _Repeats) if repeat else 1)


def _messages_schema() -> Schema:
    """A message of a log may have any other key."""
    message = mapping(role=either(Role, str), content=ANYTHING)
    return array(message | {"additionalProperties": True})


def _params_schema() -> Schema:
    return mapping(**{name: either(o.type, NULL) for name, o in options_of(Params).items()})


_Prompt = Annotated[str, Syntax(Node.text, either(str, mapping("file", file=str, raw=bool)))]
"""In a table's cell it is always text, even in brackets or braces."""
_TARGETS = either(some(str), mapping("unchecked", unchecked=some(str)))
_Repeats = Annotated[int, Meta(ge=1, le=1000)]

CASE_KEYS = (
    CaseKey(
        "id",
        Annotated[str, Syntax(_read_id, str)],
        "Unique in its suite, with no `::` or `[`, which break pytest's selection and `--lf`."
        " By default, a hash of the prompt or messages, and `vars`.",
    ),
    CaseKey("prompt", _Prompt, "The user's message, or `{file: PATH}`."),
    CaseKey(
        "messages",
        _messages_schema,
        "In place of `prompt`: a list of `{role, content}`, or messages as a log has them. A last"
        " `assistant` turn is the target, if there are no `targets` and no `output`.",
    ),
    CaseKey(
        "turns",
        lambda: some(either(str, ref("turn"))),
        "In place of `prompt`: what the user says in each turn, with checks for each.",
        several=True,
    ),
    CaseKey(
        "user",
        lambda: either(str, mapping(goal=str, persona=str, model=str)),
        "`{goal, persona, model}`: a model plays the user, until its goal is met or `max_turns`.",
        "update",
        shapes="request",
        templated=True,
        nullable=True,
        read=_read_user,
    ),
    CaseKey("system", _Prompt, "The system prompt, or `{file: PATH}`.", nullable=True),
    CaseKey(
        "vars",
        dict[str, Any],
        "Values for Jinja2 templates in the input, targets and checks. With none, braces are text.",
        "update",
    ),
    CaseKey(
        "params",
        _params_schema,
        f"How to generate: {', '.join(f'`{name}`' for name in Params.__struct_fields__)}."
        " Local models are greedy by default.",
        "update",
        read=_read_case_params,
    ),
    CaseKey(
        "tools",
        Annotated[
            tuple[ScriptedTool, ...], Syntax(_read_tools, lambda: some(options_schema(_Tool)))
        ],
        "Tools that the model is offered, with scripted results.",
        shapes="request",
    ),
    CaseKey(
        "fixture_files",
        lambda: either(NULL, some(FixtureFile)),
        "Files that a `command:` model finds in its folder.",
        "append",
        shapes="request",
        templated=True,
        read=lambda node, source: read_fixture_files(node, source.locate),
    ),
    CaseKey(
        "max_turns",
        Count,
        "Most turns that the model may take. With `user`, most messages that the user sends.",
        shapes="score",
        read=_read_max_turns,
    ),
    CaseKey(
        "timeout_ms",
        Annotated[float, Meta(ge=1, le=1e9)],
        "The time after which the case is an error.",
    ),
    CaseKey(
        "targets",
        Annotated[tuple[str, ...], Syntax(Node.texts, _TARGETS)],
        "Reference answers, for a check or metric that compares. The best match counts."
        " `{unchecked: [...]}` keeps them only for the reports, the audit and distill.",
        shapes="score",
        templated=True,
        several=True,
    ),
    CaseKey(
        "context",
        Annotated[tuple[Passage, ...], Syntax(_read_context, tuple[_Passage, ...])],
        "Passages that the answer may rest on: each is text, or `{source, text}`. The checks and"
        " the judge see them, and the model does not.",
        shapes="score",
        templated=True,
        nullable=True,
        several=True,
    ),
    CaseKey(
        "output",
        Annotated[str, Syntax(Node.text, ANYTHING)],
        "An answer that was recorded, for the model `replay`: text, or messages as a log has them.",
    ),
    CaseKey(
        "min_score",
        Share,
        'Pass on the weighted score, in place of "every check passes".',
        shapes="score",
        nullable=True,
    ),
    CaseKey("allow_empty", bool, "Check an empty answer instead of failing it.", shapes="score"),
    CaseKey("repeat", _Repeats, "Samples to draw.", shapes="score"),
    CaseKey(
        "min_passes",
        _Repeats,
        "Samples that must pass. By default, all.",
        shapes="score",
        read=_read_min_passes,
    ),
    CaseKey(
        "tags",
        Annotated[tuple[str, ...], Syntax(_read_tags, tuple[str, ...])],
        "pytest marks, registered for you: `pytest -m factual`.",
        "append",
    ),
    CaseKey("description", str, "What the case is for. A failure shows it.", nullable=True),
    CaseKey("category", str, "A group in the reports.", nullable=True),
    CaseKey("difficulty", str, "A group in the reports.", nullable=True),
    CaseKey(
        "metadata",
        dict[str, Any],
        "Free-form. It is copied to the results, and your own code may ask for it.",
    ),
    CaseKey(
        "xfail",
        Annotated[tuple[Mark, ...], _marks(_Xfail)],
        "A reason, or `{reason, models, strict}`. It excuses failed checks, hard fails included,"
        " but no error.",
        nullable=True,
    ),
    CaseKey(
        "skip",
        Annotated[tuple[Mark, ...], _marks(_Skip)],
        "Why the case is not run: a reason, or `{reason, models}`.",
        nullable=True,
    ),
)
