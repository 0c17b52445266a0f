import json
import os

import aiohttp
import httpx
import requests
import urllib3

URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
TOOLS = [{"type": "function", "function": {"name": "get_order", "parameters": {}}}]
USER = {"role": "user", "content": "Where is my order?"}
FIRST = {"model": "gpt-4o-mini", "messages": [USER], "tools": TOOLS}
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


def _second(response):
    said = response["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"]}
    return FIRST | {"messages": [USER, said, result | {"content": "A17 has shipped"}]}


def _text(lines):
    events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    return "".join(c["delta"].get("content") or "" for e in events for c in e["choices"])


def way_httpx():
    second = _second(httpx.post(URL, json=FIRST).json())
    with httpx.stream("POST", URL, json=second | STREAMED) as response:
        return _text(line.encode() for line in response.iter_lines())


def way_requests():
    second = _second(requests.post(URL, json=FIRST).json())
    with requests.post(URL, json=second | STREAMED, stream=True) as response:
        return _text(response.iter_lines())


def way_urllib3():
    second = _second(urllib3.request("POST", URL, json=FIRST).json())
    response = urllib3.request("POST", URL, json=second | STREAMED, preload_content=False)
    return _text(response.read().splitlines())


async def way_aiohttp():
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        async with session.post(URL, json=FIRST) as response:
            second = _second(await response.json())
        async with session.post(URL, data=json.dumps(second | STREAMED)) as response:
            return _text([line async for line in response.content])
