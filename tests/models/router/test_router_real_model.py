"""The default model: the real classifier in front of the real local model."""

import pytest

pytestmark = pytest.mark.real_model

CASES = """
defaults: {params: {max_tokens: 24}}
cases:
  - {id: paris, prompt: 'What is the capital of France?', must: Paris, route: general}
  - {id: sum, prompt: 'What is 12 * (3 + 4)?', must: 84, answered_by: math}
  - {id: mood, prompt: 'Is this review positive or negative? I loved it.', route: sentiment}
  - {id: code, prompt: 'Write a Python function that reverses a string.', route: code}
  - {id: refund, prompt: 'Can I get my money back for a broken kettle?', route: refunds}
  - {id: twin, prompt: 'what is the capital of france', must: Paris, answered_by: cache}
"""
SETTINGS = """
[router]
local = "smollm2-135m"
[router.routes.refunds]
examples = ["Can I get a refund for my order?", "I want my money back for this faulty toaster."]
"""
SPY = """
import os, pathlib, sys
if os.environ.get("LLMEVAL_HOST_SETUP"):
    from pytest_llmeval.models.local.engine import ChatEngine
    generate = ChatEngine.generate
    def logged(self, requests):
        with open("batches.log", "a") as log:
            print(len(requests), file=log)
        return generate(self, requests)
    ChatEngine.generate = logged
"""


def test_local_work_is_batched_and_a_warm_rerun_keeps_who_answered(project):
    project.settings(SETTINGS)
    project.write("cases/a.yaml", CASES)
    project.write("sitecustomize.py", SPY)
    cold = project.run("-n", 2, model=None)
    assert cold.outcomes == {"passed": 6}
    assert cold.by_id["paris"]["answered_model"] == "smollm2-135m"
    assert cold.by_id["code"]["escalation_wanted"] == "the route code is remote"
    batches = project.path / "batches.log"
    assert batches.read_text().split()[0] == "4"

    batches.unlink()
    warm = project.run(model=None)
    assert not batches.exists()
    for name, row in cold.by_id.items():
        again = warm.by_id[name]
        assert (again["output"], again["answered_by"]) == (row["output"], row["answered_by"])
        assert again["cached"] is (name != "sum")
