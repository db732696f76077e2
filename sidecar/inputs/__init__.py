"""Files in, bytes out. Nothing here knows a runtime or a metric."""
