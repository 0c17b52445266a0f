"""The table `models.NAME.command`: how to run a `command:` model."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from pytest_llmeval.settings.values import Count, Name


class CommandSettings(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How to run a `command:` model."""

    args: tuple[str, ...] = ()
    """More arguments, after those of the spec."""
    model: Name | None = None
    """For `command:claude-code`: its `--model`."""
    env: dict[str, str] = {}
    """More variables. A secret is written `${VARIABLE}`, and read from the environment."""
    skill: Name | None = None
    """A folder with a `SKILL.md`. Each case gets a copy."""
    output: Literal["auto", "text", "stream-json"] = "auto"
    """What the program prints. With `auto`, it is a stream once a line is one of its events."""
    max_turns: Count = 20
    """How often the agent's model may speak for each user turn, if a case sets no limit."""
    max_output_bytes: Count = 32_000_000
    """A program that prints more is ended, and the case is an error."""
    max_files: Count = 100
    """Most written files that are looked at."""
    max_file_bytes: Count = 16_000_000
    """Most bytes that are read of them, all together."""
