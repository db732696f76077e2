"""Knows who scrapes regularly, so that each of them can get a last scrape before the daemon ends."""

import threading
import time
from collections import deque
from collections.abc import Callable

MAX_CLIENTS = 64
FORGET_SECONDS = 300
MIN_INTERVAL_SECONDS = 0.3  # what comes faster is someone polling by hand

Client = tuple[str, str]  # address and user agent


class Scrapers:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._scrapes: dict[Client, deque[tuple[float, float]]] = {}  # when, and how much input it covered

    def note(self, client: Client, covered_bytes: float) -> None:
        with self._lock:
            scrapes = self._scrapes.pop(client, None) or deque(maxlen=8)
            now = self._clock()
            if scrapes and now - scrapes[-1][0] < MIN_INTERVAL_SECONDS and scrapes[-1][1] == covered_bytes:
                scrapes.pop()
            scrapes.append((now, covered_bytes))
            self._scrapes[client] = scrapes
            if len(self._scrapes) > MAX_CLIENTS:
                del self._scrapes[next(iter(self._scrapes))]

    def all_served(self, read_bytes: float, stopped_at: float, window_seconds: float) -> bool:
        """Behind a proxy, two replicas share an address. They show as two scrapes within the window."""
        with self._lock:
            clients = [(agent, list(scrapes)) for (_, agent), scrapes in self._scrapes.items()]
        served = [any(covered >= read_bytes for _, covered in scrapes) for _, scrapes in clients]
        for agent, scrapes in clients:
            earlier = [at for at, _ in scrapes if stopped_at - FORGET_SECONDS < at < stopped_at]
            steady = len(earlier) > 1 and earlier[-1] - earlier[-2] >= MIN_INTERVAL_SECONDS
            if steady or (earlier and agent.startswith("Prometheus")):
                needed = 2 if steady and earlier[-2] > stopped_at - window_seconds else 1
                if sum(covered >= read_bytes for _, covered in scrapes) < needed:
                    return False
        return any(served) or not read_bytes
