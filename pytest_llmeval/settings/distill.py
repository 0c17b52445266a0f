"""The table `distill`."""

from __future__ import annotations

from msgspec import Struct

from pytest_llmeval.settings.values import Name


class DistillSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """Defaults for `llmeval distill`."""

    student: Name | None = None
    """The model that runs the cases."""
    teacher: Name | None = None
    """The model that rewrites the text."""
