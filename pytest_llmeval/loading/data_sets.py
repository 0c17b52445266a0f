"""An item of `cases_from`: finds a data set's rows, keeps those wanted, and makes cases of them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Annotated

from msgspec import Meta, Struct

from pytest_llmeval.core.case import Case
from pytest_llmeval.core.check import CaseKey
from pytest_llmeval.core.node import Mistake, Node, node_of, noting
from pytest_llmeval.core.schema import ref
from pytest_llmeval.core.values import Names, Syntax, read_value, unpacked
from pytest_llmeval.errors import suggestion
from pytest_llmeval.loading.cells import structured
from pytest_llmeval.loading.includes import TextNode
from pytest_llmeval.loading.json_format import drop_nulls
from pytest_llmeval.loading.limits import TemplateBudget, cap_shared_values
from pytest_llmeval.loading.logs import text_of_parts
from pytest_llmeval.loading.spans import with_span_attributes
from pytest_llmeval.loading.tables import Cell, plain_name
from pytest_llmeval.loading.templates import Condition, Variables, is_template
from pytest_llmeval.loading.typed_text import typed_cell

_EXAMPLE_ROLES = {"example_user": "user", "example_assistant": "assistant"}


def _read_columns(node: Node) -> Node:
    names = read_value(node, Names)
    if len(set(names)) < len(names):
        raise node.mistake('"columns" has a name twice', "Rename one.")
    return node


class CaseImport(Struct, frozen=True):
    file: TextNode
    ids: Annotated[tuple[TextNode, ...], Meta(min_length=1)] = ()
    tags: Annotated[tuple[TextNode, ...], Meta(min_length=1)] = ()
    fields: Annotated[Node, Syntax(lambda node: node, ref("fields"))] | None = None
    rows: TextNode | None = None
    where: TextNode | None = None
    columns: Annotated[Node, Syntax(_read_columns, Names)] | None = None

    def chosen(self, cases: list[Case], mistakes: list[Mistake]) -> list[Case]:
        """Keep the cases with one of the ids or tags. Each id and tag has to find a case."""
        if not self.ids and not self.tags:
            return cases
        mistakes += self._unmatched("id", self.ids, {case.id for case in cases})
        mistakes += self._unmatched("tag", self.tags, {tag for case in cases for tag in case.tags})
        ids, tags = set(map(Node.text, self.ids)), set(map(Node.text, self.tags))
        return [case for case in cases if case.id in ids or tags.intersection(case.tags)]

    def _unmatched(self, what: str, wanted: Sequence[Node], known: set[str]) -> Iterator[Mistake]:
        for node in wanted:
            if node.text() not in known:
                problem = f'no case in "{self.file.value}" has the {what} "{node.value}"'
                yield node.mistake(problem, suggestion(node.text(), known)[:200])


def named_columns(fields: Node) -> set[str]:
    """The names that `fields` may mean as columns, by which a table's header is found."""
    names = {node.value for node in fields.walk() if isinstance(node.value, str)}
    templates = " ".join(filter(is_template, names))
    return names.union(re.findall(r"""(?<=["'])[\w ]+(?=["'])|\w+""", templates))


def rows_under(documents: Sequence[Node], key: Node) -> Node:
    """Collect the rows under a dotted key. A list on the way gives those of each of its items."""
    nodes = [item for document in documents for item in document.items()]
    is_one_key = any(key.text() in node.fields for node in nodes)
    for step in [key.text()] if is_one_key else key.text().split("."):
        found = [node.fields[step] for node in nodes if step in node.fields]
        if not found:
            fix = suggestion(step, {name for node in nodes for name in node.fields})[:200]
            raise key.mistake(f'no key "{step}" in {documents[0].file}', fix)
        nodes = [item for node in found if not node.is_null for item in node.items()]
    return drop_nulls(documents[0].with_value(nodes))


