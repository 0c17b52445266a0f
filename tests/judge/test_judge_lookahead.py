"""A local judge's calls are batched, stage by stage."""

from judge_helpers import holds, load, verdict
from msgspec import structs

from pytest_llmeval.cache import Cache
from pytest_llmeval.exchange import Message, Reply
from pytest_llmeval.host.ledger import Ledger
from pytest_llmeval.host.lookahead import LookAhead
from pytest_llmeval.host.remote import RemoteLane
from pytest_llmeval.host.wire import Job, Plan, for_rehearsal
from pytest_llmeval.models.gguf.model import GgufService
from pytest_llmeval.protocols import Weights
from pytest_llmeval.settings import Settings


def test_a_block_is_judged_in_one_batch_without_its_hard_fails(tmp_path, monkeypatch):
    batches = []

    def generate(requests):
        batches.append(len(requests))
        texts = [verdict(r.prompt, holds(True)) if r.json_schema else r.prompt for r in requests]
        yield list(enumerate(map(Reply, texts)))

    monkeypatch.setattr(GgufService, "load", lambda service: generate)
    case = load(tmp_path, "hard_fail: q0\nmust: [{judge: It is short.}]")
    cases = [structs.replace(case, messages=(Message("user", f"q{n}"),)) for n in range(10)]
    spec = "gguf:a.gguf"
    jobs = [Job(spec, case.requests[0], for_rehearsal(case)) for case in cases]
    weights = {spec: Weights("a", "a.gguf", "0")}
    plan = Plan(0, jobs, 1, str(tmp_path), Settings(judge=spec), ["gguf"], weights)
    ahead = LookAhead(plan, Ledger(Cache(None, "run"), RemoteLane(None)), lambda work: None)
    list(ahead.next_work())
    assert batches == [10, 9]
