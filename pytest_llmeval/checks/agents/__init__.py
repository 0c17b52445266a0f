"""Checks on what an agent did on the way to its answer."""
