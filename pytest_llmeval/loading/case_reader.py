"""One mapping of a file, with the file's defaults, to one case."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

from pytest_llmeval.case import Case, Check
from pytest_llmeval.exchange import Message, Params, Role
from pytest_llmeval.loading.fields import read_excuses, read_id, read_params, read_tags, read_turns
from pytest_llmeval.loading.includes import Includes
from pytest_llmeval.loading.templates import Variables
from pytest_llmeval.node import Mistake, Node
from pytest_llmeval.registry import CASE_KEYS, CheckSource, Registry
from pytest_llmeval.serial import short_digest

T = TypeVar("T")

_MERGED_BY_KEY = ("vars", "params")
_NULL_MEANS_UNSET = frozenset({"system", "category", "difficulty", "min_score", "xfail", "skip"})
_SCORING_KEYS = ("targets", "min_score", "allow_empty", "repeat", "min_passes")
_MOST_REPEATS = 1000


class CaseReader:
    """Reads the cases of one document, and notes every mistake instead of stopping at one."""

    def __init__(
        self,
        suite: str,
        registry: Registry,
        includes: Includes,
        mistakes: list[Mistake],
        warnings: list[Mistake],
    ) -> None:
        self._suite = suite
        self._registry = registry
        self._includes = includes
        self._mistakes = mistakes
        self._warnings = warnings
        self._companions = {
            companion: key for key, kind in registry.checks.items() for companion in kind.companions
        }
        self._known = {*CASE_KEYS, *registry.checks, *self._companions}
        self._cumulative = {"tags", *(key for key, k in registry.checks.items() if k.cumulative)}
        self._defaults: dict[str, Node] = {}
        self._place = ""

    def set_defaults(self, node: Node) -> None:
        self._place = '"defaults"'
        self._defaults = self._known_fields(node.mapping(), self._known - {"id"})

    def read(self, node: Node) -> Case | None:
        if not isinstance(node.value, dict):
            fix = 'Give it keys, such as "prompt" and "must".'
            self._mistakes.append(node.mistake("a case is not a mapping", fix))
            return None
        mistakes_before = len(self._mistakes)
        name = node.value["id"].value if "id" in node.value else None
        self._place = f'case "{name}"' if isinstance(name, str) else "this case"
        own = self._known_fields(node.value, self._known)
        try:
            case = self._case(node, self._with_defaults(own))
            if len(self._mistakes) > mistakes_before:
                return None
            self._require_checks(node, own, case)
        except Mistake as mistake:
            self._note(mistake)
            return None
        return case

    def _known_fields(self, fields: Mapping[str, Node], known: set[str]) -> dict[str, Node]:
        for key, field in fields.items():
            if key not in known:
                self._note(field.unknown_key(known))
        return {key: field for key, field in fields.items() if key in known}

    def _with_defaults(self, own: dict[str, Node]) -> dict[str, Node]:
        fields = self._defaults | own
        for key in own.keys() & self._defaults.keys():
            mine, default = own[key], self._defaults[key]
            if key in self._cumulative:
                fields[key] = mine.with_value([*default.items(), *mine.items()])
            elif key in _MERGED_BY_KEY:
                fields[key] = mine.with_value(default.mapping() | mine.mapping())
        for given, replaced in (("prompt", "messages"), ("messages", "prompt")):
            if given in own and replaced not in own:
                fields.pop(replaced, None)
        return {
            key: field
            for key, field in fields.items()
            if not (key in _NULL_MEANS_UNSET and field.is_null)
        }

    def _case(self, node: Node, fields: dict[str, Node]) -> Case:
        def field(key: str, read: Callable[[Node], T], default: T) -> T:
            if key in fields:
                try:
                    return read(fields[key])
                except Mistake as mistake:
                    self._note(mistake)
            return default

        variables = Variables(fields["vars"].mapping() if "vars" in fields else {})
        scoring = {
            key: n for key, n in fields.items() if key not in CASE_KEYS or key in _SCORING_KEYS
        }
        if variables:
            for key in scoring.keys() - self._companions.keys():
                fields[key] = scoring[key] = scoring[key].map_text(variables.render)
        targets: tuple[str, ...] = field("targets", Node.texts, ())
        category = field("category", Node.text, None)
        repeat = field("repeat", lambda n: n.integer(1, _MOST_REPEATS), 1)
        definition = {key: n.as_typed() for key, n in scoring.items()}

        def include(name: Node) -> Node:
            document, definition[f"file {name.value}"] = self._includes.document(name)
            return document

        checks = self._checks(CheckSource(fields, targets, category, self._registry, include))
        return Case(
            suite=self._suite,
            id=field("id", read_id, "") or _default_id(fields),
            file=node.file,
            line=node.line,
            messages=self._messages(node, fields, variables),
            params=field("params", read_params, Params()),
            checks=checks,
            checks_digest=short_digest(definition),
            targets=targets,
            min_score=field("min_score", lambda n: n.number(0, 1), None),
            allow_empty=field("allow_empty", Node.flag, False),
            repeat=repeat,
            min_passes=field("min_passes", lambda n: n.integer(1, repeat), repeat),
            tags=field("tags", read_tags, ()),
            category=category,
            difficulty=field("difficulty", Node.text, None),
            metadata=field("metadata", lambda n: {k: v.data() for k, v in n.mapping().items()}, {}),
            xfail=field("xfail", read_excuses, ()),
            skip=field("skip", read_excuses, ()),
        )

    def _messages(
        self, node: Node, fields: Mapping[str, Node], variables: Variables
    ) -> tuple[Message, ...]:
        messages = []
        try:
            for role, content in self._turns(node, fields):
                content.text()
                text = content.with_value(variables.render(content)).text()
                messages.append(Message(role, text))
                self._warnings += (m.within(self._place) for m in variables.unfilled(content))
        except Mistake as mistake:
            self._note(mistake)
        return tuple(messages)

    def _turns(self, node: Node, fields: Mapping[str, Node]) -> list[tuple[Role, Node]]:
        if "prompt" in fields and "messages" in fields:
            raise node.mistake('both "prompt" and "messages"', "Keep one.")
        if "prompt" not in fields and "messages" not in fields:
            raise node.mistake('no "prompt" or "messages"', "Add one.")
        turns: list[tuple[Role, Node]] = (
            read_turns(fields["messages"]) if "messages" in fields else [("user", fields["prompt"])]
        )
        system = fields.get("system")
        if system is None or system.value == "":
            return turns
        if turns[0][0] != "system":
            return [("system", system), *turns]
        if system is not self._defaults.get("system"):
            raise system.mistake('both "system" and a system message', "Keep one.")
        return turns

    def _checks(self, source: CheckSource) -> tuple[Check, ...]:
        checks: list[Check] = []
        for key, kind in self._registry.checks.items():
            if (node := source.fields.get(key)) is None:
                continue
            # Item by item, so that one bad matcher does not hide the next.
            parts = (
                [node.with_value([item]) for item in node.items()] if kind.cumulative else [node]
            )
            for part in parts:
                try:
                    checks += kind.read(part, source)
                except Mistake as mistake:
                    self._note(mistake)
        return tuple(checks)

    def _require_checks(self, node: Node, own: Mapping[str, Node], case: Case) -> None:
        for key, owner in self._companions.items():
            if key in own and owner not in own and owner not in self._defaults:
                raise own[key].mistake(f'"{key}" has no "{owner}" to apply to', "Add or remove it.")
        if not case.checks:
            fix = f"Add one of: {', '.join(self._registry.checks)}."
            raise node.mistake("nothing to check", fix)

    def _note(self, mistake: Mistake) -> None:
        self._mistakes.append(mistake.within(self._place))


def _default_id(fields: Mapping[str, Node]) -> str:
    """Made without the system prompt, so that a new one is compared with the old."""
    turns = [
        turn
        for turn in (fields["messages"].as_typed() if "messages" in fields else [])
        if not (isinstance(turn, dict) and turn.get("role") == "system")
    ]
    prompt, variables = (
        fields[key].as_typed() if key in fields else None for key in ("prompt", "vars")
    )
    return short_digest(prompt, turns, variables)
