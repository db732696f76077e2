"""Ops on the host's threads: those of graphs, eager ones, and those that XLA compiled for the CPU."""

from collections.abc import Iterator, Mapping, Sequence

from sidecar.formats.spans import DROPPED, NO_PARENT
from sidecar.formats.xplane import memory, op_types
from sidecar.formats.xplane.line_blocks import Line
from sidecar.formats.xplane.plane import BadEvent, Plane, pick
from sidecar.formats.xplane.programs import Instruction, InstructionId
from sidecar.formats.xplane.schema import Message
from sidecar.formats.xplane.sites import PS_PER_SECOND, RUNTIME, Site, SiteSpans, Window
from sidecar.formats.xplane.stat_cache import StatCache
from sidecar.formats.xplane.waiting import Completions, discount_waiting
from sidecar.model.records import Entry, Kernel

# What the events of one name are. A number from 0 up is the site that they all belong to.
_NO_OP, _ASK_STATS, _COMPLETION, _MEMORY = range(-4, 0)

_EAGER_NODE = "eager"
_EAGER_PREFIX = "EagerLocalExecute: "
_COMPLETION_PREFIX = "end: "
# Eager calls of whole functions, whose ops appear on their own.
_FUNCTION_CALLS = ("__", "PartitionedCall", "StatefulPartitionedCall")
_XLA_LAUNCHERS = ("__inference_", "__forward_", "XlaLaunch", "_XlaRun")
_XLA_CONTROL_FLOW = ("while", "conditional", "cond", "call")
_SITE_STATS = ("tf_op", "hlo_op", "program_id", "shape")


class Host:
    def __init__(self) -> None:
        self.spans = SiteSpans("cpu")
        self._completions = Completions(self.spans)
        self._threads: list[tuple[slice, int]] = []  # its spans, and the length of its window

    def read(self, plane: Plane) -> Iterator[Entry]:
        events = _Events(plane, self.spans, self._completions)
        for line in plane.lines():
            events.read(line)
            if rows := self.spans.end_batch():
                window = Window()
                window.include_spans(self.spans, rows.start)
                self._threads.append((slice(rows.start, rows.stop), window.length))
                plane.bad_events += self._nest(rows)
        yield from events.allocators.entries()

    def entries(self, instructions: Mapping[InstructionId, Instruction]) -> Iterator[Entry]:
        spans = self.spans
        by_site = spans.by_kind(len(spans.sites))
        self._completions.extend_spans()
        waiters: set[int] = set()
        for site, indexes in zip(spans.sites, by_site, strict=True):
            if site.op.startswith(_XLA_LAUNCHERS):
                waiters.update(indexes)
            elif site.op in _XLA_CONTROL_FLOW:
                waiters.update(self._completions.extended.intersection(indexes))
        if waiters:
            discount_waiting(spans, waiters, {id for id, site in enumerate(spans.sites) if site.instruction})

        tick_seconds, kernels = spans.tick_seconds(), []
        for site in spans.sites:
            compiled = site.instruction and instructions.get(site.instruction)
            layer, shape = op_types.layer_and_shape(site.node, compiled.result if compiled else site.tensors)
            kernels.append(
                Kernel(RUNTIME, spans.device, site.op, shape=shape, layer=layer, tick_seconds=tick_seconds)
            )
        yield from spans.executions(kernels, by_site, PS_PER_SECOND)
        yield spans.idle((length, sum(spans.self_times[part])) for part, length in self._threads)

    def _nest(self, rows: range) -> int:
        """Return how many spans were impossible: one thread cannot run two ops that partly overlap."""
        self.spans.nest(rows, "dropped")
        impossible = self.spans.kinds[rows.start :].count(DROPPED)
        for row in self._traced_twice(rows):
            self.spans.drop(row)
        return impossible

    def _traced_twice(self, rows: range) -> set[int]:
        """The eager calls that hold an event for the same execution of the same op."""
        sites, kinds, found = self.spans.sites, self.spans.kinds, set()
        for row, parent in zip(rows, self.spans.parents[rows.start :], strict=True):
            if parent != NO_PARENT and (outer := sites[kinds[parent]]).node == _EAGER_NODE:
                inner = sites[kinds[row]]
                if inner.node != _EAGER_NODE and outer.op in (inner.op, inner.node):
                    found.add(parent)
        return found


