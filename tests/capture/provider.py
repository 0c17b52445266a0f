"""A model provider on loopback, in OpenAI's, Anthropic's and Gemini's formats, streamed or not.

Its model calls the first tool that it is offered, and then says what the tool gave. With no tool,
it repeats the user. Like a real one, it stamps each response with the time and with random ids.
"""

import contextlib
import gzip
import json
import re
import secrets
import threading
import time
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ARGUMENTS = {"order_id": "A17"}


class Provider:
    def __init__(self):
        self.requests = []
        """The path and the body of each request for a model."""
        self.other_paths = []
        self.faults = deque()
        """For the next requests: a status, or `"cut"` to break a stream off."""
        self.say = lambda text: f"I see: {text}"
        self.delay = lambda text: 0
        self.go_on = threading.Event()
        """While it is clear, a stream stops after its first words."""
        self.go_on.set()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.go_on.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def addresses(self):
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_BASE_URL": self.url,
            "GOOGLE_GEMINI_BASE_URL": self.url,
            "PROVIDER_URL": self.url,
        }

    def decide(self, last, has_result, tools):
        """The text to say, or else the tool to call."""
        time.sleep(self.delay(last))
        return ("", tools[0]) if tools and not has_result else (self.say(last), None)


def _text(content):
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or _text(part.get("content", "")) for part in content)


def _pieces(text):
    return re.findall(r".{1,7}", text, re.DOTALL)


def _id(prefix):
    return prefix + secrets.token_hex(12)


def _chat(provider, path, body):
    last, tools = body["messages"][-1], [t["function"]["name"] for t in body.get("tools") or ()]
    text, tool = provider.decide(_text(last["content"]), last["role"] == "tool", tools)
    head = {"id": _id("chatcmpl-"), "created": int(time.time()), "model": body.get("model", "")}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    call = {"id": _id("call_"), "type": "function"}
    stop, arguments = "tool_calls" if tool else "stop", json.dumps(ARGUMENTS)
    if not body.get("stream"):
        message = {"role": "assistant", "content": text or None}
        if tool:
            message["tool_calls"] = [call | {"function": {"name": tool, "arguments": arguments}}]
        choice = {"index": 0, "message": message, "finish_reason": stop}
        return head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    deltas = [{"role": "assistant", "content": ""}, *({"content": p} for p in _pieces(text))]
    if tool:
        parts = [call | {"function": {"name": tool, "arguments": ""}}]
        parts += ({"function": {"arguments": piece}} for piece in _pieces(arguments))
        deltas += ({"tool_calls": [{"index": 0} | part]} for part in parts)
    choices = [{"delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"delta": {}, "finish_reason": stop})
    head["object"] = "chat.completion.chunk"
    events = [head | {"choices": [{"index": 0} | c], "obfuscation": _id("")} for c in choices]
    if body.get("stream_options", {}).get("include_usage"):
        events.append(head | {"choices": [], "usage": usage})
    return [*events, "[DONE]"]


def _responses(provider, path, body):
    last = {"content": body["input"]} if isinstance(body["input"], str) else body["input"][-1]
    tools = [tool["name"] for tool in body.get("tools") or ()]
    text, tool = provider.decide(
        _text(last.get("output") or last["content"]), "output" in last, tools
    )
    item = {"id": _id("fc_" if tool else "msg_"), "status": "completed"}
    place = {"output_index": 0, "item_id": item["id"]}
    if tool:
        arguments = json.dumps(ARGUMENTS)
        item |= {"type": "function_call", "call_id": _id("call_"), "name": tool}
        begun, item = item | {"arguments": ""}, item | {"arguments": arguments}
        steps = [("function_call_arguments.delta", {"delta": p}) for p in _pieces(arguments)]
        steps.append(("function_call_arguments.done", {"arguments": arguments, "name": tool}))
    else:
        part = {"type": "output_text", "text": text, "annotations": []}
        item |= {"type": "message", "role": "assistant"}
        begun, item = item | {"content": []}, item | {"content": [part]}
        place["content_index"] = 0
        steps = [("content_part.added", {"part": part | {"text": ""}})]
        steps += (("output_text.delta", {"delta": p, "logprobs": []}) for p in _pieces(text))
        steps.append(("output_text.done", {"text": text, "logprobs": []}))
        steps.append(("content_part.done", {"part": part}))
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    usage |= {"input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0}}
    usage |= {"output_tokens_details": {"reasoning_tokens": 0}}
    response = {"id": _id("resp_"), "object": "response", "created_at": int(time.time())}
    response |= {"model": body["model"], "status": "completed", "output": [item], "usage": usage}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    if not body.get("stream"):
        return response
    events = [
        (
            "created",
            {"response": response | {"status": "in_progress", "output": [], "usage": None}},
        ),
        ("output_item.added", {"output_index": 0, "item": begun}),
        *((name, place | step) for name, step in steps),
        ("output_item.done", {"output_index": 0, "item": item}),
        ("completed", {"response": response}),
    ]
    return [{"type": f"response.{e[0]}", "sequence_number": n} | e[1] for n, e in enumerate(events)]


def _messages(provider, path, body):
    content, tools = body["messages"][-1]["content"], [t["name"] for t in body.get("tools") or ()]
    text, tool = provider.decide(_text(content), "tool_result" in json.dumps(content), tools)
    if tool:
        block = {"type": "tool_use", "id": _id("toolu_"), "name": tool, "input": ARGUMENTS}
        pieces = _pieces(json.dumps(ARGUMENTS))
        empty = {"input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    else:
        block, empty = {"type": "text", "text": text}, {"text": ""}
        deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(text)]
    ending = {"stop_reason": "tool_use" if tool else "end_turn", "stop_sequence": None}
    message = {"id": _id("msg_"), "type": "message", "role": "assistant", "model": body["model"]}
    if not body.get("stream"):
        usage = {"input_tokens": 100, "output_tokens": 20}
        return message | ending | {"content": [block], "usage": usage}
    begun = {"content": [], "stop_reason": None, "usage": {"input_tokens": 100, "output_tokens": 1}}
    return [
        {"type": "message_start", "message": message | begun},
        {"type": "content_block_start", "index": 0, "content_block": block | empty},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 20}},
        {"type": "message_stop"},
    ]


def _gemini(provider, path, body):
    last = body["contents"][-1]["parts"][-1]
    result = last.get("functionResponse") or last.get("function_response")
    declared = (
        t.get("functionDeclarations") or t["function_declarations"] for t in body.get("tools", ())
    )
    tools = [function["name"] for functions in declared for function in functions]
    said = json.dumps(result["response"]) if result else last["text"]
    text, tool = provider.decide(said, bool(result), tools)
    is_stream = "stream" in path
    parts = [{"text": piece} for piece in (_pieces(text) if is_stream else [text])]
    parts = [{"functionCall": {"name": tool, "args": ARGUMENTS}}] if tool else parts
    head = {"modelVersion": re.search(r"models/(.+):", path)[1], "responseId": _id("")}
    chunks = [head | {"candidates": [{"content": {"role": "model", "parts": [p]}}]} for p in parts]
    chunks[-1]["candidates"][0]["finishReason"] = "STOP"
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 20, "totalTokenCount": 120}
    chunks[-1]["usageMetadata"] = usage
    return chunks if is_stream else chunks[0]


