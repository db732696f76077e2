"""`opwatch serve`: runs the engine on the main thread, and lets the server's threads ask it for things."""

import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

import msgspec

from sidecar import __version__
from sidecar.config import Config
from sidecar.daemon.captures import Captures
from sidecar.daemon.engine import CATCH_UP_SECONDS, POLL_SECONDS, Engine
from sidecar.daemon.overview import overview
from sidecar.daemon.scrapers import Client, Scrapers
from sidecar.inputs.discovery import root_of
from sidecar.inputs.watcher import Watcher
from sidecar.logs import log
from sidecar.pipeline.rounds import Rounds
from sidecar.store.totals import Totals
from sidecar.web import views
from sidecar.web.routes import Routes
from sidecar.web.server import Server, Tls

HUNG_SECONDS = 60
ANSWER_SECONDS = 20
WATCH_SECONDS = 5

T = TypeVar("T")


class Daemon:
    def __init__(self, config: Config, notice: str = "") -> None:
        self._notice = notice
        self._config = config
        self._sources = config.all_sources()
        self._requests: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._stop_signal = 0
        self._alive_at = time.monotonic()
        self._scrapers = Scrapers()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        labels = {"": config.labels} | {source.name: source.labels for source in self._sources}
        tls = Tls(config.tls_cert, config.tls_key, config.tls_client_ca) if config.tls_cert else None
        routes = Routes(self, labels, config.max_samples, bool(config.tls_client_ca))
        self._server = Server(config.address(), routes.answer, tls, config.client_timeout_seconds)
        self._engine = Engine(config, wake=self._wake)
        self._captures = Captures(config, self._engine.profiles_read) if config.capture_server else None
        self._watcher = Watcher(self._on_folder_change) if config.watch else None
        self._watched_at = -float(WATCH_SECONDS)

    def run(self) -> None:
        threading.Thread(target=self._server.serve_forever, args=[3600], name="server", daemon=True).start()
        self._announce()
        self._work_until(lambda: bool(self._stop_signal))
        if self._captures:
            self._captures.close()
        if self._stop_signal == signal.SIGTERM:
            self._finish()
        self._engine.judge()
        self._engine.checkpoint()
        self._engine.close()
        log.info("stopped")

    # The next five are called from the server's threads.

    def is_healthy(self) -> bool:
        return time.monotonic() - self._alive_at < HUNG_SECONDS

    def overview(self, with_paths: bool) -> bytes:
        return self._ask(
            lambda: msgspec.json.encode(overview(self._engine, self._config, self._notice, with_paths))
        )

    def rows(self, source: str, range: str) -> list[views.Row]:
        return self._ask(
            lambda: views.live_rows(self._engine.rounds, self._engine.store, source, range, time.time())
        )

    def scrape(self, client: Client) -> tuple[Totals, Callable[[], None]]:
        snapshot, covered = self._ask(lambda: (self._engine.snapshot(), self._engine.bytes_read()))
        if self._captures:
            snapshot.figures += self._captures.figures.items()

        def delivered() -> None:
            self._scrapers.note(client, covered)
            self._wake()

        return snapshot, delivered

    def ask_rounds(self, question: Callable[[Rounds], T]) -> T:
        def answer() -> T:
            self._engine.catch_up(CATCH_UP_SECONDS)
            self._engine.judge()
            return question(self._engine.rounds)

        return self._ask(answer)

    def _ask(self, function: Callable[[], T]) -> T:
        answer: Future[T] = Future()

        def call() -> None:
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(function())
                except Exception as error:
                    answer.set_exception(error)

        self._requests.put(call)
        try:
            return answer.result(ANSWER_SECONDS)
        finally:
            answer.cancel()

    def _wake(self) -> None:
        self._requests.put(None)

    def _on_signal(self, number: int, frame: object) -> None:
        self._stop_signal = signal.SIGINT if self._stop_signal == signal.SIGINT else number
        self._wake()

    def _on_folder_change(self) -> None:
        self._engine.want_scan()
        if self._requests.empty():
            self._wake()

    def _work_until(self, done: Callable[[], bool], seconds: float = float("inf")) -> None:
        deadline = time.monotonic() + seconds
        while not done() and self._stop_signal != signal.SIGINT and time.monotonic() < deadline:
            try:
                self._watch()
                busy = self._engine.step()
            except Exception:
                log.exception("internal error; going on")
                time.sleep(POLL_SECONDS)  # and no sign of life: if this lasts, /healthz fails
                busy = False
            else:
                self._alive_at = time.monotonic()
            with suppress(Empty):
                if request := self._requests.get(not busy, None if busy else self._engine.pause_seconds):
                    request()

    def _watch(self) -> None:
        if self._watcher and self._alive_at - self._watched_at >= WATCH_SECONDS:
            self._watched_at = self._alive_at
            self._watcher.watch(root_of(path) for source in self._sources for path in source.paths)

    def _finish(self) -> None:
        """Read to the end, save, and stay until each regular scraper has seen all of it."""
        engine, config, stopped_at = self._engine, self._config, time.monotonic()
        engine.catch_up(0, scan=True)
        self._work_until(lambda: not engine.ingest.busy, config.drain_seconds)
        engine.checkpoint()
        read, seconds = engine.bytes_read(), config.last_scrape_seconds
        if seconds and not self._scrapers.all_served(read, stopped_at, seconds):
            log.info("waiting for a last scrape", at_most_seconds=seconds)
            self._work_until(lambda: self._scrapers.all_served(read, stopped_at, seconds), seconds)

    def _announce(self) -> None:
        state_file, matched = self._engine.state_file, self._engine.ingest.files.matched()
        state = str(state_file.folder) if state_file else "off"
        log.info(
            "listening",
            url=f"{self._server.url}/metrics",
            status_page=f"{self._server.url}/",
            version=__version__,
            state=state,
            pid=os.getpid(),
        )
        for source in self._sources:
            files = matched[source.name]
            message = (
                f"{files} {'file' if files == 1 else 'files'} matched{'' if files else '; waiting for one'}"
            )
            log.info(message, source=source.name, paths=", ".join(source.paths))
