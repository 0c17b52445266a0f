"""Ollama cuts a prompt that is too long in silence, unless its own API is told not to."""

import os
import shutil
import socket
import subprocess
import time

import pytest
from fake_api import Fail, Raw

from pytest_llmeval.core.request import Message, Params, Request, ToolDefinition, ToolUse
from pytest_llmeval.errors import ContextOverflowError

LONG = "The cat sat on the mat. " * 100


def test_the_prompt_is_tried_on_its_own_api_first(api, build):
    model = build("ollama:m", base_url=api.url)
    api.script(Raw({"error": "the input length exceeds the context length"}, 400), Fail(404))
    with pytest.raises(ContextOverflowError, match="OLLAMA_CONTEXT_LENGTH"):
        model(LONG)
    assert model("Behind a gateway") == "Behind a gateway"
    assert [seen.path for seen in api.requests] == [*["/api/chat"] * 2, "/v1/chat/completions"]
    assert api.requests[0].body["truncate"] is False


@pytest.fixture
def ollama(request, tmp_path):
    program = os.environ.get("LLMEVAL_OLLAMA") or shutil.which("ollama")
    if not program:
        pytest.skip("no ollama on PATH; set LLMEVAL_OLLAMA to the program")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host = f"127.0.0.1:{probe.getsockname()[1]}"
    env = {"HOME": str(tmp_path), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    (tmp_path / "Modelfile").write_text(
        f"FROM {request.getfixturevalue('smollm2_gguf')}\n"
        "PARAMETER num_ctx 256\nPARAMETER num_thread 1\n"
        'TEMPLATE "{{ .Tools }}{{ range .Messages }}{{ .Content }}{{ .ToolCalls }}{{ end }}"'
    )
    quiet = {"env": env, "cwd": tmp_path, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([program, "serve"], **quiet) as server:
        try:
            deadline = time.monotonic() + 60
            while subprocess.run([program, "create", "tiny"], check=False, **quiet).returncode:
                assert time.monotonic() < deadline
                time.sleep(0.2)
            yield f"http://{host}"
        finally:
            server.terminate()


@pytest.mark.real_model
def test_the_real_server(ollama, build):
    model, tools = build("ollama:tiny", base_url=ollama), (ToolDefinition("look", "", "{}"),)

    def after(outcome):
        used = Message("assistant", "", (ToolUse("1", "look", '{"at": 1}', outcome, False),))
        said = (Message("user", "Look."), used, Message("user", "And?"))
        return model.answer(Request(said, Params(max_tokens=2), tools=tools))

    assert after("A cat.").usage.output_tokens
    for ask in (after, model):
        with pytest.raises(ContextOverflowError):
            ask(LONG)
