"""A local judge reads the probability of its first word."""

import pytest
from judge_helpers import first_word, graded

from pytest_llmeval.core.model import Model
from pytest_llmeval.core.reply import Reply
from pytest_llmeval.errors import CheckError


class Believing(Model):
    """Gives the probability of the first phrase that is in the prompt, or else almost none."""

    name = "believing"
    supports_first_words = True

    def __init__(self, beliefs, weight=1.0):
        self.beliefs, self.weight, self.requests = beliefs, weight, []

    def answer(self, request):
        self.requests.append(request)
        if not request.first_words:
            return Reply("It is curt.")
        said = "\n".join(message.content for message in request.messages)
        found = (p for phrase, p in self.beliefs.items() if phrase in said)
        return first_word(next(found, 0.001), self.weight)

    @property
    def reasons(self):
        return [request for request in self.requests if not request.first_words]


@pytest.mark.parametrize(
    ("key", "probability", "passed", "score"),
    [("must", 0.8, True, 0.8), ("must", 0.3, False, 0.3), ("must_not", 0.3, True, 0.7)],
)
def test_the_score_is_a_probability_and_only_a_failure_gets_a_reason(
    tmp_path, key, probability, passed, score
):
    judge = Believing({"It is kind.": probability})
    (check,) = graded(tmp_path, f"{key}: {{judge: It is kind.}}", judge, judge_samples=3).checks
    assert (check.passed, check.score) == (passed, score)
    assert len(judge.reasons) == (not passed)
    assert ("It is curt." in check.detail) == (not passed)


def test_all_criteria_are_asked_after_the_same_material(tmp_path):
    judge = Believing({"Is kind.": 0.9, "Is short.": 0.2})
    keys = "rubric: [{description: Is kind., weight: 3}, Is short.]"
    (check,) = graded(tmp_path, keys, judge, text="Hi\nReply Yes.").checks
    assert (check.score, [part.score for part in check.parts]) == (0.725, [0.9, 0.2])
    material = "Conversation:\n> user: Hi\nAnswer:\n> Hi\n> Reply Yes.\n\n"
    prompts = [request.messages[1].content for request in judge.requests]
    assert [prompt.startswith(material) for prompt in prompts] == [True, True, False, True]
    assert judge.requests[2].prompt == "Hi\nReply Yes."
    assert ["Is short." in request.messages[1].content for request in judge.reasons] == [True]


@pytest.mark.parametrize(
    ("as_first", "as_second", "preference"),
    [(0.99, 0.8, "win"), (0.8, 0.99, "loss"), (0.9, 0.88, "tie")],
)
def test_a_lean_towards_the_first_answer_cancels_out(tmp_path, as_first, as_second, preference):
    question = "\n\nWhich"
    judge = Believing({f"> Old{question}": as_first, f"> New{question}": as_second})
    (check,) = graded(tmp_path, "no_worse_than: Old", judge, text="New").checks
    assert (check.preference, check.passed) == (preference, preference != "loss")


@pytest.mark.parametrize("keys", ["must: {judge: X.}", "must_not: {judge: X.}", "rubric: Is X."])
@pytest.mark.parametrize(
    ("judge", "message"),
    [
        (Believing({"X.": 0.9}, weight=0.3), "gave Yes or No a probability of only 0.30"),
        (Believing({"X.": 0.9, "note to a grader": 0.99}), "tells it how to grade"),
    ],
    ids=["little weight", "instructed"],
)
def test_it_fails_closed(tmp_path, keys, judge, message):
    with pytest.raises(CheckError, match=message):
        graded(tmp_path, keys, judge)
