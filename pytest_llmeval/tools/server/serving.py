"""Puts the server together, and runs it until it is stopped."""

from __future__ import annotations

import signal
import socket
from collections.abc import Sequence

import uvicorn
from msgspec import Struct

from pytest_llmeval.core.project import Project
from pytest_llmeval.core.settings.reading import load_settings
from pytest_llmeval.errors import FatalError
from pytest_llmeval.tools.server.access import Access
from pytest_llmeval.tools.server.app import make_app
from pytest_llmeval.tools.server.catalog import SuiteCatalog
from pytest_llmeval.tools.server.history import Gate, History
from pytest_llmeval.tools.server.jobs import Jobs


class ServerOptions(Struct, frozen=True, kw_only=True):
    host: str
    port: int
    most_waiting: int
    seconds: float
    """The time limit of one run."""
    for_pytest: Sequence[str]


def serve(project: Project, access: Access, gate: Gate, options: ServerOptions) -> None:
    settings = load_settings(project)
    project.require_case_folders()
    results_dir = project.root / settings.results_dir
    catalog = SuiteCatalog(project, settings, options.for_pytest)
    jobs = Jobs(
        project.root,
        results_dir,
        catalog.arguments,
        most_waiting=options.most_waiting,
        seconds=options.seconds,
    )
    app = make_app(access, catalog, jobs, History(project, results_dir, jobs, gate))
    config = uvicorn.Config(
        app, log_level="warning", ws="none", proxy_headers=False, timeout_graceful_shutdown=5
    )
    # uvicorn raises the signal again when it has shut down. As on Ctrl-C, the run then stops too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with jobs.working(), _listen(options.host, options.port) as listener:
        host = f"[{options.host}]" if ":" in options.host else options.host
        print(f"Serving on http://{host}:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise FatalError(
            f"cannot listen on {host}, port {port}: {error.strerror}. See --host and --port."
        ) from None
