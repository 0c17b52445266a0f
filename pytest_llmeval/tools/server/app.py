"""The routes. FastAPI reads their annotations, so those are not postponed here."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException

from pytest_llmeval.errors import LLMEvalError, describe, installed_version
from pytest_llmeval.tools.server import pages
from pytest_llmeval.tools.server.access import Access, Refusal
from pytest_llmeval.tools.server.catalog import SuiteCatalog
from pytest_llmeval.tools.server.guard import Guard, refused
from pytest_llmeval.tools.server.history import History
from pytest_llmeval.tools.server.jobs import Jobs
from pytest_llmeval.tools.server.shapes import (
    CaseList,
    Diff,
    Problem,
    RunDetail,
    RunList,
    RunRequest,
    RunSummary,
)

RunId = Annotated[str, Path(alias="runId")]
BaselineRunId = Annotated[str, Path(alias="baselineRunId")]
Offset = Annotated[int, Query(ge=0)]

_PAGE = 100
_REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "A refusal, with its cause."}
}


def make_app(access: Access, catalog: SuiteCatalog, jobs: Jobs, history: History) -> FastAPI:
    # FastAPI's own docs pages run scripts from another site, which could then use the token.
    app = FastAPI(
        title="llmeval",
        version=installed_version("pytest-llmeval", "llmeval serve"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.add_middleware(Guard, access=access)
    for kind in (RequestValidationError, LLMEvalError, OSError):
        app.add_exception_handler(kind, _refuse)
    for status in (404, 405):
        app.add_exception_handler(status, _no_route)
    app.include_router(_api(catalog, jobs, history))

    @app.get("/", include_in_schema=False)
    def index(offset: Offset = 0) -> HTMLResponse:
        return HTMLResponse(pages.index(history.runs(offset, _PAGE), offset))

    @app.get("/start", include_in_schema=False)
    def start() -> HTMLResponse:
        return HTMLResponse(pages.start())

    @app.get("/compare", include_in_schema=False)
    def compare(run: str | None = None, baseline: str | None = None) -> HTMLResponse:
        if run and baseline:
            return HTMLResponse(pages.with_link_back(history.compared_report(run, baseline)))
        finished = [each for each in history.runs(0, _PAGE).runs if each.status == "finished"]
        later = history.summary(run) if run else next(iter(finished), None)
        earlier = history.likely_baseline(later.run_id) if later else None
        return HTMLResponse(pages.compare(finished, later, earlier))

    @app.get("/docs", include_in_schema=False)
    def docs() -> HTMLResponse:
        return HTMLResponse(pages.docs(app.openapi()))

    @app.get("/runs/{runId}/report.html", include_in_schema=False)
    def report(run_id: RunId) -> HTMLResponse:
        return HTMLResponse(pages.with_link_back(history.report(run_id)))

    return app


def _api(catalog: SuiteCatalog, jobs: Jobs, history: History) -> APIRouter:
    api = APIRouter(prefix="/api/eval", responses=_REFUSALS)

    @api.post("/run", status_code=202)
    def start_run(request: RunRequest, response: Response) -> RunSummary:
        """Queue a suite, or one of its cases. A full queue gives 429."""
        catalog.check(request)
        run_id = jobs.submit(request).run_id
        response.headers["Location"] = f"/api/eval/results/{run_id}"
        return history.summary(run_id)

    @api.get("/results", dependencies=[_takes_only("limit", "offset")])
    def list_runs(
        limit: Annotated[int, Query(ge=1, le=1000)] = _PAGE, offset: Offset = 0
    ) -> RunList:
        """The runs in the results folder, and those that are queued."""
        return history.runs(offset, limit)

    @api.get("/results/{runId}")
    def get_run(run_id: RunId) -> RunDetail:
        """One run, with the result of each case."""
        return history.detail(run_id)

    @api.post("/results/{runId}/cancel", status_code=202)
    def cancel_run(run_id: RunId) -> RunSummary:
        """Drop a run that waits, or interrupt the one that is going."""
        history.summary(run_id)
        jobs.cancel(run_id)
        return history.summary(run_id)

    @api.get("/results/{runId}/diff/{baselineRunId}")
    def diff_runs(run_id: RunId, baseline_run_id: BaselineRunId) -> Diff:
        """The gate's verdict on a run, with another run as its baseline."""
        return history.diff(run_id, baseline_run_id)

    @api.get("/cases", dependencies=[_takes_only("suite")])
    def list_cases(suite: str | None = None) -> CaseList:
        """The suites, cases and models that a request may name."""
        return catalog.cases(suite)

    return api


def _takes_only(*known: str) -> Any:
    """Refuse other query parameters, or a filter that does not exist would seem to work."""

    def check(request: Request) -> None:
        if unknown := [name for name in request.query_params if name not in known]:
            raise Refusal(422, f'unknown parameter "{unknown[0]}". Use: {", ".join(known)}')

    return Depends(check)


def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    cause = f"no route {request.method} {request.url.path}. GET /docs lists them."
    return refused(Refusal(error.status_code, cause, dict(error.headers or {})), request.scope)


def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        causes = "; ".join(map(_cause, error.errors()))
        return refused(Refusal(422, causes), request.scope)
    # Any other error of ours is about the project's files, as when a run is corrupt.
    refusal = error if isinstance(error, Refusal) else Refusal(409, describe(error))
    return refused(refusal, request.scope)


def _cause(error: dict[str, Any]) -> str:
    if error["type"] == "json_invalid":
        return f"body: not valid JSON ({error['ctx']['error']})"
    if tuple(error["loc"]) == ("body",):
        return 'body: send a JSON object such as {"suite": "NAME"}, as application/json'
    if error["type"] == "extra_forbidden":
        return f'unknown key "{error["loc"][-1]}". Use: {", ".join(RunRequest.model_fields)}'
    return f"{error['loc'][-1]}: {error['msg']}"
