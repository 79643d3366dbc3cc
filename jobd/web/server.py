"""Serves the page's files, and passes its questions on to the daemon.

Every local user can reach a loopback port, and every web site can make a browser call one. So
nothing is served without the token, and the token allows only what the page needs.
"""

import json
import re
import secrets
import sys
import threading
from contextlib import closing
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qs

from jobd.client.connection import Connection
from jobd.web import answers
from jobd.wire.errors import Code, JobdError

_PAGE = files("jobd.web") / "page"
_FILES = {file.name.removesuffix("index.html"): file for file in _PAGE.iterdir()}
_TYPES = {"html": "text/html", "css": "text/css", "svg": "image/svg+xml", "js": "text/javascript"}
# Any other name may be a web site's, pointed at this machine. A tunnel changes the port.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_STATUSES = {
    Code.INVALID: HTTPStatus.BAD_REQUEST,
    Code.FORBIDDEN: HTTPStatus.FORBIDDEN,
    Code.NOT_FOUND: HTTPStatus.NOT_FOUND,
    Code.EXPIRED: HTTPStatus.GONE,
}
_PATIENCE_SECONDS = 10
_MAX_CONNECTIONS = 64


class _Reply(NamedTuple):
    body: bytes
    content_type: str = "application/json"
    status: HTTPStatus = HTTPStatus.OK


class PageServer(ThreadingTCPServer):
    """Listens from the moment it is made. Port 0 takes any that is free."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = _MAX_CONNECTIONS

    def __init__(self, socket_path: str, port: int, logs: bool = False) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self._socket_path = socket_path
        self._logs = logs
        self._threads_left = threading.Semaphore(_MAX_CONNECTIONS)
        # The token goes in the path, since a browser sends a cookie to every port of this host.
        self._token = secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/{self._token}/"

    def answer(self, host: str, address: str) -> _Reply:
        path, _, query = address.partition("?")
        token, slash, name = path.removeprefix("/").partition("/")
        if not _LOOPBACK.fullmatch(host):
            raise JobdError(Code.FORBIDDEN, "this page is served only as 127.0.0.1 or localhost")
        if not (slash and secrets.compare_digest(token.encode(), self._token.encode())):
            raise JobdError(Code.FORBIDDEN, "open the whole address that `jobd web` last printed")
        if file := _FILES.get(name):
            return _Reply(file.read_bytes(), _TYPES[file.name.rpartition(".")[2]])
        with closing(Connection(self._socket_path)) as daemon:
            return _Reply(answers.answer(daemon, name, parse_qs(query), self._logs))

    def process_request(self, request: Any, client_address: Any) -> None:
        # Without a limit, anyone with no token could spend all the threads that this user may have.
        self._threads_left.acquire()
        super().process_request(request, client_address)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._threads_left.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # A browser may leave at any time.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    """This handler has no method but GET, so the base class refuses the others."""

    server: PageServer
    timeout = _PATIENCE_SECONDS

    def do_GET(self) -> None:
        try:
            reply = self.server.answer(self.headers.get("Host", ""), self.path)
        except JobdError as error:
            body = json.dumps({"error": {"code": error.code, "message": error.message}})
            status = _STATUSES.get(error.code, HTTPStatus.SERVICE_UNAVAILABLE)
            reply = _Reply(body.encode(), status=status)
        self.send_response(reply.status)
        self.send_header("Content-Type", f"{reply.content_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(reply.body)))
        self.end_headers()
        self.wfile.write(reply.body)

    def end_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        super().end_headers()

    def version_string(self) -> str:
        return "jobd"

    def log_message(self, format: str, *args: Any) -> None:  # noqa: A002
        """Logs nothing, since every path holds the token."""
