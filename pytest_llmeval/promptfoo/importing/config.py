"""A whole config as case files, settings, and a `conftest.py` if it names any code.

No code is run, and the environment is not read.
"""

import re
from operator import attrgetter
from pathlib import Path
from typing import Any

from msgspec import Struct

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.promptfoo.importing.cases import MAX_CASES, Draft, drafts
from pytest_llmeval.promptfoo.importing.prompts import NO_PROMPT, Prompt, read_prompts
from pytest_llmeval.promptfoo.importing.providers import Providers
from pytest_llmeval.promptfoo.importing.sources import ImportLog, Sources, slug
from pytest_llmeval.promptfoo.importing.tests import read_tests, stray_keys
from pytest_llmeval.promptfoo.importing.writing import distinct, finished, suite_files
from pytest_llmeval.promptfoo.values import present, value_of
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
    sources = Sources(path, root, project)
    config = sources.document(sources.folder / path.name, with_references=True)
    if not config.fields.keys() & {"prompts", "tests"}:
        if "redteam" in config.fields:
            fix = "promptfoo generates those, and its red-team graders are not carried over."
            raise config.mistake("a red-team config with no tests", fix)
        raise config.mistake("not a promptfoo config", 'It has no "prompts" or "tests".')
    fields, providers, log = present(config), Providers(sources), sources.log
    if given := fields.get("providers") or fields.get("targets"):
        providers.add_models(given)
    else:
        log.lose(config.mistake('no "providers"', 'Name a model in the setting "model".'))
    suites = _suites(config, sources, providers)
    if copied := sorted(map(sources.display, set(sources.copied))):
        fix = "The cases will not follow an edit there until you import again, with --force."
        log.note(config, f"the content of {listing(copied, 20)} is copied", fix)
    if providers.lacks_judge:
        fix = 'Name one in the setting "judge".'
        log.note(config, "the assertions that a model grades have no grader", fix)
    cases = [case for suite in suites.values() for case in suite]
    name = slug(name or path.stem.replace("promptfooconfig", "")) or "promptfoo"
    about = str(fields["description"].value) if "description" in fields else ""
    return Imported(
        files=suite_files(name, suites, f"{about}\nImported from {path.name}."),
        settings=providers.settings(),
        cases=len(cases),
        skipped=sum("skip" in case for case in cases),
        for_review=sum("review" in case and "skip" not in case for case in cases),
        losses=sorted(log.losses.values(), key=attrgetter("file", "line")),
        notes=sorted(log.notes.values(), key=attrgetter("file", "line")),
        runs_code=sources.names_code,
    )


def _suites(
    config: Node, sources: Sources, providers: Providers
) -> dict[str, list[dict[str, Any]]]:
    """The cases of each prompt, by the prompt's name."""
    fields = present(config)
    common_losses = _top_level_losses(fields, sources.log)
    prompts = read_prompts(fields["prompts"], sources) if "prompts" in fields else []
    prompts = prompts or [Prompt("", (), NO_PROMPT, config)]
    unread: list[Mistake] = []
    tests = read_tests(config, sources, unread, common_losses)
    for test in tests:
        if not any(test.is_for(prompt.labels) for prompt in prompts):
            unread.append(test.fields["prompts"].mistake("a test that chooses no known prompt"))
    shared = _shared_keys(fields, providers, sources.log)
    names = [prompt.name or slug(prompt.text, 32) or "prompt" for prompt in prompts]
    suites = {}
    for name, prompt in zip(distinct(names, [p.text for p in prompts]), prompts, strict=True):
        made = [Draft("not-imported", {}, [loss], config) for loss in unread]
        for test in tests:
            if test.is_for(prompt.labels):
                made += drafts(test, prompt, sources, providers)
            if len(made) * len(prompts) > MAX_CASES:
                raise test.node.mistake(f"more than {MAX_CASES:,} cases", "Split the config.")
        for draft in made:
            draft.losses += common_losses
        if made:
            suites[name] = finished(made, shared, sources)
            _refer_to_file(prompt, suites[name], sources)
    return suites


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
