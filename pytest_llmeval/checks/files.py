"""`files`: what a program must have written."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from msgspec import Struct, structs

from pytest_llmeval.checks.matchers import Matcher, read_matcher, statements
from pytest_llmeval.core.case import Answer
from pytest_llmeval.core.node import Node
from pytest_llmeval.core.registry import CheckSource, read_weight
from pytest_llmeval.core.reply import WrittenFile
from pytest_llmeval.core.result import CheckResult
from pytest_llmeval.errors import CheckError

_KEYS = ("path", "must", "must_not", "weight", "tag", "dimension")
_MOST_NAMES_SHOWN = 8


class FileCheck(Struct, frozen=True):
    """That a file was written, or with a matcher, what its text holds."""

    pattern: str
    weight: float
    tag: str | None
    dimension: str | None
    matcher: Matcher | None = None
    wanted: bool = True

    def __call__(self, answer: Answer) -> CheckResult:
        passed, detail = self._look(answer)
        asked = f" {'has' if self.wanted else 'lacks'} {self.matcher}" if self.matcher else ""
        return CheckResult(
            "files",
            passed,
            float(passed),
            detail,
            self.pattern + asked,
            self.weight,
            tag=self.tag,
            dimension=self.dimension,
        )

    def _look(self, answer: Answer) -> tuple[bool, str]:
        written = answer.reply.files
        files = [file for file in written if file.path == self.pattern]
        is_exact = bool(files)
        files = files or [file for file in written if fnmatchcase(file.path, self.pattern)]
        if self.matcher is None and (real := [file for file in files if not file.is_special]):
            return True, f"wrote {_names(real)}"
        for file in files:
            if self.matcher and file.text is not None:
                found = self.matcher.find(structs.replace(answer, text=file.text))
                if found is not None:
                    return self.wanted, f"found {found} in {file.path}"
        # What was not read may hold anything, so it can neither pass nor fail.
        if unread := next((f for f in files if f.unread and not f.is_special), None):
            raise CheckError(f"{unread.path} was not read, since {unread.unread}")
        if answer.reply.more_files and not is_exact:
            raise CheckError(f"cannot look for {self.pattern}: raise command.max_files")
        if not files:
            return False, f"{self.pattern} is missing; it wrote {_names(list(written))}"
        if other := next((file for file in files if file.text is None), None):
            return False, f"{other.path} is not {'a plain file' if other.is_special else 'text'}"
        state = "missing" if self.wanted else "absent"
        return not self.wanted, f"{self.matcher} is {state} from {_names(files)}"


def _names(files: list[WrittenFile]) -> str:
    names = ", ".join(file.path for file in files[:_MOST_NAMES_SHOWN]) or "no file"
    return f"{names}, …" if len(files) > _MOST_NAMES_SHOWN else names


def read_files(node: Node, _: CheckSource) -> Iterator[FileCheck]:
    if not node.items():
        raise node.mistake('"files" is empty', "Name a file, or remove it.")
    for item in node.items():
        fields = item.mapping(_KEYS) if isinstance(item.value, dict) else {"path": item}
        path = fields["path"] if "path" in fields else item.required("path")
        pattern = PurePosixPath(path.text())
        if pattern.is_absolute() or ".." in pattern.parts:
            fix = "Give its path from the program's working folder."
            raise path.mistake(f'"{path.value}" is outside the working folder', fix)
        tag, dimension = (fields[key].text() if key in fields else None for key in _KEYS[-2:])
        yield (exists := FileCheck(str(pattern), read_weight(fields), tag, dimension))
        for key in ("must", "must_not"):
            for given in fields[key].items() if key in fields else ():
                yield structs.replace(exists, matcher=_matcher(given), wanted=key == "must")


def _matcher(node: Node) -> Matcher:
    if statements(matcher := read_matcher(node)):
        fix = 'Put the statement in the "must" of the case: the judge is shown the files.'
        raise node.mistake('"files" asks the judge', fix)
    return matcher
