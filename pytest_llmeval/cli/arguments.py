"""Types of command-line arguments."""

from __future__ import annotations

import argparse


def share(text: str) -> float:
    """Read a share that is written as 0.9 or 90%."""
    try:
        value = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        value = -1.0
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no share: give 0 to 1, or a percentage")
    return value
