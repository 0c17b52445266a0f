from pydantic_ai import Agent

from shop.orders import ORDERS

agent = Agent(
    "openai:gpt-4o-mini",
    instructions="You help a shop's customers. Use the tools for orders. Answer in one sentence.",
)


@agent.tool_plain
def get_order(order_id: str) -> dict:
    """Look up an order's status."""
    return ORDERS.get(order_id, {"error": "no such order"})


@agent.tool_plain
def cancel_order(order_id: str) -> str:
    """Cancel an order. Only if the customer asks for that."""
    shipped = ORDERS.get(order_id, {}).get("status") == "shipped"
    return "Too late: it has shipped." if shipped else "Cancelled."


async def answer(prompt):
    result = await agent.run(prompt)
    return result.output
