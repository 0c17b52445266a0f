"""A Hugging Face hub on loopback, and a GGUF small enough to make for each test."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gguf
import numpy as np

from pytest_llmeval.models.local.store import DEFAULT_LOCAL, PRESETS

QWEN_FILE = f"{PRESETS[DEFAULT_LOCAL].repository}/{PRESETS[DEFAULT_LOCAL].file}"

_COMMIT = "a" * 40


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        body = self._body(self.path.partition("?")[0].lstrip("/"))
        if self.server.busy:
            self.server.busy, body = self.server.busy - 1, None
            self.send_response(429)
            self.send_header("Retry-After", "0")
        else:
            self.send_response(403 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        if body is not None:
            self.send_header("X-Repo-Commit", _COMMIT)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD() or b"")

    def _body(self, path):
        files = self.server.files
        if not path.startswith("api/models/"):
            owner, name, *rest = path.split("/")
            return files.get("/".join([owner, name, *rest[2:]]))
        repository = "/".join(path.split("/")[2:4])
        own = {
            name.removeprefix(f"{repository}/"): body
            for name, body in files.items()
            if name.startswith(f"{repository}/")
        }
        if "/tree/" in path:
            answer = [
                {"type": "file", "path": name, "size": len(body), "oid": _COMMIT}
                for name, body in own.items()
            ]
        else:
            answer = {"id": repository, "sha": _COMMIT, "siblings": [{"rfilename": n} for n in own]}
        return json.dumps(answer).encode() if own else None

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def fake_hub(monkeypatch, home):
    """Serves `files`, by OWNER/REPO/FILE, to new processes. All else is refused with 403.

    The next `busy` requests get a 429.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.requests, server.busy = {}, [], 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(home / "huggingface"))
        monkeypatch.setenv("LLMEVAL_HOME", str(home / "llmeval"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("HF_TOKEN", "HF_HUB_CACHE", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        try:
            yield server
        finally:
            server.shutdown()


def write_tiny_gguf(path, tensors_per_file=0):
    """One layer of random weights, whose tokens are bytes."""
    writer = gguf.GGUFWriter(path, "llama", split_max_tensors=tensors_per_file)
    writer.add_context_length(256)
    writer.add_embedding_length(32)
    writer.add_feed_forward_length(32)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL] * 3 + [gguf.TokenType.BYTE] * 256)
    writer.add_chat_template("{% for m in messages %}{{ m.content }}{% endfor %}")
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes = {f"blk.0.{name}": (32, 32) for name in matrices} | {"token_embd": (len(tokens), 32)}
    shapes |= dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], (32,))
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.standard_normal(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
