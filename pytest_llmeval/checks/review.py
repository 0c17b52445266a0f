"""`review`: a case that has no check yet."""

from pytest_llmeval.core.check import Check


class Review(Check):
    """With no other check, the case is asked, shown for review, and counted as skipped."""

    key = "review"
