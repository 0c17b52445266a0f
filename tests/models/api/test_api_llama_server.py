"""Both protocols against a real server."""

import contextlib
import http.client
import os
import shutil
import socket
import subprocess
import time

import pytest
from api_helpers import KEY

from pytest_llmeval.errors import ContextOverflowError, FatalError

pytestmark = pytest.mark.real_model


@pytest.fixture(scope="module")
def llama_server(request, tmp_path_factory):
    program = os.environ.get("LLMEVAL_LLAMA_SERVER") or shutil.which("llama-server")
    if not program:
        pytest.skip("no llama-server on PATH; set LLMEVAL_LLAMA_SERVER to the program")
    weights = request.getfixturevalue("smollm2_gguf")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = tmp_path_factory.mktemp("llama-server") / "log"
    command = [program, "-m", weights, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--api-key", KEY, "-c", "256", "-np", "1", "-t", "1"]
    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            deadline = time.monotonic() + 90
            while not is_ready(port):
                assert server.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def is_ready(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    with contextlib.suppress(OSError), contextlib.closing(connection):
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def test_llama_server(llama_server, build, kind, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    model = build(f"{kind}:smollm2", base_url=llama_server, api_key_env="MY_KEY")
    question = "What is the capital of France?"
    reply = model.ask(question, system="Answer briefly.", temperature=0, max_tokens=40, stop=".")
    assert "Paris" in reply.text
    assert (reply.stop_reason, reply.cost) == ("stop", None)
    cut = model.ask(question, system="Answer briefly.", temperature=0, max_tokens=2)
    assert (cut.stop_reason, cut.usage.output_tokens) == ("length", 2)
    assert cut.usage.input_tokens == reply.usage.input_tokens > 10
    with pytest.raises(ContextOverflowError):
        model("word " * 400)
    with pytest.raises(FatalError, match="401"):
        build(f"{kind}:smollm2", base_url=llama_server)(question)
