"""Faults that users of log tailers meet, on real files."""

import errno
import gzip
import os
import resource
import shutil
import time
from pathlib import Path

import pytest

from sidecar.inputs import files, tail
from tests.support import DATA, append, line, run

BANNER = b"".join((DATA / "onednn/v3.12-torch-resnet18.log").read_bytes().splitlines(True)[:7])


def lines(count, first=1):
    """Each has its own time, so a sum tells which were counted."""
    return b"".join(line(number) for number in range(first, first + count))


def assert_counted(scrape, count):
    assert (scrape.count, scrape.seconds) == (count, pytest.approx(count * (count + 1) / 2000))


def open_files():
    return [os.readlink(link) for link in Path("/proc/self/fd").iterdir() if link.exists()]


@pytest.fixture(params=["file", "glob"])
def tailer(request, harness):
    """Started on the log's own name, or on a glob that also matches its rotated names."""
    return harness.start(paths=[str(harness.log) + ("*" if request.param == "glob" else "")])


@pytest.mark.parametrize("new_name", ["v.log.1", "elsewhere"])
def test_01_rename_while_the_writer_holds_on(tailer, new_name):
    with open(tailer.log, "ab", buffering=0) as old:
        old.write(lines(10))
        tailer.read()
        tailer.log.rename(tailer.folder / new_name)
        append(tailer.log, lines(10, first=11))
        tailer.read(seconds=3)
        old.write(lines(100, first=21))
    assert_counted(tailer.scrape(seconds=3), 120)
    assert_counted(tailer.scrape(seconds=100), 120)


def test_02_emptied_in_place(tailer):
    append(tailer.log, lines(10) + line(999)[:-3])
    tailer.read()
    tailer.log.write_bytes(b"")
    tailer.read()
    append(tailer.log, lines(5, first=11))
    scrape = tailer.scrape()
    assert_counted(scrape, 15)
    assert scrape.sum("opwatch_truncations_total") == 1


@pytest.mark.parametrize("look_between", [False, True])
@pytest.mark.parametrize("restart", [False, True])
def test_02_copytruncate_counts_the_copy_only_past_our_offset(tailer, look_between, restart):
    append(tailer.log, lines(30))
    tailer.scrape()
    append(tailer.log, lines(10, first=31))
    time.sleep(0.01)  # file times move in steps of a few ms
    shutil.copy(tailer.log, tailer.folder / "v.log.1")
    if look_between:
        tailer.scrape()
    tailer.log.write_bytes(lines(5, first=41))
    if restart:
        tailer.start()
    assert_counted(tailer.scrape(), 45)
    assert_counted(tailer.scrape(seconds=100), 45)


@pytest.mark.parametrize("restart", [False, True])
def test_03_rewritten_past_the_old_offset(tailer, restart):
    append(tailer.log, BANNER + lines(100))
    tailer.scrape()
    tailer.log.write_bytes(BANNER + lines(300, first=101))
    if restart:
        tailer.start()
    assert_counted(tailer.scrape(), 400)


@pytest.mark.parametrize("before", [3, 60_000])
def test_04_truncated_under_a_writer_that_does_not_append(tailer, before):
    with open(tailer.log, "wb", buffering=0) as writer:
        writer.write(lines(before))
        tailer.read()
        os.truncate(tailer.log, 0)
        writer.write(lines(1, first=before + 1))
        tailer.scrape()
        writer.write(lines(1, first=before + 2))
    scrape = tailer.start().scrape()
    assert_counted(scrape, before + 2)
    assert scrape.rejected == {}


@pytest.mark.parametrize("name", ["v.log", "w.log"])
def test_05_a_new_file_with_the_old_inode(harness, name):
    append(harness.log, lines(50))
    harness.scrape()
    harness.stop()
    harness.log.unlink()
    append(harness.folder / name, lines(80, first=51))
    assert_counted(harness.start().scrape(), 130)


