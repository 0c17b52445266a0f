"""The agent's three tools, over SQLite's full-text search."""

import json
import sqlite3
from pathlib import Path
from typing import TypedDict

SEED = json.loads(Path(__file__).with_name("notes.json").read_text("utf-8"))
LONGEST_TEXT = 200


class Note(TypedDict):
    id: str
    title: str
    text: str


class ToolError(Exception):
    pass


class Notes:
    """A private copy of the seed notes, in memory."""

    def __init__(self) -> None:
        # The turns of a conversation come one at a time, but each on a thread of its own.
        self.db = sqlite3.connect(":memory:", check_same_thread=False)
        self.db.execute("CREATE VIRTUAL TABLE notes USING fts5(title, text, tokenize=porter)")
        self.db.executemany("INSERT INTO notes VALUES (:title, :text)", SEED)

    def search(self, query: str, limit: int) -> list[Note]:
        """The best notes for a query in FTS5's syntax, where every word must match."""
        sql = "SELECT rowid, title, text FROM notes(?) ORDER BY rank, rowid LIMIT ?"
        try:
            rows = self.db.execute(sql, (query, limit)).fetchall()
        except sqlite3.OperationalError as error:
            raise ToolError("The query is not valid. Quote words that have punctuation.") from error
        return [Note(id=f"kb-{row}", title=title, text=text) for row, title, text in rows]

    def save(self, title: str, text: str) -> Note:
        _check_length(text)
        row = self.db.execute("INSERT INTO notes VALUES (?, ?)", (title, text)).lastrowid
        return Note(id=f"kb-{row}", title=title, text=text)

    def update(self, id: str, text: str) -> Note:
        _check_length(text)
        row = int(id.removeprefix("kb-"))
        self.db.execute("UPDATE notes SET text = ? WHERE rowid = ?", (text, row))
        (title,) = self.db.execute("SELECT title FROM notes WHERE rowid = ?", (row,)).fetchone()
        return Note(id=id, title=title, text=text)


def _check_length(text: str) -> None:
    if len(text) > LONGEST_TEXT:
        raise ToolError(f"A note holds at most {LONGEST_TEXT} characters.")
