"""Declares each key of a case that is no check.

To add one, declare it in `CASE_KEYS` and give `Case` a field of the same name.
"""

import contextlib
import json
import re
import sys
import unicodedata
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta

from pytest_llmeval.core.case import Mark, ScriptedTool, SimulatedUser, ToolOutcome
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CaseKey, CaseSource
from pytest_llmeval.core.reply import Passage
from pytest_llmeval.core.request import Params, Reasoning, Role, ToolDefinition
from pytest_llmeval.core.schema import (
    ANYTHING,
    MAPPING,
    NULL,
    Schema,
    array,
    either,
    mapping,
    ref,
    some,
)
from pytest_llmeval.core.values import Count, Names, Share, Syntax, options_of, read_value, unpacked
from pytest_llmeval.errors import CheckError, MissingPackageError
from pytest_llmeval.loading.documents import read_fixture_files
from pytest_llmeval.loading.prompt_files import prompt_schema
from pytest_llmeval.loading.typed_text import MAY_MEAN_NO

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

_OUTCOME_KEYS = ("result", "error")
_NO_PARAMETERS = {"type": "object", "properties": {}}


def read_id(node: Node) -> str:
    text = node.text()
    if "::" in text or not text.translate(_JOINERS).isprintable() or text != text.strip():
        fix = 'pytest cannot select an id with "::", a line break, or a space at either end.'
        raise node.mistake(f"bad id {text!r}", fix)
    if "[" in text:
        raise node.mistake(f"bad id {text!r}", 'Use "(": pytest\'s --lf leaves out an id with "[".')
    return text


def read_tags(node: Node) -> tuple[str, ...]:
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
    values: dict[str, object] = {}
    for name, field in node.mapping(Params.__struct_fields__).items():
        if field.is_null:
            continue
        given = [item.as_typed() for item in field.items()] if name == "stop" else field.as_typed()
        if unpacked(options_of(Params)[name].type)[0] is float:  # It may have a decimal comma.
            given = field.number(0)
        if name == "reasoning":  # A program that writes YAML spells `off` as `false`.
            given = "off" if field.as_flag() is False else field.choice(get_args(Reasoning))
        if name == "json_schema":
            given = _read_json_schema(field)
        try:
            values[name] = getattr(msgspec.convert({name: given}, Params, strict=False), name)
        except msgspec.ValidationError as error:
            expected = str(error).partition(" - at ")[0].partition(", got")[0]
            fix = f"{expected.replace(' | null', '')}."
            raise field.mistake(f'"{name}" is {field.as_typed()!r}', fix) from None
    return msgspec.convert(values, Params)


def _read_json_schema(node: Node) -> Any:
    if not isinstance(node.value, dict) or not node.value:
        fix = "Give a JSON Schema: {type: object, properties: {...}}."
        raise node.mistake(f'"json_schema" is {node.as_typed()!r}', fix)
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


def read_marks(node: Node) -> tuple[Mark, ...]:
    """Read `xfail` or `skip`: a reason, a flag, a mapping, or a list of mappings."""
    if node.as_flag() is False:
        return ()
    return tuple(_read_mark(item, node.key) for item in node.items())


def _read_mark(node: Node, key: str) -> Mark:
    unexplained = f"marked {key}"
    if not isinstance(node.value, dict):
        if MAY_MEAN_NO.fullmatch(node.text().strip()):  # As a reason, it would excuse the case.
            fix = "Write false for no, and true or a reason for yes."
            raise node.mistake(f'"{key}" is "{node.value}"', fix)
        return Mark(unexplained if node.as_flag() else node.text())
    fields = node.mapping(
        ("reason", "models", "strict") if key == "xfail" else ("reason", "models")
    )
    if "models" in fields and not fields["models"].items():
        raise fields["models"].mistake('"models" is empty', "Name some, or remove it to mean all.")
    return Mark(
        fields["reason"].text() if "reason" in fields else unexplained,
        fields["models"].texts() if "models" in fields else (),
        fields["strict"].flag() if "strict" in fields else False,
    )


def read_tools(node: Node) -> tuple[ScriptedTool, ...]:
    tools: dict[str, ScriptedTool] = {}
    for item in node.items():
        if not isinstance(item.value, dict):
            fix = 'It defines tools for the model. To check for a call, use "expect_tools".'
            raise item.mistake('an item of "tools" is not a mapping', fix)
        tool = _read_tool(item)
        if tools.setdefault(tool.offer.name, tool) is not tool:
            raise item.mistake(f'repeated tool "{tool.offer.name}"', "Rename one.")
    return tuple(tools.values())


