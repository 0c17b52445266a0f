"""A whole config, as the text of case files and settings."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.tools.importing.cases import Draft, Drafter, Test
from pytest_llmeval.tools.importing.listing import MAX_CASES, read_scenarios, read_tests
from pytest_llmeval.tools.importing.log import ImportLog, noting
from pytest_llmeval.tools.importing.prompts import Prompt, read_prompts
from pytest_llmeval.tools.importing.providers import Providers
from pytest_llmeval.tools.importing.sources import Sources
from pytest_llmeval.tools.importing.suites import distinct, finished, suite_files
from pytest_llmeval.tools.importing.values import present, slug, value_of

_KEYS = (
    *("prompts", "providers", "targets", "tests", "defaultTest", "scenarios", "evaluateOptions"),
    *("description", "assertionTemplates", "definitions", "$defs", "$schema"),
)
_WITHOUT_EFFECT = (
    *("outputPath", "sharing", "writeLatestResults", "tags", "metadata", "env", "tracing"),
    "commandLineOptions",
)
_BESIDE_THE_CASES = ("derivedMetrics", "redteam")
_CODE = ("extensions", "nunjucksFilters")


class Imported(Struct, frozen=True):
    files: dict[str, str]
    """By their paths within a folder of cases."""
    settings: str
    cases: int
    skipped: int
    losses: list[Mistake]
    notes: list[Mistake]


def import_config(path: Path, root: Path | None = None, name: str | None = None) -> Imported:
    """Import a config whose files must all be in `root`."""
    if not path.is_file():
        raise CaseFileError(f'no file "{path}". Name a promptfoo config, in YAML or JSON.')
    sources, log = Sources(path, root), ImportLog()
    config = sources.document(sources.folder / path.name, with_references=True)
    if not isinstance(config.value, dict) or not {"prompts", "tests"} & config.value.keys():
        raise config.mistake("not a promptfoo config", 'It has no "prompts" or "tests".')
    fields, providers = present(config), Providers(sources, log)
    common_losses = _top_level_losses(fields, log)
    if given := fields.get("providers") or fields.get("targets"):
        providers.add_models(given)
    else:
        log.lose(config.mistake('no "providers"', 'Name a model in the setting "model".'))
    prompts = read_prompts(fields["prompts"], sources, log) if "prompts" in fields else []
    prompts = prompts or [Prompt("", (), "{{ prompt }}", config)]
    unread: list[Mistake] = []
    tests = list(_tests(config, sources, unread, common_losses))
    for test in tests:
        if not any(map(test.is_for, prompts)):
            unread.append(test.fields["prompts"].mistake("a test that chooses no known prompt"))
    drafter, suites = Drafter(sources, log, providers), {}
    shared = _shared_keys(fields, providers, log)
    names = distinct(
        [p.name or slug(p.text, 32) or "prompt" for p in prompts], [p.text for p in prompts]
    )
    for prompt_name, prompt in zip(names, prompts, strict=True):
        drafts = [Draft("not-imported", {}, [loss], config) for loss in unread]
        for test in (test for test in tests if test.is_for(prompt)):
            drafts += drafter.drafts(test, prompt)
            if len(drafts) * len(prompts) > MAX_CASES:
                raise test.node.mistake(f"more than {MAX_CASES:,} cases", "Split the config.")
        for draft in drafts:
            draft.losses += common_losses
        if drafts:
            suites[prompt_name] = finished(drafts, shared, log)
    if providers.lacks_judge:
        log.note(config, '"llm-rubric" has no grader', 'Name one in the setting "judge".')
    cases = [case for suite in suites.values() for case in suite]
    name = slug(name or path.stem.replace("promptfooconfig", "")) or "promptfoo"
    about = str(fields["description"].value) if "description" in fields else ""
    files = suite_files(name, suites, f"{about}\nImported from {path.name}.")
    skipped = sum("skip" in case for case in cases)
    return Imported(files, providers.settings(), len(cases), skipped, log.losses, log.notes)


def _top_level_losses(fields: dict[str, Node], log: ImportLog) -> list[Mistake]:
    """Find the losses that may change any case, as a misspelt `defaultTest` does."""
    losses = []
    for key, node in fields.items():
        place = Node("", node.file, node.key_line)
        if key in _WITHOUT_EFFECT:
            log.note(place, f'"{key}" is left out')
        elif key in _BESIDE_THE_CASES:
            log.lose(place.mistake(f'"{key}"'))
        elif key in _CODE:
            losses.append(place.mistake(f'"{key}" is code, which is not run'))
        elif key not in _KEYS and not key.startswith(("x-", "_", ".")):
            losses.append(node.unknown_key(_KEYS))
    return losses


def _tests(
    config: Node, sources: Sources, unread: list[Mistake], common_losses: list[Mistake]
) -> Iterator[Test]:
    fields, default = present(config), config.with_value({})
    with noting(common_losses):
        default = sources.included(fields.get("defaultTest", default))
    own = read_tests(fields["tests"], sources, unread) if "tests" in fields else []
    stacks = [[test] for test in own]
    if "scenarios" in fields:
        stacks += read_scenarios(fields["scenarios"], sources, unread)
    if not stacks and not unread:
        stacks = [[config.with_value({})]]
    return (Test([default, *stack], sources) for stack in stacks)


def _shared_keys(fields: dict[str, Node], providers: Providers, log: ImportLog) -> dict[str, Any]:
    # promptfoo checks an empty answer like any other.
    keys: dict[str, Any] = {"allow_empty": True}
    if providers.params:
        keys["params"] = providers.params
    options = present(fields["evaluateOptions"]) if "evaluateOptions" in fields else {}
    for key, node in options.items():
        if key == "repeat":
            keys["repeat"] = value_of(node)
        else:
            log.note(node, f'"{key}" is left out')
    return keys
