import json
import math
import re
import tomllib
import zlib
from array import array
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval.core.settings.main import RouteSettings, Settings
from pytest_llmeval.models.local.embedding import EmbeddingService
from pytest_llmeval.models.local.store import Store
from pytest_llmeval.models.router.classifier import (
    Classifier,
    Fit,
    built_in_examples,
    fit_for,
)
from pytest_llmeval.models.router.routes import Choice, Route, routes_with
from pytest_llmeval.models.router.signals import instruction_of

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ROUTES = routes_with({})
USER_ROUTES = routes_with(
    {
        "billing": RouteSettings(
            examples=("I was charged twice for my subscription.", "How do I get a refund?")
        ),
        "sql": RouteSettings(
            examples=("Write a SQL query to list all users.", "Write SQL that joins two tables.")
        ),
    }
)

PLAIN = {
    "What is the capital of Australia?": "general",
    "Who designed the Java programming language?": "general",
    "How many moons does Mars have?": "general",
    "Is a proton positive or negative?": "general",
    "Ai là tác giả của Truyện Kiều?": "general",
    "中国的首都是哪里？": "general",
    "Summarize: def f(x) fails on 3 of 4 inputs. How many more will fail?": "general",
    "You are an editor. Summarize this. Solve 2x + 1 = 5, said the teacher.": "general",
    "```python\nprint(1)\n```\nTL;DR": "general",
    "What is the sentiment of this headline? Shares soar.": "sentiment",
    "Positive or negative?\n```\nI love it.\n```": "sentiment",
    "Extract the people and places: Ada met Charles in London.": "entities",
    "Solve for x: 3x + 2 = 11": "math",
    "A box holds 12 eggs. How many are in 7 boxes?": "math",
    "Write a Python function that summarizes a log.": "code",
    "Why does this fail?\n```\nx = [1][2]\n```": "code",
    "All owls are birds and no birds are fish. Does it follow that no owl is a fish?": "logic",
    "Read the whole 90-page contract and list each deadline.": "long_context",
}


class WordEmbedder:
    """Texts are as alike as the words that they share."""

    def __init__(self):
        self.calls = []

    def embed(self, texts):
        self.calls.append(list(texts))
        return [self._vector(text) for text in texts]

    def _vector(self, text):
        counts = [0.0] * 1021
        for word in re.findall(r"\w+", text.lower()) or [""]:
            counts[zlib.crc32(word.encode()) % len(counts)] = 1.0
        length = math.hypot(*counts)
        return [count / length for count in counts]


def routes_of(classify, prompts):
    return {prompt: classify(prompt).route for prompt in prompts}


@pytest.mark.parametrize(
    "embedder", [None, WordEmbedder()], ids=["no embedder", "another embedder"]
)
def test_plain_prompts_take_their_route(embedder):
    assert routes_of(Classifier(ROUTES, embedder), PLAIN) == PLAIN


@pytest.mark.parametrize("route", ["sentiment", "entities"])
@pytest.mark.parametrize(
    "prompt",
    [
        "Why do people feel happy in some places and not in others?",
        "What is sentiment analysis? Name some companies that use it.",
        "Give the sentiment of each review and the names in it, as CSV: Ann loved it. Bo did not.",
        "Which people and what tone are in this? Ann hated it.\nExplain your answer.",
        "Write a reply in a positive tone to these people: We hated it.",
        "Give the tone and the names in this: 1) Ann hated it 2) Bo loved it",
        "Give the tone and the names in this: Ann, Bo, Cy, Di",
        "Give the tone and the names in this:\nAnn hated it.\nBo loved it.",
        "Give the tone and the names in this. Sort them by length.\nAnn hated it, and so did Bo.",
    ],
)
def test_a_route_that_forces_a_form_is_refused_whatever_its_score(monkeypatch, route, prompt):
    monkeypatch.setattr(Fit, "scores", lambda *_: {"general": 0.0, route: 1.0})
    choice = Classifier(ROUTES, WordEmbedder(), MINILM)(prompt)
    assert choice == Choice("general", f"does not plainly ask for {route}")


@pytest.mark.parametrize(
    "prompt",
    [
        "Give the sentiment of this review.\n\nIt broke. I sent it back.",
        "It broke. I sent it back.\nWhat is the sentiment?",
        "Sentiment: it is cheap, light and quick.",
    ],
)
def test_one_instruction_and_one_text_may_take_such_a_route(monkeypatch, prompt):
    monkeypatch.setattr(Fit, "scores", lambda *_: {"general": 0.0, "sentiment": 1.0})
    assert Classifier(ROUTES, None)(prompt) == Choice("sentiment", "score 1.00, sentiment words")


def test_a_prompt_like_no_example_is_general():
    assert Classifier(USER_ROUTES, WordEmbedder())("Zebras gallop.").route == "general"


@pytest.mark.parametrize("model", [None, MINILM])
def test_a_users_route_wins_prompts_like_its_examples_even_against_the_fit(model):
    expected = {
        "I was charged twice for my order.": "billing",
        "Write a SQL query to list all products.": "sql",
        "Write a Python function that reverses a list.": "code",
    }
    assert routes_of(Classifier(USER_ROUTES, WordEmbedder(), model), expected) == expected


