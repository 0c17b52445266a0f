import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from meaning_helpers import DENIES, FOLLOWS, SILENT, Nli, checked

from pytest_llmeval.checks.meaning.evidence import words
from pytest_llmeval.checks.meaning.targets import best_match
from pytest_llmeval.core.helpers import Finding
from pytest_llmeval.errors import CaseFileError

QUESTION = "What is the capital of Australia?"


def score(said, nli, *targets, prompt=QUESTION):
    return best_match(nli, prompt, targets or ["Canberra"], said).score


def test_a_repeated_target_takes_no_model():
    assert score("**canberra.**", None) == score("The Hague", None, "Delft", "Hague") == 1


def test_an_answer_that_says_more_than_the_target_must_not_offer_another():
    assert score("Sydney or Canberra", Nli(SILENT, Only=DENIES)) == 0
    assert score("Canberra, ACT", Nli(FOLLOWS, Only=DENIES)) > 0.9
    assert score("Canberra, I think", Nli(SILENT)) > 0.9
    assert score("Red or blue", Nli(SILENT, Only=DENIES), "red", "blue") > 0.9
    assert score(QUESTION, None) == score("Australia has a capital.", None) == 0


def test_the_fewer_words_are_shared_the_more_the_model_must_find():
    assert score("Sydney, though Canberra is nice.", Nli(DENIES)) < 0.1
    assert score("The bush capital", Nli(SILENT)) < 0.1
    assert score("The bush capital", Nli(FOLLOWS)) > 0.9


def test_part_of_a_target_will_do_but_not_of_a_list_or_without_its_number():
    class OnlyBackwards:
        def infer(self, pairs):
            return [FOLLOWS if len(premise) > len(claim) else SILENT for premise, claim in pairs]

    assert score("1965", OnlyBackwards(), "1 August 1965") > 0.9
    assert score("red", OnlyBackwards(), "red, yellow and blue") < 0.1
    assert score("days", OnlyBackwards(), "30 days") < 0.1


def test_yes_and_no_are_read_at_the_start():
    assert score("No, it is round.", None, "No") == 1
    assert score("Yes, no doubt.", None, "No") == 0
    assert score("No doubt it is.", Nli(SILENT), "No") < 0.1


def test_a_long_answer_is_read_at_the_target_and_at_its_conclusion():
    nli, filler = Nli(SILENT, Perth=DENIES), "Kangaroos hop a long way. " * 500
    assert score(f"{filler}Some say Canberra. {filler}In fact it is Perth.", nli) < 0.1
    assert "Canberra" in nli.pairs[0][0]
    assert len(nli.pairs[0][0]) < 1000


def test_numbers_are_the_same_however_they_are_written():
    assert words("1,200.50 seven 3rd 100 0.0 -5 10-20") == words("1200.5 7 3 100 0 -5 10 20")
    assert words("-5") != words("5")


def test_options_and_details(tmp_path):
    def result(said, correct, **helpers):
        return checked(tmp_path, said, helpers, targets=["Canberra"], correct=correct)

    denied = result("Not Canberra", {"weight": 2}, entailment=Nli(DENIES))
    assert (denied.weight, denied.detail) == (2, '0.00 < 0.75 (contradicts "Canberra")')
    assert not result("Canberra, I say", 0.999, entailment=Nli(SILENT)).passed

    class Judge:
        enabled = True

        def holds(self, answer, statement, **_):
            return Finding(float(answer.text), "why")

    by_judge = {"by": "judge", "threshold": 0.5}
    verdicts = [result(said, by_judge, judge=Judge()).passed for said in ("1", "0.5", "0")]
    assert verdicts == [True, False, False]

    def both(nli, judged):
        return result(judged, {"by": "both"}, entailment=Nli(nli), judge=Judge()).passed

    assert [both(FOLLOWS, judged) for judged in ("0.03", "0.3", "0.97")] == [False, True, True]
    assert [both(SILENT, judged) for judged in ("0.03", "0.8", "0.97")] == [False, False, True]
    assert result("Canberra", {"by": "both"}, entailment=None, judge=None).passed


@pytest.mark.parametrize("keys", [{"correct": {"by": "me"}}, {"correct": 2}, {"targets": []}])
def test_mistakes(tmp_path, keys):
    with pytest.raises(CaseFileError, match=r"a\.jsonl:1: "):
        checked(tmp_path, "", {}, **{"targets": ["a"], "correct": True} | keys)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text(), st.text(min_size=1), st.text())
def test_any_text_gets_a_score(prompt, target, said):
    assert 0 <= best_match(Nli(SILENT), prompt, [target], said * 40).score <= 1
