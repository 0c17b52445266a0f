"""`cases_from` and `fields`: the cases that a suite takes from other files and data sets."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial

from msgspec import Struct, structs

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.node import Mistake, Node, node_of
from pytest_llmeval.core.registry import CaseKey
from pytest_llmeval.core.values import unpacked
from pytest_llmeval.errors import suggestion
from pytest_llmeval.loading.budget import TemplateBudget, require_small_enough
from pytest_llmeval.loading.logs import text_of_parts
from pytest_llmeval.loading.rows import (
    aliases_of,
    follow,
    key_of_rows,
    numbered,
    with_span_attributes,
)
from pytest_llmeval.loading.tables import Cell, plain_name, structured
from pytest_llmeval.loading.templates import Variables, is_template

_EXAMPLE_ROLES = {"example_user": "user", "example_assistant": "assistant"}


class CaseImport(Struct, frozen=True):
    file: Node
    ids: list[Node]
    tags: list[Node]
    fields: Node | None
    rows: Node | None = None
    where: Node | None = None
    columns: Node | None = None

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
    """Read `cases_from`: a file's name, a mapping with `file`, or a list of either."""
    for item in node.items():
        if not isinstance(item.value, dict):
            yield CaseImport(item, [], [], fields)
            continue
        given = item.mapping(("file", "ids", "tags", "fields", "rows", "where", "columns"))
        ids, tags = (_listed(given.get(key)) for key in ("ids", "tags"))
        rows, where, columns = map(given.get, ("rows", "where", "columns"))
        if columns and len(set(columns.texts())) < len(_listed(columns)):
            raise columns.mistake('"columns" has a name twice', "Rename one.")
        own = given.get("fields", fields)
        yield CaseImport(item.required("file"), ids, tags, own, rows, where, columns)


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


def named_columns(fields: Node) -> set[str]:
    """The names that `fields` may mean as columns, by which a table's header is found."""
    texts = [node.value for node in fields.walk() if isinstance(node.value, str)]
    words = (re.findall(r"""(?<=["'])[\w ]+(?=["'])|\w+""", t) for t in texts if is_template(t))
    return {*texts, *(word for found in words for word in found)}


def as_cases(
    rows: Sequence[Node],
    fields: Node,
    where: Node | None,
    keys: Mapping[str, CaseKey],
    budget: TemplateBudget,
    mistakes: list[Mistake],
) -> Iterator[Node]:
    """Make a case of each row that `where` keeps. `fields` has each key's column or template."""
    before = len(mistakes)
    require_small_enough(fields, len(rows))
    for row in rows:
        if not isinstance(row.value, dict):
            raise row.mistake("a row is not a mapping", '"fields" needs rows with named columns.')
    rows = list(map(with_span_attributes, rows))
    names = list(dict.fromkeys(name for row in rows for name in row.mapping()))
    mistakes.extend(n.unknown_key(keys) for k, n in fields.mapping().items() if k not in keys)
    paths = {}
    for node in fields.walk() if rows else ():
        if isinstance(node.value, str) and not is_template(node.value) and node.key != "role":
            try:
                paths[node.value] = _path(node, names, rows)
            except Mistake as mistake:
                mistakes.append(mistake)
    if len(mistakes) > before:
        return
    table = _Table(paths, aliases_of(rows), keys, budget, mistakes)
    for number, row in numbered(rows, where, budget):
        try:
            yield _DataRow(row, number, table).as_case(fields)
        except Mistake as mistake:
            mistakes.append(mistake.within(f"the row at {row.file}:{row.line}"))


def _path(name: Node, names: Sequence[str], rows: Sequence[Node]) -> list[str]:
    """Resolve a column's name. A dot reaches into a mapping, unless the name itself has one."""
    text = name.text()
    alike = [column for column in names if plain_name(column) == plain_name(text)]
    path = [text] if text in names else alike if len(alike) == 1 else text.split(".")
    if all(follow(row, path) is None for row in rows):
        fix = suggestion(text, names)
        if not fix.startswith("Did") and (key := key_of_rows(rows)):
            fix = f'If its rows are under "{key}", write {{file: ..., rows: {key}}}.'
        elif not fix.startswith("Did") and any(isinstance(n, Cell) for n in rows[0].walk()):
            fix += (
                ' If the table has no header, give "columns". A fixed value belongs in "defaults".'
            )
        else:
            fix += ' A fixed value belongs in "defaults".'
        raise name.mistake(f'no column "{text}" in {rows[0].file}', fix)
    return path