class _Events:
    """Most events are no ops. That is decided once for each name, so that their stats are never touched."""

    def __init__(self, plane: Plane, spans: SiteSpans, completions: Completions) -> None:
        self.allocators = memory.Allocators(plane)
        self._plane = plane
        self._spans = spans
        self._completions = completions
        self._roles: dict[int, int] = {}
        ids = {metadata.name: id for id, metadata in plane.event_metadata.items()}
        self._completion_ids = {
            id: ids[end] for name, id in ids.items() if (end := _COMPLETION_PREFIX + name) in ids
        }
        self._site_prefixes = plane.prefixes(*_SITE_STATS)
        self._module_prefixes = plane.prefixes("hlo_module")  # the program id already tells modules apart
        self._launch_prefixes = plane.prefixes("correlation_id")
        self._producer_prefixes = plane.prefixes("_p")
        self._consumer_prefixes = plane.prefixes("_c")
        self._site_ids = StatCache(self._site_prefixes, self._find_site_id)

    def read(self, line: Line) -> None:
        line_start = self._spans.line_start(line.timestamp_ns)
        known_role, site_by_stats, add = self._roles.get, self._site_ids.get, self._spans.add
        # Most XLA ops hold their own `end:` event. Only the others need their flow id looked up.
        unfinished: Message = None
        awaited_id, unfinished_end = None, 0
        for event in line.events():
            role = known_role(metadata_id := event.metadata_id)
            if role == _NO_OP:
                continue
            start = line_start + event.offset_ps
            if metadata_id == awaited_id and start + event.duration_ps <= unfinished_end:
                awaited_id = None
                continue
            try:
                if role is None:
                    role = self._roles[metadata_id] = self._role(event)
                if role == _ASK_STATS:
                    role = site_by_stats(metadata_id, event.stats)
                if role >= 0:
                    if awaited_id is not None:
                        self._hand_over(unfinished)
                        awaited_id = None
                    add(role, start, duration := event.duration_ps)
                    awaited_id = self._completion_ids.get(metadata_id)
                    unfinished, unfinished_end = event, start + duration
                elif role == _MEMORY:
                    self.allocators.add(start, metadata_id, event.stats)
                elif role == _COMPLETION and (flow := _flow(event, self._consumer_prefixes)):
                    self._completions.end(flow, start + event.duration_ps)
            except BadEvent:
                self._plane.bad_events += 1
        if awaited_id is not None:
            self._hand_over(unfinished)

    def _hand_over(self, latest_op: Message) -> None:
        if flow := _flow(latest_op, self._producer_prefixes):
            self._completions.begin(flow, len(self._spans) - 1)

    def _role(self, event: Message) -> int:
        name = self._plane.metadata(event.metadata_id).name
        if name in memory.EVENT_NAMES:  # they name their op, but are no executions of it
            return _MEMORY
        if name.startswith(_COMPLETION_PREFIX):
            return _COMPLETION
        # Of the launch calls of one name, only some may say what they launch.
        has_stats = pick(event.stats[:], self._site_prefixes + self._launch_prefixes)
        if has_stats or event.metadata_id in self._completion_ids:
            return _ASK_STATS
        return self._find_site_id(event.metadata_id, ())

    def _find_site_id(self, metadata_id: int, raw_stats: Sequence[bytes]) -> int:
        name = self._plane.metadata(metadata_id).name
        stats = self._plane.decode(pick(raw_stats, self._site_prefixes + self._module_prefixes))
        is_launch = bool(pick(raw_stats, self._launch_prefixes))
        hlo_op, tf_op = stats.text("hlo_op"), stats.text("tf_op")
        if op := op_types.split_op(name):
            site = Site(*op, stats.text("shape"))
        elif hlo_op and not is_launch:
            node = f"{op_types.module_name(stats.text('hlo_module'))}/{hlo_op}"
            site = Site(op_types.instruction_type(hlo_op), node, instruction=(stats.program_id(), hlo_op))
        elif tf_op:
            site = Site(*op_types.op_or_unknown(tf_op))
            if is_launch and site.op != "XlaModule":  # the op that launches has an event of its own
                return _NO_OP
        elif (kind := name.removeprefix(_EAGER_PREFIX)) != name and not kind.startswith(_FUNCTION_CALLS):
            site = Site(kind or op_types.UNKNOWN, _EAGER_NODE)
        else:
            return _NO_OP
        return self._spans.site_id(site)


def _flow(event: Message, prefixes: tuple[bytes, ...]) -> bytes:
    """The id that ties two events together, still encoded: what follows the stat's id and the value's tag."""
    last_first: list[bytes] = event.stats[::-1]
    for raw in last_first:
        if raw.startswith(prefixes):
            return raw[len(prefixes[0]) + 1 :]
    return b""
