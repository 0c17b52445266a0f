"""The run folder, shards, and the end of a run."""
