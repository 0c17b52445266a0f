"""Reads one mapping of a file, with its suite's defaults, as one case."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, cast, get_args

from msgspec import Struct, structs

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.node import Mistake, Node, noting
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.core.request import Message, Role
from pytest_llmeval.core.values import read_value
from pytest_llmeval.loading.case_keys import INPUT_KEYS
from pytest_llmeval.loading.check_reader import CheckReader, require_read_targets
from pytest_llmeval.loading.diagnostics import misread_message, misread_values
from pytest_llmeval.loading.includes import Includes, named_file
from pytest_llmeval.loading.limits import TemplateBudget, cap_shared_values
from pytest_llmeval.loading.logs import read_log
from pytest_llmeval.loading.templates import Variables
from pytest_llmeval.suite_metrics.reading import DeclaredMetrics
from pytest_llmeval.system.serial import short_digest

Fields = dict[str, Node]
_Opening = list[tuple[Role, Node]]
"""The messages before the first answer."""

_READ_AS_A_WHOLE = ("messages", "targets", "vars", "output")
"""Fields of `Case` that several keys shape. Each other field is read from the key of its name."""


class Suite(Struct, frozen=True):
    """What a suite hands down to its cases, also to those that it takes from other files."""

    name: str = ""
    metrics: DeclaredMetrics = DeclaredMetrics()
    defaults: tuple[Node, ...] = ()
    """Each is merged over those before it."""
    files: tuple[Path, ...] = ()
    """The suite's own file, and those through which `cases_from` has led here."""


class CaseReader:
    """Reads the cases of one file, and notes every mistake instead of stopping at one."""

    def __init__(
        self, path: Path, project: Project, registry: Registry, *, need_checks: bool = True
    ) -> None:
        self.mistakes: list[Mistake] = []
        self.includes = Includes(path, project, registry.keys, self.mistakes)
        self.budget = TemplateBudget()
        self._registry = registry
        self._keys = registry.keys
        self._need_checks = need_checks
        # A user's check may take any name. That key is then a check, and nothing else.
        self._built_in = {name for name, key in registry.keys.items() if not key.of_a_check}

    def read(self, rows: Sequence[Node], suite: Suite) -> list[Case]:
        defaults: Fields = {}
        for node in suite.defaults:
            cap_shared_values(node, len(rows))
            found: list[Mistake] = []
            given = _known_fields(node, self._keys.keys() - {"id"}, found)
            self.mistakes += (mistake.within('"defaults"') for mistake in found)
            defaults = self._merged(defaults, given)
        cases = [self._read_row(row, suite, defaults) for row in rows]
        return [case for case in cases if case]

    def _read_row(self, row: Node, suite: Suite, defaults: Fields) -> Case | None:
        if not isinstance(row.value, dict):
            fix = 'Give it keys, such as "prompt" and "must".'
            self.mistakes.append(row.mistake("a case is not a mapping", fix))
            return None
        found: list[Mistake] = []
        before = len(self.mistakes)  # A file that the case names adds its mistakes there.
        with noting(found):
            own = _known_fields(row, self._keys, found)
            case = self._case_or_log(row, own, defaults, suite, found)
            if not found and len(self.mistakes) == before:
                self._require_checks(row, own, defaults, case, suite)
                return case
        name = row.value["id"].value if "id" in row.value else None
        place = f'case "{name}"' if isinstance(name, str) else "this case"
        self.mistakes += (mistake.within(place) for mistake in found)
        return None

    def _without_checks(self, fields: Mapping[str, Node]) -> Fields:
        return {key: node for key, node in fields.items() if key in self._built_in}

    def _merged(self, defaults: Fields, own: Fields) -> Fields:
        fields = defaults | own
        for name in own.keys() & defaults.keys():
            key, mine = self._keys[name], own[name]
            if key.merge == "append":
                inherited = [item.with_value(item.value) for item in defaults[name].items()]
                for item in inherited:
                    item.inherited = True
                fields[name] = mine.with_value([*inherited, *mine.items()])
            elif key.merge == "update" and not (key.nullable and mine.is_null):
                fields[name] = mine.with_value(defaults[name].mapping() | mine.mapping())
        inputs = self._built_in.intersection(INPUT_KEYS)
        replaced = inputs.difference(own) if inputs.intersection(own) else ()
        return {
            name: node
            for name, node in fields.items()
            if name not in replaced and not (self._keys[name].nullable and node.is_null)
        }

    def _case_or_log(
        self, row: Node, own: Fields, defaults: Fields, suite: Suite, found: list[Mistake]
    ) -> Case:
        """Read a case. Its `messages` or `output` may hold an answer, which is taken out first."""
        given = self._without_checks(own)
        if "output" in self._built_in and "output" in defaults:
            given.setdefault("output", defaults["output"])
        if "messages" not in given and "output" not in given:
            return self._case(row, self._merged(defaults, own), defaults, suite, found)
        has_vars = "vars" in given or "vars" in defaults
        log = read_log(given, self._registry.checks, has_vars=has_vars)
        checks = {key: node for key, node in own.items() if key not in self._built_in}
        fields = self._merged(defaults, self._without_checks(log.fields) | checks)
        case = self._case(row, fields, defaults, suite, found)
        return structs.replace(
            case,
            output=log.output,
            output_is_target=log.output_is_target,
            unanswered=log.unanswered,
            attachment=log.attachment,
            context=(*case.context, *log.evidence),
        )

    def _case(
        self, row: Node, fields: Fields, defaults: Fields, suite: Suite, found: list[Mistake]
    ) -> Case:
        for rewrite in self._registry.case_rewriters:
            fields = rewrite(fields)
        given = self._without_checks(fields)
        variables = Variables({})
        if "vars" in given:
            with noting(found):
                variables = Variables(given["vars"].mapping(), self.budget)
        checks = CheckReader(self._registry, self.includes, variables, found)

        values: dict[str, Any] = {}
        source = checks.source(fields)
        for name, node in given.items():
            if name in Case.__struct_fields__ and name not in _READ_AS_A_WHOLE:
                with noting(found):
                    key = self._keys[name]
                    node = node.map_text(variables.render) if key.templated else node
                    values[name] = (
                        key.read(node, source) if key.read else read_value(node, key.kind)
                    )
        values.setdefault("min_passes", values.get("repeat", 1))
        with noting(found):
            values["checks"], values["targets"] = checks.read(fields, values.get("category"))

        opening, follow_ups = _Opening(), list[Node]()
        with noting(found):
            opening, follow_ups = _read_dialogue(row, given, defaults.get("system"))
        if "id" not in values:
            user = given["user"] if "user" in values else None
            values["id"] = _default_id(opening, follow_ups, given.get("vars"), user)
        hashes: dict[str, str] = {}

        def said(content: Node) -> str:
            with noting(found):
                return self._text(content, variables, hashes, found)
            return ""

        return Case(
            suite=suite.name,
            file=row.file,
            line=row.line,
            messages=tuple(Message(role, said(content)) for role, content in opening),
            follow_ups=tuple(map(said, follow_ups)),
            checks_digest=checks.digest,
            probes=suite.metrics.probes,
            vars=variables.values,
            file_hashes=tuple(hashes.items()),
            **values,
        )

    def _text(
        self, content: Node, variables: Variables, hashes: dict[str, str], found: list[Mistake]
    ) -> str:
        """Fill in a message. If it is kept in a file, that file's hash is added to `hashes`."""
        name = named_file(content)
        if name is None:
            content.text()
            found += misread_message(content, variables.values)
            return content.with_value(variables.render(content)).text()
        prompt, digest = self.includes.prompt(name, content.key)
        hashes[prompt.file] = digest
        if "raw" in content.fields and content.fields["raw"].flag():
            return prompt.text()
        found += misread_message(prompt, variables.values, from_file=True)
        return prompt.with_value(variables.render_file(prompt)).text()

    def _require_checks(
        self, row: Node, own: Fields, defaults: Fields, case: Case, suite: Suite
    ) -> None:
        for name, node in own.items():
            check = self._keys[name].of_a_check
            if check and check not in own and check not in defaults:
                raise node.mistake(f'"{name}" has no "{check}" to apply to', "Add or remove it.")
        if not self._need_checks:
            return
        goals = suite.metrics.goals
        require_read_targets(self._without_checks(defaults | own), case, goals, self._registry)
        if not case.checks and not goals:
            fix = f"Add one of: {', '.join(self._registry.checks)}."
            raise row.mistake("nothing to check", fix)


