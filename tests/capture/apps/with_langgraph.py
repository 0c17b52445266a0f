from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

QUESTION = {"messages": [("user", "Where is my order?")]}


def get_order(order_id: str) -> str:
    """Look an order up."""
    return f"{order_id} has shipped"


def _graph(model):
    bound = model.bind_tools([get_order])
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [bound.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([get_order]))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile()


chat = _graph(ChatOpenAI(model="gpt-4o-mini", stream_usage=True))
responses = _graph(ChatOpenAI(model="gpt-4o-mini", use_responses_api=True))
claude = _graph(ChatAnthropic(model="claude-haiku-4-5"))


def way_chat():
    return chat.invoke(QUESTION)["messages"][-1].text


async def way_responses():
    return (await responses.ainvoke(QUESTION))["messages"][-1].text


def _streamed(graph):
    pieces = graph.stream(QUESTION, stream_mode="messages")
    return "".join(piece.text for piece, about in pieces if about["langgraph_node"] == "model")


def way_chat_stream():
    return _streamed(chat)


def way_responses_stream():
    return _streamed(responses)


def way_anthropic_stream():
    return _streamed(claude)
