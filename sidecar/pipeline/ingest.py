"""Wires files to formats, and formats to the store."""

from collections.abc import Callable, Iterable
from typing import get_args

import structlog

from sidecar.config import Config
from sidecar.daemon.state import State
from sidecar.formats import registry
from sidecar.formats.sink import MAX_CACHE_BYTES, Sink
from sidecar.formats.text import TextReader
from sidecar.inputs import reclaim
from sidecar.inputs.envelopes import Unwrapper
from sidecar.inputs.files import Event, FileSet
from sidecar.inputs.passthrough import Passthrough
from sidecar.inputs.pickup import Outcome, Pickup
from sidecar.inputs.tracked import Kind, TrackedFile
from sidecar.model.catalog import CATALOG, SOURCE
from sidecar.model.records import Reason
from sidecar.pipeline import profile_child
from sidecar.store.totals import Store

MAX_PROFILE_DIGESTS = 2048
OURS_FROM_LINES = 10  # a file with fewer known lines may only be quoting one
HINT_AFTER_LINES = 10
HINT = (
    "file holds nothing that opwatch knows. Set ONEDNN_VERBOSE=1 and MKL_VERBOSE=1 for the "
    "model and append its stdout here; docs/runtimes.md has the other runtimes"
)

log = structlog.get_logger()


