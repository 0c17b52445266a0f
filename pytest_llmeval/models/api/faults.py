"""From what went wrong with a call to the error that says what to do about it."""

import contextlib
import json
import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.errors import (
    ContextOverflowError,
    FatalError,
    LLMEvalError,
    ModelError,
    TransientError,
)
from pytest_llmeval.models.api.endpoint import Endpoint
from pytest_llmeval.system import lazy
from pytest_llmeval.system.serial import to_json, well_formed

_LONGEST_QUOTE = 300
_TURNED_AWAY = (409, 429, 503, 529)
"""Statuses worth another try that come before any work is done."""
_NEVER_SENT = ("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError")
_NO_CREDIT = lazy.pattern(
    r"insufficient_quota|credit balance is too low|billing_(hard_limit|not_active)"
    r"|specified (workspace )?API usage limits|spend_limit",
    re.IGNORECASE,
)
_UNKNOWN_MODEL = lazy.pattern(r"model_not_found|not a valid model", re.IGNORECASE)
_BAD_KEY = lazy.pattern(r"API_KEY_INVALID|API key not valid|pass a valid API key")
"""Gemini says so with a 400."""
_MODERATION_CODE = lazy.pattern(
    r"content_filter(ed)?|content_policy_violation|(bio|cyber)_policy|data_inspection_failed"
)
_MODERATION_WORDS = lazy.pattern(
    r"requires moderation|(prompt|input) was flagged|blocked by content filtering policy"
    r"|content management policy|content exists risk",
    re.IGNORECASE,
)
_STATUS_OF = {
    **dict.fromkeys(("rate_limit_error", "rate_limit_exceeded"), 429),
    **dict.fromkeys(("server_error", "api_error"), 500),
    "overloaded_error": 529,
}
_ASKED_DELAY = lazy.pattern(
    r"""(?:retry_?delay|retry_after(?:_seconds)?)\\?"\s*:\s*\\?"?(?P<seconds>\d+(?:\.\d+)?)"""
    r"|(?:try again|retry) (?:in|after) (?P<words>(?:\d+(?:\.\d+)? ?[a-z]+ ?)+)",
    re.IGNORECASE,
)
_SECONDS_IN = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_OVERFLOW = lazy.pattern(
    r"context[ _](length|size|window|limit)|(prompt|input) is too long|maximum model length",
    re.IGNORECASE,
)


