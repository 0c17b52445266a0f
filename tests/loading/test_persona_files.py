import pytest

from pytest_llmeval.core.project import Project
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.loading.suite import load_file


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("metrics: [distinct2]", 'a.yaml:2: unknown key "distinct2" in "metrics". Did you mean'),
        ("metrics: [ooc_rate]", '"ooc_rate" has nothing to look for. Name a "persona" file'),
        ("metrics: {distinct_1: 40}", "Give a number from 0 to 1"),
        ("metrics: {distinct_1: {limit: 1}}", 'unknown key "limit"'),
        ("metrics: {distinct_1: {min: 0.9, max: 0.1}}", '"min" above its "max"'),
        ("metrics: [distinct_1, distinct_1]", "repeated metric"),
        ("metrics: []", '"metrics" is empty'),
        ("persona: {keyword: [a]}", 'Did you mean "keywords"?'),
        ("persona: {out_of_character: ['我是\\s*AI']}", "looks like a regex. Write {regex: "),
        ("persona: {keywords: [{regex: '('}]}", "bad regex"),
        ("persona: {keywords: [{judge: is kind}]}", "asks the judge"),
        ("persona: {knowledge: [{question: q}]}", 'has no "keywords"'),
        ("persona: {knowledge: [{question: q, keywords: []}]}", "is empty"),
        ("persona: {style: {short_sentences: false}}", "has no hint"),
        ("persona: _missing.yaml", 'no file "_missing.yaml"'),
    ],
)
def test_mistakes(tmp_path, text, message):
    (path := tmp_path / "a.yaml").write_text(f"cases: [{{prompt: p}}]\n{text}", "utf-8")
    with pytest.raises(CaseFileError) as caught:
        load_file(path, Project(tmp_path), builtin_registry())
    assert message in str(caught.value)


def test_an_unknown_system_prompt_is_refused(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text("cases: [{prompt: p}]\npersona: {system_prompts: {short: Hi.}}")
    with pytest.raises(CaseFileError, match=r'no system prompt "shrt"\. Did you mean "short"'):
        load_file(path, Project(tmp_path), builtin_registry(), persona_prompt="shrt")
