"""Spares decoding the stats of every event, which would take most of the time."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Generic, TypeVar

from sidecar.formats.xplane.plane import pick

MAX_ENTRIES = 50_000

Meaning = TypeVar("Meaning")
_Getter = Callable[[Sequence[bytes]], object]


class StatCache(Generic[Meaning]):
    """Remembers what `interpret` made of an event's name and of its stats that begin with `prefixes`.

    Events with one name and one number of stats nearly always have them in one order. So the stats are
    fetched from where they last stood: if the order has changed, what is fetched is not in the cache.
    """

    def __init__(
        self, prefixes: tuple[bytes, ...], interpret: Callable[[int, Sequence[bytes]], Meaning]
    ) -> None:
        self._prefixes = prefixes
        self._interpret = interpret
        self._layouts: dict[tuple[int, int], tuple[_Getter, dict[object, Meaning]]] = {}
        self._entries = 0

    def get(self, metadata_id: int, raw_stats: Sequence[bytes]) -> Meaning:
        try:
            fetch, meanings = self._layouts[metadata_id, len(raw_stats)]
            return meanings[fetch(raw_stats)]
        except KeyError:
            return self._learn(metadata_id, raw_stats[:])

    def _learn(self, metadata_id: int, raw_stats: Sequence[bytes]) -> Meaning:
        if self._entries >= MAX_ENTRIES:
            self._layouts, self._entries = {}, 0
        positions = [index for index, raw in enumerate(raw_stats) if raw.startswith(self._prefixes)]
        fetch: _Getter = itemgetter(*positions) if positions else self._pick
        layout = metadata_id, len(raw_stats)
        meanings = self._layouts[layout][1] if layout in self._layouts else {}
        self._layouts[layout] = fetch, meanings
        self._entries += 1
        if (key := fetch(raw_stats)) not in meanings:
            meanings[key] = self._interpret(metadata_id, raw_stats)
        return meanings[key]

    def _pick(self, raw_stats: Sequence[bytes]) -> object:
        return pick(raw_stats[:], self._prefixes)
