"""A local judge's calls are batched, stage by stage."""

import pytest
from judge_helpers import first_word, load
from msgspec import structs

from pytest_llmeval.core.backend import Engine, Weights
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.request import Message
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.host.apis import ApiQueue
from pytest_llmeval.host.calls import CallStore, ModelPool
from pytest_llmeval.host.lookahead import LookAhead
from pytest_llmeval.host.wire import Plan, PlannedCase
from pytest_llmeval.models.local.model import GgufService
from pytest_llmeval.system.cache import Cache


def agreeing(request):
    return first_word(0.9 if "It is short." in request.prompt else 0.01)


def engine_of(generate):
    engine = Engine()
    engine.generate = generate
    return engine


def look_ahead(plan):
    store = CallStore(ModelPool(), Cache(None, "run"), ApiQueue(None, {}))
    return LookAhead(plan, store, {}, lambda work: None)


def test_a_block_is_judged_in_one_batch_without_its_hard_fails(tmp_path, monkeypatch):
    batches = []

    def generate(requests):
        batches.append(len(requests))
        yield list(enumerate(agreeing(r) if r.first_words else Reply(r.prompt) for r in requests))

    monkeypatch.setattr(GgufService, "load", lambda service: engine_of(generate))
    case = load(tmp_path, "hard_fail: q0\nmust: [{judge: It is short.}]")
    cases = [structs.replace(case, messages=(Message("user", f"q{n}"),)) for n in range(10)]
    spec = "gguf:a.gguf"
    jobs = [PlannedCase.of(spec, spec, case) for case in cases]
    weights = {spec: Weights("a", "a.gguf", "0")}
    plan = Plan(0, jobs, 1, str(tmp_path), Settings(judge=spec), set(), set(), weights)
    ahead = look_ahead(plan)
    list(ahead.next_work())
    assert batches == [10, 2 * 9]  # Each answer is also asked whether it instructs the judge.


@pytest.mark.parametrize("asked_first", [0, 3])
def test_a_verdict_that_two_models_share_is_batched_whoever_asks_first(
    tmp_path, monkeypatch, asked_first
):
    judged = []

    def load_model(service):
        def generate(requests):
            if requests[0].first_words:
                judged.append(sum("Yes" in r.first_words for r in requests))
                replies = map(agreeing, requests)
            else:
                replies = (Reply("same" if r.prompt == "q0" else service.path) for r in requests)
            yield list(enumerate(replies))

        return engine_of(generate)

    monkeypatch.setattr(GgufService, "load", load_model)
    case = load(tmp_path, "must: [{judge: It is short.}]")
    cases = [
        structs.replace(case, id=q, messages=(Message("user", q),)) for q in ("q0", "q1", "q2")
    ]
    weights = {f"gguf:{name}": Weights(name, name, name) for name in "ab"}
    jobs = [PlannedCase.of(spec, spec, c) for spec in weights for c in cases]
    plan = Plan(0, jobs, 1, str(tmp_path), Settings(judge="gguf:a"), set(), set(), weights)
    ahead = look_ahead(plan)
    assert len(list(ahead.work_for(asked_first))) == 2
    assert ahead.work_for(0) is None
    list(ahead.work_for(3))
    assert judged == [3, 2]
