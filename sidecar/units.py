"""Numbers for people."""

_PREFIXES = ("n", "µ", "m", "", "k", "M", "G", "T", "P", "E")
UNKNOWN = "-"


def scaled(value: float | None, unit: str) -> str:
    """Three digits and an SI prefix: 12.3 ms, 4.56 GFLOP/s."""
    if value is None:
        return UNKNOWN
    if not value or (unit == "s" and abs(value) >= 999.5):
        return f"{value:,.0f} {unit}"
    step = min(max(int(f"{value:.2e}".partition("e")[2]) // 3, -3 if unit == "s" else 0), 6)
    return f"{value / 1000**step:.3g} {_PREFIXES[step + 3]}{unit}"


def seconds(value: float | None) -> str:
    return scaled(value, "s")


def percent(fraction: float | None) -> str:
    return UNKNOWN if fraction is None else f"{fraction:.1%}"
