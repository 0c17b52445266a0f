"""The model kind `python:`, which imports the user's own code."""

import sys
import threading
from collections.abc import Sequence
from functools import cached_property

from pytest_llmeval.capture.scope import Upstream, outside_cases
from pytest_llmeval.core.model import Model, ModelWrapper
from pytest_llmeval.core.registry import ModelSource
from pytest_llmeval.core.request import Request
from pytest_llmeval.errors import FatalError, SettingsError
from pytest_llmeval.models.file_hashes import WithFileHashes, hash_files, source_files
from pytest_llmeval.models.own_code import FunctionModel, Observer, Sharing, as_model, import_object
from pytest_llmeval.models.upstream import UpstreamModel


class PythonModel(ModelWrapper):
    """`python:MODULE:FUNCTION`. Even the import waits for the first test's fixtures."""

    # These are read before then, and so must not come from the imported model.
    runs_in_host = stands_in = False
    can_hang = True

    def __init__(self, source: ModelSource) -> None:
        self.name = f"python:{source.argument}"
        self._source = source
        self._module, _, self._attribute = source.argument.rpartition(":")
        self._expected: Sequence[Request] = ()
        self._importing = threading.RLock()
        if not self._module or not self._attribute:
            raise SettingsError(f'bad model "{self.name}". Write python:MODULE:FUNCTION.')
        spec = source.options.upstream
        self.upstream = UpstreamModel(spec, source) if spec else None

    def expect(self, requests: Sequence[Request]) -> None:
        self._expected = requests
        if self.upstream:
            self.upstream.prepare()
        if "_model" in vars(self):  # It is imported already.
            self._model.expect(requests)

    def varied(self, request: Request) -> Request:
        return request  # Without the import, which a cached reply does not need.

    def source_files(self) -> list[str]:
        """The file that the spec names, and the one that defines the code, if that is another."""
        defining = source_files(self._code)
        named = getattr(sys.modules.get(self._module), "__file__", None) or self._module
        return [named, *defining]

    @cached_property
    def _code(self) -> object:
        if self.upstream:  # No `expect` comes before a Python test.
            self.upstream.prepare()
        with outside_cases():
            return import_object(self._module, self._attribute, self._source.root)

    @property
    def wrapped(self) -> Model:
        with self._importing:  # Cases that are asked side by side must share one copy of it.
            return self._model

    @cached_property
    def _model(self) -> Model:
        source = self._source
        upstream = Upstream(self.upstream.name, self.upstream.answer) if self.upstream else None
        observer = Observer(source.options.price, upstream)
        model = as_model(self._code, self.name, Sharing(source.backend, source.options), observer)
        if args := source.options.args:
            if not isinstance(model, FunctionModel):
                raise FatalError(
                    f'"args" are for a function, and {self.name} is none. Remove them.'
                )
            model.refuse_unknown(args)
        model.expect(self._expected)
        # For blame alone. What the code reads or imports is unknown, so this can be no version.
        hashes = hash_files(source.root, self.source_files())
        return WithFileHashes(model, tuple(h for h in hashes if h[1] and _is_own_file(h[0])))


def _is_own_file(name: str) -> bool:
    return not name.startswith("../") and "-packages/" not in name
