"""Drafts as case files: with ids, with what they share in `defaults`, and sure to load."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from pytest_llmeval.core.node import Mistake, Node, node_of, noting
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.engine.builtins import builtin_registry
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.loading.case_reader import CaseReader, Suite
from pytest_llmeval.loading.limits import FileRefused
from pytest_llmeval.loading.yaml_format import read_yaml
from pytest_llmeval.promptfoo import register_scripts
from pytest_llmeval.promptfoo.importing.cases import Draft
from pytest_llmeval.promptfoo.importing.prompts import UNWRITTEN
from pytest_llmeval.promptfoo.importing.sources import Sources
from pytest_llmeval.promptfoo.inputs import with_written_inputs
from pytest_llmeval.promptfoo.values import json_of
from pytest_llmeval.system.serial import short_digest

Case = dict[str, Any]

_ORDER = ("id", "skip", "system", "prompt", "messages", "vars", "params", "must", "must_not")
_LISTS = ("must", "must_not", "javascript", "python", "transformed")
_SHARED = (
    *("system", "prompt", "messages", "params", "repeat"),
    *("max_latency_ms", "max_cost", "min_score", "allow_empty", "review", "context"),
)
_NO_CHECKS = {"must": [{"equals": "TODO: write the checks"}]}
_WIDTH = 88


def distinct(names: Sequence[str], contents: Sequence[object]) -> list[str]:
    """Make names unique. A repeated one gains a hash of its content, which survives reordering."""
    taken, seen, unique = Counter(names), Counter[str](), []
    for name, content in zip(names, contents, strict=True):
        if taken[name] > 1:
            name = f"{name}-{short_digest(json_of(content))[:6]}"
        seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name}-{seen[name]}")
    return unique


def finished(drafts: Sequence[Draft], shared: Case, sources: Sources) -> list[Case]:
    registry, cases = builtin_registry(), []
    register_scripts(registry, sources.project)
    registry.case_rewriters = [partial(with_written_inputs, None)]  # Importing runs no code.
    contents = [[d.keys.get(key) for key in ("vars", "must", "must_not")] for d in drafts]
    ids = distinct([draft.name or "test" for draft in drafts], contents)
    for name, draft in zip(ids, drafts, strict=True):
        case = {"id": name} | draft.keys | shared
        if "messages" not in case:
            case.setdefault("prompt", UNWRITTEN)
        if case.keys().isdisjoint(registry.checks):
            case |= _NO_CHECKS
        if refusals := _refusals(case, draft.node, sources.project, registry):
            draft.losses += refusals
            kept = {"id": name, "prompt": UNWRITTEN, "metadata": {"draft": case}}
            case = kept | _NO_CHECKS
        if draft.losses:
            sources.log.lose(*draft.losses)
            reasons = dict.fromkeys(f"{m.problem} ({m.file}:{m.line})" for m in draft.losses)
            case["skip"] = f"Not imported: {'; '.join(reasons)}"
        cases.append(case)
    return cases


def _refusals(case: Case, place: Node, folder: Path, registry: Registry) -> list[Mistake]:
    """What our own loader says. One case that it refused would stop the whole file."""
    reader = CaseReader(folder, Project(folder), registry, need_checks=False)
    try:
        reader.read([node_of(case, place.file, place.line)], Suite())
    except FileRefused as refusal:
        return [refusal.mistake]
    return reader.mistakes


def suite_files(name: str, suites: dict[str, list[Case]], heading: str) -> dict[str, str]:
    """A file for each prompt. Where they differ in nothing else, they share a file of cases."""
    parts = {prompt: _with_defaults(cases) for prompt, cases in suites.items()}
    first, *others = parts.values()
    if not others:
        return {f"{name}.yaml": _text(first, heading)}
    files = {}
    if all(json_of(other["cases"]) == json_of(first["cases"]) for other in others):
        files[f"{name}/_tests.yaml"] = _text(first["cases"], heading)
        parts = {
            p: {"defaults": s["defaults"], "cases_from": "_tests.yaml"} for p, s in parts.items()
        }
    return files | {f"{name}/{p}.yaml": _text(suite, heading) for p, suite in parts.items()}


def _with_defaults(cases: list[Case]) -> dict[str, Any]:
    """Move what the cases share into `defaults`. It compares JSON, where true is not 1."""
    cases, defaults = [dict(case) for case in cases], {}
    for key in _SHARED:
        usual, count = Counter(json_of(case.get(key)) for case in cases).most_common(1)[0]
        if usual != "null" and (count == len(cases) or (key == "prompt" and count > 1)):
            for case in cases:
                if json_of(case.get(key)) == usual:
                    defaults[key] = case.pop(key)
    for key in ("vars", *_LISTS):
        owned = [_items(case.get(key, [])) for case in cases]
        common = [item for item in owned[0] if all(item in own for own in owned)]
        joined = dict if key == "vars" else list
        if common and len(cases) > 1:
            defaults[key] = joined(owned[0][item] for item in common)
            for case, own in zip(cases, owned, strict=True):
                case[key] = joined(value for item, value in own.items() if item not in common)
    cases = [_in_order({k: v for k, v in case.items() if v not in ([], {})}) for case in cases]
    return {"defaults": _in_order(defaults), "cases": cases}


def _items(value: Any) -> dict[tuple[str, int], Any]:
    """Each by its text and how often it came before, since a check given twice counts twice."""
    seen, items = Counter[str](), {}
    for item in value.items() if isinstance(value, dict) else value:
        text = json_of(item)
        seen[text] += 1
        items[text, seen[text]] = item
    return items


def _in_order(case: Case) -> Case:
    return {key: case[key] for key in _ORDER if key in case} | case


def _text(document: object, heading: str) -> str:
    lines = ("".join(filter(str.isprintable, line)) for line in heading.strip().splitlines())
    body = yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)
    mistakes: list[Mistake] = []
    with noting(mistakes):
        read_yaml(body, "", mistakes)
    for found in mistakes:
        near = body.split("\n")[found.line - 1].strip()
        raise CaseFileError(f"cannot write {near!a:.80} as a case: {found.problem}. Change it.")
    return "".join(f"# {line}\n" for line in lines) + body


class _Dumper(yaml.SafeDumper):
    """Short collections on one line, text of several lines as a block, and no aliases."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_data(self, data: Any) -> Any:
        if isinstance(data, float) and data.is_integer():
            data = int(data)
        if isinstance(data, float):  # As Python prints it, so that a template prints it alike.
            return self.represent_scalar("tag:yaml.org,2002:float", repr(data))
        node = super().represent_data(data)
        if isinstance(data, str) and isinstance(node, yaml.ScalarNode):
            if re.search("[\x85\u2028\u2029]", data) or data.isspace():
                node.style = '"'
            elif "\n" in data:
                node.style = "|"
            elif re.search("\\\\|^[\u2018\u201c\u201e]|[:\uff1a]|^\\d+$|^\\s|\\s$", data):
                node.style = "'"  # Or the loader would doubt it.
        elif isinstance(node, yaml.CollectionNode):
            text = json_of(data)
            is_case = isinstance(data, dict) and {"id", "defaults", "allow_empty"} & data.keys()
            holds_mappings = isinstance(data, list) and any(isinstance(i, dict) for i in data)
            is_short = len(text) < _WIDTH and "\\n" not in text
            node.flow_style = is_short and not is_case and not holds_mappings
        return node


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^-?\d+(\.\d+)?[eE][-+]?\d+$"), list("-0123456789")
)
