"""Whole files: counted once, when complete, by a child process within limits."""

import gzip
import os

import pytest

from tests.support import DATA, append, line, recordings, report

PROFILES = [
    DATA / "pytorch/quote-in-name.json",
    min(recordings("onnxruntime", "*quote*.json"), key=lambda path: path.name),
    min(recordings("xplane", "tf-warm*.pb", "tf-bfc*.pb", "tf-while*.pb"), key=lambda path: path.name),
]
FIRST, SECOND = (path.read_bytes() for path in PROFILES[:2])


def executions(path):
    return sum(row["count"] for row in report(path)["ops"])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("path", PROFILES, ids=lambda path: path.parent.name)
def test_19_empty_then_half_written_then_whole_then_restarted(harness, path, pack):
    content, target = pack(path.read_bytes()), harness.folder / "profile"
    for start, end in [(0, 0), (0, 3), (3, len(content) // 2)]:
        append(target, content[start:end])
        assert harness.scrape(seconds=86_400).count == 0
    append(target, content[len(content) // 2 :])
    assert harness.scrape().count == executions(path) > 0
    os.utime(target, (1, 1))
    scrape = harness.start().scrape()
    assert (scrape.count, scrape.sum("opwatch_profiles_read_total")) == (executions(path), 1)
    assert scrape.sum("inference_report_op_executions") == scrape.count
    assert scrape.sum("inference_report_op_self_time_ratio") == pytest.approx(1)
    assert scrape.sum("opwatch_lag_bytes") == 0


def test_copies_and_temporary_files_do_not_count_but_new_content_does(harness):
    (harness.folder / "a.json").write_bytes(FIRST)
    (harness.folder / "b.json.gz").write_bytes(gzip.compress(FIRST))
    (harness.folder / "a.json.tmp").write_bytes(SECOND)
    assert harness.scrape().count == executions(PROFILES[0])
    (harness.folder / "a.json").write_bytes(SECOND)
    (harness.folder / "c.json").write_bytes(FIRST)
    scrape = harness.start().scrape()
    assert scrape.count == executions(PROFILES[0]) + executions(PROFILES[1])
    assert scrape.sum("opwatch_profiles_duplicate_total") == 2


def test_a_profile_read_but_not_saved_counts_once_and_is_kept_until_then(harness):
    harness.start(reclaim=True)
    (harness.folder / "good.json").write_bytes(FIRST)
    (harness.folder / "bad.json").write_bytes(SECOND[:2000])
    harness.engine.checkpoint = lambda: None
    harness.read()
    assert len(os.listdir(harness.folder)) == 2
    scrape = harness.start().scrape()
    assert (scrape.count, os.listdir(harness.folder)) == (executions(PROFILES[0]), ["bad.json"])


@pytest.mark.parametrize(
    ("content", "settings", "reason", "cause"),
    [
        (SECOND[:2000], {}, "cut_off", ""),
        (gzip.compress(FIRST)[:-8] + bytes(8), {}, "bad_profile", "gzip"),
        (gzip.compress(FIRST[:2000] + b" " * 60_000_000), {}, "too_large", "times its size"),
        (gzip.compress(bytes(60_000_000)), {}, "bad_profile", "its content is not"),
        (FIRST, {"profile_max_bytes": 1000}, "too_large", "profile_max_bytes"),
        (FIRST, {"profile_timeout_seconds": 0.001}, "too_large", "profile_timeout_seconds"),
    ],
    ids=range(6),
)
def test_a_bad_profile_is_refused_once_by_name_and_cause(harness, logs, content, settings, reason, cause):
    (harness.folder / "bad.json.gz").write_bytes(content)
    append(harness.log, line())
    harness.start(**settings).scrape(seconds=60)
    scrape = harness.start().scrape(seconds=60)
    assert (scrape.count, scrape.rejected) == (1, {reason: 1})
    (entry,) = [entry for entry in logs if "refused" in entry["event"]]
    assert entry["file"].endswith("bad.json.gz") and entry["cause"] and cause in entry["cause"]


def test_20_a_report_of_running_totals_adds_only_its_growth(harness):
    (path,) = recordings("pplnn", "cumulative_same_process.log")
    for _ in range(2):  # totals that fall are a new run
        append(harness.log, path.read_bytes())
    assert harness.scrape().count == 2 * executions(path)
    assert set(harness.scrape().by("kernel", "inference_kernel_executions_total").values()) == {2 * 152}


@pytest.mark.parametrize("change", ["rename", "truncate", "rewrite", "replace"])
def test_20_running_totals_outlive_their_file(harness, change):
    (path,) = recordings("pplnn", "cumulative_same_process.log")
    content = path.read_bytes()
    cut = content.index(b"\n", content.index(b"SCHED_LOST")) + 1
    append(harness.log, content[:cut])
    harness.scrape()
    if change in ("rename", "replace"):
        harness.log.rename(harness.folder.parent / "old")
    harness.log.write_bytes(b"")
    harness.scrape()
    append(harness.log, content if change in ("rewrite", "replace") else content[cut:])
    assert harness.scrape().count == executions(path)


def test_a_reader_that_is_told_to_stop_does_not_condemn_the_file(harness):
    (harness.folder / "a.json").write_bytes(FIRST)
    harness.engine.catch_up(0, scan=True)
    harness.now += 1
    harness.engine.step()
    harness.engine.ingest.pickup._job.process.terminate()
    scrape = harness.scrape()
    assert (scrape.count, scrape.rejected) == (executions(PROFILES[0]), {})


def test_a_profile_that_is_overwritten_while_it_waits_is_a_counted_loss(harness):
    for content in (FIRST[:3000], FIRST, SECOND):
        (harness.folder / "a.json").write_bytes(content)
        harness.engine.catch_up(1, scan=True)
    scrape = harness.scrape()
    assert (scrape.sum("opwatch_profiles_read_total"), scrape.sum("opwatch_profiles_lost_total")) == (1, 1)


def test_profiles_that_are_deleted_while_they_wait_still_count(harness):
    for number in range(4):
        (harness.folder / f"{number}.json").write_bytes(FIRST + b" " * number)
    harness.engine.catch_up(1, scan=True)
    for path in harness.folder.iterdir():
        path.unlink()
    for _ in range(2):
        harness.engine.catch_up(1, scan=True)
        harness.now += 10
    assert harness.scrape().count == 4 * executions(PROFILES[0])
