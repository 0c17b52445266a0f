"""One mapping of a file, with the file's defaults, to one case."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

from pytest_llmeval.core.case import Case, Check, ReplyMeasure
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.registry import CASE_KEYS, Registry
from pytest_llmeval.core.request import GivenFile, Message, Params
from pytest_llmeval.loading.budget import TemplateBudget, require_modest
from pytest_llmeval.loading.check_reader import CheckReader
from pytest_llmeval.loading.diagnostics import swallowed_checks
from pytest_llmeval.loading.dialogue import (
    INPUT_KEYS,
    Dialogue,
    default_id,
    read_dialogue,
    with_last_turn_as_target,
)
from pytest_llmeval.loading.fields import (
    NULL_MEANS_UNSET,
    read_id,
    read_marks,
    read_params,
    read_tags,
)
from pytest_llmeval.loading.includes import Includes, read_fixture_files
from pytest_llmeval.loading.templates import Variables
from pytest_llmeval.loading.tools import read_tools

T = TypeVar("T")

_MERGED_BY_KEY = ("vars", "params")
_NO_PARAMS = Params()
_MOST_REPEATS = 1000


def known_keys(registry: Registry) -> set[str]:
    return {*CASE_KEYS, *registry.checks, *registry.companions}


class CaseReader:
    """Reads the cases of one document, and notes every mistake instead of stopping at one."""

    def __init__(
        self,
        suite: str,
        probes: dict[str, ReplyMeasure],
        need_checks: bool,
        registry: Registry,
        includes: Includes,
        budget: TemplateBudget,
        mistakes: list[Mistake],
        warnings: list[Mistake],
    ) -> None:
        self._suite = suite
        self._probes = probes
        self._need_checks = need_checks
        self._registry = registry
        self._includes = includes
        self._budget = budget
        self._mistakes = mistakes
        self._warnings = warnings
        self._known = known_keys(registry)
        self._cumulative = {key for key, kind in registry.checks.items() if kind.cumulative}
        self._cumulative |= {"tags", "fixture_files"}
        self._defaults: dict[str, Node] = {}
        self._place = ""

    def add_defaults(self, node: Node, cases: int) -> None:
        """They stand to the earlier defaults as a case stands to them."""
        require_modest(node, cases)
        self._place = '"defaults"'
        given = self._known_fields(node.mapping(), self._known - {"id"})
        self._defaults = self._with_defaults(given)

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
            fields = with_last_turn_as_target(own)
            if fields is not own and "vars" not in own and "vars" not in self._defaults:
                for part in own["messages"].walk():  # A training row's braces are its own.
                    part.verbatim = True
            case = self._case(node, self._with_defaults(fields))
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
        if not own.keys().isdisjoint(INPUT_KEYS):
            fields = {key: n for key, n in fields.items() if key in own or key not in INPUT_KEYS}
        return {
            key: field
            for key, field in fields.items()
            if not (key in NULL_MEANS_UNSET and field.is_null)
        }

    def _case(self, node: Node, fields: dict[str, Node]) -> Case:
        def field(key: str, read: Callable[[Node], T], default: T) -> T:
            return self._attempt(lambda: read(fields[key]), default) if key in fields else default

        variables = Variables(field("vars", self._read_vars, {}), self._budget)
        category = field("category", Node.text, None)
        repeat = field("repeat", lambda n: n.integer(1, _MOST_REPEATS), 1)
        reader = CheckReader(self._registry, self._includes, variables, category, self._note)
        unread: tuple[list[Check], tuple[str, ...]] = ([], ())
        checks, targets = self._attempt(lambda: reader.read(fields), unread)
        doubts = (*reader.doubts, *swallowed_checks(fields))
        self._warnings += (doubt.within(self._place) for doubt in doubts)
        default_system = self._defaults.get("system")
        dialogue = self._attempt(lambda: read_dialogue(node, fields, default_system), Dialogue([]))
        return Case(
            suite=self._suite,
            id=field("id", read_id, "") or default_id(dialogue, fields.get("vars")),
            file=node.file,
            line=node.line,
            messages=tuple(Message(role, self._said(n, variables)) for role, n in dialogue.opening),
            follow_ups=tuple(self._said(prompt, variables) for prompt in dialogue.follow_ups),
            tools=field("tools", read_tools, ()),
            fixture_files=field("fixture_files", lambda n: self._files(n, variables), ()),
            max_turns=field("max_turns", lambda n: n.integer(1 + len(dialogue.follow_ups)), None),
            timeout_ms=field("timeout_ms", lambda n: n.number(1, 1e9), None),
            params=field("params", read_params, _NO_PARAMS),
            checks=tuple(checks),
            checks_digest=reader.digest,
            probes=self._probes,
            targets=targets,
            min_score=field("min_score", lambda n: n.number(0, 1), None),
            allow_empty=field("allow_empty", Node.flag, False),
            repeat=repeat,
            min_passes=field("min_passes", lambda n: n.integer(1, repeat), repeat),
            tags=field("tags", read_tags, ()),
            category=category,
            difficulty=field("difficulty", Node.text, None),
            metadata=field("metadata", lambda n: {k: v.data() for k, v in n.mapping().items()}, {}),
            xfail=field("xfail", read_marks, ()),
            skip=field("skip", read_marks, ()),
        )

    def _files(self, node: Node, variables: Variables) -> tuple[GivenFile, ...]:
        return read_fixture_files(node.map_text(variables.render), self._includes)

    def _read_vars(self, node: Node) -> dict[str, Node]:
        for name, value in node.mapping().items():
            if value.bare and value.value == "":  # As from {city: Paris, France}.
                fix = 'Put quotes around text that holds a comma, or write "" for none.'
                doubt = value.mistake(f'the variable "{name}" has no value', fix)
                self._warnings.append(doubt.within(self._place))
        return node.mapping()

    def _said(self, content: Node, variables: Variables) -> str:
        def render() -> str:
            content.text()
            self._warnings += (doubt.within(self._place) for doubt in variables.unfilled(content))
            return content.with_value(variables.render(content)).text()

        return self._attempt(render, "")

    def _attempt(self, read: Callable[[], T], fallback: T) -> T:
        try:
            return read()
        except Mistake as mistake:
            self._note(mistake)
            return fallback

    def _require_checks(self, node: Node, own: Mapping[str, Node], case: Case) -> None:
        for key, owner in self._registry.companions.items():
            if key in own and owner not in own and owner not in self._defaults:
                raise own[key].mistake(f'"{key}" has no "{owner}" to apply to', "Add or remove it.")
        if not case.checks and self._need_checks:
            fix = f"Add one of: {', '.join(self._registry.checks)}."
            raise node.mistake("nothing to check", fix)

    def _note(self, mistake: Mistake) -> None:
        self._mistakes.append(mistake.within(self._place))
