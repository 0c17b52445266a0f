"""Text: reading it from a user's file, searching it, and wording counts, lists and commands.

Every pytest run imports this, so it uses the standard library alone.
"""

import json
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from typing import Any, cast

_BETWEEN_ROWS = r"(?:[\s,\[\]]+|(?:#|//).*)*"


def decode(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    return data.decode(json.detect_encoding(data))


def decode_text(data: bytes) -> str:
    """Decode a file, without what editors and copying add to its text."""
    text = decode(data).replace("\r\n", "\n").replace("\r", "\n")
    # Files that were joined keep a byte-order mark each, and DOS ended its files with Ctrl-Z.
    text = text.replace("\n\ufeff", "\n").lstrip("\ufeff").removesuffix("\x1a")
    if text.startswith("```") and text.rstrip().endswith("\n```"):  # Copied with its code fence.
        return text[text.index("\n") : text.rindex("```")]
    return text


def json_rows(text: str) -> Iterator[tuple[int, object]]:
    """Give each row of JSON Lines or of a JSON array, with its line. A broken one is its error."""
    decoder, between = json.JSONDecoder(), re.compile(_BETWEEN_ROWS)
    line, start, end = 1, 0, 0
    while (gap := between.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            row, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            row = ValueError(getattr(error, "msg", error))
            line_end = text.find("\n", start)
            end = len(text) if line_end < 0 else line_end
        yield line, row


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Sequence[str], most: int = 8, between: str = ", ") -> str:
    more = f"{between}and {len(names) - most:,} more" if len(names) > most else ""
    return between.join(names[:most]) + more


def command_line(*words: str) -> str:
    """Quote a command for a user to paste. To Windows' cmd, a single quote is part of a word."""
    if sys.platform != "win32":
        return shlex.join(words)
    return " ".join(map(_for_windows, words))


def _for_windows(word: str) -> str:
    if re.fullmatch(r"[\w./:=+\\-]+", word):
        return word
    # A backslash is special only before a quote, the closing one included.
    escaped = re.sub(r'(\\*)"', r'\1\1\\"', word)
    return '"' + re.sub(r"(\\+)\Z", r"\1\1", escaped) + '"'


class _LazyPattern:
    def __init__(self, source: str, flags: int) -> None:
        self._arguments = (source, flags)

    def __getattr__(self, name: str) -> Any:
        found = getattr(re.compile(*self._arguments), name)
        setattr(self, name, found)
        return found


def lazy_pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    """Make a regex that is compiled on first use. One with Han ranges takes milliseconds."""
    return cast("re.Pattern[str]", _LazyPattern(source, flags))
