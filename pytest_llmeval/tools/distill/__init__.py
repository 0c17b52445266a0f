"""Rewriting a skill or system prompt until a small model passes, and measuring the gain."""
