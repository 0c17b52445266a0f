"""Reads one mapping of a file, with the file's defaults, as one case with its checks."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from msgspec import structs

from pytest_llmeval.core.case import BUILT_IN_RUBRICS, Case
from pytest_llmeval.core.check import Check, OnTurn, ReplyMeasure
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.core.registry import CaseKey, CaseSource, Registry
from pytest_llmeval.core.request import Message
from pytest_llmeval.core.run import MetricSpec
from pytest_llmeval.core.values import read_value
from pytest_llmeval.loading.budget import TemplateBudget, require_small_enough
from pytest_llmeval.loading.diagnostics import misread_message, misread_phrases, misread_values
from pytest_llmeval.loading.dialogue import (
    INPUT_KEYS,
    TURN_PROMPT_KEYS,
    Dialogue,
    default_id,
    read_dialogue,
)
from pytest_llmeval.loading.documents import Includes, read_documents
from pytest_llmeval.loading.includes import named_file, read_prompt_file
from pytest_llmeval.loading.logs import read_log
from pytest_llmeval.loading.prompt_files import is_raw
from pytest_llmeval.loading.targets import require_a_reader, targets_of
from pytest_llmeval.loading.templates import Variables
from pytest_llmeval.system.serial import short_digest

T = TypeVar("T")

_READ_AS_A_WHOLE = ("messages", "targets", "vars", "output")
"""Fields of `Case` that several keys shape. Each other field is read from the key of its name."""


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
        goals: Sequence[MetricSpec] = (),
    ) -> None:
        self._goals = goals
        self._suite = suite
        self._probes = probes
        self._need_checks = need_checks
        self._registry = registry
        self._includes = includes
        self._budget = budget
        self._mistakes = mistakes
        self._keys = keys = registry.keys
        self._case_fields = {
            n for n in Case.__struct_fields__ if n in keys and not keys[n].of_a_check
        }
        self._case_fields.difference_update(_READ_AS_A_WHOLE)
        self._defaults: dict[str, Node] = {}
        self._place = ""
        self._prompt_files: dict[tuple[str, str], Node] = {}

    def add_defaults(self, node: Node, cases: int) -> None:
        """Merge these defaults over the earlier ones, by the same rules as a case's keys."""
        require_small_enough(node, cases)
        self._place = '"defaults"'
        given = self._known_fields(node.mapping(), self._keys.keys() - {"id"})
        self._note(*misread_values(given))
        self._defaults = self._with_defaults(given)

    def read(self, node: Node) -> Case | None:
        if not isinstance(node.value, dict):
            fix = 'Give it keys, such as "prompt" and "must".'
            self._mistakes.append(node.mistake("a case is not a mapping", fix))
            return None
        mistakes_before = len(self._mistakes)
        name = node.value["id"].value if "id" in node.value else None
        self._place = f'case "{name}"' if isinstance(name, str) else "this case"
        own = self._known_fields(node.value, self._keys)
        self._note(*misread_values(own))
        try:
            is_logged = "messages" in own or "output" in own or "output" in self._defaults
            case = (
                self._logged(node, own) if is_logged else self._case(node, self._with_defaults(own))
            )
            if len(self._mistakes) > mistakes_before:
                return None
            self._require_checks(node, own, case)
        except Mistake as mistake:
            self._note(mistake)
            return None
        return case

    def _logged(self, node: Node, own: dict[str, Node]) -> Case:
        """Read a case whose `messages` or `output` may hold an answer."""
        # A user's own check may be called "output".
        theirs = {k: n for k, n in own.items() if self._keys[k].of_a_check}
        given = {
            k: n
            for k, n in self._defaults.items()
            if k == "output" and not self._keys[k].of_a_check
        }
        given |= {k: n for k, n in own.items() if k not in theirs}
        log = read_log(given, self._registry.checks)
        if "vars" not in own and "vars" not in self._defaults:
            # The braces of a log or a training row are its own.
            is_typed = node.file.endswith((".yaml", ".yml"))
            said = ["messages"] if is_typed else ["messages", "prompt", "turns"]
            has_examples = is_typed and log.unanswered  # They end with the question, as a log may.
            recorded = said if log.evidence or (log.output and not has_examples) else []
            recorded += ["targets"] if log.output_is_target else []
            for key in filter(log.fields.__contains__, recorded):
                for part in log.fields[key].walk():
                    part.verbatim = True
        case = self._case(node, self._with_defaults(log.fields | theirs))
        return structs.replace(
            case,
            output=log.output,
            output_is_target=log.output_is_target,
            unanswered=log.unanswered,
            attachment=log.attachment,
            context=(*case.context, *log.evidence),
        )

    def _known_fields(self, fields: Mapping[str, Node], known: Collection[str]) -> dict[str, Node]:
        for key, field in fields.items():
            if key not in known:
                self._note(field.unknown_key(known))
        return {key: field for key, field in fields.items() if key in known}

    def _with_defaults(self, own: dict[str, Node]) -> dict[str, Node]:
        fields = self._defaults | own
        for key in own.keys() & self._defaults.keys():
            mine, default = own[key], self._defaults[key]
            if self._keys[key].merge == "append":
                inherited = [item.with_value(item.value) for item in default.items()]
                for item in inherited:
                    item.inherited = True
                fields[key] = mine.with_value([*inherited, *mine.items()])
            elif self._keys[key].merge == "update" and not (
                self._keys[key].nullable and mine.is_null
            ):
                fields[key] = mine.with_value(default.mapping() | mine.mapping())
        if not own.keys().isdisjoint(INPUT_KEYS):
            fields = {key: n for key, n in fields.items() if key in own or key not in INPUT_KEYS}
        return {
            key: field
            for key, field in fields.items()
            if not (self._keys[key].nullable and field.is_null)
        }

    def _case(self, node: Node, fields: dict[str, Node]) -> Case:
        for rewrite in self._registry.case_rewriters:
            fields = rewrite(fields)
        given: dict[str, Node] = (
            self._attempt(fields["vars"].mapping, {}) if "vars" in fields else {}
        )
        variables = Variables(given, self._budget)
        reader = CheckReader(self._registry, self._includes, variables, self._note)
        values: dict[str, Any] = {}
        source = reader.source(fields)
        for name in filter(self._case_fields.__contains__, fields):
            try:
                values[name] = _read_key(self._keys[name], fields[name], variables, source)
            except Mistake as mistake:
                self._note(mistake)
        values.setdefault("min_passes", values.get("repeat", 1))
        reader.category = values.get("category")
        unread: tuple[list[Check], tuple[str, ...]] = ([], ())
        checks, targets = self._attempt(lambda: reader.read(fields), unread)
        default_system = self._defaults.get("system")
        user = fields.get("user") if "user" in self._case_fields else None
        dialogue = self._attempt(
            lambda: read_dialogue(node, fields, default_system, simulated=bool(user)), Dialogue([])
        )
        if "id" not in values:
            values["id"] = default_id(
                dialogue, fields.get("vars"), user if "user" in values else None
            )
        files: dict[str, str] = {}
        return Case(
            suite=self._suite,
            file=node.file,
            line=node.line,
            messages=tuple(
                Message(role, self._said(n, variables, files)) for role, n in dialogue.opening
            ),
            follow_ups=tuple(
                self._said(prompt, variables, files) for prompt in dialogue.follow_ups
            ),
            checks=tuple(checks),
            checks_digest=reader.digest,
            probes=self._probes,
            targets=targets,
            vars=variables.values,
            file_hashes=tuple(files.items()),
            **values,
        )

    def _said(self, content: Node, variables: Variables, files: dict[str, str]) -> str:
        """Fill in a message. If it is kept in a file, that is added to `files`."""

        def render() -> str:
            if name := named_file(content):
                prompt = self._prompt_file(name, content.key)
                files[prompt.file] = short_digest(prompt.value)
                if is_raw(content):
                    return prompt.text()
                self._note(*misread_message(prompt, variables.names, from_file=True))
                return prompt.with_value(variables.render_file(prompt)).text()
            content.text()
            self._note(*misread_message(content, variables.names))
            return content.with_value(variables.render(content)).text()

        return self._attempt(render, "")

    def _prompt_file(self, name: Node, key: str) -> Node:
        if (known := (name.file, name.text())) not in self._prompt_files:
            path = self._includes.path(name)
            self._prompt_files[known] = read_prompt_file(path, self._includes.display(path), key)
        return self._prompt_files[known]

    def _attempt(self, read: Callable[[], T], fallback: T) -> T:
        try:
            return read()
        except Mistake as mistake:
            self._note(mistake)
            return fallback

    def _require_checks(self, node: Node, own: Mapping[str, Node], case: Case) -> None:
        for key in own:
            if (
                owner := self._keys[key].of_a_check or key
            ) not in own and owner not in self._defaults:
                raise own[key].mistake(f'"{key}" has no "{owner}" to apply to', "Add or remove it.")
        if not self._need_checks:
            return
        self._require_targets_read(own, case)
        if not case.checks and not self._goals:
            fix = f"Add one of: {', '.join(self._registry.checks)}."
            raise node.mistake("nothing to check", fix)

    def _require_targets_read(self, own: Mapping[str, Node], case: Case) -> None:
        fields = {**self._defaults, **own}
        if "targets" in fields and (case.checks or self._goals):
            require_a_reader(fields["targets"], case.checks, self._goals, self._registry)
        for number, turn in enumerate(fields["turns"].items() if "turns" in fields else (), 1):
            if isinstance(turn.value, dict) and "targets" in turn.value:
                checks = [c for c in case.checks if isinstance(c, OnTurn) and c.turn == number]
                require_a_reader(turn.value["targets"], checks, (), self._registry)

    def _note(self, *mistakes: Mistake) -> None:
        self._mistakes += (mistake.within(self._place) for mistake in mistakes)