def test_06_files_that_begin_alike(harness):
    for name in ("a.log", "b.log"):
        (harness.folder / name).touch()
    harness.read()
    for name in ("a.log", "b.log", "c.log"):
        append(harness.folder / name, BANNER + lines(40))
        harness.read()
    (harness.folder / "a.log").write_bytes(BANNER + lines(20) + lines(30))
    assert harness.scrape().count == 170


@pytest.mark.parametrize("new_name", ["v.log.1", "v.log-20270102", "v.old"])
def test_07_rotated_while_stopped(tailer, new_name):
    append(tailer.log, lines(20))
    tailer.scrape()
    tailer.stop()
    append(tailer.log, lines(20, first=21))
    tailer.log.rename(tailer.folder / new_name)
    append(tailer.log, lines(20, first=41))
    assert_counted(tailer.start().scrape(), 60)


def test_07_rotated_twice_while_stopped_but_older_rotations_are_history(harness):
    append(harness.folder / "v.log.9", lines(7))
    os.utime(harness.folder / "v.log.9", (1, 1))
    append(harness.log, lines(20))
    harness.start(paths=[str(harness.log)], state_dir=str(harness.folder.parent / "other")).scrape()
    time.sleep(0.01)
    for number in (1, 2):
        harness.log.rename(f"{harness.log}.{number}")
        append(harness.log, lines(20, first=20 * number + 1))
    assert_counted(harness.start().scrape(), 60)


@pytest.mark.parametrize("backlog", [0, 5000])
def test_08_deleted_while_open(tailer, backlog):
    append(tailer.log, lines(10))
    tailer.read()
    append(tailer.log, lines(backlog, first=11) + b"unfinished")
    tailer.log.unlink()
    tailer.read()
    scrape = tailer.scrape(seconds=files.DELETED_GRACE_SECONDS)
    assert_counted(scrape, 10 + backlog)
    assert scrape.sum("opwatch_bytes_lost_total") == len(b"unfinished")
    assert not [name for name in open_files() if str(tailer.folder) in name]


def test_09_the_folder_comes_and_goes(harness):
    harness.folder.rmdir()
    assert harness.start().scrape().select("opwatch_files")[0].value == 0
    for round, remove in enumerate(
        [shutil.rmtree, lambda path: path.rename(f"{path}.old"), lambda path: None]
    ):
        harness.folder.mkdir()
        append(harness.log, lines(10, first=10 * round + 1))
        assert_counted(harness.scrape(seconds=60), 10 * round + 10)
        remove(harness.folder)


def test_09_a_folder_that_returns_is_not_counted_again(harness):
    append(harness.log, lines(10))
    harness.read()
    away = harness.folder.rename(f"{harness.folder}.away")
    harness.read()
    harness.scrape(seconds=100)
    harness.start().read(seconds=100)
    away.rename(harness.folder)
    append(harness.log, lines(1, first=11))
    assert_counted(harness.scrape(), 11)


def test_10_only_files_of_the_first_start_begin_at_their_end(harness):
    append(harness.log, line(777) * 50 + line(888)[:20])
    harness.start(start_at_end=True, state_dir=str(harness.folder.parent / "fresh"))
    append(harness.log, line(888)[20:] + lines(1))
    append(harness.folder / "new.log", lines(100, first=2))
    harness.scrape()
    append(harness.folder / "newer.log", lines(9, first=102))
    scrape = harness.start().scrape()
    assert_counted(scrape, 110)
    assert scrape.rejected == {}


def test_11_symlinks(harness, logs):
    first, second = harness.folder.parent / "first", harness.folder / "second"
    harness.log.symlink_to(first)
    harness.start(paths=[str(harness.log), str(harness.folder)])
    harness.read()
    harness.read()
    assert sum("points to nothing" in entry["event"] for entry in logs) == 1
    append(first, lines(10))
    harness.read()
    append(second, lines(10, first=11))
    harness.log.unlink()
    harness.log.symlink_to(second)
    assert_counted(harness.scrape(seconds=100), 20)


