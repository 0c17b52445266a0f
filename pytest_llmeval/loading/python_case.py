"""Reads the keyword arguments of `llmeval.check` or `llmeval.run` as one case."""

from collections.abc import Mapping
from pathlib import Path

from pytest_llmeval.core.node import node_of
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.loading.case_reader import CaseReader, Suite
from pytest_llmeval.loading.suite import LoadedFile


def load_keys(
    keys: Mapping[str, object], path: Path, line: int, project: Project, registry: Registry
) -> LoadedFile:
    """Read the keyword arguments of `llmeval.check` or `llmeval.run` as one case."""
    node = node_of(keys, project.display(path), line)
    # Python has f-strings. Without `vars`, braces are the data's own and no forgotten template.
    # A check is the author's own, though, and may be misread as it is in a file.
    for name, value in node.fields.items():
        if "vars" not in keys and name not in registry.checks:
            value.mark_verbatim()
    reader = CaseReader(path, project, registry)
    cases = reader.read([node], Suite())
    if reader.mistakes:
        raise CaseFileError("\n".join(map(str, reader.mistakes)))
    return LoadedFile(cases)
