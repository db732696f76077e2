"""Takes blocks of text and whole profiles through their formats into a store, for every command."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from typing import TYPE_CHECKING, cast

from sidecar.formats.sink import MAX_CACHE_BYTES, Sink
from sidecar.formats.text import TextReader
from sidecar.inputs.envelopes import Partials, Unwrapper
from sidecar.inputs.tracked import TrackedFile
from sidecar.model.records import Entry, Record, Report
from sidecar.store.totals import Store

if TYPE_CHECKING:
    from sidecar.pipeline.rounds import Rounds

MAX_PROFILE_DIGESTS = 2048
MAX_READERS = 64
MAX_HELD_BYTES = 4 << 20  # of files that have no reader; the rest is read from disk again if they grow
OURS_FROM_LINES = 10  # a file with fewer known lines may only be quoting one


class Reading:
    def __init__(self, store: Store, digests: Iterable[str] = (), rounds: "Rounds | None" = None) -> None:
        """Without `rounds`, the store keeps one profile of everything."""
        self._rounds = rounds
        self.digests = dict.fromkeys(digests)
        self._store = store
        self._sinks: dict[str, Sink] = defaultdict(Sink)
        self._readers: dict[TrackedFile, TextReader] = {}  # least recently used first
        self._holding: dict[TrackedFile, int] = {}

    def add_lines(self, file: TrackedFile, block: bytes) -> list[bytes]:
        """Count a block of whole lines, and return the text that belongs to no format."""
        source, text, count = file.source, file.text, self._store.count
        unwrapper = Unwrapper(text.partials)
        lines, reader = unwrapper.lines(block), self._reader(file)
        rejected = reader.out.rejected_so_far
        rest = self._read_in_rounds(source, reader, lines)
        matched = max(0, len(lines) - b"".join(rest).count(b"\n"))
        count("opwatch_lines_read", source, by=len(lines))
        count("opwatch_lines_matched", source, by=matched)
        count("opwatch_rejected", source, "line_too_long", by=unwrapper.overlong_lines)
        if text.known_lines < OURS_FROM_LINES:
            text.known_lines += max(0, matched - (reader.out.rejected_so_far - rejected))
        self._add(source, reader.out.collect(len(block)))
        if sum(sink.cache_bytes for sink in self._sinks.values()) > MAX_CACHE_BYTES:
            self.drain()
            for sink in self._sinks.values():
                sink.forget()
        return rest

    def add_profile(self, file: TrackedFile, runtime: str, digest: str, records: Iterable[Entry]) -> bool:
        """False for a copy of a profile that was counted before."""
        counted_before, file.digest = file.digest, f"{file.source}/{digest}"
        if file.digest == counted_before or file.digest in self.digests:
            self._store.count("opwatch_profiles_duplicate", file.source)
            return False
        self.drain()  # lines read earlier are no part of this report
        self._add_report(file.source, runtime, records)
        self.digests[file.digest] = None
        if len(self.digests) > MAX_PROFILE_DIGESTS:
            del self.digests[next(iter(self.digests))]
        self._store.count("opwatch_profiles_read", file.source)
        self._store.count("opwatch_bytes_read", file.source, by=file.size)
        return True

    def recall(self, file: TrackedFile, block: bytes) -> None:
        """Go through lines that were counted before, only for what the reader holds after them."""
        self._reader(file).resume(Unwrapper(Partials()).lines(block))

    def pause(self, file: TrackedFile) -> None:
        """Put all that the file's reader knows into `file.text`, and let the reader go."""
        if reader := self._readers.pop(file, None):
            file.text.held = reader.held()
        self._holding.pop(file, None)
        if file.text.held:
            self._holding[file] = sum(map(len, file.text.held))
            while len(self._holding) > 1 and sum(self._holding.values()) > MAX_HELD_BYTES:
                del self._holding[oldest := next(iter(self._holding))]
                oldest.text.held, oldest.text.held_on_disk = [], bool(oldest.text.held)

    def finish(self, file: TrackedFile) -> None:
        """The file has ended: count what was left unfinished."""
        if file in self._readers or file.text.held:
            self._reader(file).finish()
        if pieces := sum(map(bool, file.text.partials.pieces.values())):
            self._store.count("opwatch_rejected", file.source, "torn_line", by=pieces)
        self.discard(file)
        file.text.partials.pieces = {}

    def discard(self, file: TrackedFile) -> None:
        self._readers.pop(file, None)
        self._holding.pop(file, None)
        file.text.held = []

    def drain(self) -> None:
        for source, sink in self._sinks.items():
            self._add(source, sink.drain())

    def settle(self) -> None:
        """Bring the store and each file's `text` up to what has been read."""
        self.drain()
        for file, reader in self._readers.items():
            file.text.held = reader.held()

    def _read_in_rounds(self, source: str, reader: TextReader, lines: list[bytes]) -> list[bytes]:
        if self._rounds is None:
            return reader.read(lines)
        watch, rest, start = self._rounds.watches[source], [], 0
        while start < len(lines):
            part = (
                lines[start : start + watch.lines_left] if start or watch.lines_left < len(lines) else lines
            )
            rest += reader.read(part)
            watch.count_lines(len(part))
            start += len(part)
            if watch.lines_left <= 0:
                self._add(source, reader.out.drain())
                self._rounds.end(source)
        return rest

    def _add(self, source: str, records: Iterable[Record]) -> None:
        for is_report, group in groupby(records, lambda record: type(record) is Report):
            if is_report:
                for report in cast(Iterable[Report], group):
                    self._add_report(source, report.runtime, report.entries)
            else:
                self._store.add(source, cast(Iterable[Entry], group))

    def _add_report(self, source: str, runtime: str, entries: Iterable[Entry]) -> None:
        """A report is a round of its own."""
        if self._rounds:
            self._rounds.end(source)
        self._store.add_report(source, runtime, entries)
        if self._rounds:
            self._rounds.end(source, runtime)

    def _reader(self, file: TrackedFile) -> TextReader:
        reader = self._readers.pop(file, None)
        if reader is None:
            self._holding.pop(file, None)
            reader = TextReader(self._sinks[file.source])
            reader.resume(file.text.held)
            if len(self._readers) >= MAX_READERS:
                self.pause(next(iter(self._readers)))
        self._readers[file] = reader
        return reader
