"""The settings in `[tool.llmeval]` or `llmeval.toml`."""
