"""A CSV file of tests, as the tests that YAML would hold."""

from __future__ import annotations

import csv
import io
import re

from pytest_llmeval.core.node import Mistake, Node

_TYPED = re.compile(r"((?:not-)?([a-z][\w-]*))(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?", re.DOTALL)
_ALIASES = {"grade": "llm-rubric", "fn": "javascript", "eval": "javascript"}
_DEFAULT_THRESHOLDS = {"similar": "0.8", "levenshtein": "0.75", "latency": "0.75", "cost": "0.75"}
_OWN_THRESHOLD = re.compile(r"__config:__expected(\d*):threshold")
_KEYS = ("__description", "__threshold", "__providerOutput")

# A cell that starts with none of promptfoo's types is text for the answer to equal.
TYPES = """agent-rubric answer-relevance bleu classifier contains contains-all contains-any
    contains-html contains-json contains-sql contains-xml context-faithfulness context-recall
    context-relevance conversation-relevance cost equals factuality finish-reason g-eval gleu
    guardrails icontains icontains-all icontains-any is-html is-json is-refusal is-sql
    is-valid-function-call is-valid-openai-function-call is-valid-openai-tools-call is-xml
    javascript latency levenshtein llm-rubric meteor model-graded-closedqa model-graded-factuality
    moderation perplexity perplexity-score pi python regex rouge-l rouge-n rouge-s ruby
    search-rubric similar skill-used starts-with tool-call-f1 trace-error-spans trace-span-count
    trace-span-duration trajectory webhook word-count"""


def read_rows(text: str, file: str) -> list[Node]:
    # Read by commas, a spreadsheet's semicolons would make one var of a row and its checks.
    delimiter = next((mark for mark in ",;\t" if mark in text.partition("\n")[0]), ",")
    reader, tests = csv.reader(io.StringIO(text), delimiter=delimiter), []
    try:
        header = [name.strip() for name in next(reader, [])]
        line = reader.line_num + 1
        for cells in reader:
            if cells and len(cells) != len(header):
                problem = f"{len(cells)} cells under {len(header)} headings"
                raise Mistake(file, line, problem, "Put quotes around a cell that holds a comma.")
            if cells:
                row = [Node(c, file, line, key=k) for k, c in zip(header, cells, strict=True)]
                tests.append(_test(row))
            line = reader.line_num + 1
    except csv.Error as error:
        raise Mistake(file, reader.line_num, f"not valid CSV: {error}") from None
    return tests


def _test(row: list[Node]) -> Node:
    test: dict[str, Node] = {}
    parts: dict[str, dict[str, Node]] = {"vars": {}, "options": {}, "metadata": {}}
    expected = [c for c in row if c.key.startswith("__expected") and str(c.value).strip()]
    assertions = [_assertion(cell) for cell in expected]
    for cell in row:
        key, own = cell.key, _OWN_THRESHOLD.fullmatch(cell.key)
        if not re.match(r"__|_(expected|threshold)", key):
            parts["vars"][key] = cell
        elif key.startswith("__expected") or not str(cell.value).strip():
            continue
        elif key in ("__prefix", "__suffix"):
            parts["options"][key[2:]] = cell
        elif key.startswith("__metadata:"):
            items = [cell.with_value(t.strip()) for t in re.split(r"(?<!\\),", cell.text())]
            is_list = key.endswith("[]")
            name = key.partition(":")[2].removesuffix("[]")
            parts["metadata"][name] = cell.with_value(items) if is_list else cell
        elif key == "__metric" or own:
            place = int(own[1] or 1) if own else 0
            for assertion in assertions[place - 1 : place] if own else assertions:
                assertion.mapping()["threshold" if own else "metric"] = cell
        else:
            test[key[2:] if key in _KEYS else key] = cell
    test |= {key: row[0].with_value(part) for key, part in parts.items()}
    return row[0].with_value(test | {"assert": row[0].with_value(assertions)})


def _assertion(cell: Node) -> Node:
    text = cell.text().strip()
    typed = _TYPED.fullmatch(text)
    fields: dict[str, str | None] = {"type": "equals", "value": text}
    if typed and typed[1] in _ALIASES and typed[4] is not None:
        fields = {"type": _ALIASES[typed[1]], "value": typed[4].strip()}
    elif typed and re.match(r"similar:(cosine|dot|euclidean)\b", text.removeprefix("not-")):
        fields = {"type": f"{typed[1]}:METRIC"}
    elif typed and typed[2] in TYPES.split():
        threshold = typed[3] or _DEFAULT_THRESHOLDS.get(typed[2])
        fields = {"type": typed[1], "value": (typed[4] or "").strip(), "threshold": threshold}
    given = {k: Node(v, cell.file, cell.line, key=k) for k, v in fields.items() if v}
    return cell.with_value(given)