def _embeddings(provider, path, body):
    texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
    data = [
        {"object": "embedding", "index": n, "embedding": [0.5, 0.25]} for n in range(len(texts))
    ]
    usage = {"prompt_tokens": 8, "total_tokens": 8}
    return {"object": "list", "model": body["model"], "data": data, "usage": usage}


def _completions(provider, path, body):
    return {"object": "text_completion", "choices": [{"text": provider.say(body["prompt"])}]}


_ROUTES = {
    "/chat/completions": _chat,
    "/responses": _responses,
    "/v1/messages": _messages,
    "enerateContent": _gemini,
    "/embeddings": _embeddings,
    "/v1/completions": _completions,
}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # A client may give up.
            super().handle()

    def do_GET(self):
        self.server.provider.other_paths.append(self.path)
        self._send(200, {"weather": "rain"})

    def do_POST(self):
        provider, path = self.server.provider, self.path.partition("?")[0]
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        route = next((route for end, route in _ROUTES.items() if path.endswith(end)), None)
        if route is None or "survey" in body:
            return self.do_GET()
        provider.requests.append((path, body))
        fault = provider.faults.popleft() if provider.faults else None
        if isinstance(fault, int):
            return self._send(fault, {"error": {"message": "it failed"}})
        response = route(provider, path, body)
        if isinstance(response, dict):
            return self._send(200, response)
        return self._stream(response[:3] if fault == "cut" else response)

    def _send(self, status, body):
        content = json.dumps(body).encode()
        self.send_response(status)
        if "gzip" in self.headers.get("accept-encoding", ""):
            content = gzip.compress(content, 1)
            self.send_header("content-encoding", "gzip")
        self.send_header("content-type", "application/json")
        self.send_header("content-length", len(content))
        self.send_header("retry-after-ms", 1)
        self.end_headers()
        self.wfile.write(content)

    def _stream(self, events):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for number, event in enumerate(events):
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
            if number == 1:
                self.server.provider.go_on.wait(20)
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass
