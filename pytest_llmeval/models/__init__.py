"""Request in, reply out."""

from functools import partial

from pytest_llmeval.core.registry import Registry
from pytest_llmeval.models.api.endpoint import PROVIDERS
from pytest_llmeval.models.app.code import PythonModel
from pytest_llmeval.models.local.embedding import HostedEmbedder
from pytest_llmeval.models.local.model import CheckpointModel, gguf_model
from pytest_llmeval.models.local.nli import agreement_model, entailment_model, multilingual_model
from pytest_llmeval.models.recorded import EchoModel, replay_model
from pytest_llmeval.models.simulated_user import UserSimulator
from pytest_llmeval.system.packages import imported

WORKER_KINDS = frozenset({"python", "agent", "command"})
"""Built-in kinds that run the project's own code, and so never run in the host."""


def register(registry: Registry) -> None:
    registry.add_model_kind("gguf", gguf_model)
    registry.add_model_kind("transformers", CheckpointModel)
    for kind in PROVIDERS:
        registry.add_model_kind(kind, partial(imported("models.api.model", "ApiModel"), kind))
    registry.add_model_kind("python", PythonModel)
    registry.add_model_kind("agent", imported("models.app.agent", "AgentModel"))
    registry.add_model_kind("command", imported("models.app.command", "CommandModel"))
    registry.add_model_kind("replay", replay_model)
    registry.add_model_kind("echo", EchoModel)
    registry.add_model_kind("router", imported("models.router.router", "Router"))
    registry.add_helper("embedder", lambda s: HostedEmbedder(s.settings.embedding_model, s.backend))
    registry.add_helper("nli", agreement_model)
    registry.add_helper("entailment", entailment_model)
    registry.add_helper("multilingual", multilingual_model)
    registry.add_helper("perplexity", lambda s: (m := s.settings.perplexity_model) and s.build(m))
    registry.add_helper("user", UserSimulator)