def test_12_unreadable_for_a_while(harness, serve, unprivileged):
    append(harness.log, lines(10))
    harness.log.chmod(0)
    append(harness.folder / "other.log", lines(5, first=11))
    daemon = serve(harness.folder, **unprivileged)
    assert daemon.scrape_until(lambda scrape: scrape.sum("opwatch_file_errors_total")).count == 5
    harness.log.chmod(0o644)
    assert_counted(daemon.scrape_until(lambda scrape: scrape.count > 5), 15)
    assert daemon.log.count("Permission denied") == 1


def test_13_folders_fifos_archives_and_strangers(harness, logs):
    append(harness.log, lines(10))
    (harness.folder / "v.log.d").mkdir()
    os.mkfifo(harness.folder / "v.log.pipe")
    (harness.folder / "v.log.2.gz").write_bytes(gzip.compress(lines(10)))
    (harness.folder / "v.log.tmp").write_bytes(lines(10))
    for number in range(300):
        (harness.folder / f"other{number}").write_bytes(b"text\n" * 50)
    scrape = harness.start(paths=[f"{harness.log}*"]).scrape()
    assert_counted(scrape, 10)
    assert (scrape.rejected, scrape.sum("opwatch_lag_bytes")) == ({}, 0)
    assert not [entry for entry in logs if entry["log_level"] != "debug"]


def test_14_timers_alone_are_enough(harness):
    for round in range(3):
        append(harness.log, lines(10, first=10 * round + 1))
        harness.now += 10
        while harness.engine.step():
            pass
        harness.log.rename(harness.folder.parent / f"gone{round}")
    assert_counted(harness.scrape(), 30)


@pytest.mark.parametrize("code", [errno.ESTALE, errno.EIO])
@pytest.mark.parametrize("call", ["pread", "stat", "fstat"])
def test_15_one_failed_call(tailer, monkeypatch, call, code):
    append(tailer.log, lines(50))
    tailer.read()
    append(tailer.log, lines(50, first=51))
    real, failures = getattr(os, call), [OSError(code, os.strerror(code))]

    def fail_once(*arguments, **options):
        if failures:
            raise failures.pop()
        return real(*arguments, **options)

    monkeypatch.setattr(os, call, fail_once)
    tailer.engine.ingest.files.poll()
    tailer.read()
    scrape = tailer.scrape(seconds=1)
    assert not failures
    assert_counted(scrape, 100)
    assert scrape.sum("opwatch_truncations_total") == 0


def test_16_a_line_cut_inside_its_number_across_a_restart(tailer):
    append(tailer.log, line(12)[:-1])
    assert tailer.scrape(seconds=60).count == 0
    tailer.start()
    append(tailer.log, b".75\n")
    scrape = tailer.scrape()
    assert (scrape.count, scrape.seconds) == (1, 0.01275)


def test_17_a_huge_line(harness, serve):
    append(harness.log, lines(5) + b"x" * 25_000_000)
    daemon = serve(harness.log)
    daemon.scrape_until(lambda scrape: scrape.sum("opwatch_lag_bytes") == 0)
    daemon.kill()
    append(harness.log, b"x" * 25_000_000 + line(999) + lines(5, first=6))
    daemon = serve(harness.log)
    scrape = daemon.scrape_until(lambda scrape: scrape.sum("opwatch_lag_bytes") == 0)
    assert_counted(scrape, 10)
    assert scrape.rejected == {"line_too_long": 1}
    assert daemon.peak_rss_bytes() < 45e6


