from google import genai


def get_order(order_id: str) -> str:
    """Look an order up."""
    return f"{order_id} has shipped"


client = genai.Client()
REQUEST = {
    "model": "gemini-2.5-flash",
    "contents": "Where is my order?",
    "config": {"tools": [get_order]},
}


def way_sync():
    return client.models.generate_content(**REQUEST).text


def way_sync_stream():
    return "".join(chunk.text or "" for chunk in client.models.generate_content_stream(**REQUEST))


async def way_async():
    return (await client.aio.models.generate_content(**REQUEST)).text


async def way_async_stream():
    stream = await client.aio.models.generate_content_stream(**REQUEST)
    return "".join([chunk.text or "" async for chunk in stream])
