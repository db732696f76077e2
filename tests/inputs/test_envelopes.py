"""A log as people have it gives the same result as a clean one."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.inputs.envelopes import MAX_LINE_BYTES, Partials, Unwrapper
from tests.support import DATA, append, line, recordings, report

TIME = b"2027-01-02T07:10:14.58682134Z"
NOISE = b"a warning, on stderr"


def pieces(text, rng):
    cuts = sorted(rng.sample(range(len(text) + 1), min(len(text), rng.choice([0, 0, 1, 3]))))
    decoded = text.decode()
    return [decoded[start:end].encode() for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def cri(text, rng):
    *parts, last = pieces(text, rng)
    partial = [b"%b stdout P %b\n%b stderr F %b\n" % (TIME, part, TIME, NOISE) for part in parts]
    return b"".join(partial) + b"2027-01-02T07:15:56.257708737+00:00 stdout F %b\n" % last


def docker(text, rng):
    *parts, last = pieces(text, rng)
    entries = [entry for part in parts for entry in [(part, "stdout"), (NOISE + b"\n", "stderr")]]
    return b"".join(
        json.dumps({"log": log.decode(), "stream": stream, "time": TIME.decode()}).encode() + b"\n"
        for log, stream in [*entries, (last + b"\n", "stdout")]
    )


FORMS = {
    "cri": cri,
    "cri-crlf": lambda text, rng: cri(text + b"\r", random.Random(1) if text else rng),
    "docker": docker,
    "kubectl": lambda text, rng: b"[pod/model-0/server] %b %b\n" % (TIME, text),
    "timestamps": lambda text, rng: b"%b %b\n" % (TIME, text),
    "colour": lambda text, rng: b"\x1b[0;32m%b\x1b[0m\n" % text,
    "crlf": lambda text, rng: text + b"\r\n",
}
TEXTS = [
    DATA / "mkl/transformer-f32-with-onednn.log",
    *recordings("pplnn", "default_color.log"),
    *recordings("nd4j", "graph_new_top50.log", "samediff_basic.trace.json", "workspace_stats.log"),
    *recordings("benchdnn", "v3.13-conv-perf.log", "v3.13-softmax-custom.log"),
]


def totals(rows):
    return {(row["op"], row["count"], round(row["seconds"], 10)) for row in rows}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("path", TEXTS, ids=lambda path: path.name)
def test_every_text_format_in_every_envelope(harness, path, form):
    rng = random.Random(form)
    data = b"a title\n" + b"".join(FORMS[form](text, rng) for text in path.read_bytes().splitlines())
    cuts = sorted(rng.sample(range(len(data)), 8))
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        append(harness.log, data[start:end])
        harness.scrape()
        harness.start()
    clean, scrape = report(path), harness.scrape()
    wrapped = report(harness.log)
    assert (totals(wrapped["ops"]), wrapped["figures"]) == (totals(clean["ops"]), clean["figures"])
    assert sum(op.count for op in harness.engine.store.ops.totals.values()) == sum(
        r["count"] for r in clean["ops"]
    )
    assert scrape.rejected == {}


def test_endless_partial_lines_are_dropped_once(harness):
    append(harness.log, b"%b stdout P %b\n" % (TIME, b"x" * 16_384) * (3 * MAX_LINE_BYTES // 16_384))
    append(harness.log, b"%b stdout F %b" % (TIME, line(9)) + b"%b stdout F %b" % (TIME, line(1)))
    scrape = harness.scrape()
    assert (scrape.count, scrape.seconds, scrape.rejected) == (1, 0.001, {"line_too_long": 1})


@given(
    st.sampled_from([cri, docker]),
    st.lists(st.sampled_from([b"", b"a F b", b"x stdout F y", b'"\\'])),
    st.randoms(),
)
def test_a_block_is_unwrapped_as_its_lines_are_one_by_one(form, texts, rng):
    block = b"".join(form(text, rng) for text in texts)
    one_by_one = Unwrapper(Partials())
    lines = [text for part in block.splitlines(keepends=True) for text in one_by_one.lines(part)]
    assert Unwrapper(Partials()).lines(block) == lines
    assert [text for text in lines if text != NOISE + b"\n"] == [text + b"\n" for text in texts]