def test_18_bad_names_and_times(tailer):
    names = ['q"uote', "back\\slash", "nul\0", "nul\1", "x" * 5000 + "a", "x" * 5000 + "b"]
    append(tailer.log, b"".join(line(1, op=name) for name in names))
    append(tailer.log, line(1, op="bad\udcff") + line("nan") + line("inf") + line(-1))
    append(tailer.log, line(1).replace(b"\n", b"\r\n") + line(5)[:70] + line(1) + line(5)[:70] + b"\n")
    scrape = tailer.scrape()
    assert (scrape.count, scrape.seconds) == (8, pytest.approx(0.008))
    assert scrape.rejected == {"invalid_utf8": 1, "bad_time": 3, "torn_line": 2}
    counts = scrape.by("op", "inference_op_executions_total")
    assert (counts['q"uote'], counts["back\\slash"], counts["nul\ufffd"], len(counts)) == (1, 1, 2, 6)


def test_25_many_short_lived_files_leave_nothing_behind(harness):
    for batch in range(10):
        paths = [harness.folder / f"{batch}-{number}.log" for number in range(1000)]
        for path in paths:
            append(path, line())
        harness.read(seconds=10)
        for path in paths:
            path.unlink()
    harness.read()
    scrape = harness.scrape(seconds=10)
    assert (scrape.count, len(scrape.samples) < 100) == (10_000, True)
    assert harness.engine.state_file.path.stat().st_size < 100_000


def test_26_rare_ops_stay_unless_expiry_is_asked_for(harness):
    append(harness.log, line(op="rare"))
    seen = harness.scrape().sum("inference_op_last_seen_timestamp_seconds", op="rare")
    assert seen == pytest.approx(time.time(), abs=60)
    harness.now += 30 * 86_400
    append(harness.log, line(op="common"))
    assert set(harness.scrape().by("op", "inference_op_executions_total")) == {"rare", "common"}
    assert 'op="rare"' not in harness.start(expire_seconds=3600).scrape().text
    assert harness.scrape().count == 1


def test_27_a_backlog_does_not_hold_up_a_quiet_file(harness):
    append(harness.log, line() * (20 * tail.BLOCK_BYTES // len(line())))
    append(harness.folder / "z.log", line(op="quiet"))
    harness.engine.catch_up(0, scan=True)
    harness.engine.step()
    ingest = harness.engine.ingest
    ingest.settle()
    assert "quiet" in {key[3] for key in harness.engine.store.ops.totals}
    assert sum(file.lag_bytes for file in ingest.files.activity) > 18 * tail.BLOCK_BYTES


def test_29_more_files_than_descriptors(harness, serve):
    for number in range(5000):
        append(harness.folder / f"{number}.log", line())
    daemon = serve(harness.folder, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)))
    daemon.scrape_until(lambda scrape: scrape.count == 5000)
    append(harness.folder / "0.log", line())
    scrape = daemon.scrape_until(lambda scrape: scrape.count == 5001)
    assert scrape.sum("process_open_fds") < 100
    assert scrape.sum("opwatch_file_errors_total") == 0


def test_29_idle_files_are_not_polled(harness, monkeypatch):
    for number in range(500):
        append(harness.folder / f"{number}.log", line())
    harness.read()
    harness.now += 60
    monkeypatch.setattr(harness.engine.ingest.files.handles, "status", pytest.fail)
    harness.engine.ingest.files.poll()
    assert not harness.engine.ingest.busy


def test_30_lines_that_never_parse(harness, logs):
    for _ in range(5):
        append(harness.log, b"newlib_verbose,exec,1.5\n" * 8)
        scrape = harness.scrape()
    assert (scrape.sum("opwatch_lines_read_total"), scrape.sum("opwatch_lines_matched_total")) == (40, 0)
    assert scrape.select("opwatch_last_record_timestamp_seconds")[0].value == 0
    assert sum("ONEDNN_VERBOSE=1" in entry.get("cause", "") for entry in logs) == 1
    append(harness.log, line())
    assert harness.scrape().sum("opwatch_last_record_timestamp_seconds") > 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lines(20).decode().encode("utf-16"), "UTF-16"),
        (lines(20).replace(b"\n", b"\r"), "CR alone"),
        (gzip.compress(lines(20), mtime=0), "gzip"),
    ],
    ids=range(3),
)
def test_a_file_that_is_not_read_is_named_once_with_the_cause(harness, logs, content, cause):
    append(harness.log, content)
    harness.scrape()
    append(harness.log, content)
    assert harness.scrape().count == 0
    (entry,) = [entry for entry in logs if entry["log_level"] == "warning"]
    assert (entry["file"], cause in entry["cause"]) == (str(harness.log), True)
    assert cause == "gzip" or cause in run("report", harness.log).stderr