class Ingest:
    """Hears from a FileSet. Only the thread that owns the store may call it."""

    def __init__(
        self,
        config: Config,
        state: State,
        store: Store,
        skip_paths: Iterable[str],
        wake: Callable[[], None],
        clock: Callable[[], float],
    ) -> None:
        patterns = {source.name: source.paths for source in config.all_sources()}
        self.files = FileSet(patterns, state.files, self, skip_paths, clock)
        command = profile_child.command(config.profile_max_bytes, config.profile_memory_bytes)
        self.pickup = Pickup(self.files, command, config.profile_timeout_seconds, wake, clock)
        self.passthrough = Passthrough() if config.passthrough else None
        self._store = store
        self._sinks = {source: Sink() for source in patterns}
        self._readers: dict[TrackedFile, TextReader] = {}
        self._digests = dict.fromkeys(state.profile_digests)
        self._unknown_lines: dict[TrackedFile, int] = {}
        for source in patterns:  # a counter that is born above zero hides its first increase
            for name, spec in CATALOG.items():
                if spec.labels == SOURCE and (spec.type == "counter" or "timestamp" in name):
                    store.count(name, source, by=0)
            for reason in get_args(Reason):
                store.count("opwatch_rejected", source, reason, by=0)

    @property
    def busy(self) -> bool:
        return self.files.busy or self.pickup.busy

    def classify(self, name: str, head: bytes) -> Kind:
        if registry.profile_format(head) or registry.is_named_as_profile(name, head):
            return "profile"
        return "ignored" if registry.is_archive(head) else "text"

    def on_lines(self, file: TrackedFile, block: bytes) -> None:
        try:
            self._read_lines(file, block)
        except Exception:
            log.exception("a block of lines was skipped after an internal error", file=file.name)
            self._store.count("opwatch_rejected", file.source, "internal_error")
            self._readers.pop(file, None)
            file.text.held = []

    def on_profile(self, file: TrackedFile) -> None:
        self._readers.pop(file, None)
        self.pickup.offer(file)

    def on_pause(self, file: TrackedFile) -> None:
        self._unknown_lines.pop(file, None)
        if reader := self._readers.pop(file, None):
            file.text.held = reader.held()

    def on_end(self, file: TrackedFile) -> None:
        if file in self._readers or file.text.held:
            self._reader(file).finish()
        self.on_pause(file)
        if pieces := sum(map(bool, file.text.partials.pieces.values())):
            self._store.count("opwatch_rejected", file.source, "torn_line", by=pieces)
        file.text.held, file.text.partials.pieces = [], {}

    def on_event(self, source: str, event: Event, count: int) -> None:
        if event == "line_too_long":
            self._store.count("opwatch_rejected", source, event, by=count)
        else:
            self._store.count(f"opwatch_{event}", source, by=count)

    def take_profile(self) -> None:
        if outcome := self.pickup.step():
            self._add_profile(outcome)

    def state(self) -> State:
        """Bring the store up to the file positions, and return both."""
        self._drain()
        for file, reader in self._readers.items():
            file.text.held = reader.held()
        return State(
            totals=self._store.totals(), files=self.files.saved(), profile_digests=list(self._digests)
        )

    def reclaimable(self) -> list[TrackedFile]:
        """A stranger's file that a pattern happens to match is left alone, unless it was passed through."""
        return [
            file
            for file in self.files.activity
            if (
                file.kind == "profile" and file.examined and file.digest and self.files.activity[file].matched
            )
            or (
                reclaim.punchable_bytes(file)
                and (file.text.known_lines >= OURS_FROM_LINES or self._passes_through(file))
            )
        ]

    def _passes_through(self, file: TrackedFile) -> bool:
        return self.passthrough is not None and (file.text.known_lines > 0 or not file.text.binary)

    def _reader(self, file: TrackedFile) -> TextReader:
        if file not in self._readers:
            self._readers[file] = TextReader(self._sinks[file.source])
            self._readers[file].resume(file.text.held)
        return self._readers[file]

    def _read_lines(self, file: TrackedFile, block: bytes) -> None:
        source, text = file.source, file.text
        unwrapper = Unwrapper(text.partials, keep_times=self.passthrough is not None)
        lines = unwrapper.lines(block)
        reader = self._reader(file)
        rejected = reader.out.rejected_so_far
        rest = reader.read(lines)
        matched = max(0, len(lines) - b"".join(rest).count(b"\n"))
        self._store.count("opwatch_lines_read", source, by=len(lines))
        self._store.count("opwatch_lines_matched", source, by=matched)
        self.on_event(source, "line_too_long", unwrapper.overlong_lines)
        if text.known_lines < OURS_FROM_LINES:
            text.known_lines += max(0, matched - (reader.out.rejected_so_far - rejected))
            text.binary |= b"\0" in block
            self._hint(file, len(lines))
        if rest and self.passthrough and self._passes_through(file):
            output = b"".join(map(unwrapper.as_printed, rest))
            if not self.passthrough.offer(output):
                self._store.count("opwatch_passthrough_dropped_bytes", source, by=len(output))
        self._store.add(source, reader.out.collect(len(block)))
        if sum(box.cache_bytes for box in self._sinks.values()) > MAX_CACHE_BYTES:
            self._drain()
            for box in self._sinks.values():
                box.forget()

    def _drain(self) -> None:
        for source, box in self._sinks.items():
            self._store.add(source, box.drain())

    def _hint(self, file: TrackedFile, lines: int) -> None:
        before = self._unknown_lines.get(file, 0)
        self._unknown_lines[file] = before + lines
        if not file.text.known_lines and not file.text.binary and before < HINT_AFTER_LINES <= before + lines:
            log.warning(HINT, file=file.name)

    def _add_profile(self, outcome: Outcome) -> None:
        file, source = outcome.file, outcome.file.source
        counted_before, file.digest = file.digest, ""
        if outcome.refusal:
            log.warning(
                "profile refused; it is read again if it changes", file=file.name, cause=outcome.cause
            )
            self._store.count("opwatch_rejected", source, outcome.refusal)
            return
        header, entries = profile_child.decode(outcome.output)
        file.digest = f"{source}/{header.digest}"
        if file.digest == counted_before or file.digest in self._digests:
            self._store.count("opwatch_profiles_duplicate", source)
            return
        self._digests[file.digest] = None
        if len(self._digests) > MAX_PROFILE_DIGESTS:
            del self._digests[next(iter(self._digests))]
        self._drain()  # lines read earlier are no part of this report
        self._store.add_report(source, header.runtime, entries)
        self._store.count("opwatch_profiles_read", source)
        self._store.count("opwatch_bytes_read", source, by=file.size)
        log.info("profile counted", file=file.name, runtime=header.runtime)
