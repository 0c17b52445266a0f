"""Reads the keyword arguments of `llmeval.check` or `llmeval.run` as one case."""

from collections.abc import Mapping
from pathlib import Path

from pytest_llmeval.core.node import Mistake, node_of
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.registry import Registry
from pytest_llmeval.errors import CaseFileError
from pytest_llmeval.loading.budget import TemplateBudget
from pytest_llmeval.loading.case_reader import CaseReader
from pytest_llmeval.loading.documents import Includes
from pytest_llmeval.loading.suite import LoadedFile


def load_keys(
    keys: Mapping[str, object], path: Path, line: int, project: Project, registry: Registry
) -> LoadedFile:
    """Read the case that is written at this line, or raise a `CaseFileError` of every mistake."""
    mistakes: list[Mistake] = []
    includes = Includes(path, project, registry.keys, mistakes)
    reader = CaseReader("", {}, True, registry, includes, TemplateBudget(), mistakes)
    # Python has f-strings. Without `vars`, braces are the data's own and no forgotten template.
    node = node_of(keys, project.display(path), line, verbatim="vars" not in keys)
    for name, value in node.mapping().items():
        for part in value.walk() if name in registry.checks else ():
            part.verbatim = False  # A check is the author's own, and may be misread as in a file.
    case = reader.read(node)
    if case is None:
        raise CaseFileError("\n".join(map(str, mistakes)))
    return LoadedFile([case])
