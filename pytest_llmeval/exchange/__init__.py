"""What is sent to a model, and what comes back."""

from pytest_llmeval.exchange.files import GivenFile, Image, WrittenFile
from pytest_llmeval.exchange.reply import (
    OUT_OF_TURNS,
    TOOL_USE,
    Passage,
    Reply,
    RoutedError,
    Routing,
    Step,
    Usage,
    joined,
    total_cost,
    total_usage,
)
from pytest_llmeval.exchange.request import Message, Params, Request, Role, refuse_files
from pytest_llmeval.exchange.session import (
    PARTIAL_REPLY,
    SESSION,
    Session,
    keeping_partial,
    timed_out,
)
from pytest_llmeval.exchange.tools import ToolCall, ToolOffer, ToolUse

__all__ = [
    "OUT_OF_TURNS",
    "PARTIAL_REPLY",
    "SESSION",
    "TOOL_USE",
    "GivenFile",
    "Image",
    "Message",
    "Params",
    "Passage",
    "Reply",
    "Request",
    "Role",
    "RoutedError",
    "Routing",
    "Session",
    "Step",
    "ToolCall",
    "ToolOffer",
    "ToolUse",
    "Usage",
    "WrittenFile",
    "joined",
    "keeping_partial",
    "refuse_files",
    "timed_out",
    "total_cost",
    "total_usage",
]
