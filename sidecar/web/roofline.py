"""The geometry of a roofline plot: FLOP rate against operational intensity, both on log scales."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from sidecar import units
from sidecar.analysis.ranking import Peaks, Row

LEFT, RIGHT, TOP, BOTTOM = 96, 980, 14, 300


class Axis(NamedTuple):
    low: int  # powers of ten
    high: int
    start: float  # pixels
    end: float

    def at(self, value: float) -> float:
        return round(
            self.start + (math.log10(value) - self.low) / (self.high - self.low) * (self.end - self.start), 1
        )

    def ticks(self, unit: str) -> list[tuple[float, str]]:
        values = [10.0**power for power in range(self.low, self.high + 1)]
        return [(self.at(value), units.scaled(value, unit) if unit else f"{value:g}") for value in values]


class Plot(NamedTuple):
    x: Axis
    y: Axis
    points: list[tuple[float, float, float, Row]]  # x, y, radius
    roofs: list[str]  # SVG polylines


def plot(rows: Sequence[Row], peaks: Sequence[Peaks]) -> Plot | None:
    known = [
        (row.flops_per_byte, row.flops_per_second, row)
        for row in rows
        if row.flops_per_byte and row.flops_per_second
    ]
    if not known:
        return None
    roofs = [(peak, peak.flops_per_second / peak.bytes_per_second) for peak in set(peaks) if all(peak)]
    x = _axis([point[0] for point in known] + [ridge for _, ridge in roofs], LEFT, RIGHT)
    y = _axis([point[1] for point in known] + [peak.flops_per_second for peak, _ in roofs], BOTTOM, TOP)
    lines = []
    for peak, ridge in roofs:
        start = max(10.0**x.low, 10.0**y.low / peak.bytes_per_second)
        corners = [(start, start * peak.bytes_per_second), (ridge, peak[0]), (10.0**x.high, peak[0])]
        lines.append(" ".join(f"{x.at(intensity)},{y.at(rate)}" for intensity, rate in corners))
    points = [
        (x.at(intensity), y.at(rate), round(4 + 16 * math.sqrt(row.share or 0), 1), row)
        for intensity, rate, row in known
    ]
    return Plot(x, y, points, lines)


def _axis(values: list[float], start: float, end: float) -> Axis:
    return Axis(
        math.floor(math.log10(min(values)) - 0.1), math.ceil(math.log10(max(values)) + 0.1), start, end
    )
