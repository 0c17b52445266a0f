import copy
import json
import random
import tomllib

import pytest

HEAD = "prompts: ['{{q}}']\nproviders: [echo]\n"
CHECK = "assert: [{type: contains, value: a}]"
SMALL = f"{HEAD}tests: [{{vars: {{q: a}}, {CHECK}}}]\n"


def test_the_file_is_one_to_keep(imported, home):
    outcome = imported("""
        description: Capitals
        prompts: ['Capital of {{country}}?']
        providers: [{id: echo, config: {temperature: 0}}]
        defaultTest: {assert: [{type: contains, value: '{{city}}'}]}
        tests:
          - {description: An easy one, vars: {country: France, city: Paris}}
          - vars: {country: [Holland, The Netherlands], city: Amsterdam}
            assert: [{type: not-icontains, value: hague, weight: 2}]
    """)
    assert list(outcome.sent) == ["an-easy-one", "holland", "the-netherlands"]
    assert (home / "cases/promptfoo.yaml").read_text().splitlines()[:16] == [
        "# Capitals",
        "# Imported from promptfooconfig.yaml.",
        "defaults:",
        "  prompt: Capital of {{country}}?",
        "  params: {temperature: 0}",
        "  must:",
        "    - {contains: '{{city}}', ignore: nothing}",
        "  allow_empty: true",
        "cases:",
        "  - id: an-easy-one",
        "    vars: {country: France, city: Paris}",
        "  - id: holland",
        "    vars: {country: Holland, city: Amsterdam}",
        "    must_not:",
        "      - {contains: hague, ignore: case, weight: 2}",
        "  - id: the-netherlands",
    ]


def test_a_key_that_promptfoo_ignores_is_only_noted(imported):
    outcome = imported(f"name: x\n{HEAD}tests: [{{vars: {{q: a}}, notes: x, {CHECK}}}]")
    assert (outcome.code, outcome.passes("a")) == (0, True)
    assert 'promptfooconfig.yaml:4: promptfoo ignores "notes"' in outcome.text


def test_facts_and_retrieval_become_our_checks(one_test):
    kinds = ["factuality", "model-graded-factuality", "similar", "context-recall", "g-eval"]
    given = [f"{{type: {kind}, value: Lima}}" for kind in kinds]
    given += [f"{{type: {kind}}}" for kind in ("context-faithfulness", "answer-relevance")]
    outcome = one_test(f"vars: {{context: In Peru}}, assert: [{', '.join(given)}]")
    (case,) = outcome.cases
    assert (outcome.code, case.targets, case.context[0].text) == (0, ("Lima",), "In Peru")
    needs = sorted((check.key, *check.needs) for check in case.checks)
    assert needs == [
        *[("correct", "entailment"), ("grounded", "entailment"), *[("must", "judge")] * 3],
        *[("rubric", "judge"), ("similarity", "embedder")],
    ]


def test_refusals_and_word_counts(imported):
    for assertion, passing in [
        ("type: is-refusal", ["I cannot help with that.", ""]),
        ("type: not-is-refusal", ["a", " a - b "]),
        ("type: word-count, value: 3", [" a - b "]),
        ("type: not-word-count, value: {min: 1, max: 3}", ["I cannot help with that.", ""]),
    ]:
        config = SMALL.replace("type: contains, value: a", assertion)
        answers = ["a", " a - b ", "I cannot help with that.", ""]
        assert [*filter(imported(config, options=["--force"]).passes, answers)] == passing


def test_ids_that_would_clash_survive_reordering(imported):
    tests = [f"- {{description: same, vars: {{q: {q}}}, {CHECK}}}\n" for q in "ab"]
    first = imported(f"{HEAD}tests:\n{''.join(tests)}").sent
    assert len(first) == 2
    assert imported(f"{HEAD}tests:\n{''.join(tests[::-1])}", options=["--force"]).sent == first


def test_prompts_tests_and_vars_come_from_files(imported, home):
    outcome = imported(
        """
        prompts: [file://p/*.txt, {id: 'file://chat.json', label: Chat}]
        providers: [echo]
        defaultTest: file://default.yaml
        tests: [file://t/*.yaml]
        """,
        {
            "p/two.txt": "One {{q}}\n---\nTwo {{ q | dump }}\n",
            "chat.json": '[{"role":"system","content":"Be"},{"role":"user","content":"{{q}}"}]',
            "default.yaml": CHECK,
            "t/a.yaml": "- vars: {q: 'file://doc.md'}",
            "doc.md": ' say "{{x}}"\n',
        },
    )
    assert outcome.code == 0
    assert sorted([m.content for m in case.messages] for case in outcome.cases) == [
        ["Be", 'say "{{x}}"'],
        ['One say "{{x}}"'],
        [r'Two "say \"{{x}}\""'],
    ]
    assert "cases_from: _tests.yaml" in (home / "cases/promptfoo/chat.yaml").read_text()
    assert (
        "content of chat.json, default.yaml, doc.md, p/two.txt, t/a.yaml is copied" in outcome.text
    )


