"""Each module is a command of its name, with a docstring, `add_arguments` and `run`."""
