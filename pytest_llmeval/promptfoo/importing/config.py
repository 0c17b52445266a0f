"""A whole config as case files, settings, and a `conftest.py` if it names any code.

No code is run, and the environment is not read.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.promptfoo.importing.cases import (
    NO_PROMPT,
    Draft,
    Drafter,
    Prompt,
    Test,
    read_prompts,
)
from pytest_llmeval.promptfoo.importing.listing import (
    MAX_CASES,
    read_scenarios,
    read_tests,
    stray_keys,
)
from pytest_llmeval.promptfoo.importing.providers import Providers
from pytest_llmeval.promptfoo.importing.sources import (
    ImportLog,
    Sources,
    noting,
    present,
    slug,
    value_of,
)
from pytest_llmeval.promptfoo.importing.suites import distinct, finished, suite_files
from pytest_llmeval.system.text import listing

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

_CONFTEST = '''\
"""Lets the cases run the JavaScript and Python that their promptfoo config named.

Written by `llmeval import promptfoo`. Python runs in the test's process, and JavaScript in Node.
The cases name that code under `javascript`, `python`, `transformed` and `from_script`, and the
settings in a `promptfoo:` model. Once none does, delete this file.
"""

from pathlib import Path

from pytest_llmeval.promptfoo import register_scripts


def pytest_llmeval_register(registry):
    register_scripts(registry, root=Path(__file__).parents[{depth}])
'''


def conftest_text(depth: int) -> str:
    """Write the `conftest.py` for a folder that lies `depth` folders below the project's."""
    return _CONFTEST.format(depth=depth)


def was_imported(content: bytes) -> bool:
    """Whether an import wrote a case file, by the comments that it begins with."""
    return re.match(rb"(#.*\n)*?# Imported from .+\.\r?\n", content) is not None


class Imported(Struct, frozen=True):
    files: dict[str, str]
    """By their paths within a folder of cases."""
    settings: str
    cases: int
    skipped: int
    losses: list[Mistake]
    notes: list[Mistake]
    for_review: int
    runs_code: bool
    """Whether the cases or settings need the `conftest.py`."""


def import_config(
    path: Path, root: Path | None = None, name: str | None = None, project: Path | None = None
) -> Imported:
    """Import a config whose files must all be in `root`. Scripts are named from `project`."""
    if not path.is_file():
        raise CaseFileError(f'no file "{path}". Name a promptfoo config, in YAML or JSON.')
    sources, log = Sources(path, root, project), ImportLog()
    config = sources.document(sources.folder / path.name, with_references=True)
    if not isinstance(config.value, dict) or not {"prompts", "tests"} & config.value.keys():
        if isinstance(config.value, dict) and "redteam" in config.value:
            fix = "promptfoo generates those, and its red-team graders are not carried over."
            raise config.mistake("a red-team config with no tests", fix)
        raise config.mistake("not a promptfoo config", 'It has no "prompts" or "tests".')
    fields, providers = present(config), Providers(sources, log)
    common_losses = _top_level_losses(fields, log)
    if given := fields.get("providers") or fields.get("targets"):
        providers.add_models(given)
    else:
        log.lose(config.mistake('no "providers"', 'Name a model in the setting "model".'))
    prompts = read_prompts(fields["prompts"], sources, log) if "prompts" in fields else []
    prompts = prompts or [Prompt("", (), NO_PROMPT, config)]
    unread: list[Mistake] = []
    tests = list(_tests(config, sources, log, unread, common_losses))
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
            suites[prompt_name] = finished(drafts, shared, log, sources.project)
            _refer_to_file(prompt, suites[prompt_name], sources)
    if copied := sorted(map(sources.display, set(sources.copied))):
        fix = "The cases will not follow an edit there until you import again, with --force."
        log.note(config, f"the content of {listing(copied, 20)} is copied", fix)
    if providers.lacks_judge:
        log.note(
            config,
            "the assertions that a model grades have no grader",
            'Name one in the setting "judge".',
        )
    cases = [case for suite in suites.values() for case in suite]
    name = slug(name or path.stem.replace("promptfooconfig", "")) or "promptfoo"
    about = str(fields["description"].value) if "description" in fields else ""
    files = suite_files(name, suites, f"{about}\nImported from {path.name}.")
    skipped = sum("skip" in case for case in cases)
    for_review = sum("review" in case and "skip" not in case for case in cases)
    counts, listed = (len(cases), skipped), (log.losses, log.notes)
    return Imported(files, providers.settings(), *counts, *listed, for_review, sources.names_code)


def _refer_to_file(prompt: Prompt, cases: list[dict[str, Any]], sources: Sources) -> None:
    """Name the prompt's file in each case that holds its text unchanged, so that edits count."""
    if not prompt.file or not prompt.file.resolve().is_relative_to(sources.project):
        return
    unchanged = [case for case in cases if case.get("prompt") == prompt.text]
    for case in unchanged:
        case["prompt"] = {"file": prompt.file.resolve().relative_to(sources.project).as_posix()}
    if len(unchanged) == len(cases):
        sources.copied.remove(prompt.file)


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
            losses += stray_keys(place.with_value({key: node}), _KEYS, log)
    return losses


def _tests(
    config: Node,
    sources: Sources,
    log: ImportLog,
    unread: list[Mistake],
    common_losses: list[Mistake],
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
    return (Test([default, *stack], sources, log) for stack in stacks)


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
