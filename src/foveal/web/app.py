"""The web application: static files, the HTTP API, and one-line error responses."""

import errno
import os
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import FileResponse, JSONResponse
from starlette.staticfiles import StaticFiles

from foveal.batch.report import THEME_PATH
from foveal.errors import FovealError, format_error
from foveal.web import result_routes, run_routes, workspace_routes
from foveal.web.dependencies import ServerState, TaskParameter
from foveal.web.middleware import OriginCheckMiddleware

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_CLIENT_ERRORS = (
    FovealError,
    ValidationError,
    RequestValidationError,
    HTTPException,
    ClientDisconnect,
)


def create_app(state: ServerState) -> FastAPI:
    # FastAPI's documentation pages are disabled because they load scripts from other hosts.
    app = FastAPI(
        title="Foveal",
        version=version("foveal"),
        docs_url=None,
        redoc_url=None,
        telemetry={"auto_configure": False},
    )
    app.state.server = state
    app.add_middleware(OriginCheckMiddleware)
    for error_type in (*_CLIENT_ERRORS, OSError, MemoryError):
        app.add_exception_handler(error_type, _build_error_response)
    for routes in (run_routes, result_routes, workspace_routes):
        app.include_router(routes.router)

    @app.get("/", include_in_schema=False)
    def get_index() -> FileResponse:
        return FileResponse(_STATIC_DIRECTORY / "index.html")

    @app.get("/static/theme.css", include_in_schema=False)
    def get_theme() -> FileResponse:
        return FileResponse(THEME_PATH)

    @app.get("/views/{task}.js", include_in_schema=False)
    def get_view_script(task: TaskParameter) -> FileResponse:
        return FileResponse(task.directory / "web" / "view.js", media_type="text/javascript")

    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))
    return app


def _build_error_response(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, ValidationError | RequestValidationError):
        details = error.errors()[0]
        location = ".".join(str(part) for part in details["loc"] if part not in ("body", "query"))
        cause = details["msg"].lower().removeprefix("value error, ")
        return JSONResponse({"error": f"{location or 'request'}: {cause}"}, 400)
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, OSError):
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        return JSONResponse({"error": error.strerror or str(error)}, 507 if is_disk_full else 500)
    message = format_error(error).replace(f"{request.app.state.server.workspace.path}{os.sep}", "")
    return JSONResponse({"error": message}, 400 if isinstance(error, _CLIENT_ERRORS) else 500)