def _read_tool(node: Node) -> ScriptedTool:
    fields = node.mapping(("name", "description", "parameters", "results", *_OUTCOME_KEYS))
    name = node.required("name").text()
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise fields["name"].mistake(f'bad tool name "{name}"', "Use letters, digits, _ and -.")
    schema = fields["parameters"].data() if "parameters" in fields else _NO_PARAMETERS
    if not isinstance(schema, dict) or schema.get("type") != "object":
        fix = "Give a JSON Schema: {type: object, properties: {...}}."
        raise fields["parameters"].mistake(f'bad "parameters" of the tool "{name}"', fix)
    if sum(key in fields for key in ("results", *_OUTCOME_KEYS)) != 1:
        fix = 'Give exactly one of "result", "error" and "results".'
        raise node.mistake(f'the tool "{name}" has no clear outcome', fix)
    if "results" in fields:
        outcomes = tuple(map(_read_listed_outcome, fields["results"].items()))
        if not outcomes:
            raise fields["results"].mistake('"results" is empty', "List what the tool returns.")
    else:
        outcomes = (_read_outcome(fields),)
    description = fields["description"].text() if "description" in fields else ""
    return ScriptedTool(ToolDefinition(name, description, json.dumps(schema)), outcomes)


def _read_listed_outcome(node: Node) -> ToolOutcome:
    fields = node.mapping(("when", *_OUTCOME_KEYS))
    if sum(key in fields for key in _OUTCOME_KEYS) != 1:
        raise node.mistake('an item of "results" is unclear', 'Give it "result" or "error".')
    return _read_outcome(fields)


def _read_outcome(fields: dict[str, Node]) -> ToolOutcome:
    when = fields["when"].mapping() if "when" in fields else {}
    return ToolOutcome(
        fields["result"].data() if "result" in fields else None,
        fields["error"].text() if "error" in fields else None,
        {name: value.data() for name, value in when.items()},
    )


def tools_schema() -> Schema:
    outcome = {"result": Any, "error": str}
    results = some(mapping(when=MAPPING, **outcome))
    return some(
        mapping("name", name=str, description=str, parameters=MAPPING, results=results, **outcome)
    )


def read_context(node: Node) -> tuple[Passage, ...]:
    return tuple(map(_read_passage, node.items()))


def _read_passage(node: Node) -> Passage:
    if not isinstance(node.value, dict):
        return Passage(text=node.text())
    source = node.mapping(("source", "text")).get("source")
    return Passage(source.text() if source else "", node.required("text").text())


def _context_schema() -> Schema:
    return some(either(str, mapping("text", source=str, text=str)))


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


def _targets_schema() -> Schema:
    return either(some(str), mapping("unchecked", unchecked=some(str)))


def _params_schema() -> Schema:
    return mapping(**{name: either(o.type, NULL) for name, o in options_of(Params).items()})


def _marks(**more: Any) -> Syntax:
    return Syntax(read_marks, lambda: some(either(str, mapping(reason=str, models=Names, **more))))


_Prompt = Annotated[str, Syntax(Node.text, prompt_schema)]
"""In a table's cell it is always text, even in brackets or braces."""
_Repeats = Annotated[int, Meta(ge=1, le=1000)]

CASE_KEYS = (
    CaseKey(
        "id",
        Annotated[str, Syntax(read_id, str)],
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
        Annotated[tuple[ScriptedTool, ...], Syntax(read_tools, tools_schema)],
        "Tools that the model is offered, with scripted results.",
        shapes="request",
    ),
    CaseKey(
        "fixture_files",
        lambda: either(NULL, some(either(str, mapping("file", **{"file": str, "as": str})))),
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
        Annotated[tuple[str, ...], Syntax(Node.texts, _targets_schema)],
        "Reference answers, for a check or metric that compares. The best match counts."
        " `{unchecked: [...]}` keeps them only for the reports, the audit and distill.",
        shapes="score",
        templated=True,
        several=True,
    ),
    CaseKey(
        "context",
        Annotated[tuple[Passage, ...], Syntax(read_context, _context_schema)],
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
        Annotated[tuple[str, ...], Syntax(read_tags, tuple[str, ...])],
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
        Annotated[tuple[Mark, ...], _marks(strict=bool)],
        "A reason, or `{reason, models, strict}`. It excuses failed checks, hard fails included,"
        " but no error.",
        nullable=True,
    ),
    CaseKey(
        "skip",
        Annotated[tuple[Mark, ...], _marks()],
        "Why the case is not run: a reason, or `{reason, models}`.",
        nullable=True,
    ),
)
