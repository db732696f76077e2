"""Self time per layer, whatever the shape."""

import heapq

from sidecar.model.records import OTHER, clean

MAX_LAYERS = 5000
SHOWN_LAYERS = 100

LayerKey = tuple[str, str, str, str]  # source, runtime, device, layer


class LayerTable:
    def __init__(self, saved: list[tuple[LayerKey, float]]) -> None:
        self.seconds = dict(saved)

    def add(self, key: LayerKey, seconds: float) -> None:
        if key not in self.seconds and len(self.seconds) >= MAX_LAYERS:
            key = (*key[:3], OTHER)
        self.seconds[key] = self.seconds.get(key, 0) + seconds

    def costliest(self) -> list[tuple[LayerKey, float]]:
        largest = heapq.nlargest(SHOWN_LAYERS, self.seconds.items(), key=lambda item: item[1])
        return [((*key[:3], clean(key[3])), seconds) for key, seconds in largest]
