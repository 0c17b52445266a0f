"""A scripted NLI model, and one case's first check without a run."""

import json

from pytest_llmeval.core.check import Answer, HelperModels
from pytest_llmeval.core.helpers import Inference
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.loading.suite import load_file

FOLLOWS, SILENT, DENIES = Inference(0.99, 0.0), Inference(0.002, 0.01), Inference(0.0, 0.999)


class Nli:
    """Finds `usual`, unless the premise or claim holds a key of `special`."""

    def __init__(self, usual, **special):
        self.usual, self.special, self.pairs = usual, special, []

    def infer(self, pairs):
        self.pairs += pairs
        return [
            next((found for word, found in self.special.items() if word in " ".join(p)), self.usual)
            for p in pairs
        ]


def checked(folder, reply, helpers, **keys):
    path = folder / "a.jsonl"
    path.write_text(json.dumps({"prompt": "What is the capital of Australia?"} | keys))
    [case] = load_file(path, Project(folder), builtin_registry()).cases
    reply = Reply(reply) if isinstance(reply, str) else reply
    return case.checks[0](Answer.of(case, reply, (), HelperModels(helpers.get)))
