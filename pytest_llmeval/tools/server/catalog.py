"""What a request may name: the project's suites, their cases, and the models of its settings."""

import contextlib
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from fastapi import HTTPException

from pytest_llmeval.core.masking import mask_secrets
from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings.main import Settings
from pytest_llmeval.loading.finding import Suites, as_argument, suite_files, unknown
from pytest_llmeval.models.catalog import name_specs
from pytest_llmeval.tools.server.jobs import last_words, start_pytest
from pytest_llmeval.tools.server.shapes import CaseList, RunRequest

_COLLECTION_SECONDS = 120
_KEPT_SECONDS = 60
"""Cases may also depend on files that are not watched, such as what conftest.py imports."""


class SuiteCatalog:
    def __init__(self, project: Project, settings: Settings, options: Sequence[str]) -> None:
        """`options` are for pytest, from whoever started the server."""
        self._project = project
        self._options = options
        self._models = {name: name for name in settings.models}
        for text in settings.model_specs:
            self._models |= dict.fromkeys(name_specs([text]), text)
        self._lock = threading.Lock()
        self._listing = CaseList()
        self._stamp: object = None
        self._expires = 0.0

    def cases(self, suite: str | None = None) -> CaseList:
        with self._lock:
            files = suite_files(self._project)
            stamp = self._stamp_of(files)
            if stamp != self._stamp or time.monotonic() > self._expires:
                self._listing = self._collect(files)
                self._stamp, self._expires = stamp, time.monotonic() + _KEPT_SECONDS
            listing = self._listing
        if suite is not None and suite not in listing.suites:
            raise _refusal(404, unknown("suite", suite, listing.suites), listing)
        cases = [case for case in listing.cases if suite in (None, case.suite)]
        # A request can name no model where a fixture gives every case its own.
        models = [] if cases and all(case.own_model for case in cases) else sorted(self._models)
        return listing.model_copy(update={"cases": cases, "models": models})

    def check(self, request: RunRequest) -> None:
        if request.model is not None and request.model not in self._models:
            raise HTTPException(404, unknown("model", request.model, sorted(self._models)))
        listing = self.cases(request.suite)
        cases = [case for case in listing.cases if request.case in (None, case.id)]
        if request.case is not None and not cases:
            ids = [case.id for case in listing.cases]
            raise _refusal(404, unknown("case", request.case, ids), listing)
        if not cases:
            raise _refusal(409, f'no case of the suite "{request.suite}" was collected.', listing)
        if request.model is not None and any(case.own_model for case in cases):
            cause = "the llmeval_model fixture is overridden, so no other model can be named."
            raise HTTPException(409, cause)

    def arguments(self, request: RunRequest) -> list[str]:
        """Give pytest's arguments for a checked request, with the suite's files as they are now."""
        chosen = Suites(self._project).arguments(request.suite, request.case, self._project.root)
        model = [] if request.model is None else [f"--llmeval-model={self._models[request.model]}"]
        return [*chosen, *self._options, *model]

    def _stamp_of(self, files: Sequence[Path]) -> object:
        """Note the state of the case files, the data beside them, and the `conftest.py` above."""
        root = self._project.root
        folders = {root, *(up for file in files for up in file.parents if root in up.parents)}
        watched = {*files, *(folder / "conftest.py" for folder in folders)}
        watched.update(data for folder in folders for data in folder.glob("_*.*"))
        stamp = {}
        for path in watched:
            with contextlib.suppress(OSError):
                stamp[path] = (path.stat().st_mtime_ns, path.stat().st_size)
        return stamp

    def _collect(self, files: Sequence[Path]) -> CaseList:
        """List the cases by pytest, since they may use the checks of a conftest.py or a plugin."""
        root, suites = self._project.root, sorted(Suites(self._project).files)
        listing = CaseList()
        if files:
            with tempfile.TemporaryDirectory(prefix="llmeval-") as folder:
                out, log = Path(folder, "cases.json"), Path(folder, "log")
                named = [*(as_argument(file, root) for file in files), *self._options]
                arguments = [*named, "--collect-only", "-qq", f"--llmeval-listing={out}"]
                code = start_pytest(root, arguments, log).wait(_COLLECTION_SECONDS)
                if code is None:
                    listing.problems.append(f"collecting took more than {_COLLECTION_SECONDS} s")
                elif out.exists():
                    listing = CaseList.model_validate_json(out.read_bytes())
                if code and not listing.problems:
                    listing.problems.append(last_words(code, log))
        listing.suites = suites
        listing.problems = mask_secrets(listing.problems)
        return listing


def _refusal(status: int, cause: str, listing: CaseList) -> HTTPException:
    return HTTPException(status, "\n".join([cause, *listing.problems]))
