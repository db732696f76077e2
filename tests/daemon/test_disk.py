"""Reclaiming at the limits of real file systems."""

import errno
import os
import subprocess

import pytest

from sidecar.inputs import reclaim
from tests.support import DATA, append, line, run

PROFILE = (DATA / "pytorch/quote-in-name.json").read_bytes()
EXT4_LIMIT = (16 << 40) - 4096


def allocated(path):
    return path.stat().st_blocks * 512


def test_without_passthrough_the_applications_lines_are_spared(harness):
    own = [
        b"request %d ... " % n if n % 2 else b"onednn_verbose,v1,primitive,error,%d\n" % n for n in range(40)
    ]
    append(harness.log, b"".join(line() * 2000 + text for text in own) + line() * 100)
    scrape = harness.start(reclaim=True).scrape()
    left = harness.log.read_bytes()
    assert all(text in left for text in own) and allocated(harness.log) < len(left) / 10
    assert (scrape.count, harness.start().scrape().count, scrape.sum("opwatch_truncations_total")) == (
        80_100,
        80_100,
        0,
    )


def test_report_skips_holes_and_says_that_most_is_gone(harness):
    harness.log.touch()
    os.truncate(harness.log, 1 << 40)
    append(harness.log, line() * 20)
    result = run("report", harness.log, "--format", "csv")
    assert (",20," in result.stdout, f"{1 << 40:,} bytes are gone" in result.stderr) == (True, True)


@pytest.mark.parametrize("killed", [False, True])
def test_the_writer_never_meets_the_size_limit(harness, monkeypatch, killed):
    append(harness.log, b"first words\n")
    os.truncate(harness.log, EXT4_LIMIT - (3 << 20))
    harness.start(reclaim=True)
    real = reclaim._fallocate

    def die_after_collapsing(descriptor, mode, start, end):
        try:
            real(descriptor, mode, start, end)
        except OSError:
            pytest.skip("this file system cannot collapse a range")
        if killed and mode == reclaim._COLLAPSE_RANGE:
            raise SystemExit

    monkeypatch.setattr(reclaim, "_fallocate", die_after_collapsing)
    with open(harness.log, "ab", buffering=0) as writer:
        for _ in range(10):
            writer.write(line() * 5000)
            try:
                harness.scrape()
            except SystemExit:
                harness.start()
    scrape = harness.scrape()
    assert (scrape.count, scrape.rejected, scrape.sum("opwatch_truncations_total")) == (50_000, {}, 0)
    assert harness.log.stat().st_size < 20e6


def test_without_holes_a_spent_log_is_emptied(harness, monkeypatch, logs):
    def refuse(*_):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    monkeypatch.setattr(reclaim, "_fallocate", refuse)
    monkeypatch.setattr("sidecar.daemon.disk.EMPTY_FROM_BYTES", 1 << 20)
    harness.start(reclaim=True)
    for silent_seconds, limit in [(1, 1 << 20), (0, 3 << 20)]:
        sizes = []
        for _ in range(10):
            append(harness.log, line() * 3000)
            harness.scrape(seconds=0)
            scrape = harness.scrape(seconds=silent_seconds)
            sizes.append(harness.log.stat().st_size)
        assert limit / 2 < max(sizes) < limit and 0 in sizes
    assert (harness.start().scrape().count, scrape.sum("opwatch_reclaim_errors_total")) == (60_000, 0)
    for _ in range(3):  # what was neither counted nor passed on keeps the file from being emptied
        append(harness.log, b"mine\n" + line() * 30_000)
        scrape = harness.scrape(seconds=100)
    assert (harness.log.read_bytes().count(b"mine"), scrape.sum("opwatch_reclaim_errors_total") >= 3) == (
        3,
        True,
    )
    assert [entry["cause"] for entry in logs if "reclaim" in entry["event"]] == ["Operation not supported"]


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder], capture_output=True
    ).returncode:
        pytest.skip("mounting needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_disk_that_log_and_state_fill_together_recovers(harness, small_disk):
    log = small_disk / "v.log"
    append(log, line() * 1000)
    harness.start(paths=[str(log)], state_dir=str(small_disk / "state"), reclaim=True).scrape()
    with open(log, "ab", buffering=0) as writer:
        written = writer.write(data := line() * 40_000)
        assert written < len(data)
        harness.start().scrape()
        writer.write(data[written:])
    assert harness.scrape().count == harness.start().scrape().count == 41_000
    assert allocated(log) < 300_000


def test_cut_off_profiles_are_shown_and_bounded_and_strangers_stay(harness):
    harness.start(reclaim=True)
    (harness.folder / "mine.json.gz").write_bytes(b"not a profile")
    os.utime(harness.folder / "mine.json.gz", (1, 1))
    for number in range(11):
        (path := harness.folder / f"{number:02}.json").write_bytes(PROFILE[:3000])
        os.utime(path, (10 + number, 10 + number))
    harness.read()
    assert harness.scrape().sum("opwatch_refused_profile_bytes") == 11 * 3000 + 13
    harness.scrape(seconds=60)
    assert sorted(os.listdir(harness.folder)) == [
        *(f"{number:02}.json" for number in range(3, 11)),
        "mine.json.gz",
    ]


def test_a_path_added_under_the_default_state_folder_keeps_the_totals(harness, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg"))
    append(harness.log, line() * 50_000)
    counts = []
    for paths in ([harness.log], [harness.log, tmp_path / "more"], [harness.log]):
        append(harness.log, line() * 5000)
        counts.append(harness.start(paths=list(map(str, paths)), state_dir="", reclaim=True).scrape().count)
    assert counts == [55_000, 60_000, 65_000]


def test_many_finished_reports_are_not_all_held_and_still_add_only_their_growth(harness, monkeypatch):
    monkeypatch.setattr("sidecar.pipeline.reading.MAX_HELD_BYTES", 10_000)
    monkeypatch.setattr("sidecar.pipeline.reading.MAX_READERS", 2)
    content = (DATA / "pplnn/cumulative_same_process.log").read_bytes()
    cut = content.index(b"\n", content.index(b"SCHED_LOST")) + 1
    for part in (content[:cut], content[cut:]):
        for number in range(100):
            append(harness.folder / f"{number}.log", part)
        scrape = harness.start().scrape()
        assert harness.engine.state_file.path.stat().st_size < 120_000
    assert set(scrape.by("kernel", "inference_kernel_executions_total").values()) == {100 * 152}
