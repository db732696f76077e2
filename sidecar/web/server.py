"""A small HTTP server on which a stalled client holds up only itself.

Each connection has its own thread, also for its TLS handshake. At the cap the oldest connection is
closed to make room, so silent clients cannot keep a scrape out.
"""

import os
import socket
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from sidecar.errors import UserError
from sidecar.logs import log

MAX_CONNECTIONS = 64
MAX_UNSENT_BYTES = 8 << 20  # of answers that wait for their clients to read them
HEALTH_PATH = "/healthz"


class Response(NamedTuple):
    body: bytes
    headers: Mapping[str, str] = {"Content-Type": "text/plain; charset=utf-8"}
    status: int = HTTPStatus.OK
    on_sent: Callable[[], None] | None = None


class Request(NamedTuple):
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str]  # by their names in lower case
    address: str


Answer = Callable[[Request], Response]


class Tls:
    """Certificates are loaded again when they change, as they do in a pod that runs for months."""

    def __init__(self, cert: str, key: str, client_ca: str) -> None:
        self.wants_client_certificate = bool(client_ca)
        self._paths = (cert, key, client_ca)
        try:
            self._versions, self._context = self._file_versions(), self._load()
        except OSError as error:
            raise UserError(f"tls_cert, tls_key or tls_client_ca cannot be used: {error}") from None

    def wrap(self, connection: socket.socket) -> ssl.SSLSocket:
        try:
            if (versions := self._file_versions()) != self._versions:
                self._versions, self._context = versions, self._load()
        except OSError as error:
            log.error("cannot load the changed TLS files; going on with the old ones", cause=error)
        return self._context.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)

    def _file_versions(self) -> list[int]:
        return [os.stat(path).st_ctime_ns for path in self._paths if path]

    def _load(self) -> ssl.SSLContext:
        cert, key, client_ca = self._paths
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(cert, key, password="")
        if client_ca:
            context.load_verify_locations(client_ca)
            context.verify_mode = ssl.CERT_OPTIONAL  # the kubelet's probes have none; see _Handler
        return context


class Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, address: tuple[str, int], answer: Answer, tls: Tls | None, timeout_seconds: float):
        self.answer = answer
        self.tls = tls
        self.timeout_seconds = timeout_seconds
        self._connections: dict[socket.socket, float] = {}  # oldest first
        self._unsent: dict[socket.socket, int] = {}  # likewise
        self._lock = threading.Lock()
        host, port = address
        if not host and socket.has_dualstack_ipv6():
            host = "::"
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise UserError(f"listen: cannot use {address[0]}:{port}: {error.strerror}") from None

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http{'s' if self.tls else ''}://{f'[{host}]' if ':' in host else host}:{port}"

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = super().get_request()
        connection.settimeout(self.timeout_seconds)
        if self.tls:
            connection = self.tls.wrap(connection)  # the handshake happens at the first read
        with self._lock:
            now = self._connections[connection] = time.monotonic()
            # The age limit is for clients that send just often enough to dodge the timeout.
            for old, since in list(self._connections.items()):
                if len(self._connections) > MAX_CONNECTIONS or now - since > 30 + 3 * self.timeout_seconds:
                    del self._connections[old]
                    with suppress(OSError):
                        socket.socket.shutdown(old, socket.SHUT_RDWR)
        return connection, address

    def hold(self, connection: socket.socket, size: int) -> None:
        """Make room for an answer, at the cost of the clients that have kept theirs waiting longest."""
        with self._lock:
            self._unsent[connection] = size
            while len(self._unsent) > 1 and sum(self._unsent.values()) > MAX_UNSENT_BYTES:
                del self._unsent[old := next(iter(self._unsent))]
                with suppress(OSError):
                    socket.socket.shutdown(old, socket.SHUT_RDWR)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._connections.pop(request, None)
            self._unsent.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.exception("a request failed")


class _Handler(BaseHTTPRequestHandler):
    server: Server
    server_version, sys_version = "opwatch", ""
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError):  # the client left, stalled, or failed its handshake
            super().handle()

    def do_GET(self) -> None:
        (path, _, query), tls = self.path.partition("?"), self.server.tls
        if tls and tls.wants_client_certificate and path != HEALTH_PATH and not self.request.getpeercert():
            self._send(Response(b"a client certificate is required\n", status=HTTPStatus.FORBIDDEN))
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = self.server.answer(Request(path, dict(parse_qsl(query)), headers, self.client_address[0]))
        self.server.hold(self.request, len(response.body))
        self._send(response)
        if response.on_sent and self.command != "HEAD":
            response.on_sent()

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _send(self, response: Response) -> None:
        self.send_response(response.status)
        for name, value in {**response.headers, "Content-Length": str(len(response.body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)
