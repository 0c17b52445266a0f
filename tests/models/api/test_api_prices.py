import pytest
from api_helpers import KEY
from fake_api import Say
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.core.request import Params, Request
from pytest_llmeval.core.settings.models import Price
from pytest_llmeval.formats.prices import Pricing, Tokens

TARIFFS = [
    Pricing("m", Price(2, 3), None),
    Pricing("claude-haiku-4-5", None, "anthropic"),
    Pricing("gpt-4o-mini", None, "openai"),
    Pricing("openai/gpt-4o-mini", None, "openrouter"),
    Pricing("accounts/fireworks/models/llama-v3p1-8b-instruct", None, "fireworks"),
]


@pytest.mark.parametrize(
    ("spec", "microdollars"),
    [
        ("anthropic:claude-haiku-4-5", 200 * 1 + 800 * 0.1 + 100 * 5),
        ("openai:gpt-4o-mini", 200 * 0.15 + 800 * 0.075 + 100 * 0.6),
    ],
)
def test_where_prices_come_from(api, build, backend, monkeypatch, spec, microdollars):
    monkeypatch.setenv("MY_KEY", KEY)
    api.default = Say(input_tokens=1000, cached_tokens=800, output_tokens=100)
    assert build(spec, api_key_env="MY_KEY").ask("Hi").cost == pytest.approx(microdollars / 1e6)
    assert build(spec, api_key_env="MY_KEY", price=Price(2, 30)).ask("Hi").cost == 0.005
    assert build(spec, base_url=api.url).ask("Hi").cost is None
    assert backend.calls[-1].service.most_cost(backend.calls[-1].payload) is None


def test_unknown_is_not_free():
    assert Pricing("no-such-model", None, "openai").cost(Tokens(1, 1)) is None
    assert Pricing("m", Price(1, 1), None).cost(None) is None
    assert Pricing("m", Price(0, 0), None).cost(None) == 0


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.sampled_from(TARIFFS), st.text(), st.integers(1, 3000), st.integers(1, 4096), st.data())
def test_most_cost_is_an_upper_bound(pricing, text, times, max_tokens, data):
    request = Request.of(text * times, "Be brief.", Params(max_tokens=max_tokens))
    prompt = len(request.prompt.encode()) + 100
    read = data.draw(st.integers(0, prompt))
    written = data.draw(st.integers(0, prompt - read))
    assert 0 < pricing.cost(Tokens(prompt, max_tokens, read, written)) <= pricing.most_cost(request)


def test_bedrock_names_without_their_date():
    short, dated = (
        Pricing(f"anthropic.claude-haiku-4-5{ending}", None, "aws").cost(Tokens(1000, 10))
        for ending in ("", "-20251001-v1:0")
    )
    assert short == dated > 0
    assert Pricing("anthropic.claude-haiku", None, "aws").cost(Tokens(1000, 10)) is None
