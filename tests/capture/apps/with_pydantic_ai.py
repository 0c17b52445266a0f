from pydantic_ai import Agent


def get_order(order_id: str) -> str:
    """Look an order up."""
    return f"{order_id} has shipped"


chat = Agent("openai-chat:gpt-4o-mini", instructions="Be brief.", tools=[get_order])
responses = Agent("openai-responses:gpt-4o-mini", tools=[get_order])


def way_chat():
    return chat.run_sync("Where is my order?").output


async def way_responses():
    return (await responses.run("Where is my order?")).output


async def way_stream():
    async with responses.run_stream("Where is my order?") as result:
        return await result.get_output()
