"""LLM eval cases as pytest tests."""
