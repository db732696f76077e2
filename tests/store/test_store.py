import random
from bisect import bisect_left
from typing import get_args

from hypothesis import given
from hypothesis import strategies as st

from sidecar.export.prometheus import SnapshotCollector
from sidecar.model.records import Compiles, Executions, Figure, Kernel, Means, Quantity, RuntimeInfo
from sidecar.store.totals import DEFAULT_BUCKETS, Limits, Store
from tests.support import append, line


def kernel(shape="s", op="op", **fields):
    return Kernel("onednn", "cpu", op, shape=shape, **fields)


def test_a_time_on_a_bound_is_inside_it(harness):
    append(
        harness.log, b"".join(line(f"{bound * 1000:g}") for bound in DEFAULT_BUCKETS) + line(0) + line(10_001)
    )
    counts = harness.scrape().by("le", "inference_op_duration_seconds_bucket")
    assert list(counts.values()) == list(range(2, len(DEFAULT_BUCKETS) + 3))


@given(st.lists(st.lists(st.floats(0, 100), min_size=1), min_size=1))
def test_buckets_equal_those_of_one_at_a_time(batches):
    wanted = [0] * (len(DEFAULT_BUCKETS) + 1)
    for time in (time for batch in batches for time in batch):
        wanted[bisect_left(DEFAULT_BUCKETS, time)] += 1
    store = Store(Limits())
    store.add("s", [Executions(kernel(), batch, 1) for batch in batches])
    assert store.totals().ops[0].buckets == wanted


def test_kernel_series_go_to_the_costliest_and_never_step_back():
    store, rng, shown = Store(Limits(kernel_series=5, tracked_kernels=90)), random.Random(1), {}
    for round in range(300):
        store.add("s", [Executions(kernel(f"s{rng.randrange(200)}"), [rng.random()], 1) for _ in range(10)])
        if round > 100:
            store.add("s", [Executions(kernel("late and costly"), [2.0], 1)])
        for totals in store.snapshot().kernels:
            count, seconds = shown.get(totals.key, (0, 0))
            assert totals.count >= count and totals.seconds >= seconds
            shown[totals.key] = totals.count, totals.seconds
    assert len(store.kernels.totals) <= 90
    assert store.snapshot().kernels[0].kernel.shape == "late and costly"


def test_memory_is_the_largest_of_the_last_minutes():
    now = [1000]
    store, seen = Store(Limits(), clock=lambda: now[0]), []
    for now[0], size in [(1000, 900), (1100, 10), (1400, 20), (1800, 10), (9000, 5)]:
        store.add("s", [Executions(kernel(memory=(("total", size),)), [1], 1)])
        seen.append(store.totals().ops[0].recent_memory()["total"])
    assert seen == [900, 900, 900, 20, 5]


def test_the_sample_cap_holds_with_every_table_full():
    sources = ["a", "b", "c"]
    store = Store(Limits(sources=len(sources)))
    memory = tuple((kind, 1) for kind in ("activations", "weights", "temporary", "objects", "total"))
    runtimes = ["onednn", "onednn_graph", "mkl", "pplnn", "nd4j", "tensorflow", "onnxruntime", "pytorch"]
    for number in range(1500):
        source, runtime, device = (
            sources[number % 3],
            runtimes[number % 8],
            ["cpu", "gpu", "tpu"][number // 24 % 3],
        )
        full = Kernel(runtime, device, f"op{number}", "", "shape", 1, 1, memory)
        labels = {"op": full.op, "allocator": full.op, "device": device, "phase": "input", "kind": "total"}
        records = [
            Executions(full, [1.0] * 10, 1),
            Means(full, 1, 1),
            RuntimeInfo(runtime, "1"),
            *(Compiles(full, cache, 1, 1) for cache in ("", "hit", "miss")),
            *(Figure(quantity, runtime, 1, labels) for quantity in get_args(Quantity)),
        ]
        store.add_report(source, runtime, records)
    families = list(
        SnapshotCollector(store.snapshot(), {source: {} for source in ["", *sources]}, 15_000).collect()
    )
    assert 10_000 < sum(len(family.samples) for family in families) <= 15_000
    assert sum(op.count for op in store.totals().ops) == 1500 * 11


def test_a_state_opened_under_a_lower_cap_keeps_its_totals_within_it(harness):
    append(harness.log, b"".join(line(op=f"op{number}") for number in range(300)))
    harness.scrape()
    for settings in ({"buckets": [n / 1000 for n in range(1, 65)]}, {"max_samples": 3000}):
        scrape = harness.start(**settings).scrape()
        assert len(scrape.samples) <= harness.config.max_samples
        assert scrape.count == scrape.sum("inference_op_duration_seconds_count") == 300


def test_many_sources_share_the_cap_and_use_it(harness):
    names = [f"s{number}" for number in range(40)]
    for name in names:
        append(harness.folder / name, b"".join(line(op=f"op{number}", shape="8x8") for number in range(12)))
    scrape = harness.start(
        paths=[], sources=[{"name": n, "paths": [f"{harness.folder}/{n}"]} for n in names]
    ).scrape()
    assert 10_000 < len(scrape.samples) <= 15_000
    assert set(scrape.by("source", "inference_op_executions_total", op="op2")) == set(names)


def test_expiry_keeps_the_kernels_of_running_ops_that_have_no_series(harness):
    content = b"".join(line(op=f"op{number}") for number in range(200))
    harness.start(max_samples=2000, kernel_series=200, expire_seconds=100)
    for _ in range(3):
        append(harness.log, content)
        scrape = harness.scrape(seconds=60)
    assert set(scrape.by("op", "inference_kernel_executions_total").values()) == {3}


def test_annotations_with_ever_new_names_leave_room_for_ops():
    store = Store(Limits())
    store.add("s", [Executions(kernel(op=f"step {n}", impl="annotation"), [1.0], 1) for n in range(5000)])
    store.add("s", [Executions(kernel(op=f"op{n}"), [1.0], 1) for n in range(150)])
    assert sum(op.key[3].startswith("op") for op in store.totals().ops) == 150


def test_a_kernel_that_leaves_in_a_flood_and_returns_goes_on_from_its_count():
    store = Store(Limits(kernel_series=2, tracked_kernels=30))
    store.add("s", [Executions(kernel("shown"), [1e-6] * 1000, 1)])
    for round in range(50):
        store.snapshot()
        store.add("s", [Executions(kernel(f"s{round} {n}"), [1.0 + round], 1) for n in range(10)])
    store = Store(store.limits, store.totals())
    store.add("s", [Executions(kernel("shown"), [500], 1)])
    assert store.snapshot().kernels[0].count == 1001
