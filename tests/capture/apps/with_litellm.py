import os

import litellm

litellm.telemetry = False
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "get_order", "parameters": SCHEMA}}]
USER = {"role": "user", "content": "Where is my order?"}
URL = os.environ["PROVIDER_URL"]
OPENAI = {"model": "gpt-4o-mini", "api_base": f"{URL}/v1", "tools": TOOLS}
CLAUDE = {"model": "anthropic/claude-haiku-4-5", "api_base": URL, "tools": TOOLS}
GEMINI = {"model": "gemini/gemini-2.5-flash", "api_base": f"{URL}/v1beta", "tools": TOOLS}
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


def _second(response):
    said = response.choices[0].message
    result = {"role": "tool", "tool_call_id": said.tool_calls[0].id, "content": "A17 has shipped"}
    return [USER, said.model_dump(), result]


def way_sync():
    messages = _second(litellm.completion(messages=[USER], **OPENAI))
    return litellm.completion(messages=messages, **OPENAI).choices[0].message.content


async def _ask(model):
    messages = _second(await litellm.acompletion(messages=[USER], **model))
    stream = await litellm.acompletion(messages=messages, **model, **STREAMED)
    return "".join([c.delta.content or "" async for chunk in stream for c in chunk.choices])


def way_openai():
    return _ask(OPENAI)


def way_anthropic():
    return _ask(CLAUDE)


def way_gemini():
    return _ask(GEMINI)
