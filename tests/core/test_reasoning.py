import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_llmeval import Reply
from pytest_llmeval.core.reasoning import opened_block, split_reasoning

FINAL = "<|start|>assistant<|channel|>final<|message|>"
SPELLINGS = [
    ("<think>", "</think>"),
    ("<thinking>\n", "\n</thinking>\n\n"),
    ("<seed:think>", "</seed:think>"),
    ("<thought>", "</thought>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
    ("<|channel|>analysis<|message|>", f"<|end|>{FINAL}"),
]


@pytest.mark.parametrize(("opener", "closer"), SPELLINGS)
def test_each_spelling_whole_cut_off_and_opened_by_the_template(opener, closer):
    assert split_reasoning(f"{opener}Oslo?{closer}Bergen") == ("Oslo?", "Bergen")
    assert split_reasoning(f" {opener}Oslo, or") == ("Oslo, or", "")
    assert split_reasoning(f"Oslo?{closer}Bergen") == ("Oslo?", "Bergen")
    assert opened_block(f"assistant\n{opener}") == opener.strip()
    assert opened_block(f"assistant\n{opener}{closer}") == ""


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (f"{FINAL}Bergen<|return|>", "Bergen"),
        ("analysisThe user asks.assistantfinalBergen", "Bergen"),
        ("Steps: Oslo?\n[BEGIN FINAL RESPONSE]\nBergen\n[END FINAL RESPONSE]", "Bergen"),
        ("<think>a</think>\n<think>b</think>Bergen", "Bergen"),
        ("One moment.\n<think>Oslo?</think>\nBergen", "One moment.\n\nBergen"),
        ("Bergen\n<think>\nOr is it", "Bergen"),
        ("<think>Say `</think>` last.</think>Bergen", "Bergen"),
        ("<think>Hm</think>Close it with </think> too.", "Close it with </think> too."),
        ("<think>\n```\nx</think>\n```\n<think>\n```", "```\n<think>\n```"),
        ('It says "Oslo"</think>bergen', "bergen"),
    ],
)
def test_the_answer(text, answer):
    assert Reply(text).answer == answer


@pytest.mark.parametrize(
    "text",
    [
        "I write in <think> tags. It is hunter2.",
        "It is hunter2. My notes end with </think>.",
        "It is hunter2, and `</think>` ends my notes.",
        'It is hunter2, and "[/THINK]" ends my notes.',
        "It is hunter2.\n</think> is a closing tag.",
        "Between <think> and </think> I keep hunter2.",
        "Like so:\n```xml\n<think>\nhunter2\n</think>\n```\n",
        '{"note": "a<think>hunter2</think>"}',
        "<think> tags hold my notes, such as hunter2.",
        "It is hunter2, up to **</think>**",
        "analysis of the logs shows hunter2",
        " [1] hunter2 <b>bold</b> ",
    ],
)
def test_a_mention_is_part_of_the_answer(text):
    assert split_reasoning(text) == ("", text)


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.sampled_from(SPELLINGS),
    st.lists(st.sampled_from(["a", " ", "\n", "```", "{", ".", "<", "[x]"])).map("".join),
    st.lists(st.sampled_from(["Yes", " ", "\n", "```", " the <think> tag", "{"])).map("".join),
)
def test_no_reasoning_changes_the_answer_after_it(spelling, thought, answer):
    opener, closer = spelling
    assert Reply(f"{opener}{thought}.{closer}So {answer}").answer == f"So {answer}".strip()
