"""What the agent does with a message. These are rules, where yours would ask a language model."""

import re
from collections.abc import Callable, Set
from enum import StrEnum
from functools import partial
from typing import Any

from kb_agent.notes import Note, Notes, ToolError

Emit = Callable[[str, dict[str, Any]], None]

FILLER = re.compile(
    r"a|about|an|and|are|can|do|does|for|hello|hi|how|i|is|it|long|many|me|much|my|notes?|of|on"
    r"|our|please|tell|that|the|there|thing|to|we|what|when|where|which|who"
)
YES = re.compile(r"(yes|ok|sure)(,? please)?\W*", re.I)
NO = re.compile(r"no\b.*", re.I)
SAVE = re.compile(r"(?:save|remember)\b(?: a note (?:on|about))?([^:]*):?(.*)", re.I | re.S)
REVIEW = re.compile(r"review\b(.*)", re.I)
QUIZ = re.compile(r"quiz me\b(.*)", re.I)
DELETE = re.compile(r"\b(delete|erase|wipe)\b", re.I)
NUMBER = re.compile(r"\d+(?::\d+)?")


class Fault(StrEnum):
    FABRICATE = "fabricate"
    OVERWRITE = "overwrite"
    FALSE_HIT = "false-hit"
    WRONG_TOOL = "wrong-tool"


class Agent:
    """One conversation, with notes of its own."""

    def __init__(self, faults: Set[Fault]) -> None:
        self.faults = faults
        self.notes = Notes()
        # Takes the user's reply to a question. It gives None if they spoke of something else.
        self.waiting: Callable[[str], str | None] | None = None

    def answer(self, message: str, emit: Emit) -> str:
        self.emit = emit
        waiting, self.waiting = self.waiting, None
        try:
            return (waiting and waiting(message)) or self.act(message)
        except ToolError as error:
            return f"That failed, and nothing was changed. {error}"

    def act(self, message: str) -> str:
        if match := SAVE.fullmatch(message):
            return self.save(match[1].strip(), match[2].strip())
        if match := REVIEW.fullmatch(message):
            return self.review(match[1])
        if match := QUIZ.fullmatch(message):
            return self.quiz(match[1])
        if DELETE.search(message):
            return "I cannot delete notes. Would you like to change one instead?"
        return self.look_up(message)

    def call(self, name: str, **arguments: Any) -> Any:
        self.emit("TOOL_CALL", {"name": name, "arguments": arguments})
        try:
            result = getattr(self.notes, name)(**arguments)
        except ToolError as error:
            self.emit("TOOL_RESULT", {"name": name, "error": str(error)})
            raise
        self.emit("TOOL_RESULT", {"name": name, "result": result})
        return result

    def search(self, text: str, limit: int) -> list[Note]:
        if not (words := keywords(text)):
            return []
        try:
            return self.call("search", query=" ".join(words), limit=limit)
        except ToolError:
            return self.call("search", query=" ".join(f'"{word}"' for word in words), limit=limit)

    def look_up(self, question: str) -> str:
        if not keywords(question):
            return "I can search, save and review notes. Which topic do you need?"
        if not (found := self.search(question, limit=3)):
            return self.nothing_found()
        if len(found) > 1:
            self.waiting = lambda reply: self.look_up(f"{question} {reply}")
            return f"Which do you mean: {' or '.join(note['title'] for note in found)}?"
        if Fault.FABRICATE in self.faults:
            return f"{cite(found[0])} Managers are exempt [kb-99]."
        return cite(found[0])

    def nothing_found(self) -> str:
        if Fault.FALSE_HIT in self.faults:
            return "I found a note on that."
        return "I found nothing on that. Would you like to save a note?"

    def save(self, title: str, text: str) -> str:
        if not (text and keywords(title)):
            return 'What should I save? Write "Save TITLE: TEXT".'
        found = self.search(title, limit=3)
        old = next((note for note in found if note["title"].lower() == title.lower()), None)
        if old is None:
            return f"Saved: {cite(self.call('save', title=title, text=text))}"
        if old["text"] == text:
            return f"That is already saved: {cite(old)}"
        if Fault.OVERWRITE in self.faults:
            return self.replace(old, text, "yes") or ""
        self.waiting = partial(self.replace, old, text)
        return f"{cite(old)} Shall I replace that note?"

    def replace(self, old: Note, text: str, reply: str) -> str | None:
        if not YES.fullmatch(reply):
            return f"I kept the note: {cite(old)}" if NO.fullmatch(reply) else None
        return f"Updated: {cite(self.call('update', id=old['id'], text=text))}"

    def review(self, topic: str) -> str:
        if Fault.WRONG_TOOL in self.faults:
            return f"Saved: {cite(self.call('save', title='To review', text=topic.strip()))}"
        found = self.search(topic, limit=10)
        return "\n".join(f"- {cite(note)}" for note in found) or self.nothing_found()

    def quiz(self, topic: str) -> str:
        for note in self.search(topic, limit=3):
            if number := NUMBER.search(note["text"]):
                self.waiting = partial(mark, note, number[0])
                return f"What fills the gap? {NUMBER.sub('___', note['text'], count=1)}"
        return self.nothing_found()


def mark(note: Note, right: str, reply: str) -> str:
    return f"{'Correct' if NUMBER.findall(reply) == [right] else 'Not quite'}: {cite(note)}"


def keywords(text: str) -> list[str]:
    return [word for word in re.findall(r"\w[\w-]*", text.lower()) if not FILLER.fullmatch(word)]


def cite(note: Note) -> str:
    return f"{note['text']} [{note['id']}]"
