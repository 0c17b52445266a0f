"""Hashes what shapes a result, part by part, so that a later run can name what has changed.

Baselines hold these hashes. So the same case and reply must give the same ones in every release.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec import structs

from pytest_llmeval.capture.matching import steady
from pytest_llmeval.core.case import Case
from pytest_llmeval.core.reply import ModelCall, Reply
from pytest_llmeval.core.request import Request, ToolUse
from pytest_llmeval.core.result import CallHashes, Fingerprint
from pytest_llmeval.loading.case_keys import CASE_KEYS
from pytest_llmeval.system.serial import digest, short_digest

_DIGITS_FOR_A_CALL = 8
_REQUEST_KEYS = [key.name for key in CASE_KEYS if key.shapes == "request"]

_common_digest = lru_cache(maxsize=64)(short_digest)
"""For what most cases share."""


def fingerprint(
    case: Case,
    asked: Request,
    reply: Reply,
    model_name: str | None,
    scorers: str,
    ignore: Sequence[str] = (),
) -> Fingerprint:
    said = [message for message in asked.messages if message.role != "system"]
    passages = [(passage.source, passage.text) for passage in reply.retrieved]
    return Fingerprint(
        prompt=short_digest(said, *case.follow_ups, *_request_parts(case)),
        system=_common_digest(tuple(m.content for m in asked.messages if m.role == "system")),
        params=_common_digest(asked.params),
        inputs=short_digest(asked.inputs) if asked.inputs else "",
        checks=case.checks_digest,
        model=_common_digest(model_name, reply.version),
        scoring=scorers,
        routing=reply.routing.version if reply.routing else "",
        files=tuple(dict.fromkeys([*case.file_hashes, *reply.file_hashes])),
        retrieved=short_digest(passages) if passages and not reply.sent else "",
        calls=call_hashes(reply.model_calls, ignore) if reply.model_calls else (),
    )


def _request_parts(case: Case) -> Iterator[object]:
    """Give the values of the keys that shape the request. One that is not set adds nothing."""
    for name in _REQUEST_KEYS:
        if value := getattr(case, name):
            yield from value if isinstance(value, tuple) else [value]


def fingerprint_as_written(case: Case) -> Fingerprint:
    """Fingerprint a case before any model has had a part in it."""
    return fingerprint(case, case.request, Reply(""), None, "")


def with_written(asked: Fingerprint, case: Case) -> Fingerprint:
    """Note the case's own request, by which the gate knows it after a rename."""
    own = fingerprint_as_written(case)
    if own.content == asked.content:
        return asked
    return structs.replace(asked, written=f"{own.prompt} {own.system} {own.params}")


def call_hashes(calls: Sequence[ModelCall], ignore: Sequence[str]) -> tuple[CallHashes, ...]:
    """`ignore` are patterns of text that does not count. Nor do ids that were made up."""

    def hashed(*texts: str) -> str:
        if not any(texts):
            return ""
        return digest(*(steady(text, ignore) for text in texts))[:_DIGITS_FOR_A_CALL]

    found = []
    offered: set[tuple[str, str, str]] = set()
    for call in calls:
        if call.error:  # Whether a provider was busy says nothing of the application.
            continue
        request, reply = call.request, call.reply or Reply("", model=call.model)
        tools = {(t.name, hashed(t.description), hashed(t.parameters)) for t in request.tools}
        made = [ToolUse.of(each) for each in reply.tool_calls or ()]
        found.append(
            CallHashes(
                model=call.model,
                served_by=reply.model if reply.model != call.model else "",
                system=hashed(*(m.content for m in request.messages if m.role == "system")),
                params=digest(request.params, request.json_schema)[:_DIGITS_FOR_A_CALL],
                tools=tuple(sorted(tools - offered)),
                messages=hashed(*_all_that_was_said(request)),
                reply=hashed(reply.text, *(use.name + use.arguments for use in made)),
                called=tuple(use.name for use in made),
            )
        )
        offered |= tools
    return tuple(found)


def _all_that_was_said(request: Request) -> Iterator[str]:
    for message in request.messages:
        if message.role != "system":
            yield from (message.role, message.content)
            for use in message.tool_uses:
                yield from (use.name, use.arguments, use.outcome)
