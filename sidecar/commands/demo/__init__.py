"""Real recordings, and their replay for `opwatch demo` and the chart's example pod."""
