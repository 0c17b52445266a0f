"""Download or convert local models now, as for a CI cache or a trip offline."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.run import StandIn
from pytest_llmeval.core.settings.models import listed
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.errors import ModelUnavailableError, SettingsError
from pytest_llmeval.models.catalog import name_specs
from pytest_llmeval.models.local.nli import MULTILINGUAL
from pytest_llmeval.models.local.store import DEFAULT_LOCAL, PRESETS, Store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "specs",
        nargs="*",
        metavar="SPEC",
        help="Presets, gguf: specs, entailment for the model of correct and grounded, or"
        " multilingual for the one that reads other languages than English."
        " By default, those of the settings, and the embedding model"
        " if the semantic extra is installed.",
    )


def run(arguments: argparse.Namespace) -> int:
    project = Project.find([Path.cwd()], Path.cwd())
    settings = load_settings(project)
    helpers = {
        "entailment": f"checkpoint:{settings.entailment_model}",
        "multilingual": f"checkpoint:{MULTILINGUAL}",
    }
    specs = [helpers.get(spec) or settings.spec_of(spec) for spec in arguments.specs]
    if wrong := [spec for spec in specs if not _is_local(spec) and spec not in helpers.values()]:
        raise SettingsError(
            f'"{wrong[0]}" is no local model. Give a preset such as {DEFAULT_LOCAL}.'
        )
    if not specs:
        names = list(name_specs(settings.model_specs).values())
        if settings.calls != "replay":
            named = [settings.models[name] for name in names if name in settings.models]
            names += [options.upstream for options in named if options.upstream]
        if any(settings.spec_of(name).partition(":")[0] == "router" for name in names):
            names += [*listed(settings.router.local), *listed(settings.router.remote)]
        configured = map(settings.spec_of, names)
        embeds = find_spec("sentence_transformers") is not None
        specs = [f"checkpoint:{settings.embedding_model}"] * embeds
        specs += filter(_is_local, configured)
    if not specs:
        print("Nothing to fetch: the settings name no local model.")
    store = Store(project.root, print)
    for spec in specs:
        try:
            weights = store.weights(spec)
        except ModelUnavailableError as error:
            stand_in = settings.spec_of(settings.if_unavailable or "")
            if arguments.specs or spec.startswith("checkpoint:") or not _is_local(stand_in):
                raise
            print(StandIn(stand_in, spec, str(error)))
            weights = store.weights(stand_in)
        print(f"{weights.name}: {weights.path}")
    return 0


def _is_local(spec: str) -> bool:
    return spec in PRESETS or spec.startswith("gguf:")