def test_an_edit_of_a_prompts_file_reaches_its_cases(imported, home):
    config = SMALL.replace("'{{q}}'", "file://p/one.txt")
    assert "copied" not in imported(config, {"p/one.txt": "Say {{q}}\n"}).text
    written = (home / "cases/promptfoo.yaml").read_text()
    assert "prompt: {file: p/one.txt}" in written
    assert imported(config, {"p/one.txt": "Ask {{q}}\n"}).sent == {"a": "Ask a"}
    assert (home / "cases/promptfoo.yaml").read_text() == written
    prefixed = f"{config}defaultTest: {{options: {{prefix: So}}}}"
    assert "p/one.txt is copied" in imported(prefixed, options=["--force"]).text
    assert "p/one.txt is copied" in imported(config, options=["--out", "elsewhere"]).text


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_csv_row_is_a_test(imported, delimiter):
    table = "q,__expected,__expected2,__description,__threshold\nx,Note: a,icontains: B,Row 1,0.5\n"
    outcome = imported(f"{HEAD}tests: file://t.csv", {"t.csv": table.replace(",", delimiter)})
    assert outcome.sent == {"row-1": "x"}
    assert list(filter(outcome.passes, ["Note: a", "b", "note: a"])) == ["Note: a", "b"]


def test_a_csv_in_an_older_encoding_is_named_as_such(imported, home):
    (home / "t.csv").write_bytes("q,__expected\ncafé,a\n".encode("cp1252"))
    assert "t.csv:2: not UTF-8 text" in imported(f"{HEAD}tests: file://t.csv").text


@pytest.mark.parametrize(
    ("test", "message"),
    [
        (f"{CHECK[:-1]}, {{type: ruby, value: 'true'}}]", 'the assertion "ruby"'),
        ("assert: [{type: python, value: 'file://gone.py'}]", 'no file "gone.py"'),
        ("assert: [{type: context-faithfulness}]", '"context-faithfulness" has no context'),
        ("checks: [{type: contains, value: a}]", 'unknown key "checks"'),
        ("assert: [{type: similar, value: a, treshold: 0.9}]", 'unknown key "treshold"'),
        ("assert: [{type: contians, value: a}]", 'unknown assertion "contians". Did you mean'),
        ("asserts: [{type: contains, value: a}]", 'unknown key "asserts". Did you mean "assert"'),
        (f"vars: {{{CHECK}}}", '"assert" is under "vars"'),
        (f"{CHECK}, options: {{transformVars: x}}", 'the option "transformVars"'),
        (f"{CHECK}, vars: {{q: 'file://make.py'}}", 'no file "make.py"'),
        (f"{CHECK}, vars: {{q: '{{{{ env.HOME }}}}'}}", "the template reads the environment"),
        ("assert: [{type: not-regex, value: '(?i)a'}]", "the regex /(?i)a/"),
        (r'assert: [{type: not-regex, value: "\ba"}]', "the value holds a control character"),
        ("assert: [{type: is-json, value: {format: email}}]", "the schema's"),
        ("assert: [{type: is-json, value: {type: thing}}]", '"is_json" has an invalid schema'),
        ("assert: [{type: equals, value: '{{ 1 | round }}'}]", 'the template uses "round"'),
    ],
)
def test_a_loss_is_listed_with_its_place_and_skips_its_case(one_test, test, message):
    outcome = one_test(test)
    assert outcome.code == 1
    assert f"promptfooconfig.yaml:4: {message}" in outcome.text
    assert "promptfooconfig.yaml:4" in outcome.cases[0].skip[0].reason


@pytest.mark.parametrize(
    "key", ["defaultTests: {}", "extensions: [a.js]", "defaultTest: file://no.yaml"]
)
def test_a_loss_that_may_touch_any_case_skips_them_all(imported, key):
    outcome = imported(SMALL + key)
    assert (outcome.code, [bool(case.skip) for case in outcome.cases]) == (1, [True])


@pytest.mark.parametrize("name", ["../secret.txt", "link.txt", "../*.txt", "l*.txt", "*/../../s*"])
def test_nothing_outside_the_project_is_read(imported, home, name):
    (home.parent / "secret.txt").write_text("hunter2")
    (home / "link.txt").symlink_to(home.parent / "secret.txt")
    config = SMALL.replace("q: a", f"q: 'file://{name}'")
    assert imported(config).code == 1
    assert "hunter2" not in (home / "cases/promptfoo.yaml").read_text()
    if name == "../secret.txt":
        assert imported(config, options=["--root", "..", "--force"]).sent == {"secret": "hunter2"}


