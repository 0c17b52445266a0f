"""Checks that a model decides: rubrics, and statements about an answer."""