def _known_fields(node: Node, known: Collection[str], found: list[Mistake]) -> Fields:
    fields = {key: field for key, field in node.mapping().items() if key in known}
    found += node.unknown_keys(known)
    found += misread_values(fields)
    return fields


def _read_dialogue(
    row: Node, fields: Fields, default_system: Node | None
) -> tuple[_Opening, list[Node]]:
    """Read the opening messages, and what the user says after each answer."""
    given = [key for key in INPUT_KEYS if key in fields]
    opening, follow_ups = _Opening(), list[Node]()
    if len(given) > 1:
        raise row.mistake(f'both "{given[0]}" and "{given[1]}"', "Keep one.")
    if "prompt" in fields:
        opening = [("user", fields["prompt"])]
    elif "messages" in fields:
        opening = _read_messages(fields["messages"])
    elif "turns" in fields:
        first, *follow_ups = _read_turns(fields["turns"])
        opening = [("user", first)]
    elif "user" not in fields:  # A simulated user can open by itself.
        fix = 'Leave such rows out with "where".' if row.verbatim else "Add one."
        raise row.mistake('no "prompt" or "messages"', fix)
    system = fields.get("system")
    if system is None or system.value == "":
        return opening, follow_ups
    if not opening or opening[0][0] != "system":
        return [("system", system), *opening], follow_ups
    if system is not default_system:
        raise system.mistake('both "system" and a system message', "Keep one.")
    return opening, follow_ups


def _read_messages(node: Node) -> _Opening:
    messages = []
    for item in node.items():
        item.mapping(("role", "content"))
        role = cast(Role, item.required("role").choice(get_args(Role)))
        messages.append((role, item.required("content")))
    if not messages or messages[-1][0] != "user":
        fix = 'End with the turn that the model is to answer, and put references in "targets".'
        raise node.mistake('"messages" does not end with a user turn', fix)
    return messages


def _read_turns(node: Node) -> list[Node]:
    if not node.items():
        raise node.mistake('"turns" is empty', "List what the user says.")
    for turn in node.items():
        if isinstance(turn.value, dict) and "prompt" not in turn.value:
            raise turn.mistake('a turn needs exactly one "prompt"', "Give it what the user says.")
    return [turn.option("prompt") for turn in node.items()]


def _default_id(
    opening: _Opening, follow_ups: list[Node], variables: Node | None, user: Node | None
) -> str:
    """Hash the input, without the system prompt, so that a new one is compared with the old."""
    said = [(role, node.as_typed()) for role, node in opening if role != "system"]
    later = [node.as_typed() for node in follow_ups]
    if user:
        later.append(user.option("goal").as_typed())
    return short_digest(said, later, variables.as_typed() if variables else None)
