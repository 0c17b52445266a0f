"""What a model API's error means. Providers say the same few things in many ways."""

import contextlib
import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal

from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.formats.messages import Json, as_text, decoded
from pytest_llmeval.system.serial import to_json, well_formed

Cause = Literal["key", "credit", "model", "redirect", "transient", "overflow", "other"]

TURNED_AWAY = (409, 429, 503, 529)
"""Statuses worth another try that come before any work is done."""
_LONGEST_QUOTE = 300
_BAD_KEY = r"API_KEY_INVALID|API key not valid|pass a valid API key"  # Gemini says so with a 400.
_NO_CREDIT = (
    r"insufficient_quota|credit balance is too low|billing_(hard_limit|not_active)"
    r"|specified (workspace )?API usage limits|spend_limit"
)
_UNKNOWN_MODEL = r"model_not_found|not a valid model"
_OVERFLOW = r"context[ _](length|size|window|limit)|(prompt|input) is too long|maximum model length"
_MODERATION_CODE = (
    r"content_filter(ed)?|content_policy_violation|(bio|cyber)_policy|data_inspection_failed"
)
_MODERATION_WORDS = (
    r"requires moderation|(prompt|input) was flagged|blocked by content filtering policy"
    r"|content management policy|content exists risk"
)
_STATUS_OF = {
    **dict.fromkeys(("rate_limit_error", "rate_limit_exceeded"), "429"),
    **dict.fromkeys(("server_error", "api_error"), "500"),
    "overloaded_error": "529",
}
_ASKED_DELAY = (
    r"""(?:retry_?delay|retry_after(?:_seconds)?)\\?"\s*:\s*\\?"?(?P<seconds>\d+(?:\.\d+)?)"""
    r"|(?:try again|retry) (?:in|after) (?P<words>(?:\d+(?:\.\d+)? ?[a-z]+ ?)+)"
)
_SECONDS_IN = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def cause_of(status: int, body: str) -> Cause:
    def says(pattern: str) -> bool:
        return bool(re.search(pattern, body, re.IGNORECASE))

    if status in (401, 403) or (status == 400 and says(_BAD_KEY)):
        return "key"
    if status == 402 or (status in (400, 429) and says(_NO_CREDIT)):
        return "credit"
    if status == 404 or (status == 400 and says(_UNKNOWN_MODEL)):
        return "model"
    if status < 400:
        return "redirect"
    if status in (408, *TURNED_AWAY) or status >= 500:
        return "transient"
    return "overflow" if status == 413 or says(_OVERFLOW) else "other"


def is_error(body: Json) -> bool:
    """Whether a gateway, having sent its 200 already, put an error in place of the answer."""
    return bool(body.get("error"))


def status_within(body: str) -> int | None:
    """The 408, 429 or 5xx that such an error names."""
    error = _error_in(body)
    for name in ("code", "status", "type"):
        code = str(error.get(name))
        code = _STATUS_OF.get(code, code)
        if re.fullmatch(r"408|429|5[0-9][0-9]", code):
            return int(code)
    return None


def is_moderated(body: str) -> bool:
    """Whether an error says that the provider's filter blocked this one prompt or reply."""
    error = _error_in(body)
    if any(re.fullmatch(_MODERATION_CODE, str(error.get(name))) for name in ("code", "type")):
        return True
    return bool(re.search(_MODERATION_WORDS, message_in(body), re.IGNORECASE))


def message_in(body: str) -> str:
    """The server's own words, or nothing if the body is no error."""
    return as_text(_error_in(body).get("message") or "")


def _error_in(body: str) -> Json:
    """Find the error object of a body: under `error`, in the first choice, or the body itself."""
    found = decoded(body)
    if isinstance(found, dict) and not is_error(found) and found.get("choices"):
        found = found["choices"]
    if isinstance(found, list) and found:  # Gemini wraps an error in a list.
        found = found[0]
    if not isinstance(found, dict):
        return {}
    found = found.get("error") or found
    if not isinstance(found, dict):
        return {"message": found}
    # A choice's `message` is the model's, and says nothing of an error.
    return {} if isinstance(found.get("message"), dict) else found


def retry_after(headers: Mapping[str, str], body: str = "") -> float | None:
    """Seconds that the server asks to be left alone for, if it says."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with contextlib.suppress(KeyError, ValueError):
            seconds = float(headers[name]) * unit
            if 0 <= seconds < math.inf:
                return seconds
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        when = parsedate_to_datetime(headers["retry-after"])
        when = when if when.tzinfo else when.replace(tzinfo=UTC)
        return max(0.0, (when - datetime.now(UTC)).total_seconds())
    asked = re.search(_ASKED_DELAY, body[:10_000], re.IGNORECASE)
    if asked is None:
        return None
    if asked["seconds"]:
        return float(asked["seconds"])
    amounts = re.findall(r"([\d.]+) ?(ms|milli|[smhd])", asked["words"].lower())
    return sum(float(count) * _SECONDS_IN[unit] for count, unit in amounts) if amounts else None


def bad_request(message: str) -> bytes:
    """The body of a 400, in a form that every provider's SDK can read."""
    error = {"type": "invalid_request_error", "code": 400, "message": message}
    return to_json({"type": "error", "error": error})


def one_line(text: str) -> str:
    """Quote text from outside. It is masked before it is cut, or half a secret could be left."""
    line = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", mask_secrets(well_formed(text))).split())
    return line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]}…"


def quoted(body: str) -> str:
    """Quote an error. JSON is decoded first, since its escapes may hide a key."""

    text = message_in(body) or as_text(decoded(body))
    return one_line(text).rstrip(".") or "(nothing)"
