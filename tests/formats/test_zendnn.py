import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.model.records import Compiles
from sidecar.relay import splitting
from tests.formats.run_support import zendnn_line
from tests.formats.text_support import Reading
from tests.support import line

LINE = zendnn_line()


@given(
    st.lists(st.floats(1e-6, 1e5), min_size=1, max_size=20),
    st.sampled_from(["execute,", "execute,,1700000000123.456789"]),
    st.sampled_from(["", "plugin_op:,", "plugin_op:model/dense/MatMul,"]),
    st.sampled_from(".,"),
)
def test_any_times_are_read_with_or_without_a_timestamp_and_a_plugin(times, operation, plugin, point):
    texts = [f"{time:g}" for time in times]
    reading = Reading(b"".join(zendnn_line(text.replace(".", point), operation, plugin) for text in texts))
    assert [time for one in reading.executions for time in one.times] == list(map(float, texts))
    assert reading.rest == []


def test_a_kernel_is_named_and_sized_as_in_onednn():
    ours, theirs = (
        Reading(text).executions[0].kernel for text in (LINE, line(shape="12x448:448x224:12x224"))
    )
    assert (ours.runtime, ours.impl) == ("zendnn", "zendnn")
    assert (ours.shape, ours.flops, ours.tensor_bytes) == (
        theirs.shape,
        2 * 12 * 448 * 224,
        theirs.tensor_bytes,
    )


def test_creations_and_embedding_bags():
    bag = b"[PROF:V][1.0] zendnn_primitive_execute,cpu,embedding_bag,fbgemm,BS:64,ED:128,alg:sum,0.25,ms\n"
    reading = Reading(zendnn_line(2, "create,cache_miss,") + bag)
    assert [(one.cache, one.seconds) for one in reading.entries if isinstance(one, Compiles)] == [
        ("miss", 0.002)
    ]
    assert [(one.kernel.op, one.times) for one in reading.executions] == [("embedding_bag", [0.25])]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (zendnn_line("nan"), "bad_time"),
        (zendnn_line(-1), "bad_time"),
        (zendnn_line("0.5,7"), "torn_line"),
        (LINE.replace(b",ms", b""), "torn_line"),
        (LINE.replace(b"undef,", b""), "torn_line"),
    ],
)
def test_a_line_that_does_not_fit_is_rejected(bad, reason):
    reading = Reading(LINE + bad)
    assert ([one.times for one in reading.executions], reading.rejected) == ([[0.5]], {reason: 1})


def test_the_applications_text_before_a_line_stays_its_own():
    assert Reading(b"loading..." + LINE).rest == [b"loading..."]


def test_the_relay_takes_timing_lines_and_leaves_other_messages():
    message = b"[PROF:I][0.1] zendnn_primitive_cache is off\n"
    data = b"hello\n" + LINE + message + b"loading..." + LINE
    pieces = list(splitting.split(data, len(data)))
    output, timings = (
        b"".join(data[start:end] for to, start, end in pieces if place in to)
        for place in (splitting.To.OUTPUT, splitting.To.TIMINGS)
    )
    assert (output, timings) == (b"hello\n" + message + b"loading...", LINE * 2)
    assert {splitting.undecided_from(b"hello\n" + LINE[:size]) for size in range(1, len(LINE))} == {6}
