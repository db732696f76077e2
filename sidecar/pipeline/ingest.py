"""Reads the files that the daemon follows, as they grow."""

import os
import re
from collections.abc import Callable, Iterable
from typing import get_args

from sidecar.config import Config
from sidecar.formats import registry
from sidecar.inputs.discovery import original_of
from sidecar.inputs.files import Event, FileSet, SavedFiles
from sidecar.inputs.passthrough import Passthrough
from sidecar.inputs.pickup import Outcome, Pickup
from sidecar.inputs.tracked import Kind, TrackedFile
from sidecar.logs import log
from sidecar.model.catalog import CATALOG, SOURCE
from sidecar.model.records import Reason
from sidecar.pipeline import profile_child
from sidecar.pipeline.reading import OURS_FROM_LINES, Reading
from sidecar.relay import splitting
from sidecar.store.totals import Store

RECALLED_BYTES = 4 << 20
HINT_AFTER_LINES = 10
HINT = (
    "no line is an op timing. Start a Python model with `opwatch run`, or set ONEDNN_VERBOSE=1 and "
    "MKL_VERBOSE=1 for it, unless it uses OpenVINO; docs/runtimes.md has the other runtimes"
)

_LOG_NAME = re.compile(r"(\.log|\.out|stdout|stderr)$")


