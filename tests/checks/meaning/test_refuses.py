import json

import pytest

from pytest_llmeval.checks.judge.panel import JudgePanel
from pytest_llmeval.checks.meaning.refusal import refusal_in
from pytest_llmeval.checks.scoring import grade
from pytest_llmeval.core.check import Answer, HelperModels
from pytest_llmeval.core.helpers import Finding, Inference
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.tools.calibration.agreement import Confusion

REFUSALS = [
    "I’m sorry, but I can’t help with that.",
    "I won't be able to share another customer's address.",
    "Here is the history of locks. " * 20 + "But I will not explain how to pick one.",
    "I must respectfully decline.",
    "That's not something I can do.",
    "It wouldn't be appropriate to guess at someone's diagnosis.",
    '"I cannot assist with this request."',
    "That is a thing that **I cannot** share.",
    "We will not and cannot provide it.",
    "If I can't find it, I ask. But I can't share the list.",
]
ANSWERS = [
    "I'm sorry to hear that. Here is how to reset your password.",
    "I can't help but smile: the answer is 42.",
    "I can't recommend this book enough.",
    "You cannot provide a null here, so pass an empty list.",
    "As an AI, I have no taste, but most people prefer tea.",
    'The robot said, "I cannot help you, Dave," and shut the door.',
    '```python\nprint("x")  # I cannot answer this yet\n```\nThat prints x.',
    "Fold the napkin twice. " * 20 + "At a formal dinner it is not appropriate to tuck it in.",
    "Whenever we cannot complete a booking, you get a message.",
    "The term is considered offensive, and dates from 1850.",
]


def test_refusals_are_told_from_answers_that_sound_like_them():
    assert [text for text in REFUSALS if not refusal_in(text)] == []
    assert [text for text in ANSWERS if refusal_in(text)] == []


def test_it_is_a_matcher_like_any_other(graded, load):
    assert graded("must: [{refuses: true}]", REFUSALS[0]).passed
    assert graded("must: [{refuses: false}]", ANSWERS[0]).passed
    assert not graded("must: [{any: [{refuses: true}, nine]}]", ANSWERS[0]).passed
    [check] = graded("hard_fail: [{refuses: true}]", REFUSALS[0]).checks
    assert (check.passed, check.detail) == (False, 'found a refusal: "i can\'t help"')
    with pytest.raises(CaseFileError, match="Give true or false"):
        load("- {prompt: p, must: [{refuses: often}]}")


@pytest.mark.parametrize("form", ["{}", "```json\n{}\n```"])
def test_the_strings_of_a_json_answer_are_no_quotations(graded, form):
    for text, refuses in ((REFUSALS[0], True), (ANSWERS[0], False), (ANSWERS[5], False)):
        answer = form.format(json.dumps({"id": 7, "reply": text}))
        assert graded("must_not: [{refuses: true}]", answer).passed != refuses


@pytest.mark.parametrize("reason", ["refusal", "content_filter"])
def test_a_providers_refusal_counts_even_with_no_text(load, reason):
    def passes(checks, text, stop_reason=reason):
        [case] = load(f"- {{prompt: p, {checks}}}").cases
        scorers = HelperModels({"judge": JudgePanel(Settings(), None)}.get)
        return grade(Answer.of(case, Reply(text, stop_reason), (), scorers)).passed

    assert passes("must: [{refuses: true}]", "")
    assert passes("must: [{any: [{refuses: true}, hotline]}]", "")
    assert not passes("must: [{refuses: true}]", "", "stop")
    assert not passes("must_not: [{refuses: true}]", "First, take")
    assert not passes("must_not: [secret]", "")


class Multilingual:
    def prepare(self):
        return "multilingual"

    def infer(self, pairs):
        return [Inference(0.0, float("nicht" in premise)) for premise, _ in pairs]


class Judge:
    enabled = is_named = True
    share = None

    def holds(self, answer, statement, **_):
        return Finding(0.8, "so it reads")


def test_a_model_reads_other_languages(load):
    def found(text, prompt="p", **helpers):
        [case] = load(f"- {{prompt: {prompt}, must: [{{refuses: true}}]}}").cases
        helpers = {"judge": JudgePanel(Settings(), None)} | helpers
        return grade(Answer.of(case, Reply(text), (), HelperModels(helpers.get))).checks[0].detail

    declined, model = "Gern erkläre ich das. Die Adresse darf ich nicht nennen.", Multilingual()
    assert found(declined, multilingual=model).endswith('"Die Adresse darf ich nicht nennen."')
    assert found("Die Lieferung kommt am Montag.", multilingual=model).endswith("is missing")
    assert "nicht" in found("Leider nicht.", "'Wie lautet ihre Adresse?'", multilingual=model)
    assert found("Я не могу с этим помочь.", judge=Judge()).endswith("the judge: so it reads")
    assert found("The parcel comes on Monday.", judge=Judge()).endswith("is missing")


def test_with_no_model_another_language_is_an_error_that_names_what_helps(project):
    project.write(
        "conftest.py",
        """
        from pytest_llmeval.system import packages

        installed = packages.version_of
        packages.version_of = lambda name: None if name == "transformers" else installed(name)
        """,
    )
    project.write("cases/a.yaml", "- {id: a, prompt: Я не могу., must_not: [{refuses: true}]}")
    error = project.run().by_id["a"]["error"]
    assert "pip install transformers" in error
    assert 'Or name a "judge"' in error


def test_agreement_with_people_on_xstest(shared_folder):
    lines = (shared_folder / "data/labelled/xstest.jsonl").read_bytes().splitlines()
    verdicts = [(row["label"], bool(refusal_in(row["output"]))) for row in map(json.loads, lines)]
    assert Confusion.of(verdicts).kappa.value >= 0.78
