"""Rejects cross-origin requests: a browser sends requests to localhost for any site it shows."""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from foveal.web.limits import MAX_JSON_BYTES

_ALLOWED_HOSTS = ("localhost", "127.0.0.1")
# These routes stream their body to disk, and enforce their own size limit.
_UPLOAD_ROUTE = re.compile(
    r"POST /api/tasks/.*|PUT /api/runs/\w+/(files|attachments)/.*|POST /api/runs/\w+/corrections"
)
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",  # Otherwise the browser would retain scans that were deleted.
}


class OriginCheckMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        rejection = _get_rejection(scope) if scope["type"] == "http" else None
        await (rejection or self._app)(scope, receive, send_with_headers)


def _get_rejection(scope: Scope) -> JSONResponse | None:
    headers = Headers(scope=scope)
    host = headers.get("host", "").lower()
    hostname, _, port = host.partition(":")
    if hostname not in _ALLOWED_HOSTS or not (port or "0").isdecimal():
        return JSONResponse({"error": "the Host header must be localhost or 127.0.0.1"}, 403)
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return JSONResponse({"error": "cross-origin requests are not allowed"}, 403)
    if _UPLOAD_ROUTE.fullmatch(f"{scope['method']} {scope['path']}"):
        return None
    if int(headers.get("content-length", 0)) > MAX_JSON_BYTES or "transfer-encoding" in headers:
        message = f"the body needs a Content-Length of at most {MAX_JSON_BYTES // 2**20} MiB"
        return JSONResponse({"error": message}, 413)
    return None
