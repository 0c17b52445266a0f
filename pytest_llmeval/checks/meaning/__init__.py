"""Checks that read what an answer means, with a small model or the judge."""