def _read_key(key: CaseKey, node: Node, variables: Variables, source: CaseSource) -> Any:
    node = node.map_text(variables.render) if key.templated else node
    return key.read(node, source) if key.read else read_value(node, key.kind)


class CheckReader:
    """Notes every mistake instead of stopping at one."""

    def __init__(
        self,
        registry: Registry,
        includes: Includes,
        variables: Variables,
        note: Callable[[Mistake], None],
    ) -> None:
        self.category: str | None = None
        self._registry = registry
        self._includes = includes
        self._variables = variables
        self._note = note
        self._definition: list[Any] = []
        self._dimensions_named: list[Node] = []

    @property
    def digest(self) -> str:
        """Of all that has been read, the files that it names included."""
        return short_digest(self._definition)

    def read(self, fields: Mapping[str, Node]) -> tuple[list[Check], tuple[str, ...]]:
        """The checks and the targets."""
        checks, targets = self._read(fields)
        dimensions = _dimensions(checks)
        if "turns" in fields:
            checks = self._with_turns(fields, checks)
        for name in self._dimensions_named if dimensions else ():
            name.choice(dimensions)
        return checks, targets

    def source(self, fields: Mapping[str, Node], targets: tuple[str, ...] = ()) -> CaseSource:
        files = (self._include, self._includes.path)
        return CaseSource(fields, targets, self.category, self._registry, *files)

    def _with_turns(self, fields: Mapping[str, Node], checks: list[Check]) -> list[Check]:
        tools = {key: node for key, node in fields.items() if key == "tools"}
        known = {*TURN_PROMPT_KEYS, "targets"}
        known |= {name for name, key in self._registry.keys.items() if key.of_a_check}
        on_turns: list[Check] = []
        for number, turn in enumerate(fields["turns"].items(), 1):
            given = turn.mapping(known) if isinstance(turn.value, dict) else {}
            own, own_targets = self._read(
                tools | {k: n for k, n in given.items() if k not in TURN_PROMPT_KEYS}
            )
            if _dimensions(own):
                raise turn.mistake("a turn has a rubric with tracks", "Give it to the whole case.")
            on_turns += (OnTurn(check, number, own_targets) for check in own)
        return [*on_turns, *checks]

    def _read(self, fields: Mapping[str, Node]) -> tuple[list[Check], tuple[str, ...]]:
        keys = self._registry.keys
        scoring = {
            name: n.map_text(self._variables.render)
            if self._variables and keys[name].templated
            else n
            for name, n in fields.items()
            if keys[name].shapes == "score"
        }
        if "targets" in scoring:
            scoring["targets"] = targets_of(scoring["targets"])
        self._definition.append({name: node.as_typed() for name, node in scoring.items()})
        targets = scoring["targets"].texts() if "targets" in scoring else ()
        source = self.source({**fields, **scoring}, targets)
        checks: list[Check] = []
        for name in filter(scoring.__contains__, self._registry.checks):
            key, node = keys[name], scoring[name]
            assert key.read is not None
            # Item by item, so that one bad matcher does not hide the next.
            parts = [node.with_value([n]) for n in node.items()] if key.merge == "append" else []
            for part in parts or [node]:
                try:
                    checks += (own := list(key.read(part, source)))
                except Mistake as mistake:
                    self._note(mistake)
                else:
                    self._note_dimension(part, own)
                    self._note_misread_phrases(key, part, own)
        return checks, targets

    def _note_misread_phrases(self, key: CaseKey, node: Node, checks: Sequence[Check]) -> None:
        offences = [check.subject for check in checks if check.hard]
        forbids = key.forbids == "phrases"
        if forbids or key.name in ("must", "files"):
            for mistake in misread_phrases(node, self._variables.names, offences, forbids=forbids):
                self._note(mistake)

    def _note_dimension(self, node: Node, checks: Sequence[Check]) -> None:
        if any(check.dimension for check in checks):
            given = (item.value for item in node.items() if isinstance(item.value, dict))
            self._dimensions_named += (item["dimension"] for item in given if "dimension" in item)

    def _include(self, name: Node) -> Node:
        is_built_in = name.text() in BUILT_IN_RUBRICS
        document, digest = _built_in(name.text()) if is_built_in else self._includes.document(name)
        self._definition.append(digest)
        return document


@cache
def _built_in(name: str) -> tuple[Node, str]:
    [document] = read_documents(BUILT_IN_RUBRICS[name], name, [])
    return document, short_digest(document.as_typed())


def _dimensions(checks: Sequence[Check]) -> Collection[str]:
    """List the dimensions of a rubric with tracks, if there is one."""
    return [name for check in checks for name in getattr(check, "dimensions", ())]
