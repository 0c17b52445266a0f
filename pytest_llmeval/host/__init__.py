"""The one process that owns heavy models, and how the rest of a run reaches it."""
