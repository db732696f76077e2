"""Every sample of TensorRT, OpenVINO, LiteRT, nsys, rocprof and ZenDNN gives its answer in every command."""

import json
import re
from collections import defaultdict

import pytest
from hypothesis import given

from sidecar.formats.base import ProfileError
from sidecar.formats.registry import profile_format
from sidecar.model.records import Executions, Means, clean
from tests.formats.run_support import read_profile, settled_scrape
from tests.formats.text_support import Reading, damaged, with_prefixes
from tests.support import expected, recordings, report, run

FOLDERS = ("tensorrt", "openvino", "litert", "nsys", "rocprof")
SAMPLES = [
    *(path for folder in FOLDERS for path in recordings(folder, "*.log", "*.csv", "*.json", "*.xml")),
    *recordings("reported", "zendnn.*"),
]
TIMED = [path for path in SAMPLES if expected(path)["ops"]]
FILES = [path for path in TIMED if profile_format(path.read_bytes())]
LOGS = [path for path in TIMED if path not in FILES]


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.name}")


def alone(path, folder, content=None):
    (copy := folder / path.name).write_bytes(content or path.read_bytes())
    return copy


def assert_answer(path, counts, seconds):
    answer = expected(path)
    ops = answer["ops"] | answer.get("copies", {})
    assert len(counts) == len(ops)
    for op, totals in ops.items():
        rounding = {"tensorrt": 5.1e-6, "litert": 5.1e-7 * totals["count"]}.get(path.parent.name, 0)
        assert counts[clean(op)] == totals["count"]
        assert seconds[clean(op)] == pytest.approx(totals["seconds"], abs=rounding, rel=1e-5)


@each(TIMED)
def test_report(path, tmp_path):
    rows = report("--top", 0, alone(path, tmp_path))["ops"]
    assert_answer(path, *({row["op"]: row[field] for row in rows} for field in ("count", "seconds")))
    assert all((row["p50_seconds"] is not None) == bool(re.search("trace|zendnn", path.name)) for row in rows)


@each(TIMED)
def test_serve(path, harness):
    alone(path, harness.folder)
    scrape = settled_scrape(harness)
    metrics = ("inference_op_executions_total", "inference_op_self_seconds_total")
    assert_answer(path, *(scrape.by("op", metric) for metric in metrics))
    assert scrape.rejected == ({"cut_off": 1} if path.name.startswith("cut-") else {})


def twice_as_slow(path):
    def double(match):
        decimals = len(match[0].partition(b".")[2])
        return b"%.*f" % (decimals, 2 * float(match[0]))

    def doubled(pattern):
        return re.sub(pattern, lambda match: re.sub(rb"\d+(?:\.\d+)?", double, match[0]), path.read_bytes())

    patterns = {
        "tensorrt": rb'\s\d+\.\d{2,}(?=\s)(?<=\d)|Ms" : [\d.]+',
        "openvino": rb'(?<![\w./])\d+\.\d{3,}|Mcs="\d+|_time": [\d.]+',
        "litert": rb"\s\d+\.\d+(?=[\s,])",
        "nsys": rb"(?m)(?<=^\d\d\.\d),\d+|(?<=^\d\.\d),\d+|(?<=^\d{9}),\d+|(?<=^\d{10}),\d+",
        "rocprof": rb",\d{6,16}",
        "reported": rb"[\d.]+,ms",
    }
    return doubled(patterns[path.parent.name])


@each(TIMED)
def test_compare(path, tmp_path):
    """A few single launches are too few for any verdict, so such samples are repeated."""
    old, new = path.read_bytes(), twice_as_slow(path)
    if re.search("kernel_trace|zendnn", path.name):
        old, new = (text + text.partition(b"\n")[2] * 20 for text in (old, new))
    (tmp_path / "new").mkdir()
    old, new = alone(path, tmp_path, old), alone(path, tmp_path / "new", new)
    assert run("compare", old, old).exit_code == 0
    slower = run("compare", "--format", "json", old, new)
    assert (slower.exit_code, json.loads(slower.stdout)["ratio"]) == (1, pytest.approx(2, rel=0.01))


def sums(entries):
    found = defaultdict(float)
    for entry in entries:
        if isinstance(entry, Means | Executions):
            found[entry.kernel] += entry.seconds if isinstance(entry, Means) else sum(entry.times)
    return dict(found)


@each(LOGS)
def test_restarts_prefixes_colours_and_other_lines_change_nothing_in_a_log(path):
    text = path.read_bytes()
    plain = sums(Reading(text).entries)
    assert sums(Reading(text, restarts=True).entries) == plain
    assert sums(Reading(with_prefixes(text)).entries) == plain
    assert sums(Reading(text.replace(b"\r", b"").replace(b"\n", b"\x1b[0m\r\n\r\n")).entries) == plain
    noisy = Reading(text.replace(b"\n", b"\nGET /health 200\n"))
    assert sums(noisy.entries) == plain
    assert noisy.rest.count(b"GET /health 200\n") == text.count(b"\n")


@each(FILES)
def test_a_mark_crlf_and_blank_lines_change_nothing_in_a_file(path):
    text = path.read_bytes()
    saved = b"\xef\xbb\xbf" + text.replace(b"\r", b"").replace(b"\n", b"\r\n\r\n")
    assert sums(read_profile(saved)) == sums(read_profile(text))


@each(FILES)
def test_a_file_that_is_still_being_written_is_cut_off(path):
    text = path.read_bytes()
    with pytest.raises(ProfileError) as error:
        read_profile(text[: len(text) * 3 // 4], settled=False)
    assert error.value.reason == "cut_off"


@each([path for path in TIMED if path.suffix in (".log", ".csv")])
def test_lines_that_end_in_cr_alone_are_named_as_the_cause(path, tmp_path):
    text = path.read_bytes().replace(b"\r", b"").replace(b"\n", b"\r")
    assert "CR alone" in run("report", alone(path, tmp_path, text)).stderr


@given(damaged(LOGS))
def test_damaged_logs_give_only_sane_numbers(text):
    assert Reading(text).is_sane()


@given(damaged(FILES))
def test_damaged_files_are_refused_or_give_only_sane_numbers(text):
    try:
        entries = read_profile(text) if profile_format(text) else []
    except ProfileError as error:
        assert str(error)
    else:
        assert all(0 <= seconds < 1e18 for seconds in sums(entries).values())
