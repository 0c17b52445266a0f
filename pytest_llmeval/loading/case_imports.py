"""`cases_from`: which cases a suite takes from other files, and how their rows are read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec import Struct, structs

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.errors import suggestion


class CaseImport(Struct, frozen=True):
    file: Node
    ids: list[Node]
    tags: list[Node]
    fields: Node | None

    def chosen(self, cases: Sequence[Case], mistakes: list[Mistake]) -> list[Case]:
        """Keep the cases with one of the ids or tags. Each id and tag has to find a case."""
        if not self.ids and not self.tags:
            return list(cases)
        for what, wanted, known in (
            ("id", self.ids, {case.id for case in cases}),
            ("tag", self.tags, {tag for case in cases for tag in case.tags}),
        ):
            mistakes += (
                node.mistake(
                    f'no case in "{self.file.value}" has the {what} "{node.value}"',
                    suggestion(node.text(), known)[:200],
                )
                for node in wanted
                if node.text() not in known
            )
        ids, tags = ({node.text() for node in nodes} for nodes in (self.ids, self.tags))
        return [case for case in cases if case.id in ids or tags.intersection(case.tags)]


def read_case_imports(node: Node, fields: Node | None) -> Iterator[CaseImport]:
    """Read `cases_from`: a file's name, `{file, ids, tags, fields}`, or a list of either."""
    for item in node.items():
        if not isinstance(item.value, dict):
            yield CaseImport(item, [], [], fields)
            continue
        given = item.mapping(("file", "ids", "tags", "fields"))
        ids, tags = (_listed(given.get(key)) for key in ("ids", "tags"))
        yield CaseImport(item.required("file"), ids, tags, given.get("fields", fields))


def _listed(node: Node | None) -> list[Node]:
    if node is not None and not node.items():
        raise node.mistake(f'"{node.key}" is empty', "Name some, or remove it to take all.")
    return node.items() if node else []


def with_unique_ids(cases: Sequence[Case]) -> Iterator[Case]:
    """Number the ids that repeat. A data set may ask one thing twice, and has no ids to mend."""
    seen: dict[str, int] = {}
    for case in cases:
        seen[case.id] = seen.get(case.id, 0) + 1
        yield structs.replace(case, id=f"{case.id}-{seen[case.id]}") if seen[case.id] > 1 else case
