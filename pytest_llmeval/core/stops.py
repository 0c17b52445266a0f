"""Why a reply ended: our names for the providers' stop reasons, and what to tell the user."""

import re

STOP = "stop"
LENGTH = "length"
REFUSAL = "refusal"
"""The model declined, and its provider says so."""
CONTENT_FILTER = "content_filter"
"""A provider's filter blocked the prompt, or cut the reply short."""

_OUR_NAMES = {
    spelling: name
    for name, spellings in {
        STOP: "stop end_turn stop_sequence eos eos_token complete completed",
        LENGTH: "length max_tokens max_output_tokens model_length model_context_window_exceeded",
        "tool_use": "tool_use tool_calls tool_call function_call",
        REFUSAL: "refusal",
        CONTENT_FILTER: "content_filter content_filtered guardrail_intervened safety sensitive"
        " prohibited_content recitation blocklist spii",
    }.items()
    for spelling in spellings.split()
}
_BROKE_OFF = re.compile(
    r"abort|cancel|error|fail|interrupted|time_?d?_?out|deadline|insufficient|malformed|overload",
    re.IGNORECASE,
)
_NOTES = {
    LENGTH: "cut off by the length limit",
    REFUSAL: "refused by the model (refusal)",
    CONTENT_FILTER: "blocked by the provider's filter (content_filter)",
}
_USUAL = (STOP, "tool_use", "max_turns")


def stop_name(reason: str | None) -> str:
    """Translate a provider's stop reason. One that we do not know stays as it is."""
    if not reason:
        return STOP
    # Gemini adds the cause, as in "content_filter: SAFETY".
    return _OUR_NAMES.get(reason.partition(":")[0].lower().replace("-", "_"), reason)


def broke_off(reason: str) -> bool:
    """Whether the server gave up, so that the text so far is no answer and must not be scored."""
    return reason != STOP and bool(_BROKE_OFF.search(reason))


def stop_note(reason: str | None) -> str | None:
    """What a reader must be told of how an answer ended. It goes on from "the answer was"."""
    if stop_name(reason) in _USUAL:
        return None
    return _NOTES.get(stop_name(reason)) or f'ended by the unknown stop reason "{reason:.60}"'
