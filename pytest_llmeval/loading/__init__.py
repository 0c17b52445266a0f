"""Files in, cases out."""

from pytest_llmeval.loading.suite import LoadedFile, load_file

__all__ = ["LoadedFile", "load_file"]
