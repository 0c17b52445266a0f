"""The table `distill`."""

from __future__ import annotations

from typing import Annotated

from msgspec import Meta, Struct

from pytest_llmeval.settings.values import Count, Name, Share


class DistillSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """Defaults for `llmeval distill`."""

    student: Name | None = None
    """The model that runs the cases. By default, `model`."""
    teacher: Name | None = None
    """The model that rewrites the text."""
    judge: Name | None = None
    """The model that writes and scores rubrics. By default, the top-level `judge`."""
    out_dir: Name = ".llmeval/distill"
    """Where each skill gets its folder, unless `--out` names one."""
    target_score: Annotated[float, Meta(gt=0, le=1)] | bool = 0.70
    """Stop once a round scores this. `false` turns the rule off."""
    min_change: Share = 0.02
    """A change of score below this is no progress."""
    patience: Count = 3
    """Stop after this many such changes in a row."""
    max_rounds: Count = 10
    """Most rounds, counting the first, which runs the original text."""
    max_cost: Annotated[float, Meta(ge=0)] | None = None
    """Most dollars, over a run and its resumptions. By default, the top-level `max_cost`."""
    gate1_rank: Count = 6
    """A rewrite is first tried on the cases from this rank on, the best score being rank 1."""
    gate1_cases: Annotated[int, Meta(ge=0)] = 3
    """How many cases that is. 0 turns the trial off."""
    gate1_drop: Share = 0.10
    """The rewrite is dropped if their mean falls by more than this."""
    gate2_drop: Share = 0.10
    """The best text is restored if a round's mean falls by more than this."""
    batch_size: Annotated[int, Meta(ge=1, le=64)] = 5
    """Cases that run at a time."""
    holdout: Annotated[float, Meta(ge=0, lt=1)] = 0.3
    """Share of the cases that measure the gain, unless some are tagged `holdout`."""
    seed: int = 0
    """Decides which cases those are."""
    teacher_max_tokens: Count | None = None
    """Longest rewrite. By default, about twice the text, and at least 2,048."""
