"""`rows` and `where`: finds the rows of a data set or a log, and keeps those that are wanted."""

from collections.abc import Iterator, Sequence

from pytest_llmeval.core.node import Mistake, Node
from pytest_llmeval.errors import suggestion
from pytest_llmeval.loading.budget import TemplateBudget
from pytest_llmeval.loading.json_format import without_nulls
from pytest_llmeval.loading.tables import plain_name
from pytest_llmeval.loading.templates import Condition
from pytest_llmeval.loading.typed_text import with_typed_text

_MOST_DOTS = 10


def follow(node: Node, path: Sequence[str]) -> Node | None:
    """The value at a path of keys and list positions. A key may have dots of its own."""
    if not path:
        return node
    if isinstance(node.value, dict):
        for end in range(1, len(path) + 1):
            inner = node.value.get(".".join(path[:end]))
            if inner is not None and (found := follow(inner, path[end:])) is not None:
                return found
    elif isinstance(node.value, list) and path[0].removeprefix("-").isdecimal():
        place = int(path[0][:18])
        if -len(node.value) <= place < len(node.value):
            return follow(node.value[place], path[1:])
    return None


def rows_under(documents: Sequence[Node], key: Node) -> list[Node]:
    """Collect the rows under a dotted key. A list on the way gives those of each of its items."""
    nodes = [item for document in documents for item in document.items()]
    steps = [key.text()] if any(_has(node, key.text()) for node in nodes) else key.text().split(".")
    for step in steps:
        if not (found := [node.mapping()[step] for node in nodes if _has(node, step)]):
            known = {name for node in nodes if isinstance(node.value, dict) for name in node.value}
            fix = suggestion(step, known)[:200]
            raise key.mistake(f'no key "{step}" in {documents[0].file}', fix)
        nodes = [item for node in found if not node.is_null for item in node.items()]
    return list(map(without_nulls, nodes))


def _has(node: Node, key: str) -> bool:
    return isinstance(node.value, dict) and key in node.value


def key_of_rows(rows: Sequence[Node]) -> str | None:
    """Guess the `rows` of a file that is one mapping, or an export of spans."""
    if _has(rows[0], "resourceSpans"):
        return "resourceSpans.scopeSpans.spans"
    fields = rows[0].mapping() if len(rows) == 1 else {}
    lists = {key: node.value for key, node in fields.items() if isinstance(node.value, list)}
    return next(
        (k for k, items in lists.items() if items and isinstance(items[0].value, dict)), None
    )


def with_span_attributes(row: Node) -> Node:
    """Let an OpenTelemetry span's attributes be named as columns, as in `gen_ai.input.messages`."""
    if not isinstance(row.value, dict):
        return row
    fields = dict(row.value)
    dotted = {key: node for key, node in fields.items() if key.startswith("gen_ai.")}
    if "attributes" in fields:
        fields["attributes"] = attributes = _untyped(fields["attributes"])
        if isinstance(attributes.value, dict):
            dotted |= {key: node for key, node in attributes.value.items() if "." in key}
    return row.with_value(_nested(dotted, row) | dotted | fields)


def _untyped(node: Node) -> Node:
    """Read OTLP's `[{key, value: {stringValue}}]` as the plain value that it stands for."""
    if isinstance(node.value, list):
        pairs = [item.value for item in node.value if isinstance(item.value, dict)]
        if pairs and all(
            pair.keys() == {"key", "value"} and _kind(pair["value"]) for pair in pairs
        ):
            return node.with_value({pair["key"].text(): _typed(pair["value"]) for pair in pairs})
    return node


def _kind(value: Node) -> str | None:
    kinds = list(value.value) if isinstance(value.value, dict) else [""]
    return next((kind for kind in kinds or ["noValue"] if kind.endswith("Value")), None)


def _typed(value: Node) -> Node:
    if (inner := follow(value, [kind := _kind(value) or ""])) is None:
        return value.with_value("")
    if kind in ("arrayValue", "kvlistValue"):
        values = follow(inner, ["values"]) or inner.with_value([])
        is_list = kind == "arrayValue"
        return values.with_value(list(map(_typed, values.items()))) if is_list else _untyped(values)
    # OTLP writes a whole number in quotes.
    return Node(inner.value, inner.file, inner.line, bare=kind != "stringValue")


def _nested(dotted: dict[str, Node], row: Node) -> dict[str, Node]:
    """Group keys by their first part. Numbers, as in `prompt.0.role`, make a list."""
    groups: dict[str, dict[str, Node]] = {}
    values: dict[str, Node] = {}
    for key, node in dotted.items():
        first, _, rest = key.partition(".")
        if rest and rest.count(".") < _MOST_DOTS:
            groups.setdefault(first, {})[rest] = node
        else:
            values[key] = node
    for first, group in groups.items():
        inner = _nested(group, row)
        is_list = all(map(str.isdecimal, inner))
        places = sorted(inner, key=lambda place: (len(place), place))
        values.setdefault(first, row.with_value([inner[n] for n in places] if is_list else inner))
    return values


def aliases_of(rows: Sequence[Node]) -> dict[str, str]:
    """The column behind each name that a template may use."""
    names = list(dict.fromkeys(name for row in rows for name in row.mapping()))
    return {plain_name(name): name for name in names} | {name: name for name in names}


def numbered(
    rows: Sequence[Node], where: Node | None, budget: TemplateBudget
) -> Iterator[tuple[int, Node]]:
    """Give the rows that `where` keeps, each with its number among all of them."""
    if where is None or not rows:
        yield from enumerate(rows, 1)
        return
    aliases = aliases_of(rows)
    condition, kept = Condition(where, {*aliases, "row", "row_number"}, budget), 0
    for number, row in enumerate(rows, 1):
        given = {k: with_typed_text(v) for k, v in row.data().items() if v is not None}
        columns = {alias: given[name] for alias, name in aliases.items() if name in given}
        try:
            if condition.holds({"row": columns, "row_number": number} | columns):
                kept += 1
                yield number, row
        except Mistake as mistake:
            raise mistake.within(f"the row at {row.file}:{row.line}") from None
    if not kept:
        problem = f'"where" keeps none of the {len(rows):,} rows of {rows[0].file}'
        raise where.mistake(problem, "Check its names and values. A number takes no quotes.")
