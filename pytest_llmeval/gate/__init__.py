"""Baselines, and comparing a run with one."""
