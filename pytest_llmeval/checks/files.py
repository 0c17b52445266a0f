"""`files`: what a program must have written."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Annotated

from msgspec import structs

from pytest_llmeval.checks.matchers import Matcher, read_matcher, statements
from pytest_llmeval.core.check import Answer, Check, Verdict
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CaseSource
from pytest_llmeval.core.reply import WrittenFile
from pytest_llmeval.core.schema import ref
from pytest_llmeval.core.values import Syntax
from pytest_llmeval.errors import CheckError

_MOST_NAMES_SHOWN = 8


def _matcher(node: Node) -> Matcher:
    if statements(matcher := read_matcher(node)):
        fix = 'Put the statement in the "must" of the case: the judge is shown the files.'
        raise node.mistake('"files" asks the judge', fix)
    return matcher


_Matchers = tuple[Annotated[Matcher, Syntax(_matcher, ref("matcher"))], ...]


class FileCheck(Check):
    """Files that a `command:` model must write, with matchers for their text."""

    key = "files"
    cumulative = True
    if_empty = "Name a file, or remove it."

    path: str
    must: _Matchers = ()
    must_not: _Matchers = ()

    def bind(self, node: Node, source: CaseSource) -> Iterator[Check]:
        """Give one check that the file was written, and one for each matcher."""
        pattern = PurePosixPath(self.path)
        if pattern.is_absolute() or ".." in pattern.parts:
            fix = "Give its path from the program's working folder."
            raise node.option("path").mistake(f'"{self.path}" is outside the working folder', fix)
        yield (exists := structs.replace(self, path=str(pattern), must=(), must_not=()))
        yield from (structs.replace(exists, must=(matcher,)) for matcher in self.must)
        yield from (structs.replace(exists, must_not=(matcher,)) for matcher in self.must_not)

    @property
    def subject(self) -> str:
        asked = [f"has {m}" for m in self.must] + [f"lacks {m}" for m in self.must_not]
        return " ".join([self.path, *asked])

    def evaluate(self, answer: Answer) -> Verdict:
        matcher = next(iter(self.must + self.must_not), None)
        return Verdict(*self._look(answer, matcher, wanted=not self.must_not))

    def _look(self, answer: Answer, matcher: Matcher | None, *, wanted: bool) -> tuple[bool, str]:
        written = answer.reply.files
        files = [file for file in written if file.path == self.path]
        is_exact = bool(files)
        files = files or [file for file in written if fnmatchcase(file.path, self.path)]
        if matcher is None and (real := [file for file in files if not file.is_special]):
            return True, f"wrote {_names(real)}"
        for file in files:
            if matcher and file.text is not None:
                found = matcher.find(structs.replace(answer, text=file.text))
                if found is not None:
                    return wanted, f"found {found} in {file.path}"
        # What was not read may hold anything, so it can neither pass nor fail.
        if unread := next((f for f in files if f.unread and not f.is_special), None):
            raise CheckError(f"{unread.path} was not read, since {unread.unread}")
        if answer.reply.more_files and not is_exact:
            raise CheckError(f"cannot look for {self.path}: raise command.max_files")
        if not files:
            return False, f"{self.path} is missing; it wrote {_names(list(written))}"
        if other := next((file for file in files if file.text is None), None):
            return False, f"{other.path} is not {'a plain file' if other.is_special else 'text'}"
        state = "missing" if wanted else "absent"
        return not wanted, f"{matcher} is {state} from {_names(files)}"


def _names(files: list[WrittenFile]) -> str:
    names = ", ".join(file.path for file in files[:_MOST_NAMES_SHOWN]) or "no file"
    return f"{names}, …" if len(files) > _MOST_NAMES_SHOWN else names
