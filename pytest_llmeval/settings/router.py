"""The table `router`."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from pytest_llmeval.settings.values import Count, Name, Share


class RouteSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A route of your own, or changes to a built-in one."""

    examples: tuple[Name, ...] = ()
    """Prompts that belong on it. They add to those of a built-in route."""
    tier: Literal["local", "remote"] | None = None
    """Where it starts. A new route is local unless this says otherwise."""
    system: str | None = None
    """The system prompt for cases that have none."""
    max_tokens: Count | None = None
    """Longest local reply, for cases that set none."""
    json: bool | None = None
    """Whether a reply that is not JSON is escalated."""


class RouterSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The `router` model. A layer is `true`, `false`, or your own `python:MODULE:FUNCTION`."""

    local: Name | tuple[Name, ...] = "qwen2.5-3b"
    """The local model, or several, from the cheapest up."""
    remote: Name | tuple[Name, ...] = ()
    """The model to escalate to, or several, from the cheapest up."""
    min_confidence: Share = 0.0
    """Escalate a reply whose mean token probability is lower."""
    long_input_words: Count = 1200
    """An input of this many words goes straight to the remote model."""
    cache: bool | Name = True
    """Answers a request that is equivalent to an earlier one."""
    arithmetic: bool | Name = True
    """Works out plain sums."""
    classifier: bool | Name = True
    """Chooses the route."""
    handler: bool | Name = True
    """Gives the request its route's system prompt."""
    escalation: bool | Name = True
    """Decides whether a reply will do."""
    routes: dict[str, RouteSettings] = {}
