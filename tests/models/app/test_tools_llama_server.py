"""Scripted tools in all three formats, against a real server.

SmolLM2's own chat template has no tools. This one shows it a call to copy. The model is too
small to go on to an answer, so only the call and the way back to it are checked.
"""

import shutil
import socket
import subprocess
import time
from os import environ

import pytest
from agent_helpers import calls

from pytest_llmeval.formats import openai_responses
from pytest_llmeval.models.api import client

pytestmark = pytest.mark.real_model

TEMPLATE = """
{%- macro turn(role, text) %}<|im_start|>{{ role }}
{{ text }}<|im_end|>
{% endmacro %}
{%- if tools and messages[-1].role != "tool" %}
{{- turn("system", tools[0].function.name) }}
{%- for city in ["Rome", "Paris"] %}
{{- turn("user", "Weather in " + city + "?") }}<|im_start|>assistant
<tool_call>
{"name": "weather", "arguments": {"city": "{{ city }}"}}
</tool_call><|im_end|>
{% endfor %}
{%- endif %}
{%- for m in messages %}<|im_start|>{{ "user" if m.role == "tool" else m.role }}
{{ m.content or "" }}{% for c in m.tool_calls or [] %}<tool_call>
{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
CASE = """
- prompt: Weather in Oslo?
  must: snow
  max_turns: 2
  params: {temperature: 0, max_tokens: 36}
  tools:
    - name: weather
      parameters: {type: object, properties: {city: {type: string}}}
      result: Snow is falling.
"""


@pytest.fixture
def llama_server(request, tmp_path):
    program = environ.get("LLMEVAL_LLAMA_SERVER") or shutil.which("llama-server")
    if not program:
        pytest.skip("no llama-server on PATH; set LLMEVAL_LLAMA_SERVER to the program")
    weights, log = request.getfixturevalue("smollm2_gguf"), tmp_path / "log"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program, "-m", weights, "--host", "127.0.0.1", "--port", str(port)]
    command += ["-c", "512", "-np", "1", "-t", "1", "--jinja", "--chat-template", TEMPLATE]
    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            deadline = time.monotonic() + 90
            while b"model loaded" not in log.read_bytes():
                assert server.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def test_a_real_call_and_its_result(llama_server, run_cases, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    results = [
        run_cases(CASE, "it", f'[models.it]\nspec = "{kind}:m"\nbase_url = "{llama_server}"')[0]
        for kind in ("anthropic", "openai")
    ]
    # This server takes tools in a chat too, so it would never ask for the Responses API.
    monkeypatch.setattr(client, "openai_chat", openai_responses)
    table = f'[models.it]\nspec = "openai:other"\nbase_url = "{llama_server}"'
    results += run_cases(CASE, "it", table)
    for result in results:
        assert (result.error, result.trace.turn_count) == (None, 2)
        assert calls(result)[0] == ("weather", {"city": "Oslo"}, "Snow is falling.", None)
    # The server rendered the same prompts from both protocols.
    assert results[0].usage == results[1].usage
