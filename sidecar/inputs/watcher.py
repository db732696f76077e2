"""Early notice that a folder's entries have changed. Only a hint: scans also run on a timer."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from sidecar.inputs.discovery import FileId, file_id
from sidecar.logs import log

MAX_WATCHES = 16  # each costs a thread

# No "modified" class, not even for folders: each subscribes to every write, at 25 to 60% of a core.
_EVENTS: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
]


class Watcher(events.FileSystemEventHandler):
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._observer = Observer(timeout=60)
        self._observer.start()
        self._watches: dict[tuple[str, FileId], ObservedWatch | None] = {}

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        self._on_change()

    def watch(self, folders: Iterable[str]) -> None:
        """Watch these real paths. One that was replaced by a new folder is watched anew."""
        wanted = set()
        for folder in sorted(set(folders))[:MAX_WATCHES]:
            with suppress(OSError):
                wanted.add((folder, file_id(os.stat(folder))))
        for key in self._watches.keys() - wanted:
            if watch := self._watches.pop(key):
                with suppress(KeyError, OSError):
                    self._observer.unschedule(watch)
        for key in wanted - self._watches.keys():
            try:
                self._watches[key] = self._observer.schedule(self, key[0], event_filter=_EVENTS)
            except OSError as error:
                self._watches[key] = None
                log.info("no change events for this folder; scanning on a timer", folder=key[0], cause=error)
