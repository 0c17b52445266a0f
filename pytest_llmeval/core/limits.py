"""How large a thing may be before it is refused. Each is well above real use.

docs/files.md states them, in one table.
"""

MAX_FILE_BYTES = 100_000_000
MAX_FILE_VALUES = 5_000_000
"""Counted before it is parsed, as its line breaks, commas, semicolons and tabs."""
MAX_DEPTH = 64

MAX_ALIASED_VALUES = 5_000_000
MAX_ALIASED_CHARACTERS = 100_000_000
MAX_SHARED_VALUES = 20_000_000
"""The values in `defaults` or `fields`, times the cases that take them."""

MAX_IMPORTED_FILES = 1000
MAX_IMPORT_DEPTH = 20

MAX_TEMPLATE_TOKENS = 20_000
MAX_TEMPLATE_CHARACTERS = 20_000_000
"""What one template makes, counting each value on the way to its output."""
MAX_TEMPLATE_DIGITS = 4000
MAX_TEMPLATE_SECONDS = 2
MAX_FILE_TEMPLATE_CHARACTERS = 300_000_000
MAX_FILE_TEMPLATE_SECONDS = 60
