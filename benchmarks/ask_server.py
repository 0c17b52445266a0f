"""Start `llama-server -np 16`, and have it answer work.json, 16 at a time and with no pytest."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SLOTS = 16

work = json.loads(Path("work.json").read_text())
with socket.create_server(("127.0.0.1", 0)) as probe:
    port = probe.getsockname()[1]
fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


def ask(name: str) -> None:
    case = work | work["own"].get(name, {})
    said = {"system": case["system"], "user": work["prompts"][name]}
    messages = [{"role": role, "content": content} for role, content in said.items()]
    body = {"messages": messages, "max_tokens": case["max_tokens"], "temperature": 0}
    with fetch(f"http://127.0.0.1:{port}/v1/chat/completions", json.dumps(body).encode()) as reply:
        text = json.load(reply)["choices"][0]["message"]["content"]
    Path(f"{name}.answer").write_text(text, "utf-8")


options = ["-m", work["weights"], "-np", SLOTS, "-c", SLOTS * work["n_ctx"], "--port", port]
options += ["--host", "127.0.0.1", "-t", len(os.sched_getaffinity(0))]
with subprocess.Popen([sys.argv[1], *map(str, options)]) as server:
    try:
        while server.poll() is None:
            try:
                fetch(f"http://127.0.0.1:{port}/health").close()
                break
            except OSError:
                time.sleep(0.02)
        with ThreadPoolExecutor(SLOTS) as pool:
            list(pool.map(ask, work["prompts"]))
    finally:
        server.kill()
