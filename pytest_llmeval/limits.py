"""How large a thing may be before it is refused. Each is well above real use."""

MB = 1_000_000

MAX_FILE_BYTES = 100 * MB
MAX_DEPTH = 64
MAX_ALIASED_VALUES = 5_000_000
