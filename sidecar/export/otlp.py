"""Publishes spans over OTLP/HTTP through the OpenTelemetry SDK."""

import re
import time
from urllib.parse import urlsplit

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from sidecar import __version__
from sidecar.errors import UserError
from sidecar.formats.verbose_calls import Work

SPANS_PER_TRACE = 1000  # tracing back ends cannot show a trace of millions


class Publisher(SpanProcessor, RandomIdGenerator):
    """Sends a trace at a time and waits for the answer. The SDK's own batching would drop spans."""

    def __init__(self, endpoint: str) -> None:
        if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d+)?(/\S*)?", endpoint):
            raise UserError("--otlp: expected a URL such as http://localhost:4318")
        url = urlsplit(endpoint)
        self._exporter = OTLPSpanExporter(url._replace(path=url.path.rstrip("/") or "/v1/traces").geturl())
        self._batch: list[ReadableSpan] = []
        self._sent = 0
        self._trace_id = super().generate_trace_id()
        self._started_ms = time.time() * 1000
        resource = Resource.create({"service.name": "opwatch"}).merge(OTELResourceDetector().detect())
        provider = TracerProvider(resource=resource, id_generator=self, shutdown_on_exit=False)
        provider.add_span_processor(self)
        self._tracer = provider.get_tracer("opwatch", __version__)

    def add(self, work: Work, origin_ms: float | None, start_ns: int, duration_ns: int, timed: bool) -> None:
        """With no timestamp in the log so far, time counts from the start of this command."""
        start = round((self._started_ms if origin_ms is None else origin_ms) * 1000) * 1000 + start_ns
        attributes = {
            "runtime": work.runtime,
            "device": work.device,
            **dict(work.details),
            "timestamped": timed,
        }
        self._tracer.start_span(work.op, attributes=attributes, start_time=start).end(start + duration_ns)  # type: ignore[arg-type]
        if len(self._batch) >= SPANS_PER_TRACE:
            self.flush()

    def flush(self) -> None:
        if self._batch and self._exporter.export(self._batch) != SpanExportResult.SUCCESS:
            raise UserError(f"--otlp: the receiver did not take the spans; {self._sent:,} were sent before")
        self._sent += len(self._batch)
        self._batch, self._trace_id = [], super().generate_trace_id()

    def generate_trace_id(self) -> int:
        return self._trace_id

    def on_end(self, span: ReadableSpan) -> None:
        self._batch.append(span)
