"""A promptfoo config in, case files and settings out. Nothing in the config is run."""
