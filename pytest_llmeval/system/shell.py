"""Commands that are printed for a user to paste."""

import re
import shlex
import sys


def command_line(*words: str) -> str:
    """Quote for this system's shell. To Windows' cmd, a single quote is part of the word."""
    if sys.platform != "win32":
        return shlex.join(words)
    return " ".join(map(_for_windows, words))


def _for_windows(word: str) -> str:
    if re.fullmatch(r"[\w./:=+\\-]+", word):
        return word
    # A backslash is special only before a quote, the closing one included.
    escaped = re.sub(r'(\\*)"', r'\1\1\\"', word)
    return '"' + re.sub(r"(\\+)\Z", r"\1\1", escaped) + '"'
