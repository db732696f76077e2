import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.relay import splitting
from sidecar.relay.splitting import To
from tests.support import line, recordings, report

MKL = b"MKL_VERBOSE SGEMM(T,N,768,16,256,0x7ffd,0x55d0,256) 1.76ms CNR:OFF Dyn:1 FastMM:1 TID:0  NThr:1\n"
OWN_OUTPUT = [
    b"plain\n",
    b"\n",
    b"nul \0 and \xff\r\n",
    b"50%\r",
    b"request 1 ... ",
    b"2027-01-02T10:00:00.123Z \x1b[31mERROR\x1b[0m\n",
    b"lines start with onednn_verbose, or MKL_VERBOSE \n",
    b"onednn_verbose,v1,primitive,error,ocl,errcode -5,src/gpu/x.cpp:74\n",
    b"onednn_verbose,v1,primitive,create:dispatch,convolution,unsupported datatype,src/x.cpp:12\n",
    b"onednn_verbose,v1,common,warning,deprecated,12\n",
    b"MKL_VERBOSE is set\n",
    b'{"log":"x","stream":"audit"}\n',
]


def divide(chunks):
    held, streams = b"", {To.OUTPUT: b"", To.TIMINGS: b""}
    for chunk in [*chunks, None]:
        data = held + (chunk or b"")
        end = len(data) if chunk is None else splitting.undecided_from(data)
        for to, start, stop in splitting.split(data, end):
            for stream in to:
                streams[stream] += data[start:stop]
        held = data[end:]
    return streams[To.OUTPUT], streams[To.TIMINGS]


@given(
    st.lists(st.sampled_from([*OWN_OUTPUT, line(), line(3, operation="create:cache_miss"), MKL])), st.data()
)
def test_any_mix_cut_anywhere_comes_apart_exactly(parts, data):
    text = b"".join(parts)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=8)))
    chunks = [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]
    own = b"".join(part for part in parts if part in OWN_OUTPUT)
    assert divide(chunks) == (own, b"".join(part for part in parts if part not in OWN_OUTPUT))


@pytest.mark.parametrize("prefix", [b"[rank0]: ", b"INFO saw: ", b"(worker pid=7) "])
def test_a_timing_behind_a_loggers_prefix_is_counted_and_stays_in_the_log(prefix):
    assert divide([prefix + line()]) == (prefix + line(), line())


def test_half_a_timing_line_at_the_end_is_output():
    assert divide([line() + line(1234.5)[:-4]]) == (line(1234.5)[:-4], line())


@pytest.mark.parametrize(
    "path", recordings("onednn", "*.log") + recordings("mkl", "*.log"), ids=lambda path: path.name
)
def test_every_execution_of_a_recording_is_taken(path, tmp_path):
    def counts(file):
        return {(row["runtime"], row["op"]): row["count"] for row in report(file)["ops"]}

    text = path.read_bytes()
    if b"\x1b" in text or b'{"' in text or b"stdout P" in text or "odd-lines" in path.name:
        pytest.skip("not as a process prints it")
    (tmp_path / "taken").write_bytes(divide([text])[1] + line(op="marker"))
    (tmp_path / "all").write_bytes(line(op="marker") + text)
    assert counts(tmp_path / "taken") == counts(tmp_path / "all")