class DataSet:
    """The rows of one file."""

    def __init__(
        self,
        rows: Sequence[Node],
        keys: Mapping[str, CaseKey],
        budget: TemplateBudget,
        mistakes: list[Mistake],
    ) -> None:
        self._rows = rows
        self._keys = keys
        self._budget = budget
        self._mistakes = mistakes
        self._paths: dict[str, list[str]] = {}

    def cases(self, fields: Node | None, where: Node | None) -> list[Node]:
        """Make a case of each row that `where` keeps. Without `fields`, a row is one as it is."""
        if fields is None:
            return [row for _, row in self._kept(where)]
        cap_shared_values(fields, len(self._rows))
        for row in self._rows:
            if not isinstance(row.value, dict):
                fix = '"fields" needs rows with named columns.'
                raise row.mistake("a row is not a mapping", fix)
        self._rows = list(map(with_span_attributes, self._rows))
        if unknown := [*fields.unknown_keys(self._keys), *self._find_columns(fields)]:
            self._mistakes += unknown
            return []
        cases = []
        for number, row in self._kept(where):
            try:
                cases.append(self._case(fields, _Row(row, number, self._aliases, self._budget)))
            except Mistake as mistake:
                self._mistakes.append(mistake.within(f"the row at {row.file}:{row.line}"))
        return cases

    @cached_property
    def _columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self._rows for name in row.mapping()))

    @cached_property
    def _aliases(self) -> dict[str, str]:
        """The column behind each name that a template may use."""
        return {plain_name(name): name for name in self._columns} | {n: n for n in self._columns}

    def _kept(self, where: Node | None) -> list[tuple[int, Node]]:
        """Give the rows that `where` keeps, each with its number among all of them."""
        numbered = list(enumerate(self._rows, 1))
        if where is None or not numbered:
            return numbered
        condition = Condition(where, {*self._aliases, "row", "row_number"}, self._budget)
        kept = []
        for number, row in numbered:
            given = {
                k: cell.plain(typed_cell) for k, cell in row.fields.items() if not cell.is_null
            }
            columns = {alias: given[name] for alias, name in self._aliases.items() if name in given}
            try:
                if condition.holds({"row": columns, "row_number": number} | columns):
                    kept.append((number, row))
            except Mistake as mistake:
                raise mistake.within(f"the row at {row.file}:{row.line}") from None
        if not kept:
            problem = f'"where" keeps none of the {len(numbered):,} rows of {self._rows[0].file}'
            raise where.mistake(problem, "Check its names and values. A number takes no quotes.")
        return kept

    def _find_columns(self, fields: Node) -> list[Mistake]:
        """Note the path of each column that `fields` names, and report those that no row has."""
        unknown: list[Mistake] = []
        for node in fields.walk():
            is_name = isinstance(node.value, str) and not is_template(node.value)
            if self._rows and is_name and node.key != "role":
                with noting(unknown):
                    self._paths[node.text()] = self._path(node)
        return unknown

    def _path(self, name: Node) -> list[str]:
        """A dot reaches into a mapping, unless a column's own name has it."""
        text = name.text()
        alike = [column for column in self._columns if plain_name(column) == plain_name(text)]
        path = [text]
        if text not in self._columns:
            path = alike if len(alike) == 1 else text.split(".")
        if all(_follow(row, path) is None for row in self._rows):
            raise name.mistake(f'no column "{text}" in {self._rows[0].file}', self._fix_for(text))
        return path

    def _fix_for(self, unknown_column: str) -> str:
        fix = suggestion(unknown_column, self._columns)
        if not fix.startswith("Did"):
            if key := _key_of_rows(self._rows):
                return f'If its rows are under "{key}", write {{file: ..., rows: {key}}}.'
            if any(isinstance(node, Cell) for node in self._rows[0].walk()):
                fix += ' If the table has no header, give "columns".'
        return f'{fix} A fixed value belongs in "defaults".'

    def _case(self, fields: Node, row: "_Row") -> Node:
        case = self._filled_mapping(fields, row)
        if "prompt" in case and isinstance(case["prompt"].value, list):
            case["messages"] = case.pop("prompt")  # As in the "input" of OpenAI's evals.
        if "system" in case:
            case["system"] = text_of_parts(case["system"])
        if "messages" in case and isinstance(case["messages"].value, list):
            messages = case["messages"]
            case["messages"] = messages.with_value(list(map(_with_real_role, messages.items())))
        made = row.node.with_value(case)
        made.mark_verbatim()
        return made

    def _filled_mapping(self, node: Node, row: "_Row") -> dict[str, Node]:
        filled = {key: self._filled(item, row) for key, item in node.fields.items()}
        return {key: item for key, item in filled.items() if item is not None}

    def _filled(self, node: Node, row: "_Row") -> Node | None:
        """Fill in one value of `fields`, or give `None` where the row has none."""
        value: str | list[Node] | dict[str, Node]
        if isinstance(node.value, dict):
            value = self._filled_mapping(node, row)
        elif isinstance(node.value, list):
            parts = [self._filled(part, row) for part in node.value]
            value = [item for part in parts if part for item in part.items()]
        elif is_template(node.value):
            value = self._template(node, row)
        elif node.key == "role" and node.value not in self._aliases:
            value = node.value
        else:
            return self._column(row.node, self._paths.get(node.value, [node.value]), node.key)
        return Node(value, row.node.file, row.node.line, key=node.key) if value else None

    def _template(self, node: Node, row: "_Row") -> str | list[Node] | dict[str, Node]:
        text, printed = row.variables.evaluate(node)
        if printed is None or not self._takes(node.key, printed):
            return text
        value = node_of(printed, row.node.file, row.node.line, node.key).value
        if isinstance(value, list):  # Splitting an empty cell gives one empty item.
            return [item for item in value if str(item.value).strip() and not item.is_null]
        return value

    def _takes(self, key: str, value: object) -> bool:
        """Whether a key is given a template's list or mapping itself, and not its text."""
        if key == "prompt":
            return isinstance(value, list) and all(
                isinstance(v, dict) and "role" in v for v in value
            )
        if key == "targets":
            return not isinstance(value, dict)
        if key in self._keys and key != "output":
            return unpacked(self._keys[key].kind)[0] is not str
        return key != "content"

    def _column(self, row: Node, path: Sequence[str], key: str) -> Node | None:
        found = _follow(row, path)
        if found is None or found.value == "":
            return None
        node = Node(found.value, found.file, found.line, bare=found.bare, key=key)
        if isinstance(found, Cell):
            return structured(node, self._keys, self._mistakes)
        return None if found.is_null else node


