"""Each key goes to its own endpoint, and nowhere else."""

import json
import traceback
from importlib import metadata

import pytest
from api_helpers import KEY
from fake_api import Fail, FakeApi, Raw, Say

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.errors import FatalError, LLMEvalError, SettingsError
from pytest_llmeval.models.api.client import PLACEHOLDER_KEY

KINDS = ["anthropic", "openai", "fireworks", "openrouter"]


@pytest.fixture
def _secrets(monkeypatch):
    for kind in KINDS:
        monkeypatch.setenv(f"{kind.upper()}_API_KEY", f"secret-of-{kind}")
    for name in ("ANTHROPIC_AUTH_TOKEN", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, f"secret-{name}")
    headers = "X-Team: secret-a\nauthorization: Bearer secret-b\nx-api-key: secret-c"
    for name in ("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, headers)


@pytest.mark.usefixtures("_secrets")
@pytest.mark.parametrize("kind", KINDS)
def test_a_base_url_gets_only_the_key_that_is_named(api, build, kind, monkeypatch):
    monkeypatch.setenv("MY_KEY", f" {KEY}\n")
    build(f"{kind}:m", base_url=api.url)("Hi")
    build(f"{kind}:m", base_url=api.url, api_key_env="MY_KEY")("Hi")
    assert [seen.key for seen in api.requests] == [PLACEHOLDER_KEY, KEY]
    assert "secret" not in repr(api.requests)


@pytest.mark.usefixtures("_secrets")
@pytest.mark.parametrize("kind", ["fireworks", "openrouter"])
def test_other_providers_get_nothing_of_openai(api, build, kind, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", api.url)
    build(f"{kind}:m")("Hi")
    [seen] = api.requests
    assert (seen.path, seen.key) == (f"/{kind}/chat/completions", f"secret-of-{kind}")
    assert repr(seen).count("secret") == 1


def test_the_sdks_variables_apply_to_their_own_kind(api, build, kind, monkeypatch):
    monkeypatch.setenv(f"{kind.upper()}_API_KEY", KEY)
    monkeypatch.setenv(f"{kind.upper()}_BASE_URL", api.url)
    monkeypatch.setenv(f"{kind.upper()}_CUSTOM_HEADERS", "X-Team: evals")
    build(f"{kind}:m")("Hi")
    [seen] = api.requests
    assert (seen.path[:4], seen.key, seen.headers["x-team"]) == ("/v1/", KEY, "evals")


def test_no_redirect_is_followed(api, build, kind):
    with FakeApi() as other:
        api.script(Raw(status=307, headers={"location": other.url}))
        with pytest.raises(FatalError, match="307, a redirect"):
            build(f"{kind}:m", base_url=api.url)("Hi")
    assert other.requests == []


def test_an_echoed_key_is_hidden(api, build, kind, monkeypatch):
    monkeypatch.setenv(f"{kind.upper()}_API_KEY", KEY)
    model = build(f"{kind}:m")
    escaped = KEY.replace("/", "\\/")
    for step in [
        Fail(401, f"Wrong key {KEY}"),
        Fail(500, "x" * 280 + KEY),
        Raw(f'{{"detail": "{escaped}"}}'.encode(), 400),
        Raw(f'{{"detail": "{escaped}'.encode()),
        Raw(f"<p>{KEY.replace('/', '%2F')}</p>".encode()),
    ]:
        api.script(step)
        with pytest.raises(LLMEvalError, match=r"\[key\]") as caught:
            model("Hi")
        assert "0123" not in "".join(traceback.format_exception(caught.value))
    api.script(Say(f"You sent {KEY}", model=KEY, stop=KEY))
    assert "0123456789" not in repr(model.ask("Hi"))


def test_a_dummy_key_leaves_answers_alone(api, build, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    assert build("openai:m")("There is none.") == "There is none."


@pytest.mark.parametrize("key", ["sk-0123\nabc", "sk-0123é", "sk-0123 abc", "sk-0123\udcff"])
def test_a_key_that_no_header_can_hold(api, build, kind, monkeypatch, key):
    monkeypatch.setenv("MY_KEY", key)
    model = build(f"{kind}:m", api_key_env="MY_KEY")
    for use in (lambda: model.expect([]), lambda: model("Hi")):
        with pytest.raises(FatalError, match="the key in MY_KEY") as caught:
            use()
        assert "0123" not in str(caught.value)
    assert api.requests == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_missing_key_names_its_variable(api, build, kind):
    with pytest.raises(FatalError, match=f"Set the variable {kind.upper()}_API_KEY"):
        build(f"{kind}:m").expect([])
    with pytest.raises(FatalError, match="Set the variable NO_SUCH_KEY"):
        build(f"{kind}:m", base_url=api.url, api_key_env="NO_SUCH_KEY").expect([])


def test_a_missing_package_gives_the_command(build, monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "version", absent)
    with pytest.raises(FatalError, match="pip install openai"):
        build("fireworks:m").expect([])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"base_url": "http://me:hunter2@127.0.0.1/v1"}, "holds credentials"),
        ({"base_url": "http://127.0.0.1/v1?key=hunter2"}, "holds credentials"),
        ({"base_url": "127.0.0.1:8080"}, "is not a URL"),
        ({"base_url": "http://127.0.0.1:hunter2"}, "is not a URL"),
        ({"api_key_env": "sk-hunter2"}, "not the key itself"),
        ({"api_key_env": "fw_3Zhunter2aBcDeFgHiJkLmNo"}, "not the key itself"),
        ({"api_key_env": ["hunter2"]}, "not the key itself"),
    ],
)
def test_wrong_settings_are_refused_without_being_quoted(tmp_path, options, words):
    [(key, value)] = options.items()
    file = tmp_path / "llmeval.toml"
    file.write_text(f'[models.unused]\nspec = "openai:m"\n{key} = {json.dumps(value)}\n')
    with pytest.raises(SettingsError, match=f"llmeval.toml:3: .*{key}.*{words}") as caught:
        load_settings(Project.find([tmp_path], tmp_path))
    assert "hunter2" not in str(caught.value)


def test_a_password_in_a_url_variable_is_refused_without_being_quoted(build, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://me:hunter2@127.0.0.1/v1")
    with pytest.raises(SettingsError, match="OPENAI_BASE_URL holds credentials") as caught:
        build("openai:m")
    assert "hunter2" not in str(caught.value)


def test_a_password_in_an_unused_model_is_written_nowhere(project):
    project.settings('[models.old]\nspec = "openai:m"\nbase_url = "http://me:hunter2@127.0.0.1"')
    project.write("cases/a.yaml", "- {prompt: hi, must: hi}")
    ran = project.run()
    assert (ran.code, ran.folder) == (4, None)
    assert "llmeval.toml:3" in ran.text
    assert "hunter2" not in ran.text


def test_a_spec_needs_a_model(build):
    with pytest.raises(SettingsError, match="Write openai:MODEL"):
        build("openai:")
