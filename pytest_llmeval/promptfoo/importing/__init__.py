"""A promptfoo config in, case files and settings out. `config.py` has the steps."""
