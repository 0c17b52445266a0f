"""Errors whose message is written for the user, and shown without a traceback."""

from __future__ import annotations

from collections.abc import Iterable


class LLMEvalError(Exception):
    """Base of every error that this package raises on purpose.

    Example::

        with pytest.raises(LLMEvalError):
            make_router(min_confidence=2)
    """


class SettingsError(LLMEvalError):
    """A setting, option or model spec is wrong."""


class CaseFileError(LLMEvalError):
    """A case file holds mistakes: one `file:line: problem` a line."""


class StoredFileError(LLMEvalError):
    """A baseline or run folder cannot be read or written."""


class CheckError(LLMEvalError):
    """A check could not be carried out, which is not the same as a check that failed.

    Example: `raise CheckError("the spelling service is down")`
    """


class NotRunError(CheckError):
    """A check can give no verdict in this run, and is shown as not run. The message says why."""


class ModelError(LLMEvalError):
    """A model gave no answer to one request.

    Example: `raise ModelError("the search index is not reachable")`
    """


class ContextOverflowError(ModelError):
    """The prompt is longer than the model's context."""


class TransientError(ModelError):
    """An API failed in a way that another try may mend."""

    def __init__(
        self,
        message: str,
        retry_after: float | None = None,
        billed: bool = False,
        rate_limited: bool = False,
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.billed = billed
        """Whether the provider may have done the work, and charged for it."""
        self.rate_limited = rate_limited
        """Whether it asks for fewer calls, as with a 429."""


class FatalError(LLMEvalError):
    """An error that stops the run, since no later case could do better."""


class ModelUnavailableError(FatalError):
    """A model's weights cannot be fetched."""


class CostLimitError(FatalError):
    """The next call could cost more than the run has left."""


class MissingPackageError(FatalError):
    """An optional package is not installed."""

    @classmethod
    def of(cls, package: str, purpose: str) -> MissingPackageError:
        return cls(f"{purpose} needs the package {package}. Install it with: pip install {package}")


def suggestion(word: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown ...": the nearest name, or else all of them."""
    import difflib

    names = sorted(known)
    if nearest := difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.65):
        return f'Did you mean "{nearest[0]}"?'
    return f"Use one of: {', '.join(names)}." if names else "None is defined."


def describe(error: BaseException) -> str:
    """Put an error into words. Anyone else's gets its type in front."""
    return str(error) if isinstance(error, LLMEvalError) else f"{type(error).__name__}: {error}"
