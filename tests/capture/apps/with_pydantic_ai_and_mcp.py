import sys

from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("orders")

@server.tool()
def get_order(order_id: str) -> str:
    return f"{order_id} has shipped"

server.run()
"""


async def _ask(model):
    tools = MCPToolset(
        StdioTransport(sys.executable, ["-c", SERVER], keep_alive=False), init_timeout=200
    )
    return (await Agent(model, toolsets=[tools]).run("Where is my order?")).output


def way_anthropic():
    return _ask("anthropic:claude-haiku-4-5")


def way_gemini():
    return _ask("google:gemini-2.5-flash")