def test_a_users_examples_extend_a_built_in_route():
    routes = routes_with({"logic": RouteSettings(examples=("Finish the sudoku grid.",))})
    assert Classifier(ROUTES, WordEmbedder())("Finish my sudoku grid.").route == "general"
    assert Classifier(routes, WordEmbedder())("Finish my sudoku grid.").route == "logic"


@pytest.mark.parametrize("model", [None, MINILM])
def test_only_the_given_routes_are_chosen(model):
    classify = Classifier({"general": Route("general")}, WordEmbedder(), model)
    assert set(routes_of(classify, PLAIN).values()) == {"general"}


def test_examples_are_embedded_in_one_call_on_first_need_and_each_prompt_once():
    embedder = WordEmbedder()
    classify = Classifier(USER_ROUTES, embedder)
    assert embedder.calls == []
    for prompt in ["Get a refund.", "How do I get a refund", "Get a refund."]:
        classify(prompt)
    examples = sum(map(len, built_in_examples().values()))
    assert sorted(map(len, embedder.calls)) == [1, 1, 4, examples]
    assert examples <= 120
    assert built_in_examples().keys() == ROUTES.keys()


def test_there_is_a_fit_for_the_default_embedder_and_one_for_any_other():
    default, other = fit_for(Settings().embedding_model), fit_for("other/model")
    assert (default.embedding_model, other.embedding_model) == (MINILM, None)
    assert default.routes == other.routes == list(ROUTES)
    assert (len(default.embedding[0]), other.embedding[0]) == (384, [])


def test_the_fitted_model_embeds_no_built_in_example_and_says_why():
    embedder = WordEmbedder()
    choice = Classifier(ROUTES, embedder, MINILM)("Solve for x: 3x + 2 = 11")
    assert embedder.calls == [["Solve for x: 3x + 2 = 11"]]
    assert choice.route == "math"
    assert re.fullmatch(r"score \d\.\d\d, math task, formula.*", choice.why)


def test_the_fitted_model_sends_doubt_to_general(monkeypatch):
    monkeypatch.setattr(Fit, "scores", lambda *_: {"general": 0.1, "code": 0.3})
    choice = Classifier(ROUTES, WordEmbedder(), MINILM)("Hmm.")
    assert choice == Choice("general", "no route stands out")


@pytest.mark.parametrize("failing_call", [0, 1])
def test_an_interruption_passes_through_and_leaves_nothing_behind(failing_call):
    class Interruption(BaseException):
        pass

    class Interrupted(WordEmbedder):
        def embed(self, texts):
            vectors = super().embed(texts)
            if len(self.calls) == failing_call + 1:
                raise Interruption
            return vectors

    classify, prompt = Classifier(USER_ROUTES, Interrupted()), "How do I get a refund?"
    with pytest.raises(Interruption):
        classify(prompt)
    assert classify(prompt) == Choice("billing", "nearest example 1.00")


def test_the_instruction_is_told_from_its_payload():
    passage = "The build broke twice. " * 200
    assert instruction_of(f"Summarize this: {passage}") == "Summarize this"
    assert instruction_of(f"{passage}\n\nGive the gist.") == "Give the gist."
    assert instruction_of('"The summary was dull and long." Sentiment?') == "Sentiment?"
    problem = "Ann has 3 pens. Bo has 4. How many are there?"
    assert instruction_of(problem) == problem


@settings(derandomize=True, database=None, deadline=None)
@given(st.text() | st.text("`\"':.?\n a1"))
def test_any_text_gets_a_known_route_and_a_reason(prompt):
    choice = Classifier(ROUTES, None)(prompt)
    assert choice.route in ROUTES
    assert choice.why


@pytest.mark.real_model
def test_minilm_routes_by_meaning():
    weights = Store(Path.cwd(), print).weights(f"checkpoint:{MINILM}")
    embed = EmbeddingService(weights).load().encode

    class MiniLM:
        def embed(self, texts):
            return [array("f", vector) for vector in embed(texts)]

    expected = PLAIN | {
        "You billed my card two times this month.": "billing",
        "Can I have my money back?": "billing",
        "I need a SQL statement that lists every user by name.": "sql",
    }
    assert routes_of(Classifier(USER_ROUTES, MiniLM(), MINILM), expected) == expected
    assert routes_of(Classifier(USER_ROUTES, MiniLM()), expected) == expected

    classify = Classifier(ROUTES, MiniLM(), MINILM)
    chosen = [(classify(row["prompt"]).route, row["route"]) for row in held_out()]
    # In doubt a prompt is general, which can still answer it. Any other miss does harm.
    assert [pair for pair in chosen if pair[0] not in (pair[1], "general")] == []
    assert sum(route == label for route, label in chosen) / len(chosen) >= 0.9
    # Only the two routes that force a form must be plainly asked for, and so give up recall.
    others = [pair for pair in chosen if pair[1] not in ("sentiment", "entities")]
    assert sum(route == label for route, label in others) / len(others) >= 0.95


def held_out():
    lines = (BENCHMARKS / "classifier_holdout.jsonl").read_bytes().splitlines()
    return [json.loads(line) for line in lines]


def test_no_held_out_prompt_was_trained_on():
    training = tomllib.loads((BENCHMARKS / "classifier_training.toml").read_text("utf-8"))
    seen = {text for texts in (*training.values(), *built_in_examples().values()) for text in texts}
    assert seen.isdisjoint(row["prompt"] for row in held_out())
