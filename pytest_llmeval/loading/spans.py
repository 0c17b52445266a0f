"""Lets an OpenTelemetry span's attributes be named as columns, as in `gen_ai.input.messages`."""

from pytest_llmeval.core.node import Node

_MOST_DOTS = 10


def with_span_attributes(row: Node) -> Node:
    fields = dict(row.fields)
    dotted = {key: node for key, node in fields.items() if key.startswith("gen_ai.")}
    if "attributes" in fields:
        fields["attributes"] = _as_mapping(fields["attributes"])
        dotted |= {key: node for key, node in fields["attributes"].fields.items() if "." in key}
    return row.with_value(_nested(dotted, row) | dotted | fields)


def _as_mapping(node: Node) -> Node:
    """Read OTLP's `[{key, value: {stringValue}}]` as the mapping that it stands for."""
    pairs = [item.fields for item in node.value] if isinstance(node.value, list) else []
    if not pairs or not all(map(_is_attribute, pairs)):
        return node
    return node.with_value({pair["key"].text(): _plain(pair["value"]) for pair in pairs})


def _is_attribute(pair: dict[str, Node]) -> bool:
    if pair.keys() != {"key", "value"} or not isinstance(pair["value"].value, dict):
        return False
    return all(kind.endswith("Value") for kind in pair["value"].fields)


def _plain(value: Node) -> Node:
    for kind, inner in value.fields.items():
        values = inner.fields.get("values", inner.with_value([]))
        if kind == "arrayValue":
            return values.with_value(list(map(_plain, values.items())))
        if kind == "kvlistValue":
            return _as_mapping(values)
        # OTLP writes a whole number in quotes.
        return Node(inner.value, inner.file, inner.line, bare=kind != "stringValue")
    return value.with_value("")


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
