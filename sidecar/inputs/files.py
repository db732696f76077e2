"""Follows a changing set of files through rotation, truncation, deletion and restarts."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Literal, Protocol

from msgspec import Struct, field

from sidecar.inputs import copies, discovery, reclaim, tail
from sidecar.inputs.discovery import FileId, Found, file_id
from sidecar.inputs.envelopes import Partials
from sidecar.inputs.handles import Handles
from sidecar.inputs.tracked import Kind, Signature, TextState, TrackedFile, signature
from sidecar.logs import log

MAX_FILES = 20_000
MAX_RETIRED = 256
MAX_WAITED_BYTES = 64 << 20  # of a rotated file, before its successor is read too
# How long a file that no pattern names any more must be silent before it is closed.
DELETED_GRACE_SECONDS = 5
MOVED_GRACE_SECONDS = 30
# Beyond this many files, only the recently written are looked at between scans.
ALWAYS_POLLED = 32
RECENT_SECONDS = 10

Event = Literal["bytes_read", "bytes_lost", "file_errors", "profiles_lost", "truncations", "line_too_long"]


class Listener(Protocol):
    """Is told what a FileSet finds."""

    def classify(self, name: str, head: bytes) -> Kind: ...
    def on_lines(self, file: TrackedFile, block: bytes) -> None: ...
    def on_read(self, file: TrackedFile) -> None:
        """A file that is no profile was looked at. It may have grown by less than a line."""

    def on_profile(self, file: TrackedFile) -> None: ...
    def needs(self, file: TrackedFile) -> bool:
        """Whether a file that was deleted or moved away must be kept open a while longer."""

    def on_pause(self, file: TrackedFile) -> None:
        """Bring `file.text` up to date and let go of the file: it may go on under another name."""

    def on_end(self, file: TrackedFile) -> None: ...
    def on_event(self, source: str, event: Event, count: int) -> None: ...


class SavedFiles(Struct):
    since_ns: int = field(default_factory=time.time_ns)  # files rotated before the first start are history
    files: list[TrackedFile] = []
    retired: list[TrackedFile] = []  # moved out of sight; they go on from their position if they return
    cuts: list[copies.Cut] = []


class Activity(Struct, gc=False):
    changed_at: float
    seen: Signature | None = None
    disk_bytes: int = 0
    matched: bool = True
    failing: bool = False
    scan: int = 0  # the one that found it; 0 if that was before this run
    predecessor: TrackedFile | None = None  # what had its name before
    waiting_since: float | None = None  # as the suspected copy of a log that is about to be cut


class FileSet:
    def __init__(
        self,
        patterns: Mapping[str, Sequence[str]],
        saved: SavedFiles,
        listener: Listener,
        head_bytes: int,
        skip_paths: Iterable[str] = (),
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.handles = Handles()
        self.activity: dict[TrackedFile, Activity] = {}
        self._patterns = patterns
        self._listener = listener
        self._head_bytes = head_bytes  # how much of a file the listener needs to classify it
        self._skip_paths = set(skip_paths)
        self._clock = clock
        self._since_ns = saved.since_ns
        self._files: dict[FileId, TrackedFile] = {}
        self._retired = {file.id: file for file in saved.retired}
        self._due: dict[TrackedFile, None] = {}  # an ordered set: files take turns
        self._recent: set[TrackedFile] = set()
        self._scans = 0
        self.cuts = saved.cuts
        self._originals: copies.Originals | None = None  # made when needed, and good until the next scan
        self._dangling: set[str] = set()
        self._own_output = _own_output()
        for file in map(_with_current_device, saved.files):
            if file.source in patterns:
                self._files[file.id], self.activity[file] = file, Activity(clock())
            else:  # its source was renamed or removed; the position is kept in case it is matched again
                self._retired[file.id] = file

    @property
    def busy(self) -> bool:
        return bool(self._due)

    def is_due(self, file: TrackedFile) -> bool:
        return file in self._due

    def saved(self) -> SavedFiles:
        return SavedFiles(self._since_ns, list(self._files.values()), list(self._retired.values()), self.cuts)

    def matched(self) -> Counter[str]:
        return Counter(file.source for file, activity in self.activity.items() if activity.matched)

    def scan(self, start_at_end: bool = False) -> None:
        """Find new files, follow moved ones, and let go of those that are finished."""
        now = self._clock()
        found = dict(self._discover())
        holders = {file.path: file for file in self._files.values()}
        new, earlier_parts = self._new_in_order(found)
        self._originals, self._scans = None, self._scans + 1
        for file, activity in list(self.activity.items()):
            activity.failing = False
            if file.id in found:
                file.source, (path, status) = found[file.id]
                file.path, activity.matched = os.fsencode(path), True
                self._note(file, status, now)
            else:
                self._follow_unmatched(file, now)
        for id in new:
            source, entry = found[id]
            if len(self._files) >= MAX_FILES:
                log.warning("too many files; the rest wait until some are removed", limit=MAX_FILES)
                self._listener.on_event(source, "file_errors", 1)
                break
            file = self._retired.pop(id, TrackedFile(source, b"", id))
            file.source, file.path = source, os.fsencode(entry.path)
            earlier = self._files.get(earlier_parts[id]) if id in earlier_parts else None
            if not (earlier and self.activity[earlier].scan == self._scans):
                earlier = holders.get(file.path) or earlier
            self._adopt(file, entry.status, earlier, start_at_end)

    def forget(self, file: TrackedFile) -> None:
        """Let go of a file that we have removed ourselves."""
        self._release(file, may_return=False)

    def poll(self) -> None:
        """Look for growth, without listing any folder."""
        now = self._clock()
        self._recent = {
            file for file in self._recent if now - self.activity[file].changed_at < RECENT_SECONDS
        }
        for file in list(self._files.values() if len(self._files) <= ALWAYS_POLLED else self._recent):
            if not self.activity[file].failing:
                try:
                    status = self.handles.status(file)
                except OSError:
                    continue  # moved or gone: the next scan finds out
                if file_id(status) == file.id:
                    self._note(file, status, now)

    def read_next(self) -> bool:
        """Read one block of the file whose turn it is. False when every file is read to its end."""
        if not self._due:
            return False
        file = next(iter(self._due))
        del self._due[file]
        try:
            if self._read(file):
                self._due[file] = None
        except OSError as error:
            self.fail(file, error)
        return True

    def _new_in_order(
        self, found: Mapping[FileId, tuple[str, Found]]
    ) -> tuple[list[FileId], dict[FileId, FileId]]:
        """The files not yet tracked, and for each part of a rotated log the part before it."""
        if found.keys() <= self._files.keys():
            return [], {}
        logs = [
            [file_id(part.status) for part in parts]
            for parts in discovery.rotations(entry for _, entry in found.values())
        ]
        new = [id for parts in logs for id in parts if id not in self._files]
        return new, {later: earlier for parts in logs for earlier, later in pairwise(parts)}

    def _discover(self) -> Iterator[tuple[FileId, tuple[str, Found]]]:
        """A file that several patterns name belongs to the first."""
        seen = set(self._own_output)
        patterns = [(source, pattern) for source, paths in self._patterns.items() for pattern in paths]
        self._log_dangling(
            {path for _, path in patterns if os.path.islink(path) and not os.path.exists(path)}
        )
        for source, pattern in patterns:
            for found in discovery.expand(pattern, self._skip_paths):
                if (id := file_id(found.status)) not in seen:
                    seen.add(id)
                    yield id, (source, found)
        for source, pattern in patterns:
            for found in discovery.expand_rotated(pattern):
                id = file_id(found.status)
                if id not in seen and (id in self._files or found.status.st_mtime_ns > self._since_ns):
                    seen.add(id)
                    yield id, (source, found)

    def _log_dangling(self, links: set[str]) -> None:
        for link in links - self._dangling:
            log.warning("symbolic link points to nothing yet; it is read once its target exists", path=link)
        self._dangling = links

    def _adopt(
        self, file: TrackedFile, status: os.stat_result, predecessor: TrackedFile | None, start_at_end: bool
    ) -> None:
        log.debug("reading", source=file.source, file=file.name)
        self._files[file.id] = file
        self.activity[file] = Activity(self._clock(), scan=self._scans, predecessor=predecessor)
        try:
            # Opened now, so that a rotation before its first turn cannot take it away.
            descriptor = self._open(file)
            if start_at_end:
                file.position, file.examined = tail.at_end(descriptor), signature(status)
                file.text.passed = file.position.offset
        except OSError as error:
            self.fail(file, error)
        else:
            self._note(file, status, self._clock())

    def _place(self, file: TrackedFile) -> bool:
        """Decide where an unread file's news begins. False while it may be the copy of an uncut log."""
        activity = self.activity[file]
        if not os.fstat(self._open(file)).st_size:
            return True
        self._originals = self._originals or copies.Originals(self._files.values())
        twins = [other for other in self._originals.of(file) if self._starts_alike(file, other)]
        descriptor = self._open(file)
        if not copies.resume(file, descriptor, self.cuts) and twins:
            if activity.waiting_since is None:
                activity.waiting_since = self._clock()
            if copies.cut_may_follow(descriptor, self._clock() - activity.waiting_since):
                return False
        if activity.predecessor and not file.position.offset:
            self._take_over(file, descriptor, activity.predecessor)
        activity.waiting_since = activity.predecessor = None
        return True

    def _starts_alike(self, file: TrackedFile, original: TrackedFile) -> bool:
        """Also notices the original's cut, if it has come."""
        if original not in self.activity:
            return False
        found_together = 0 < self.activity[original].scan == self.activity[file].scan  # after quick renames
        with suppress(OSError):
            head = os.pread(self._open(file), tail.MARK_BYTES, 0)
            descriptor = self._open(original)
            if not tail.continues(descriptor, original.position):
                self._restart(original)
            elif copies.is_named_after(file.path, original.path) and not found_together:
                return os.pread(descriptor, len(head), 0) == head
        return False

    def _take_over(self, file: TrackedFile, descriptor: int, predecessor: TrackedFile) -> None:
        """A split line, an unfinished report or running totals go on in the file that has the name now."""
        if predecessor in self._due:
            return  # too far behind to wait for
        self._listener.on_pause(predecessor)
        old = predecessor.text
        if old.held and tail.continues(descriptor, predecessor.position):
            file.position = predecessor.position  # replaced by itself with one more report
            file.text.passed = old.passed
        file.text.held, file.text.partials = old.held, old.partials
        old.held, old.partials = [], Partials(old.partials.wrapped)

    def _follow_unmatched(self, file: TrackedFile, now: float) -> None:
        """A writer may hold on to a file for a while after its rotation."""
        activity = self.activity[file]
        if activity.matched:
            activity.matched, activity.changed_at = False, now
        try:
            if file not in self.handles:
                folder = os.path.dirname(os.path.realpath(file.name))
                file.path = os.fsencode(discovery.find_by_inode(folder, file.id[1]) or file.name)
            status = os.fstat(self._open(file))
        except OSError:
            self._release(file, may_return=True)
            return
        self._note(file, status, now)
        grace = MOVED_GRACE_SECONDS if status.st_nlink else DELETED_GRACE_SECONDS
        if file not in self._due and now - activity.changed_at >= grace and not self._listener.needs(file):
            self._release(file, may_return=status.st_nlink > 0)

    def _release(self, file: TrackedFile, may_return: bool) -> None:
        if file.lag_bytes:
            self._listener.on_event(file.source, "bytes_lost", file.lag_bytes)
            if file.kind == "profile":
                self._listener.on_event(file.source, "profiles_lost", 1)
        self._listener.on_end(file)
        self.handles.close(file)
        self._due.pop(file, None)
        self._recent.discard(file)
        del self._files[file.id], self.activity[file]
        if may_return and file.position.offset:
            self._retired[file.id] = file
            if len(self._retired) > MAX_RETIRED:
                del self._retired[next(iter(self._retired))]

    def _note(self, file: TrackedFile, status: os.stat_result, now: float) -> None:
        activity = self.activity[file]
        activity.disk_bytes = status.st_blocks * 512
        if (seen := signature(status)) != activity.seen:
            activity.seen, activity.changed_at, file.size = seen, now, status.st_size
            if file.examined and file.examined != seen:
                file.examined = None
                if file.kind == "profile":
                    file.position = tail.Position()
            self._due[file] = None
            self._recent.add(file)

    def _open(self, file: TrackedFile) -> int:
        was_open = file in self.handles
        descriptor = self.handles.open(file)
        if not was_open and (generation := tail.generation(descriptor)) != file.generation:
            if file.generation and generation:  # a new file under a reused inode number
                self._listener.on_end(file)
                file.position, file.text = tail.Position(), TextState()
            file.generation = generation
        return descriptor

    def _read(self, file: TrackedFile) -> bool:
        descriptor = self._open(file)
        if not file.is_segment and (file.kind != "text" or file.position.offset < self._head_bytes):
            self._classify(file, descriptor)
            if file.kind == "ignored":
                self._listener.on_read(file)
            if file.kind != "text":
                return False
        if not file.position.offset:
            predecessor = self.activity[file].predecessor
            if predecessor and predecessor in self._due and predecessor.lag_bytes < MAX_WAITED_BYTES:
                return True  # its last lines come first
            if not self._place(file):
                self.activity[file].seen = None  # so that the next look comes back here
                return False
        result = tail.read(self._open(file), file.position)
        if result is None:
            if not reclaim.follow_shrinking(file, self._open(file)):
                self._restart(file)
            return True
        block, position = result
        self._listener.on_event(file.source, "bytes_read", position.offset - file.position.offset)
        file.position, file.size = position, max(file.size, position.offset)
        if block.overlong:
            self._listener.on_event(file.source, "line_too_long", 1)
        if block.lines:
            self._listener.on_lines(file, block.lines)
        self._listener.on_read(file)
        return block.more

    def _classify(self, file: TrackedFile, descriptor: int) -> None:
        """A waiting profile's position is its end, to tell more of the same from another profile."""
        if file.kind != "text":
            if file.position.offset and not file.examined and not tail.continues(descriptor, file.position):
                log.warning("profile was overwritten before it could be read", file=file.name)
                self._listener.on_event(file.source, "profiles_lost", 1)
                self._listener.on_event(file.source, "bytes_lost", file.position.offset)
            file.position = tail.Position()
        file.kind = self._listener.classify(file.name, os.pread(descriptor, self._head_bytes, 0))
        if file.kind != "text":
            file.position = tail.Position()
        if file.kind == "profile" and not file.examined:
            file.position = tail.at_end(descriptor)
            self._listener.on_profile(file)

    def _restart(self, file: TrackedFile) -> None:
        log.info("file was truncated or rewritten; reading it from the start", file=file.name)
        self._listener.on_event(file.source, "truncations", 1)
        self._listener.on_pause(file)
        copies.record_cut(self.cuts, file)
        # Running totals outlive the file's content; a part of a line does not.
        file.position, file.text = tail.Position(), TextState(held=file.text.held)
        self._due[file] = None

    def fail(self, file: TrackedFile, error: OSError) -> None:
        """Leave the file alone until the next scan, which opens it again and checks what it holds."""
        log.warning("cannot read file; will retry", file=file.name, cause=error.strerror)
        self._listener.on_event(file.source, "file_errors", 1)
        activity = self.activity[file]
        activity.failing, activity.seen = True, None
        if activity.matched:
            self.handles.close(file)


def _own_output() -> set[FileId]:
    """Reading our own output, with pass-through on, would never end."""
    return {file_id(os.stat(path)) for path in ("/dev/stdout", "/dev/stderr") if os.path.exists(path)}


def _with_current_device(file: TrackedFile) -> TrackedFile:
    """Device numbers can change when a volume is mounted again."""
    for found in discovery.expand(file.name):
        if found.status.st_ino == file.id[1]:
            file.id = file_id(found.status)
    return file
