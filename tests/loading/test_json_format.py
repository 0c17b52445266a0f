import json
import random
import re

import pytest

from pytest_llmeval.core.node import Mistake
from pytest_llmeval.loading.json_format import read_json

GAPS = ["", "", " ", "\n", "\n\n\t", ' // "a", [\n', " # }\n", '/* ",\n] */', "\xa0"]


def typed_loosely(rng, depth=0):
    """JSON with comments and last commas. Each key and scalar holds "@", to become its line."""

    def gap():
        return rng.choice(GAPS)

    if depth > 3 or rng.random() < 0.3:
        return rng.choice(["@", "@.0", '"@"', '"@ // \\" /* ,] \\\\"'])
    items = [typed_loosely(rng, depth + 1) for _ in range(rng.randrange(4))]
    opening, closing = rng.choice(["[]", "{}"])
    if opening == "{":
        items = [f'"@ {place}"{gap()}:{gap()}{item}' for place, item in enumerate(items)]
    inside = ",".join(gap() + item + gap() for item in items)
    return opening + inside + rng.choice(["", ","] if items else [""]) + gap() + closing


def test_each_key_and_value_knows_its_line():
    rng, seen = random.Random(1), 0
    for _ in range(300):
        rows = enumerate(f"{typed_loosely(rng)}\n{typed_loosely(rng)}".split("\n"), 1)
        text = "\n".join(row.replace("@", str(number)) for number, row in rows)
        for document in read_json(text, "a", []):
            for node in document.walk():
                for key, field in node.fields.items():
                    assert field.key_line == int(key.split()[0]), text
                if isinstance(node.value, str):
                    assert node.line == int(re.match(r"\d+", node.value)[0]), text
                    seen += 1
    assert seen > 1000


def test_numbers_stay_as_typed_and_a_string_may_hold_a_tab():
    [node] = read_json('[1.10, -0, 1E3, NaN, "1.10", true, "a\tb"]', "a", [])
    assert node.as_typed() == ["1.10", "-0", "1E3", "NaN", "1.10", "true", "a\tb"]
    assert [item.bare for item in node.items()] == [True] * 4 + [False, True, False]
    assert json.dumps(node.data()[4:6]) == '["1.10", true]'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[\n"a,\n"b"]', "a quote is not closed"),
        ('[\n"C:\\dir"]', "Write a backslash as"),
        ("[\nTrue]", "JSON writes true, false and null"),
        ("{\n'a': 1}", "straight double quotes"),
        ("{\n\u201ca\u201d: 1}", "straight double quotes"),
        ('{"a": 1}\n/* Never closed\n{"a": 2}', "found '/*'"),
        ("[1,\n2\n\n", "cut short"),
        ("[1,\n,2]", "expecting value"),
    ],
)
def test_broken_json_is_refused_with_its_line_and_cause(text, words):
    with pytest.raises(Mistake, match=r"^a:2: not valid JSON") as caught:
        read_json(text, "a", [])
    assert words in str(caught.value)
