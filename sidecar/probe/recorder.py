"""Gathers one process's model calls and captures, decides when the next capture is due, and writes them.

A request's thread only appends to a list. One background thread does everything else.
"""

from __future__ import annotations

import atexit
import json
import os
import sys
from _thread import LockType, allocate_lock, start_new_thread  # real threads, also under gevent
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from time import process_time, sleep, thread_time
from typing import Any

from .spool import MARKER, Spool

OFF_SWITCH = "probe.off"
MAX_WAITING_CALLS = 100_000
MAX_NOTE_ITEMS = 500  # keeps a note well below the longest line that the daemon reads
MAX_INPUTS = 8
MAX_NAMESAKES = 20
WARM_UP_CALLS = 3
# This much CPU time may be spent ahead of the budget, so that the first captures make a baseline soon.
ADVANCE_SECONDS = 0.05

Inputs = tuple[tuple[Any, Any], ...]  # the data type and dimensions of each tensor
Op = tuple[str, str, str, str, list[float]]  # op, implementation, layer, shape, microseconds


class Recorder:
    _turn: LockType  # free while a capture is due
    _working: LockType

    def __init__(self, settings: dict[str, Any]) -> None:
        self.samples_gpus: bool = settings["gpu"]
        self.folder: str = settings["folder"]
        self._settings = settings
        self._failed = False
        self._models: dict[str, list[object]] = defaultdict(list)
        self._start_afresh()
        # A fork in the middle of our work would leave a runtime's locks held in the child.
        os.register_at_fork(
            before=lambda: self._working.acquire(),
            after_in_parent=lambda: self._working.release(),
            after_in_child=self._leave_parent,
        )
        atexit.register(self._finish)
        self._exit, os._exit = os._exit, self._finish_and_exit  # type: ignore[assignment]

    def name_model(self, name: str, identity: object) -> str:
        """Different models of one name are numbered in the order of their first use."""
        known = self._models[name]
        if identity not in known and len(known) < MAX_NAMESAKES:
            known.append(identity)
        number = known.index(identity) + 1 if identity in known else MAX_NAMESAKES
        return name if number == 1 else f"{name} {number}"

    def note_call(self, runtime: str, model: str, inputs: Inputs, seconds: float) -> None:
        if len(self._calls) < MAX_WAITING_CALLS:
            self._calls.append((runtime, model, inputs, seconds))
        else:
            self._spool.dropped += 1
        if self._unstarted and self._unstarted.pop("thread", False):
            self._start_thread()

    def claim(self) -> bool:
        """True for one caller, which must then call `submit` or `decline`. `due` is a cheaper test."""
        if not self._turn.acquire(False):
            return False
        self.due = False
        return True

    def submit(self, work: Callable[[], None], spent_seconds: float = 0, uses_threads: bool = False) -> None:
        """Have the rest of a capture done in the background, and charge its CPU time to the budget."""
        self._work.append((work, spent_seconds, uses_threads))

    def decline(self, runtime: str, state: str) -> None:
        """Give the turn back. `state` says why there are no ops."""
        self.submit(lambda: self.tell(runtime, probe=state))

    def tell(self, runtime: str, **facts: str) -> None:
        """Note facts about a runtime if they are news."""
        known = self._facts[runtime]
        if not facts.items() <= known.items():
            known.update(facts)
            self._write({"runtime": runtime, "facts": known}, timings=0)

    def add_sample(self, runtime: str, seconds: float, ops: list[Op], allocator: dict[str, int]) -> None:
        """One call, op by op. `seconds` is how long that call took."""
        for start in range(0, len(ops), MAX_NOTE_ITEMS):
            part = ops[start : start + MAX_NOTE_ITEMS]
            rounded = [(*op[:4], [round(time, 1) for time in op[4]]) for op in part]
            first = {"sampled_seconds": round(seconds, 7), "allocator": allocator} if not start else {}
            self._write({"runtime": runtime, "ops": rounded, **first}, sum(len(op[4]) for op in part))
        self.tell(runtime, probe="sampling")

    def fail(self, error: BaseException) -> None:
        """Sampling stops for good, and calls are still timed."""
        if not self._failed:
            self._failed, self.due = True, False
            if sys.stderr:
                print(f"opwatch: op sampling is off after an error: {error!r}", file=sys.stderr)

    def _start_afresh(self) -> None:
        self.is_on = True
        self.due = False
        self._spool = Spool(self.folder, "probe", self._settings["max_bytes"])
        self._calls: deque[tuple[str, str, Inputs, float]] = deque()
        self._work: deque[tuple[Callable[[], None], float, bool]] = deque()
        self._facts: dict[str, dict[str, str]] = defaultdict(dict)
        self._runtimes: set[str] = set()
        self._unstarted = {"thread": True}  # popping from it is atomic
        self._turn, self._working = allocate_lock(), allocate_lock()
        self._turn.acquire()
        self._turn_is_ours = True
        self._calls_seen = 0
        self._budget_seconds = ADVANCE_SECONDS  # of CPU time; each call adds a share of its own

    def _leave_parent(self) -> None:
        self._spool.close()
        self._start_afresh()

    def _start_thread(self) -> None:
        try:
            start_new_thread(self._run, ())
        except RuntimeError as error:
            self.is_on = False
            self.fail(error)

    def _run(self) -> None:
        while True:
            sleep(self._settings["interval_seconds"])
            self._catch_up()

    def _catch_up(self) -> None:
        with self._working:
            try:
                self.is_on = not os.path.exists(os.path.join(self.folder, OFF_SWITCH))
                self._flush_calls()
                self._do_work()
                self._offer_turn()
            except Exception as error:
                self.fail(error)

    def _do_work(self) -> None:
        while self._work:
            work, spent_seconds, uses_threads = self._work.popleft()
            thread_started, process_started = thread_time(), process_time()
            work()
            own = thread_time() - thread_started
            # A runtime's own threads may have worked for us, and may as well have served requests.
            spent_seconds += max(own, min(process_time() - process_started, 2 * own)) if uses_threads else own
            self._budget_seconds -= spent_seconds
            self._turn_is_ours = True

    def _offer_turn(self) -> None:
        if self._failed or not self.is_on:
            for runtime in self._runtimes:
                self.tell(runtime, probe="error" if self._failed else "switched off")
        elif self._turn_is_ours and self._calls_seen >= WARM_UP_CALLS and self._budget_seconds > 0:
            self._turn_is_ours = False
            self._turn.release()
            self.due = True

    def _flush_calls(self) -> None:
        groups: dict[str, dict[tuple[str, Inputs], list[float]]] = defaultdict(lambda: defaultdict(list))
        share = self._settings["cpu_share"]
        for _ in range(len(self._calls)):
            runtime, model, inputs, seconds = self._calls.popleft()
            groups[runtime][model, inputs].append(round(seconds * 1e6, 1))
            self._calls_seen += 1
            self._budget_seconds = min(ADVANCE_SECONDS, self._budget_seconds + seconds * share)
        for runtime, group in groups.items():
            self._runtimes.add(runtime)
            rows = [
                (model, shape_text(inputs), times[start : start + 20])
                for (model, inputs), times in group.items()
                for start in range(0, len(times), 20)
            ]
            for start in range(0, len(rows), MAX_NOTE_ITEMS):
                part = rows[start : start + MAX_NOTE_ITEMS]
                self._write({"runtime": runtime, "calls": part}, sum(len(row[2]) for row in part))
        self._spool.note_drops()

    def _write(self, note: dict[str, Any], timings: int) -> None:
        self._spool.write(MARKER + json.dumps(note, separators=(",", ":")).encode() + b"\n", timings)

    def _finish(self) -> None:
        """Waits for the background thread, which must not be inside a runtime while Python shuts down."""
        if self._unstarted or not self._working.acquire(timeout=30):
            return
        self.is_on = False
        try:
            self._flush_calls()
            if self._work and not self._work[0][2]:
                self._do_work()
            self._spool.note_drops(last_chance=True)
        except Exception as error:
            self.fail(error)
        self._work.clear()
        self._failed, self._runtimes = True, set()
        self._working.release()

    def _finish_and_exit(self, status: int) -> None:
        """Forked workers end this way, past every exit handler."""
        try:
            if not self._working.locked():
                self._finish()
        finally:
            self._exit(status)


def shape_text(tensors: Iterable[tuple[Any, Any]]) -> str:
    """As in `float32[1x3x224x224],int64[1x8]`. The daemon shortens the names of types."""
    return ",".join(f"{str(type).rpartition('.')[2]}[{'x'.join(map(str, dims))}]" for type, dims in tensors)


def tensors_in(values: Iterable[Any], tensor_type: Any, depth: int = 2) -> list[Any]:
    """The first few, also from inside plain lists and dictionaries."""
    found = []
    for value in values:
        if isinstance(value, tensor_type):
            found.append(value)
        elif depth and isinstance(value, (dict, list, tuple)) and len(value) <= 64:
            found += tensors_in(value.values() if isinstance(value, dict) else value, tensor_type, depth - 1)
    return found[:MAX_INPUTS]


_recorders: list[Recorder] = []


def recorder_for(settings: dict[str, Any]) -> Recorder:
    """All runtimes in a process share one recorder, and so one budget."""
    if not _recorders:
        _recorders.append(Recorder(settings))
    return _recorders[0]
