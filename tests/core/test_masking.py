"""Finding and masking secrets and personal data."""

import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.core import masking, private_data
from pytest_llmeval.core.masking import add_secrets_in, mask_private, mask_secrets
from pytest_llmeval.core.request import ToolCall
from pytest_llmeval.core.result import CaseResult

KEY = "q7Zp/4mW9xKd+2LbVt6Hn0Ry"
PERSONAL = {
    "[email]": ["ana.b+x@mail.example.co.uk", "bjørn@example.no", "**jo**@example.de"],
    "[card]": ["4111 1111 1111 1111", "3782-822463-10005", "6011 0000 0000 0000 001"],
    "[iban]": ["DE89 3704 0044 0532 0130 00", "NO9386011117947"],
    "[phone]": ["+44 20 7946 0958", "(555) 123-4567", "415‑555‑2671", "+4722334455"],
}


@pytest.fixture(autouse=True)
def _no_known_secrets(monkeypatch):
    monkeypatch.setattr(masking, "_spellings", frozenset())
    monkeypatch.setattr(masking, "_environment", {})


WRAPPINGS = [
    lambda text: f"See {text}, please.",
    lambda text: json.dumps({"reply": f"Here:\n{text}\nBye"}),
    lambda text: json.dumps(text, ensure_ascii=False),
    lambda text: f"<note>{text}</note>",
    lambda text: f"17,{text},3",
    lambda text: f"| 12 | {text} | 2024 |",
    lambda text: f"号码：{text}。",
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from([(word, text) for word, texts in PERSONAL.items() for text in texts]),
    st.lists(st.sampled_from(WRAPPINGS), max_size=3),
)
def test_personal_data_is_masked_however_it_is_wrapped(pair, wrappings):
    word, text = pair
    for wrap in wrappings:
        word, text = wrap(word), wrap(text)
    masked = mask_private(text)
    assert masked.replace("*", "") == word
    assert mask_private(masked) == masked
    assert mask_secrets(text) == text


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from([KEY, quote(KEY, safe=""), KEY[:18], "sk-" + "a1B2" * 8, "ghp_" + "a1" * 18]),
    st.lists(st.sampled_from(WRAPPINGS), max_size=3),
)
def test_a_secret_is_masked_however_it_is_wrapped(text, wrappings):
    masking.add_secret(KEY)
    word = "[key]"
    for wrap in wrappings:
        word, text = wrap(word), wrap(text)
    assert mask_secrets(text) == word
    assert mask_secrets([{"a": text}]) == [{"a": word}]


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("Room 12 415-555-2671", ["phone"]),
        ("+1 415 555 2671 24 hours a day", ["phone"]),
        ("Order 7 4111 1111 1111 1111 123", ["card"]),
        ("jo@example.com:tulip42", ["email"]),
        ("Up by +12500000.00, from 12 000 300 400", []),
        ("0.4111111111111111 and 41111111111111111112", []),
        ("On 2024-01-15 10:30:00, build 20240115103000", []),
    ],
)
def test_numbers_beside_other_numbers(text, kinds):
    assert [found.kind for found in private_data.find(text)] == kinds


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("SHOP_API_KEY", "swordfish", True),
        ("SECRET_KEY_BASE", "8f3a9c1d7e5b2a4c6d", True),
        ("SHOP_API_KEY", "EMPTY", False),
        ("TOKEN_URL", "https://example.com/v2/token", False),
        ("AUTH_MODE", "disabled", False),
        ("BUILD", "8f3a9c1d7e5b2a4c6d", False),
    ],
)
def test_variables(monkeypatch, name, value, is_secret):
    mask_secrets("The environment is read again after this.")
    monkeypatch.setenv(name, value)
    assert mask_secrets(f"x{value}x") == ("x[key]x" if is_secret else f"x{value}x")


@pytest.mark.parametrize(
    "given",
    [
        "agent:http://localhost/chat?mode=thorough&code=swordfish",
        "command:./bot --mode thorough --api-key swordfish",
        "command:env MODE=thorough BOT_TOKEN=swordfish ./bot",
        {"args": ["--mode", "thorough", "--password", "swordfish"]},
        {"args": {"mode": "thorough", "api_key": "swordfish"}},
        {"api_key_env": "SHOP", "system": "The key thorough readers know."},
        {"headers": {"Authorization": "Bearer ${SHOP}"}},
    ],
)
def test_settings(monkeypatch, given):
    monkeypatch.setenv("SHOP", "swordfish")
    add_secrets_in(given)
    assert mask_secrets("swordfish thorough") == "[key] thorough"


def test_unknown_keys_in_requests_and_private_keys():
    body = "\n".join(["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"] * 3)
    for text in (
        "401 for url /v1/models?alt=sse&key=Zq81mmWx0aKpLd47Tt",
        "Authorization: Bearer Zq81mmWx0aKpLd47Tt",
        f"-----BEGIN PRIVATE KEY-----\n{body}",
    ):
        assert mask_secrets(text).endswith("[key]")


def test_a_result_keeps_the_names_that_it_is_matched_by(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "checkout")
    result = CaseResult.unanswered(("checkout", "checkout", "m"), "error", error="bad checkout")
    masked = mask_secrets(result)
    assert (masked.key, masked.error, result.error) == (result.key, "bad [key]", "bad checkout")
    assert mask_private(ToolCall("pay", {"card": 4111111111111111})).arguments == {"card": "[card]"}
