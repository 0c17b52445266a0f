"""The passages behind an answer: where they come from, and the checks that read them."""

from pathlib import Path

import pytest

from pytest_llmeval import Answer, Exchange, HelperModels, LLMEvalError, Passage, Reply


def test_a_reply_takes_passages_as_text_or_mappings():
    given = ["Plain.", {"source": Path("a.md"), "text": "A.", "similarity": 1}, {"source": 7}]
    assert Reply("", retrieved=iter(given)).retrieved == (
        Passage(text="Plain."),
        Passage("a.md", "A.", 1.0),
        Passage("7"),
    )
    assert Reply("", retrieved="Whole.").retrieved == (Passage(text="Whole."),)
    assert Reply("", retrieved=None).retrieved == ()
    for bad in (3, [{"body": "A."}], [{"text": ["A."]}], [None]):
        with pytest.raises(ValueError, match=r'"retrieved" holds .* Give text, or'):
            Reply("", retrieved=bad)


def test_an_answer_has_the_passages_of_its_turns_so_far_and_of_its_case(load):
    (case,) = load("""
        - turns: [one, two]
          vars: {days: 30}
          context: ['{{ days }} days.', {source: b.md, text: B.}]
          must: x
    """).cases
    assert [message.content for message in case.request.messages] == ["one"]
    first, second = Reply("", retrieved=["A."]), Reply("", retrieved=[Passage("b.md", "B.", 0.5)])
    exchanges = [Exchange("one", first), Exchange("two", second)]
    answer = Answer.of(case, second, exchanges, HelperModels({}.get))
    assert [p.text for p in answer.passages] == ["A.", "B.", "30 days."]
    assert [p.text for p in answer.at_turn(1, ()).passages] == ["A.", "30 days.", "B."]


def test_context_is_part_of_the_checks_and_its_mistakes_have_a_line(load):
    one, other = load("[{id: a, prompt: p, must: x}, {prompt: p, must: x, context: A.}]").cases
    assert one.checks_digest != other.checks_digest
    with pytest.raises(LLMEvalError, match=r'a.yaml:3: unknown key "txt".*Did you mean "text"'):
        load("- prompt: p\n  must: x\n  context: [{source: a, txt: b}]")
