"""The models that checks call on, made in the same way in the workers and in the host."""

from __future__ import annotations

from pytest_llmeval.checks.judge.panel import JudgePanel
from pytest_llmeval.core.backend import Backend
from pytest_llmeval.core.case import Scorers
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.models.catalog import Catalog
from pytest_llmeval.models.embedding import HostedEmbedder
from pytest_llmeval.models.nli import HostedInferrer


def make_scorers(settings: Settings, catalog: Catalog, backend: Backend) -> Scorers:
    return Scorers(
        embedder=HostedEmbedder(settings.embedding_model, backend),
        nli=HostedInferrer(settings.nli_model, backend),
        judge=JudgePanel(settings, catalog.build),
    )