class Faults:
    """Words the errors of one model. All text from outside passes through `one_line`."""

    def __init__(self, name: str, endpoint: Endpoint) -> None:
        self._name = name
        self._endpoint = endpoint

    def refused(self, status: int, headers: Mapping[str, str], body: bytes) -> LLMEvalError:
        what = f"{self._name} answered {status}: {self._quote(body)}"
        text, url = body.decode(errors="replace"), self._endpoint.url
        if status in (401, 403) or (status == 400 and _BAD_KEY.search(text)):
            if variable := self._endpoint.key_variable:
                return FatalError(f"{what}. Check the key in {variable}.")
            return FatalError(f"{what}. It was sent no key: name its variable in api_key_env.")
        if status == 402 or (status in (400, 429) and _NO_CREDIT.search(text)):
            return FatalError(f"{what}. The account's quota or credit is used up.")
        if status == 404 or (status == 400 and _UNKNOWN_MODEL.search(text)):
            return FatalError(f"{what}. Check the model's name, and the address {url}.")
        if status < 400:
            return FatalError(
                f"{self._name} answered {status}, a redirect. None is followed, since it could"
                f" take the key elsewhere. Give the final address in place of {url}."
            )
        if status in (408, *_TURNED_AWAY) or status >= 500:
            wait, billed = retry_after(headers, body), status not in _TURNED_AWAY
            return TransientError(what, wait, billed, rate_limited=status == 429)
        if status == 413 or _OVERFLOW.search(text):
            is_ollama = self._endpoint.kind == "ollama"
            fix = ". Start Ollama with a higher OLLAMA_CONTEXT_LENGTH." if is_ollama else ""
            return ContextOverflowError(what + fix)
        return ModelError(what)

    def within_a_success(self, headers: Mapping[str, str], body: bytes) -> LLMEvalError | None:
        """The 429 or 5xx that a gateway put into a body, having sent its 200 already."""
        error = _error_in(body)
        for code in (str(error.get(name)) for name in ("code", "status", "type")):
            status = (
                int(code) if re.fullmatch(r"408|429|5[0-9][0-9]", code) else _STATUS_OF.get(code)
            )
            if status:
                return self.refused(status, headers, to_json({"error": error}))
        return None

    def broke_off(self, reason: str, body: bytes) -> TransientError:
        said = _error_in(body).get("message")
        what = f'{self._name} broke off its reply, with the stop reason "{one_line(reason)}"'
        return TransientError(f"{what}: {one_line(str(said))}" if said else what, billed=True)

    def malformed(self, problem: str, body: bytes) -> ModelError:
        return ModelError(
            f"{self._name} sent a malformed reply ({one_line(problem)}): {self._quote(body)}"
        )

    def timed_out(self, seconds: float) -> TransientError:
        message = f"{self._name} gave no reply within {seconds:g} s (the request_timeout setting)"
        return TransientError(message, billed=True)

    def disconnected(self, cause: BaseException) -> TransientError:
        kind = type(cause).__name__
        sent = kind not in _NEVER_SENT
        what = "lost its connection to" if sent else "cannot connect to"
        reason = one_line(str(cause) or kind)
        return TransientError(f"{self._name} {what} {self._endpoint.url}: {reason}", billed=sent)

    def unexpected(self, error: Exception) -> ModelError:
        return ModelError(f"{self._name} failed: {type(error).__name__}: {one_line(str(error))}")

    def _quote(self, body: bytes) -> str:
        """The server's own message. JSON is decoded first, since its escapes may hide the key."""
        text = body.decode(errors="replace")
        with contextlib.suppress(ValueError, RecursionError):
            said = json.loads(text)
            said = said[0] if isinstance(said, list) and len(said) == 1 else said
            for name in ("error", "message"):
                said = said.get(name) or said if isinstance(said, dict) else said
            text = said if isinstance(said, str) else json.dumps(said, ensure_ascii=False)
        return one_line(text).rstrip(".") or "(nothing)"


def _error_in(body: bytes) -> dict[str, Any]:
    """Find the error object of a body: under `error`, in the first choice, or the body itself."""
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    if isinstance(found, dict) and not found.get("error") and found.get("choices"):
        found = found["choices"]
    if isinstance(found, list) and found:  # Gemini wraps an error in a list.
        found = found[0]
    found = found.get("error") or found if isinstance(found, dict) else {}
    # A choice's `message` is the model's, and says nothing of an error.
    return found if isinstance(found, dict) and not isinstance(found.get("message"), dict) else {}


def is_moderated(body: bytes) -> bool:
    """Whether an error says that the provider's filter blocked this one prompt or reply."""
    error = _error_in(body)
    codes = (str(error.get(name)) for name in ("code", "type"))
    return any(map(_MODERATION_CODE.fullmatch, codes)) or bool(
        _MODERATION_WORDS.search(str(error.get("message")))
    )


def one_line(text: str) -> str:
    """Quote text from outside. It is masked before it is cut, or half a secret could be left."""
    line = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", mask_secrets(well_formed(text))).split())
    return line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]}…"


def retry_after(headers: Mapping[str, str], body: bytes = b"") -> float | None:
    """Seconds that the server asks to be left alone for, if it says."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with contextlib.suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) * unit) < math.inf:
                return seconds
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        when = parsedate_to_datetime(headers["retry-after"])
        when = when if when.tzinfo else when.replace(tzinfo=UTC)
        return max(0.0, (when - datetime.now(UTC)).total_seconds())
    if not (asked := _ASKED_DELAY.search(body[:10_000].decode(errors="replace"))):
        return None
    if asked["seconds"]:
        return float(asked["seconds"])
    amounts = re.findall(r"([\d.]+) ?(ms|milli|[smhd])", asked["words"].lower())
    return sum(float(count) * _SECONDS_IN[unit] for count, unit in amounts) if amounts else None
