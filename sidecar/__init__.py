"""opwatch: per-op inference timings for Prometheus."""

__version__ = "0.1.0"
