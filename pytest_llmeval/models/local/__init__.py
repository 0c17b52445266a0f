"""The models that run on this machine, in the host."""