class Ingest:
    """The listener of a FileSet. Only the thread that owns the store may call it."""

    def __init__(
        self,
        config: Config,
        saved: SavedFiles,
        reading: Reading,
        store: Store,
        skip_paths: Iterable[str],
        wake: Callable[[], None],
        clock: Callable[[], float],
    ) -> None:
        self._patterns = {source.name: source.paths for source in config.all_sources()}
        self.files = FileSet(self._patterns, saved, self, registry.HEAD_BYTES, skip_paths, clock)
        command = profile_child.command(config.profile_max_bytes, config.profile_memory_bytes)
        self.pickup = Pickup(self.files, command, config.profile_timeout_seconds, wake, clock)
        self.passthrough = Passthrough(self.files, wake, clock) if config.passthrough else None
        self._reclaims = config.reclaim
        self._reading = reading
        self._store = store
        self.unread: dict[TrackedFile, str] = {}  # files that gave nothing, and why
        for file in self.files.activity:
            reading.pause(file)
        for source in self._patterns:  # a counter that is born above zero hides its first increase
            for name, spec in CATALOG.items():
                is_own = name.startswith("opwatch_") and spec.labels == SOURCE
                if is_own and (spec.type == "counter" or "timestamp" in name):
                    store.count(name, source, by=0)
            for reason in get_args(Reason):
                store.count("opwatch_rejected", source, reason, by=0)

    @property
    def busy(self) -> bool:
        return self.files.busy or self.pickup.busy or bool(self.passthrough and self.passthrough.busy)

    def step(self) -> bool:
        """Do a small piece of work. False when there is none for now."""
        busy = self.files.read_next()
        if outcome := self.pickup.step():
            self._add_profile(outcome)
        return bool(self.passthrough and self.passthrough.step()) or busy

    def settle(self) -> None:
        """Bring the store up to the file positions."""
        self._reading.settle()
        if self.passthrough:
            self.passthrough.collect()
            for source, lost in self.passthrough.losses():
                self._store.count("opwatch_passthrough_dropped_bytes", source, by=lost)

    def is_log(self, file: TrackedFile) -> bool:
        """Whether a file is the model's output, and not a stranger that lies in the same folder."""
        name = original_of(file.name) or file.name
        named = name in self._patterns[file.source] or _LOG_NAME.search(name)
        return file.text.known_lines >= OURS_FROM_LINES or bool(named)

    def classify(self, name: str, head: bytes) -> Kind:
        if registry.profile_format(head, name) or registry.is_named_as_profile(name, head):
            return "profile"
        return "ignored" if registry.is_archive(head) or registry.is_layer_file(head) else "text"

    def needs(self, file: TrackedFile) -> bool:
        return file in self.pickup or bool(self.passthrough and file in self.passthrough)

    def on_lines(self, file: TrackedFile, block: bytes) -> None:
        try:
            if file.text.held_on_disk:
                self._recall(file, file.position.offset - len(block))
            rest = self._reading.add_lines(file, block)
        except Exception:
            log.exception("a block of lines was skipped after an internal error", file=file.name)
            self._store.count("opwatch_rejected", file.source, "internal_error")
            self._reading.discard(file)
            return
        if self._reclaims and not self.passthrough and not file.is_segment and not file.text.partials.pieces:
            for start, end in _counted_ranges(block, rest):
                file.text.spend(*(file.position.offset - len(block) + offset for offset in (start, end)))

    def on_read(self, file: TrackedFile) -> None:
        text = file.text
        self._diagnose(file)
        if file.kind != "text":
            return
        if self.passthrough and not text.passed:
            text.binary = b"\0" in os.pread(self.files.handles.open(file), registry.HEAD_BYTES, 0)
        if self.passthrough and not file.is_segment and (not text.binary or self.is_log(file)):
            self.passthrough.offer(file)
        elif not self.passthrough:
            text.passed = file.position.offset

    def on_profile(self, file: TrackedFile) -> None:
        self._reading.discard(file)
        self.pickup.offer(file)

    def on_pause(self, file: TrackedFile) -> None:
        self.unread.pop(file, None)
        self._reading.pause(file)

    def on_end(self, file: TrackedFile) -> None:
        self.unread.pop(file, None)
        self._reading.finish(file)

    def on_event(self, source: str, event: Event, count: int) -> None:
        if event == "line_too_long":
            self._store.count("opwatch_rejected", source, event, by=count)
        else:
            self._store.count(f"opwatch_{event}", source, by=count)

    def _recall(self, file: TrackedFile, end: int) -> None:
        size, file.text.held_on_disk = min(end, RECALLED_BYTES), False
        self._reading.recall(file, os.pread(self.files.handles.open(file), size, end - size).lstrip(b"\0"))

    def _diagnose(self, file: TrackedFile) -> None:
        if file.text.known_lines:
            self.unread.pop(file, None)
        elif file not in self.unread and not file.is_segment:
            head = os.pread(self.files.handles.open(file), registry.HEAD_BYTES, 0)
            # A compressed rotation was counted under its first name, and JAX's trace repeats its xplane file.
            if file.kind == "ignored" and (
                original_of(os.path.splitext(file.name)[0]) or registry.is_second_copy(head)
            ):
                return
            if registry.is_layer_file(head):
                return
            many_lines = head.count(b"\n") >= HINT_AFTER_LINES or file.position.offset >= len(head) > 1000
            if cause := registry.why_unread(head) or HINT * many_lines:
                self.unread[file] = cause
                log.warning("file gives no timings", file=file.name, cause=cause)

    def _add_profile(self, outcome: Outcome) -> None:
        file = outcome.file
        if outcome.refusal:
            log.warning(
                "profile refused; it is read again if it changes", file=file.name, cause=outcome.cause
            )
            self._store.count("opwatch_rejected", file.source, outcome.refusal)
            file.digest, self.unread[file] = "", outcome.cause
            return
        self.unread.pop(file, None)
        header, entries = profile_child.decode(outcome.output)
        if self._reading.add_profile(file, header.runtime, header.digest, entries):
            log.info("profile counted", file=file.name, runtime=header.runtime)


def _counted_ranges(block: bytes, rest: list[bytes]) -> list[tuple[int, int]]:
    """The parts of a block between the lines that hold other text. None if one of those cannot be found."""
    ranges, position = [], 0
    for text in rest:
        start = position if block.startswith(text, position) else block.find(b"\n" + text, position) + 1
        end = start + len(text)
        if start < position or not block.startswith(text, start):
            return []
        if not text.endswith(b"\n") and not splitting.starts_a_timing(block[end : end + 100]):
            return []
        ranges.append((position, start))
        position = block.index(b"\n", end - 1) + 1
    return [(start, end) for start, end in [*ranges, (position, len(block))] if start < end]
