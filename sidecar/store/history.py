"""One source's last hours, for the page: a series of points, what happened, and where the time went."""

import heapq
from collections.abc import Iterable

from msgspec import Struct

KEPT_SECONDS = 6 * 3600
MAX_POINTS = 480
MAX_MARKS = 50
SAME_MARK_SECONDS = 30
PERIOD_SECONDS = 600
MAX_PLACES = 400  # in one period; the cheapest lose their layer

Place = tuple[str, str, str, str]  # runtime, device, op, layer


class Point(Struct, array_like=True, gc=False):
    at: int
    whole_ratio: float | None
    typical_ratio: float | None
    busy_cores: float | None
    resident_bytes: float | None


class Spent(Struct, gc=False):
    calls: int = 0
    seconds: float = 0
    judged_seconds: float = 0
    expected_seconds: float = 0

    def add(self, other: "Spent") -> None:
        self.calls += other.calls
        self.seconds += other.seconds
        self.judged_seconds += other.judged_seconds
        self.expected_seconds += other.expected_seconds


class History(Struct):
    points: list[Point] = []
    marks: list[tuple[int, str]] = []

    def add(self, point: Point) -> None:
        """When it is full, the points that lie closest together give way."""
        points = [*(one for one in self.points if point.at - KEPT_SECONDS < one.at < point.at), point]
        if len(points) > MAX_POINTS:
            older = range(1, len(points) - MAX_POINTS // 8)
            del points[min(older, key=lambda index: points[index + 1].at - points[index - 1].at)]
        self.points = points

    def mark(self, at: float, text: str) -> None:
        if not any(text == earlier and at - when < SAME_MARK_SECONDS for when, earlier in self.marks):
            self.marks = [*self.marks[1 - MAX_MARKS :], (round(at), text)]


class Periods:
    """Time by op and layer, ten minutes at a time. It is not saved."""

    def __init__(self) -> None:
        self._periods: dict[int, dict[Place, Spent]] = {}

    def add(self, now: float, rows: Iterable[tuple[Place, Spent]]) -> None:
        start = int(now // PERIOD_SECONDS * PERIOD_SECONDS)
        self._periods = {at: places for at, places in self._periods.items() if at > now - KEPT_SECONDS}
        places = self._periods.setdefault(start, {})
        _add_all(places, rows)
        if len(places) > MAX_PLACES:
            cheapest = heapq.nsmallest(
                len(places) - MAX_PLACES // 2, places, key=lambda one: places[one].seconds
            )
            _add_all(places, [((*place[:3], ""), places.pop(place)) for place in cheapest])

    def since(self, start: float) -> dict[Place, Spent]:
        total: dict[Place, Spent] = {}
        for at, places in self._periods.items():
            if at + PERIOD_SECONDS > start:
                _add_all(total, places.items())
        return total


def _add_all(total: dict[Place, Spent], rows: Iterable[tuple[Place, Spent]]) -> None:
    for place, spent in rows:
        (total.get(place) or total.setdefault(place, Spent())).add(spent)
