"""Comparing checks with answers that a person has labelled."""