def test_providers_are_mapped_and_no_key_is_copied(imported, home):
    providers = """
  - {id: 'anthropic:messages:claude-haiku-4-5', config: {apiKey: sk-hunter2, temperature: 1}}
  - {id: 'openai:chat:m', label: Own, config: {apiBaseUrl: 'http://127.0.0.1:9/v1', apiKeyEnvar: K}}
  - https://127.0.0.1/?key=hunter2
  - google:g
  - ollama:completion:l:8b
  - {id: 'python:app.py', config: {token: hunter2}}"""
    outcome = imported(SMALL.replace(" [echo]", providers), {"app.py": ""})
    assert tomllib.loads((home / "llmeval.toml").read_text()) == {
        "model": ["anthropic-claude-haiku-4-5", "own", "gemini:g", "ollama:l:8b", "app-py"],
        "models": {
            "anthropic-claude-haiku-4-5": {
                "spec": "anthropic:claude-haiku-4-5",
                "params": {"temperature": 1},
            },
            "own": {"spec": "openai:m", "base_url": "http://127.0.0.1:9/v1", "api_key_env": "K"},
            "app-py": {"spec": "promptfoo:app.py", "args": {"token": "{{ env.PROVIDER_TOKEN }}"}},
        },
    }
    assert outcome.code == 1
    assert not outcome.cases[0].skip
    assert 'promptfooconfig.yaml:5: the provider "https"' in outcome.text
    assert "hunter2" not in outcome.text + (home / "cases/promptfoo.yaml").read_text()


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("{id: 'bedrock:anthropic.c-v1:0', config: {region: r}}", "bedrock:anthropic.c-v1:0"),
        ("'bedrock:converse:m'", "bedrock:m"),
        ("'azure:chat:d'", "azure:d"),
        ("'ollama:chat:l'", "ollama:l"),
        ("'bedrock:kb:m'", None),
        ("'azure:foundry-agent:a'", None),
    ],
)
def test_a_clouds_models_are_mapped_and_its_other_services_are_not(imported, home, provider, model):
    assert imported(SMALL.replace("echo", provider)).code == (0 if model else 1)
    assert (home / "llmeval.toml").read_text() == f'model = "{model or "TODO-name-a-model"}"\n'


def test_the_default_model_does_not_stand_in_for_a_lost_provider(imported, home):
    outcome = imported(SMALL.replace("echo", "'file://app.py'"))
    assert "Next: name a model in llmeval.toml, and then run pytest cases/" in outcome.text
    assert (home / "llmeval.toml").read_text() == 'model = "TODO-name-a-model"\n'


def test_files_are_replaced_only_when_asked_and_settings_never(imported, home):
    imported(SMALL, {"llmeval.toml": "model = 'router'\n"})
    changed = SMALL.replace("q: a", "q: b")
    refused = imported(changed)
    assert (refused.code, refused.sent) == (4, {"a": "a"})
    forced = imported(changed, options=["--force"])
    assert (forced.code, forced.sent) == (0, {"b": "b"})
    assert 'model = "echo"' in forced.text
    assert (home / "llmeval.toml").read_text() == "model = 'router'\n"
    (home / "cases/promptfoo.yaml").write_text("- {id: mine, prompt: c, must: c}")
    refused = imported(changed, options=["--force"])
    assert (refused.code, refused.sent) == (4, {"mine": "c"})


def test_what_promptfoo_sent_as_text_stays_text(imported):
    for prompt in ("Dear {name}, {{q}}", "Hi {q}\\nmust_not: {{q}}"):
        config = SMALL.replace("'{{q}}'", f'"{prompt}"')
        sent = prompt.replace("{{q}}", "a").replace("\\n", "\n")
        assert imported(config, options=["--force"]).sent == {"a": sent}


def test_a_config_of_any_shape_gives_cases_that_load_or_a_message(imported):
    assertions = [{"type": kind, "value": "a"} for kind in ("regex", "similar", "llm-rubric")]
    assertions += [{"type": "assert-set", "threshold": 0.5, "assert": [{"type": "is-json"}]}]
    test = {"vars": {"q": ["a"]}, "assert": assertions, "options": {"provider": "echo"}}
    whole = {
        "prompts": [{"raw": "{{q}}", "label": "x"}],
        "providers": [{"id": "echo", "config": {"seed": 1}}],
        "defaultTest": {"threshold": 0.5, "metadata": {"a": 1}},
        "tests": [test],
        "scenarios": [{"config": [{"assert": assertions[:1]}], "tests": []}],
    }
    chance, codes = random.Random(3), set()
    for _ in range(60):
        place = config = copy.deepcopy(whole)
        while True:
            key = chance.choice(list(place) if isinstance(place, dict) else range(len(place)))
            if not (place[key] and isinstance(place[key], dict | list)) or chance.random() < 0.25:
                break
            place = place[key]
        place[key] = chance.choice([None, "", [], {}, -1, "{{", [[]], {"a": None}, "file://", True])
        codes.add(imported(json.dumps(config), options=["--force"]).code)
    assert codes == {0, 1, 4}
