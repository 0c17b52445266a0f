from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, Runner, function_tool
from openai import AsyncOpenAI


@function_tool
def get_order(order_id: str) -> str:
    """Look an order up."""
    return f"{order_id} has shipped"


agent = Agent("shop", instructions="Be brief.", tools=[get_order], model="gpt-4o-mini")
over_chat = agent.clone(
    model=OpenAIChatCompletionsModel("gpt-4o-mini", AsyncOpenAI()),
    model_settings=ModelSettings(include_usage=True),
)


def way_sync():
    return Runner.run_sync(agent, "Where is my order?").final_output


async def way_responses():
    return (await Runner.run(agent, "Where is my order?")).final_output


async def way_responses_stream(agent=agent):
    result = Runner.run_streamed(agent, "Where is my order?")
    async for _ in result.stream_events():
        pass
    return result.final_output


def way_chat_stream():
    return way_responses_stream(over_chat)
