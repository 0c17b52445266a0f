"""One test under one prompt, as cases."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.tools.importing.assertions import Reader
from pytest_llmeval.tools.importing.grading import Grading
from pytest_llmeval.tools.importing.listing import combinations, label, scope_of, variables
from pytest_llmeval.tools.importing.log import ImportLog, noting, unknown_keys
from pytest_llmeval.tools.importing.prompts import Prompt, said
from pytest_llmeval.tools.importing.providers import Providers
from pytest_llmeval.tools.importing.sources import Sources, names_a_file
from pytest_llmeval.tools.importing.templates import without_templates
from pytest_llmeval.tools.importing.values import present, slug, value_of

_KEYS = ("description", "vars", "assert", "threshold", "options", "metadata", "prompts")
_KEYS_LOST = ("provider", "providers", "providerOutput", "assertScoringFunction")
_OPTIONS = ("prefix", "suffix", "provider", "disableVarExpansion", "disableDefaultAsserts")
_IDLE_OPTIONS = ("runSerially", "disableConversationVar", "rubricPrompt")


class Draft(Struct):
    """A case before it has an id of its own."""

    name: str
    keys: dict[str, Any]
    losses: list[Mistake]
    node: Node


class Test:
    """One test. Its `layers` are `defaultTest`, a scenario's config if any, and the test itself."""

    def __init__(self, layers: Sequence[Node], sources: Sources) -> None:
        self.node = layers[-1]
        self.losses: list[Mistake] = []
        self.fields: dict[str, Node] = {}
        self.options: dict[str, Node] = {}
        self.metadata: dict[str, Any] = {}
        self.vars: dict[str, Node] = {}
        self.assertions: list[Node] = []
        self.names: list[str] = []
        for place, layer in enumerate(layers):
            with noting(self.losses):
                self._add(layer, sources, is_default=not place)

    def _add(self, layer: Node, sources: Sources, *, is_default: bool) -> None:
        self.losses += unknown_keys(layer, (*_KEYS, *_KEYS_LOST))
        fields = present(layer)
        options = present(fields["options"]) if "options" in fields else {}
        self.losses += (n.mistake(f'a test\'s "{k}"') for k, n in fields.items() if k in _KEYS_LOST)
        others = options.keys() - {*_OPTIONS, *_IDLE_OPTIONS}
        self.losses += (options[key].mistake(f'the option "{key}"') for key in sorted(others))
        self.fields |= fields
        self.options |= options
        if "disableDefaultAsserts" in options and options["disableDefaultAsserts"].flag():
            self.assertions = []
        for item in fields["assert"].items() if "assert" in fields else ():
            with noting(self.losses):
                self.assertions += sources.included(item).items() if names_a_file(item) else [item]
        if "metadata" in fields:
            self.metadata |= {key: value_of(n) for key, n in fields["metadata"].mapping().items()}
        own = variables(fields["vars"], sources) if "vars" in fields else {}
        self.vars |= own
        if "assert" in own:
            self.losses.append(own["assert"].mistake('"assert" is under "vars"', "Indent it less."))
        if not is_default:
            # A list gives each of its cases a name later.
            texts = [label(node) for node in [*own.values()][:1] if isinstance(node.value, str)]
            self.names += [label(fields["description"])] if "description" in fields else texts

    def is_for(self, prompt: Prompt) -> bool:
        if "prompts" not in self.fields:
            return True
        return any(
            fnmatchcase(name, str(wanted.value)) or name.startswith(f"{wanted.value}:")
            for wanted in self.fields["prompts"].items()
            for name in prompt.labels
        )

    def option(self, key: str) -> str:
        return label(self.options[key]) if key in self.options else ""


class Drafter(Struct, frozen=True):
    sources: Sources
    log: ImportLog
    providers: Providers

    def drafts(self, test: Test, prompt: Prompt) -> Iterator[Draft]:
        losses = [*prompt.losses, *test.losses]
        rows: list[tuple[dict[str, Node], list[str]]] = [({}, [])]
        with noting(losses):
            expand = test.option("disableVarExpansion").lower() != "true"
            rows = combinations(test.vars, self.sources, expand=expand)
        for given, differences in rows:
            parts = [slug(" ".join(test.names)), *(slug(text, 24) for text in differences)]
            keys = self._keys(test, prompt, given, own := list(losses))
            yield Draft("-".join(filter(None, parts)), keys, own, test.node)

    def _keys(
        self, test: Test, prompt: Prompt, given: dict[str, Node], losses: list[Mistake]
    ) -> dict[str, Any]:
        scope = scope_of(given, self.sources, self.log, losses)
        dialogue: dict[str, Any] = {"prompt": "TODO: write the prompt"}
        checks: dict[str, Any] = {}
        with noting(losses):
            source = test.option("prefix") + prompt.text + test.option("suffix")
            dialogue = said(source, prompt.node, scope)
        with noting(losses):
            grading = Grading(Reader(self.sources, scope), self.log, losses)
            checks = grading.keys(test.assertions, test.fields.get("threshold"))
            self._note_graders(test, losses)
        if not checks.keys() - {"min_score"} and not losses:
            losses.append(test.node.mistake("a test with nothing to check", "Give it a check."))
        keys = dialogue | checks
        keys = keys | {"vars": scope.values} if scope.values else without_templates(keys)
        metadata = test.metadata
        if "description" in test.fields:
            description = label(test.fields["description"])
            if slug(description) != slug(description, 1000):  # Else the id says it all.
                metadata = {"description": description} | metadata
        return keys | ({"metadata": metadata} if metadata else {})

    def _note_graders(self, test: Test, losses: list[Mistake]) -> None:
        for node in (part for assertion in test.assertions for part in assertion.walk()):
            fields = node.value if isinstance(node.value, dict) else {}
            kind = str(fields["type"].value).removeprefix("not-") if "type" in fields else ""
            if kind.startswith("similar"):
                fix = 'Its threshold was chosen for another model than "embedding_model".'
                self.log.note(fields["type"], '"similar" now uses a local model', fix)
            elif kind == "llm-rubric":
                self.providers.needs_judge = True
                if grader := fields.get("provider") or test.options.get("provider"):
                    self.providers.add_judge(grader)
                if own_prompt := test.options.get("rubricPrompt"):
                    losses.append(own_prompt.mistake('the option "rubricPrompt"'))