class _Table(Struct, frozen=True):
    paths: dict[str, list[str]]
    aliases: dict[str, str]
    """The column behind each name that a template may use."""
    keys: Mapping[str, CaseKey]
    budget: TemplateBudget
    mistakes: list[Mistake]


class _DataRow:
    def __init__(self, row: Node, number: int, table: _Table) -> None:
        self._row = row
        self._number = number
        self._table = table

    def as_case(self, fields: Node) -> Node:
        case = self._mapping(fields)
        if "prompt" in case and isinstance(case["prompt"].value, list):
            case["messages"] = case.pop("prompt")  # As in the "input" of OpenAI's evals.
        if "system" in case:
            case["system"] = text_of_parts(case["system"])
        if "messages" in case and isinstance(case["messages"].value, list):
            messages = case["messages"]
            case["messages"] = messages.with_value(list(map(_message, messages.items())))
        made = self._row.with_value(case)
        for node in made.walk():
            node.verbatim = True
        return made

    def _mapping(self, node: Node) -> dict[str, Node]:
        filled = ((key, self._filled(item)) for key, item in node.mapping().items())
        return {key: item for key, item in filled if item is not None}

    def _filled(self, node: Node) -> Node | None:
        """Fill in one value of `fields`, or give `None` where the row has none."""
        value: str | list[Node] | dict[str, Node]
        if isinstance(node.value, dict):
            value = self._mapping(node)
        elif isinstance(node.value, list):
            parts = filter(None, map(self._filled, node.value))
            value = [item for part in parts for item in part.items()]
        elif is_template(node.value):
            return self._template(node)
        elif node.key == "role" and node.value not in self._table.aliases:
            value = node.value
        else:
            return self._column(self._table.paths.get(node.value, [node.value]), node.key)
        return Node(value, self._row.file, self._row.line, key=node.key) if value else None

    def _template(self, node: Node) -> Node | None:
        value = self._variables.evaluate(node, partial(self._takes, node.key))
        if not value:
            return None
        made = node_of(value, self._row.file, self._row.line, node.key)
        if isinstance(made.value, list):  # Splitting an empty cell gives one empty item.
            items = [item for item in made.value if str(item.value).strip() and not item.is_null]
            return made.with_value(items) if items else None
        return made

    def _takes(self, key: str, value: object) -> bool:
        """Whether a key is given a template's list or mapping itself, and not its text."""
        if key == "prompt":
            return isinstance(value, list) and all(
                isinstance(v, dict) and "role" in v for v in value
            )
        if key in ("targets", "content"):
            return key == "targets" and not isinstance(value, dict)
        declared = self._table.keys.get(key)
        return key == "output" or declared is None or unpacked(declared.kind)[0] is not str

    def _column(self, path: Sequence[str], key: str) -> Node | None:
        found = follow(self._row, path)
        if found is None or found.value == "" or (found.is_null and not isinstance(found, Cell)):
            return None
        node = Node(found.value, found.file, found.line, bare=found.bare, key=key)
        return (
            structured(node, self._table.keys, self._table.mistakes)
            if isinstance(found, Cell)
            else node
        )

    @cached_property
    def _variables(self) -> Variables:
        row, empty = self._row.mapping(), self._row.with_value("")
        columns = {alias: row.get(name, empty) for alias, name in self._table.aliases.items()}
        number = Node(str(self._number), self._row.file, self._row.line, bare=True)
        given = {"row": self._row.with_value(columns), "row_number": number}
        return Variables(given | columns, self._table.budget)


def _message(node: Node) -> Node:
    """Give a worked example its real role. OpenAI's evals write it as a named system message."""
    if not isinstance(node.value, dict) or "name" not in node.value:
        return node
    role = _EXAMPLE_ROLES.get(str(node.value["name"].value))
    return node.with_value(node.value | {"role": node.with_value(role)}) if role else node
