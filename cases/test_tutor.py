"""Plain Python tests beside the case files. `tutor`, from conftest.py, asks the same model."""

import pytest


def test_the_tutor_knows_geography(tutor):
    assert "Paris" in tutor("What is the capital of France?")


def test_the_tutor_knows_literature(tutor, llmeval_model, request):
    if llmeval_model.ask("Hi", max_tokens=1).model.startswith("smollm2-135m"):
        request.applymarker(pytest.mark.xfail(reason="Answers Hamlet", raises=AssertionError))
    assert "Shakespeare" in tutor("Who wrote Hamlet?")
