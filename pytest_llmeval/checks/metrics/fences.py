"""Markdown's fenced code blocks."""

from __future__ import annotations

import re
from collections.abc import Collection

# Models open a fence in mid-line, close it at the end of the code's last line, or are cut off.
_BLOCK = re.compile(
    r"(?P<indent>^[ \t]*)?(?P<fence>(?<!`)`{3,}|^~{3,})[ \t]*(?P<language>[\w+-]*)[^\n`]*\n"
    r"(?P<body>.*?)(?:(?P=fence)`*[ \t]*$|^[ \t]*(?P=fence)|\Z)",
    re.DOTALL | re.MULTILINE,
)


def fenced_blocks(text: str, languages: Collection[str]) -> list[str]:
    """The bodies of the blocks that name one of `languages`, or none."""
    blocks = [
        re.sub(rf"(?m)^{block['indent'] or ''}", "", block["body"])
        for block in _BLOCK.finditer(text.replace("\r\n", "\n"))
        if block["language"].lower() in ("", *languages)
    ]
    on_one_line = rf"(?i)```(?:(?:{'|'.join(languages)})\b)? *([^\s`][^\n`]*)```"
    return blocks or re.findall(on_one_line, text)
