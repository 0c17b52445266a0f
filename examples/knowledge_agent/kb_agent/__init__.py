"""A small knowledge-base agent: its notes, its policy and its server."""
