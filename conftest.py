"""How a project extends pytest-llmeval: a check of its own, and a fixture on the shared model."""

import re

import pytest

from pytest_llmeval import Answer, Model, Registry, Verdict


def max_sentences(answer: Answer, most: int) -> Verdict:
    sentences = [
        part for part in re.split(r"[.!?]+(?:\s|$)|[。！？]+", answer.text) if part.strip()
    ]
    return Verdict(len(sentences) <= most, f"{len(sentences)} of at most {most}")


def pytest_llmeval_register(registry: Registry) -> None:
    registry.add_check("max_sentences", max_sentences)


@pytest.fixture(scope="session")
def tutor(llmeval_model: Model):
    """A small application. However many workers build it, they share one copy of the model."""

    def ask(question: str) -> str:
        system = "You are a tutor. Answer in one short sentence."
        return llmeval_model(question, system=system, max_tokens=40)

    return ask