class _Row:
    def __init__(
        self, node: Node, number: int, aliases: Mapping[str, str], budget: TemplateBudget
    ) -> None:
        self.node = node
        self._number = number
        self._aliases = aliases
        self._budget = budget

    @cached_property
    def variables(self) -> Variables:
        """Made on first use, since most `fields` have no template."""
        row, empty = self.node, self.node.with_value("")
        columns = {alias: row.fields.get(name, empty) for alias, name in self._aliases.items()}
        number = node_of(self._number, row.file, row.line)
        given = {"row": row.with_value(columns), "row_number": number}
        return Variables(given | columns, self._budget)


def _follow(node: Node, path: Sequence[str]) -> Node | None:
    """The value at a path of keys and list positions. A key may have dots of its own."""
    if not path:
        return node
    if isinstance(node.value, list) and path[0].removeprefix("-").isdecimal():
        place = int(path[0][:18])
        if -len(node.value) <= place < len(node.value):
            return _follow(node.value[place], path[1:])
    for end in range(1, len(path) + 1):
        inner = node.fields.get(".".join(path[:end]))
        found = _follow(inner, path[end:]) if inner else None
        if found:
            return found
    return None


def _key_of_rows(rows: Sequence[Node]) -> str | None:
    """Guess the `rows` of a file that is one mapping, or an export of spans."""
    if "resourceSpans" in rows[0].fields:
        return "resourceSpans.scopeSpans.spans"
    for key, node in rows[0].fields.items():
        if len(rows) == 1 and isinstance(node.value, list) and node.value and node.value[0].fields:
            return key
    return None


def _with_real_role(message: Node) -> Node:
    """OpenAI's evals write a worked example as a system message with a name."""
    name = message.fields.get("name")
    role = _EXAMPLE_ROLES.get(str(name.value)) if name else None
    return (
        message.with_value(message.fields | {"role": message.with_value(role)}) if role else message
    )
