"""A description and a shape for each built-in key of a case."""

from __future__ import annotations

from typing import get_args

from pytest_llmeval.core.request import Role
from pytest_llmeval.loading.schema.parts import (
    ANYTHING,
    FLAG,
    MAPPING,
    NULL,
    SHARE,
    TEXT,
    TEXTS,
    WEIGHT,
    Shape,
    either,
    integer,
    keys,
    listed,
    number,
    one_of,
    ref,
    some,
)

_KINDS = {
    **dict.fromkeys(("word", "contains", "equals", "starts_with", "regex", "judge"), TEXT),
    **dict.fromkeys(("any", "all", "not"), some(ref("matcher"))),
    **dict.fromkeys(("is_json", "contains_json"), either(FLAG, MAPPING)),
    **dict.fromkeys(("max_latency_ms", "max_cost"), number(0)),
    "equals_json": ANYTHING,
    "near": keys("text", "edits", text=TEXT, edits=integer(0)),
    "ignore": one_of(("nothing", "case", "syntax")),
}
MATCHER = either(TEXT, keys(**_KINDS))

_LABELS = {"weight": WEIGHT, "tag": TEXT, "dimension": TEXT}
_RULES = some(either(TEXT, keys(**_KINDS, **_LABELS)))
_MATCHERS = some(ref("matcher"))
_NAMED_HARD_FAILS = {
    "fabricated_knowledge": {"citation": TEXT},
    "unconfirmed_overwrite": {"agreed": _MATCHERS},
    "false_hit": {"relevant": _MATCHERS},
}
_LEAST = either(FLAG, SHARE, keys(threshold=SHARE, weight=WEIGHT))
_CRITERIA = some(
    either(
        TEXT,
        keys(
            "description",
            name=TEXT,
            description=TEXT,
            weight=WEIGHT,
            pass_threshold=SHARE,
            tag=TEXT,
        ),
    )
)
_RUBRIC = keys(
    criteria=_CRITERIA,
    tracks=some(keys("name", "dimensions", name=TEXT, weight=WEIGHT, dimensions=ANYTHING)),
    file=TEXT,
    threshold=SHARE,
    pass_threshold=SHARE,
    weight=WEIGHT,
    name=TEXT,
    description=TEXT,
)
_METRIC = keys("name", name=ref("metric"), threshold=SHARE, extras=MAPPING, weight=WEIGHT)
_OUTCOME = {"result": ANYTHING, "error": TEXT}
_TOOL = keys(
    "name",
    name=TEXT,
    description=TEXT,
    parameters=MAPPING,
    results=some(keys(when=MAPPING, **_OUTCOME)),
    **_OUTCOME,
)
_PARAMS = {
    "max_tokens": integer(1),
    "temperature": number(0),
    "top_p": SHARE,
    "seed": integer(0),
    "stop": TEXTS,
}


def _hard_fails() -> Shape:
    named = []
    for name, own in _NAMED_HARD_FAILS.items():
        options = {"tools": TEXTS, "tag": TEXT, **own}
        named.append(keys(name, **{name: either(NULL, FLAG, keys(**options))}, **options))
    return some(either(TEXT, keys(**_KINDS, tag=TEXT), *named))


def _excuses(**more: Shape) -> Shape:
    return either(NULL, some(either(TEXT, keys(reason=TEXT, models=TEXTS, **more))))


def _labelled(shape: Shape, **more: Shape) -> Shape:
    return either(shape, keys("value", value=shape, **_LABELS, **more))


KEYS: dict[str, tuple[str, Shape]] = {
    "id": ("Unique in its suite. By default, a hash of the input.", TEXT),
    "prompt": ("The user's message.", TEXT),
    "messages": (
        "In place of prompt: a conversation. A last assistant turn is the target.",
        listed(keys("role", "content", role={"enum": list(get_args(Role))}, content=TEXT)),
    ),
    "turns": (
        "In place of prompt: what the user says in each turn.",
        some(either(TEXT, ref("turn"))),
    ),
    "system": ("The system prompt.", either(TEXT, NULL)),
    "vars": ("Values for Jinja2 templates. Without it, braces are text.", MAPPING),
    "params": ("How to generate.", keys(**{k: either(v, NULL) for k, v in _PARAMS.items()})),
    "tools": ("Tools that the model is offered, with scripted results.", some(_TOOL)),
    "fixture_files": (
        "Files that a command: model finds in its folder.",
        either(NULL, some(either(TEXT, keys("file", **{"file": TEXT, "as": TEXT})))),
    ),
    "max_turns": ("Most turns that the model may take.", integer(1)),
    "timeout_ms": ("Time after which the case is an error.", number(1)),
    "targets": ("Reference answers. The best match counts.", TEXTS),
    "min_score": ("Pass on the weighted score, in place of every check.", either(SHARE, NULL)),
    "allow_empty": ("Check an empty answer instead of failing it.", FLAG),
    "repeat": ("Samples to draw.", integer(1)),
    "min_passes": ("Samples that must pass. By default, all.", integer(1)),
    "tags": ("pytest marks.", TEXTS),
    "category": ("A group in the reports.", either(TEXT, NULL)),
    "difficulty": ("A group in the reports.", either(TEXT, NULL)),
    "metadata": ("Free-form. It is copied to the results.", MAPPING),
    "xfail": ("Why the checks are expected to fail.", _excuses(strict=FLAG)),
    "skip": ("Why the case is not run.", _excuses()),
    "must": ("Matchers that all have to hold.", _RULES),
    "must_not": ("Matchers that all have to miss.", _RULES),
    "hard_fail": ("Matchers of which one hit scores the case 0.", _hard_fails()),
    "files": (
        "Files that a command: model must write, and matchers for their text.",
        some(either(TEXT, keys("path", path=TEXT, must=_MATCHERS, must_not=_MATCHERS, **_LABELS))),
    ),
    "metric": ("A function of the answer and the targets.", some(either(ref("metric"), _METRIC))),
    "threshold": ("The pass mark of metric.", SHARE),
    "extras": ("Options of metric.", MAPPING),
    "similarity": (
        "Least cosine similarity to a target. true is 0.70.",
        either(
            FLAG, SHARE, some(keys(threshold=SHARE, at_most=SHARE, targets=TEXTS, weight=WEIGHT))
        ),
    ),
    "agrees": ("An NLI model must find no contradiction with the best target.", _LEAST),
    "rubric": ("Criteria for a judge, or a file that holds them.", either(_CRITERIA, _RUBRIC)),
    "route": ("The routes that the router may choose.", TEXTS),
    "answered_by": (
        "The router's layers that may answer.",
        some(one_of(("cache", "math", "local", "remote"))),
    ),
    "max_latency_ms": ("Longest latency allowed.", number(0)),
    "max_cost": ("Most dollars for the answer.", number(0)),
    "expect_tools": (
        "Tools that must be called, and with which arguments.",
        some(either(TEXT, keys("name", name=TEXT, arguments=MAPPING, **_LABELS))),
    ),
    "forbid_tools": (
        "Tools that must not be called.",
        some(either(TEXT, keys("name", name=TEXTS, **_LABELS))),
    ),
    "tool_order": ("Tools that must be called in this order.", _labelled(listed(TEXT))),
    "max_tool_calls": ("Most tool calls allowed.", _labelled(integer(0))),
    "recovers": (
        "After a tool's error, the model must try again or admit it.",
        _labelled(either(FLAG, one_of(("retry", "admit"))), fallbacks=TEXTS),
    ),
}