def test_named_sources_keep_their_labels_and_share_no_file(harness):
    sources = [
        {"name": "a", "paths": [str(harness.log)], "labels": {"model": "resnet"}},
        {"name": "rest", "paths": [str(harness.folder / "**/*.log")]},
    ]
    append(harness.log, lines(2))
    (harness.folder / "deep").mkdir()
    append(harness.folder / "deep" / os.fsdecode(b"[\xff].log"), lines(3))
    harness.start(paths=[], sources=sources, labels={"team": "ml"}).scrape()
    scrape = harness.start().scrape()
    assert scrape.sum("inference_op_executions_total", source="a", model="resnet", team="ml") == 2
    assert scrape.sum("inference_op_executions_total", source="rest", model="", team="ml") == 3


@pytest.mark.parametrize("name", ["v.log.1", "v.log.old", "v.1.log", "v-20270102.log", "old/v.log.1"])
@pytest.mark.parametrize("between", ["nothing", "look", "stop", "remove"])
def test_02_copytruncate_again_and_again_under_any_name(harness, name, between):
    (copy := harness.folder / name).parent.mkdir(exist_ok=True)
    for round in range(4):
        append(harness.log, lines(40, first=50 * round + 1))
        harness.scrape()
        append(harness.log, lines(10, first=50 * round + 41))
        if between in ("stop", "remove"):
            harness.stop()
        if between == "remove":
            copy.unlink(missing_ok=True)
        shutil.copy(harness.log, copy)
        if between == "look":
            harness.scrape()
        harness.log.write_bytes(b"")
        assert_counted((harness if harness.engine else harness.start()).scrape(), 50 * round + 50)


def test_an_old_truncation_does_not_swallow_later_rotations_of_like_lines(tailer):
    append(tailer.log, line() * 100)
    tailer.read()
    tailer.log.write_bytes(b"")
    tailer.read()
    time.sleep(0.02)
    for number in range(3):
        append(tailer.log, line() * 100)
        tailer.log.rename(f"{tailer.log}.{number}")
    append(tailer.log, line() * 100)
    assert tailer.scrape().count == 500


def test_a_line_split_by_the_kubelets_rotation_counts(tailer):
    append(tailer.log, b"2027-01-02T07:10:14.5Z stdout P " + line()[:70] + b"\n")
    tailer.read()
    tailer.log.rename(f"{tailer.log}.20270102-071014")
    append(tailer.log, b"2027-01-02T07:10:14.6Z stdout F " + line()[70:])
    scrape = tailer.scrape()
    assert (scrape.count, scrape.rejected) == (1, {})


def test_the_state_may_lie_beside_the_logs(harness):
    append(harness.log, lines(10))
    scrape = harness.start(state_dir=str(harness.folder)).scrape()
    assert (scrape.count, harness.scrape().sum("opwatch_files")) == (10, 1)


def test_junk_in_place_of_times_is_not_hoarded(harness):
    append(harness.log, line() + line("x" * 100_000) * 400)
    harness.read()
    assert sum(map(len, harness.engine._reading._sinks["default"].buffers.values())) < 15e6
    assert harness.scrape().rejected == {"bad_time": 400}


def test_quick_renames_of_like_lines_are_not_held_back_as_copies(tailer):
    time.sleep(0.02)  # file times move in steps of a few ms
    for number in range(1, 14):
        append(tailer.log, line() * 100)
        if number in (2, 9):
            tailer.read()
        tailer.log.rename(f"{tailer.log}.{number}")
    append(tailer.log, line() * 100)
    assert tailer.scrape().count == 1400
