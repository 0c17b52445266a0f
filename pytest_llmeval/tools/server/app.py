"""The API's routes, and the server. FastAPI reads annotations, so those are not postponed here."""

import signal
import socket
from typing import Annotated, Any

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException as AnyHTTPException

from pytest_llmeval.errors import FatalError, LLMEvalError, describe
from pytest_llmeval.system.packages import installed_version
from pytest_llmeval.system.serial import to_json
from pytest_llmeval.tools.server import pages
from pytest_llmeval.tools.server.access import Access, Guard
from pytest_llmeval.tools.server.catalog import SuiteCatalog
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


def serve(app: FastAPI, host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        problem = f"cannot listen on {host}, port {port}: {error.strerror}"
        raise FatalError(f"{problem}. See --host and --port.") from None
    config = uvicorn.Config(
        app, log_level="warning", ws="none", proxy_headers=False, timeout_graceful_shutdown=5
    )
    # uvicorn raises the signal again when it has shut down. As on Ctrl-C, the run then stops too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with listener:
        name = f"[{host}]" if ":" in host else host
        print(f"Serving on http://{name}:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(config).run([listener])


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
    app.add_middleware(Guard, access=access, refuse=_refuse)
    for kind in (AnyHTTPException, RequestValidationError, LLMEvalError, OSError):
        app.add_exception_handler(kind, _refuse)
    app.include_router(_api(catalog, jobs, history))
    app.include_router(pages.routes(history), include_in_schema=False)
    return app


def _api(catalog: SuiteCatalog, jobs: Jobs, history: History) -> APIRouter:
    refusal = {"model": Problem, "description": "A refusal, with its cause."}
    api = APIRouter(prefix="/api/eval", responses={"4XX": refusal})

    @api.post("/run", status_code=202)
    def start_run(request: RunRequest, response: Response) -> RunSummary:
        """Queue a suite, or one of its cases. A full queue gives 429."""
        catalog.check(request)
        run_id = jobs.submit(request).run_id
        response.headers["Location"] = f"/api/eval/results/{run_id}"
        return history.summary(run_id)

    @api.get("/results", dependencies=[_takes_only("limit", "offset")])
    def list_runs(
        limit: Annotated[int, Query(ge=1, le=1000)] = pages.RUNS_ON_A_PAGE, offset: pages.Offset = 0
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
            raise HTTPException(422, f'unknown parameter "{unknown[0]}". Use: {", ".join(known)}')

    return Depends(check)


def _refuse(request: Request, error: Exception) -> Response:
    """Give the cause: as a page to a browser that asked for one, and otherwise as JSON."""
    # An error of ours is about the project's files, as when a run is corrupt.
    status, cause, headers = 409, describe(error), None
    if isinstance(error, RequestValidationError):
        status, cause = 422, "; ".join(map(_cause, error.errors()))
    elif isinstance(error, AnyHTTPException):
        status, cause, headers = error.status_code, error.detail, error.headers
        if status in (404, 405) and not isinstance(error, HTTPException):  # The router's own.
            cause = f"no route {request.method} {request.url.path}. GET /docs lists them."
    if "text/html" in request.headers.get("accept", "") and not request.scope["path"].startswith(
        "/api/"
    ):
        return Response(pages.refusal(status, cause), status, headers, "text/html")
    return Response(to_json({"detail": cause}), status, headers, "application/json")


def _cause(error: dict[str, Any]) -> str:
    if error["type"] == "json_invalid":
        return f"body: not valid JSON ({error['ctx']['error']})"
    if tuple(error["loc"]) == ("body",):
        return 'body: send a JSON object such as {"suite": "NAME"}, as application/json'
    if error["type"] == "extra_forbidden":
        return f'unknown key "{error["loc"][-1]}". Use: {", ".join(RunRequest.model_fields)}'
    return f"{error['loc'][-1]}: {error['msg']}"
