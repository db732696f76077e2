"""Offsets, totals and learned baselines, saved together so that they always agree."""

import fcntl
import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
import structlog
from msgspec import Struct, field

from sidecar.errors import UserError
from sidecar.inputs.files import SavedFiles
from sidecar.model.catalog import CATALOG
from sidecar.store.totals import Totals

VERSION = 1

log = structlog.get_logger()


class State(Struct, kw_only=True):
    version: int = VERSION
    totals: Totals = field(default_factory=Totals)
    files: SavedFiles = field(default_factory=SavedFiles)
    profile_digests: list[str] = []


class _Version(Struct):
    version: int


def default_folder(patterns: Iterable[str]) -> Path:
    """Keyed by the sources, so that daemons on different logs never share one."""
    key = hashlib.sha256(b"\0".join(map(os.fsencode, sorted(patterns)))).hexdigest()[:16]
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "opwatch", key)


class StateFile:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "state.json"
        self.damaged = False
        self._lock: int | None = None
        self._saved = b""  # digest of what is on disk
        self._failing = False

    def paths(self) -> list[str]:
        return [str(self.path.with_suffix(suffix)) for suffix in (".json", ".tmp", ".unusable")]

    def load(self) -> State | None:
        """Raises UserError only if another daemon has the folder."""
        with suppress(OSError):  # saving will report it
            self._take_lock()
        try:
            return _decode(self.path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, RecursionError) as error:
            self.damaged = True
            kept = self.path.with_suffix(".unusable")
            log.warning("cannot use the saved state; starting from zero", cause=error, kept_as=str(kept))
            with suppress(OSError):
                self.path.replace(kept)
            return None

    def save(self, state: State) -> bool:
        content = msgspec.json.encode(state)
        digest = hashlib.sha256(content).digest()
        if digest == self._saved and self.path.exists():
            return True
        try:
            self._write(content)
        except (OSError, UserError) as error:
            if not self._failing:
                log.warning("cannot save the state; a restart will count from zero", cause=error)
            self._saved, self._failing = b"", True
            if isinstance(error, OSError):
                self._discard()
            return False
        self._saved, self._failing = digest, False
        return True

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _take_lock(self) -> None:
        if not self.folder.is_dir():
            self.close()
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._lock is None:
            descriptor = os.open(self.folder, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(descriptor)
                raise UserError(f"state_dir: another opwatch is using {self.folder}") from None
            except OSError:
                pass  # a file system without locks is still worth saving to
            self._lock = descriptor

    def _write(self, content: bytes) -> None:
        self._take_lock()
        assert self._lock is not None
        temporary = self.path.with_suffix(".tmp")
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(self.path)  # a crash before this leaves the last state whole
        os.fsync(self._lock)

    def _discard(self) -> None:
        """Scrapes go on, so the last state is now behind them. A counter that steps back reads as a spike."""
        with suppress(OSError):
            self.path.with_suffix(".tmp").unlink()
        try:
            self.path.unlink()
        except OSError:
            with suppress(OSError):
                os.truncate(self.path, 0)


def _decode(content: bytes) -> State:
    if (version := msgspec.json.decode(content, type=_Version).version) != VERSION:
        raise ValueError(f"its format version is {version}; this release reads {VERSION}")
    state = msgspec.json.decode(content, type=State)
    totals = state.totals
    if any(len(op.buckets) not in (0, len(totals.buckets) + 1) for op in totals.ops):
        raise ValueError("its histograms do not fit its buckets")
    if any(
        not key or key[0] not in CATALOG or len(CATALOG[key[0]].labels) != len(key) - 1
        for key, _ in totals.figures
    ):
        raise ValueError("it holds an unknown metric")
    return state
