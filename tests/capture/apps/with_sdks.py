import json

import anthropic
import openai

MODEL, CLAUDE = "gpt-4o-mini", "claude-haiku-4-5"
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}}
TOOL = {"name": "get_order", "description": "Look an order up."}
CHAT_TOOLS = [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]
USER = {"role": "user", "content": "Where is my order?"}

client, async_client = openai.OpenAI(), openai.AsyncOpenAI()
claude, async_claude = anthropic.Anthropic(), anthropic.AsyncAnthropic()


def get_order(order_id):
    return f"{order_id} has shipped"


def _after_chat(message):
    [call] = message.tool_calls
    function = {"name": call.function.name, "arguments": call.function.arguments}
    result = get_order(**json.loads(call.function.arguments))
    said = {"role": "assistant", "tool_calls": [{"id": call.id, "function": function}]}
    return [USER, said, {"role": "tool", "tool_call_id": call.id, "content": result}]


def way_chat(client=client):
    def ask(messages):
        response = client.chat.completions.create(model=MODEL, messages=messages, tools=CHAT_TOOLS)
        return response.choices[0].message

    return ask(_after_chat(ask([USER]))).content


def way_module():
    return way_chat(openai)


def way_azure():
    address = str(client.base_url).removesuffix("/v1/")
    return way_chat(openai.AzureOpenAI(azure_endpoint=address, api_key="-", api_version="2025-01"))


async def way_chat_stream():
    async def ask(messages):
        async with async_client.chat.completions.stream(
            model=MODEL, messages=messages, tools=CHAT_TOOLS, stream_options={"include_usage": True}
        ) as stream:
            return (await stream.get_final_completion()).choices[0].message

    return (await ask(_after_chat(await ask([USER])))).content


def _responses(ask):
    tools = [TOOL | {"type": "function", "parameters": SCHEMA}]
    first = ask(model=MODEL, input=[USER], tools=tools)
    [call] = first.output
    result = get_order(**json.loads(call.arguments))
    output = {"type": "function_call_output", "call_id": call.call_id, "output": result}
    return ask(model=MODEL, input=[output], tools=tools, previous_response_id=first.id).output_text


def way_responses():
    return _responses(client.responses.create)


def way_responses_stream():
    def ask(**request):
        with client.responses.stream(**request) as stream:
            return stream.get_final_response()

    return _responses(ask)


def _for_claude(first=None):
    messages = [USER]
    if first:
        [use] = first.content
        said = {"type": "tool_use", "id": use.id, "name": use.name, "input": use.input}
        result = {"type": "tool_result", "tool_use_id": use.id, "content": get_order(**use.input)}
        messages += [
            {"role": "assistant", "content": [said]},
            {"role": "user", "content": [result]},
        ]
    tools = [TOOL | {"input_schema": SCHEMA}]
    return {"model": CLAUDE, "max_tokens": 99, "messages": messages, "tools": tools}


def way_anthropic():
    first = claude.messages.create(**_for_claude())
    return claude.messages.create(**_for_claude(first)).content[0].text


async def way_anthropic_stream():
    async with async_claude.messages.stream(**_for_claude()) as stream:
        first = await stream.get_final_message()
    async with async_claude.messages.stream(**_for_claude(first)) as stream:
        return "".join([text async for text in stream.text_stream])
