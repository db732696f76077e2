import csv
import gzip
import io
import os
import pty
import subprocess

import pytest

from tests.support import DATA, OPWATCH, ROOT, line, report, run

RESNET = DATA / "onednn/v3.12-torch-resnet18.log"


def test_rows_are_ranked_with_shares_rates_and_quantiles(tmp_path):
    (path := tmp_path / "v.log").write_bytes(
        b"".join(map(line, range(1, 101))) + line(950, op="eltwise", shape="8")
    )
    first, second = report(path, "--peak-gflops", 100, "--peak-gbps", 100)["ops"]
    assert (first["op"], first["count"], first["mean_seconds"]) == ("matmul", 100, pytest.approx(0.0505))
    assert (first["share"], second["cumulative_share"]) == (pytest.approx(5050 / 6000), pytest.approx(1))
    assert [first[f"p{n}_seconds"] for n in (50, 90, 99)] == pytest.approx([0.05, 0.09, 0.099], rel=0.05)
    assert (first["flops_per_second"], first["memory_bytes"]) == (pytest.approx(8192 / 0.0505), 3584)
    assert (first["flops_per_byte"], first["bound_by"], second["bound_by"]) == (
        8192 / 3584,
        "compute",
        "memory",
    )


def test_groupings_add_up_alike():
    rows = [report(RESNET, "--by", by)["ops"] for by in ("op", "impl", "kernel")]
    assert len(rows[0]) < len(rows[1]) < len(rows[2])
    assert {sum(row["count"] for row in group) for group in rows} == {395}


@pytest.mark.parametrize("path", [RESNET, DATA / "pytorch/quote-in-name.json"], ids=lambda path: path.name)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_pipe_and_gzip_give_what_the_file_gives(path, pack):
    command = [*OPWATCH, "report", "-", "--format", "csv"]
    piped = subprocess.run(command, input=pack(path.read_bytes()), capture_output=True, check=True)
    assert piped.stdout == run("report", path, "--format", "csv").stdout_bytes


def test_half_a_number_never_counts(tmp_path):
    (path := tmp_path / "v.log").write_bytes(line() + b"x" * 1_000_000 + b"\n" + line(1234.5)[:-5])
    assert report(path)["ops"][0]["count"] == 1
    assert ["no newline" in text for text in run("report", path).stderr.splitlines()] == [True, False]


@pytest.mark.parametrize("older", ["v.log.1", "v.log-20270102"])
def test_the_parts_of_a_rotated_log_are_read_as_one(tmp_path, harness, older):
    whole = DATA / "pplnn/cumulative_same_process.log"
    lines = whole.read_bytes().splitlines(True)
    cut = 2 * len(lines) // 3
    (harness.folder / older).write_bytes(b"".join(lines[:cut]))
    harness.log.write_bytes(b"".join(lines[cut:]))
    assert report(harness.folder)["ops"] == report(whole)["ops"]
    assert harness.scrape().count == sum(row["count"] for row in report(whole)["ops"])


def test_one_cut_off_profile_costs_only_itself(tmp_path):
    whole = DATA / "pytorch/quote-in-name.json"
    (tmp_path / "a.json").write_bytes(whole.read_bytes()[:-500])
    (tmp_path / "b.json").write_bytes(whole.read_bytes())
    assert report(tmp_path)["ops"] == report(whole)["ops"]
    assert "left out" in run("report", tmp_path).stderr and run("report", tmp_path / "a.json").exit_code == 2


@pytest.mark.parametrize(
    "content",
    [b"", b"hello\n", bytes(range(256)) * 20, gzip.compress(b"hello\n", mtime=0), b"\x1f\x8bxx" * 9],
)
def test_nothing_recognisable_is_exit_2(tmp_path, content):
    (tmp_path / "f").write_bytes(content)
    result = run("report", tmp_path / "f")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "nothing recognisable" in result.stderr or "damaged gzip" in result.stderr


def test_names_stay_text():
    log = line(op="=cmd|x") + line(op="<script>\x07")
    cells = {
        row["op"]
        for row in csv.DictReader(io.StringIO(run("report", "-", "--format", "csv", input=log).stdout))
    }
    assert cells == {"'=cmd|x", "<script>\ufffd"}
    assert "<script>\ufffd" not in run("report", "-", "--format", "html", input=log).stdout


def test_layers_and_repeated_blocks(tmp_path):
    path = ROOT / "sidecar/commands/demo/distilbert.timings.gz"
    layers, blocks = (report(path, "--by", by) for by in ("layer", "block"))
    assert {row["layer"] for row in blocks["ops"][:2]} == {f"transformer.layer.*.ffn.lin{n}" for n in (1, 2)}
    assert len(layers["ops"]) > 4 * len(blocks["ops"]) and 0.8 < layers["seen"] < 1
    assert sum(row["self_seconds"] for row in layers["ops"]) == pytest.approx(
        sum(row["self_seconds"] for row in blocks["ops"])
    )
    assert [row["op"] for row in layers["calls"]] == ["DistilBertModel"]
    onnx = report(DATA / "onnxruntime/cnn.json", "--by", "layer")
    assert (
        all(row["layer"] for row in onnx["ops"])
        and 0.5 < onnx["seen"] <= 1
        and report(RESNET)["seen"] is None
    )
    assert "names no layers" in run("report", RESNET, "--by", "layer").stderr


def test_progress_shows_on_a_terminal_only(tmp_path):
    (path := tmp_path / "v.log").write_bytes(line() * 200_000)
    assert run("report", path).stderr == ""
    screen, terminal = pty.openpty()
    with subprocess.Popen([*OPWATCH, "report", path], stderr=terminal, stdout=subprocess.DEVNULL):
        shown = b""
        while b"100%" not in shown:
            shown += os.read(screen, 65536)
    assert b"50%" in shown
