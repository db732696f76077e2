"""What each path answers."""

import gzip
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from http import HTTPStatus
from typing import Protocol

from prometheus_client.exposition import choose_encoder, gzip_accepted

from sidecar.export.prometheus import SnapshotCollector
from sidecar.store import baseline_file
from sidecar.store.totals import Totals
from sidecar.web.server import HEALTH_PATH, Response

PAGE_HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "Cache-Control": "no-store",
}
HUNG = Response(b"ingest is not responding\n", status=HTTPStatus.SERVICE_UNAVAILABLE)


class Backend(Protocol):
    def is_healthy(self) -> bool: ...
    def snapshot(self) -> Totals: ...
    def scrape(self) -> AbstractContextManager[Totals]: ...
    def baseline(self) -> baseline_file.Baseline: ...


class Routes:
    def __init__(
        self, backend: Backend, static_labels: Mapping[str, Mapping[str, str]], notice: Callable[[], str]
    ) -> None:
        self._backend = backend
        self._static_labels = static_labels
        self._notice = notice
        self._rendering = threading.Lock()  # one at a time bounds memory; sending happens outside it

    @contextmanager
    def answer(self, path: str, headers: Mapping[str, str]) -> Iterator[Response]:
        if path == HEALTH_PATH:
            yield Response(b"ok\n") if self._backend.is_healthy() else HUNG
            return
        with ExitStack() as until_sent:
            try:
                with self._rendering:
                    response = self._render(path, headers, until_sent)
            except TimeoutError:
                response = HUNG
            if response.status == HTTPStatus.OK and gzip_accepted(headers.get("accept-encoding", "")):
                packed = gzip.compress(response.body, compresslevel=1)
                response = Response(packed, {**response.headers, "Content-Encoding": "gzip"})
            yield response

    def _render(self, path: str, headers: Mapping[str, str], until_sent: ExitStack) -> Response:
        if path == "/metrics":
            encode, content_type = choose_encoder(headers.get("accept", ""))
            snapshot = until_sent.enter_context(self._backend.scrape())
            return Response(
                encode(SnapshotCollector(snapshot, self._static_labels)), {"Content-Type": content_type}
            )
        if path == "/baseline":
            return Response(
                baseline_file.encode(self._backend.baseline()), {"Content-Type": "application/json"}
            )
        if path == "/":
            from sidecar.web import page  # Jinja2 costs 2 MB, and most pods never show the page

            return Response(page.status(self._backend.snapshot(), self._notice()).encode(), PAGE_HEADERS)
        return Response(b"try /metrics, /healthz, /baseline or /\n", status=HTTPStatus.NOT_FOUND)
