import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.formats.run_support import litert_benchmark
from tests.formats.text_support import Reading, feed
from tests.support import DATA, expected

TWICE = DATA / "litert/summary-cnn-twice.log"
ROWS = [("CONV_2D", "[a]:0", 0.5, 50, 1), ("ADD", "[b]:1", 0.25, 50, 2)]
WORDS = st.lists(st.text("Ab1(),/.", min_size=1, max_size=6), min_size=1, max_size=4).map(" ".join)


def counted(text):
    return [(means.kernel.op, means.count, means.seconds) for means in Reading(text).means]


@given(
    st.lists(st.tuples(WORDS, WORDS, st.integers(0, 10**6), st.integers(1, 9)), min_size=1, max_size=8),
    st.integers(1, 10**6),
)
def test_seconds_are_the_mean_times_the_calls_of_a_run_times_the_runs(rows, runs):
    text = litert_benchmark([(type, name, ticks / 1000, 1, calls) for type, name, ticks, calls in rows], runs)
    found = [(one.kernel.op, one.kernel.layer, one.count, one.seconds) for one in Reading(text).means]
    assert found == [
        (type, name, calls * runs, pytest.approx(ticks * calls * runs / 1e6))
        for type, name, ticks, calls in rows
    ]


def test_runs_come_from_the_benchmark_and_are_not_invented_for_a_summary():
    reading = Reading(litert_benchmark(ROWS))
    assert (reading.figures("runs"), reading.figures("run_seconds")) == ([20], [0.02])
    assert Reading(TWICE.read_bytes()).figures("runs") == []


def test_a_node_that_ran_in_some_runs_is_counted_from_its_share():
    text = litert_benchmark([("CONV_2D", "a", 0.9, 90, 1), ("IF", "b", 0.4, 10, 0)])
    assert counted(text)[1] == ("IF", 5, 0.002)


def test_a_subgraph_is_not_counted_beside_the_node_that_calls_it():
    main, inner = litert_benchmark(ROWS), litert_benchmark([("MUL", "[c]:0", 0.1, 100, 1)])
    text = b"Primary graph (name: m) profile:\n%bSubgraph (index: 1, name: s) profile:\n%b" % (main, inner)
    assert counted(text + main) == counted(main) * 2


def test_tabs_that_a_terminal_turned_into_spaces_change_nothing():
    assert counted(litert_benchmark(ROWS).expandtabs()) == counted(litert_benchmark(ROWS))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b"0.250", b"0,250", "bad_time"),
        (b"    0.250\t", b"", "bad_time"),
        (litert_benchmark(ROWS).splitlines(keepends=True)[2], b"", "tangled_report"),
        (b"2 nodes observed", b"", "cut_off"),
    ],
)
def test_a_table_with_an_unfit_or_missing_row_counts_nothing(old, new, reason):
    reading = Reading(litert_benchmark(ROWS).replace(old, new))
    assert (reading.means, reading.rejected) == ([], {reason: 1})


def test_cumulative_summaries_count_once_across_restarts(harness):
    assert feed(harness, TWICE, cut_count=8).count == sum(
        op["count"] for op in expected(TWICE)["ops"].values()
    )


def test_the_summary_of_a_new_process_counts_in_full():
    text = TWICE.read_bytes()
    other = text.replace(b"0.246", b"0.247")
    assert sum(count for _, count, _ in counted(text + other)) == 280
