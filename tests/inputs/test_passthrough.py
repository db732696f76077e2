"""The application's own output in a plain file: passed on whole, and never freed before that."""

import os
import subprocess

import pytest

from tests.relay.test_splitting import OWN_OUTPUT
from tests.support import append, line


@pytest.fixture
def passing(harness, capfdbinary, logs):
    harness.output = lambda: (harness.scrape(seconds=1), capfdbinary.readouterr().out)[1]
    return harness.start(passthrough=True, reclaim=True)


def allocated(path):
    return path.stat().st_blocks * 512


def test_byte_for_byte(passing):
    own = [*OWN_OUTPUT, b"x" * 300_000 + b"\n", b"\rprogress" * 50_000 + b"\n", b"last words"]
    append(passing.log, b"".join(line() * 1000 + part for part in own))
    assert passing.output() == b"".join(own)
    assert passing.scrape().count == 1000 * len(own)
    assert allocated(passing.log) < 300_000
    assert passing.start().output() == b""


def test_a_nul_in_a_log_with_no_timings_stops_nothing(passing):
    append(passing.log, text := b"\0 early\n" + b"chatter\n" * 100_000)
    assert passing.output() == text
    assert allocated(passing.log) <= 16_384


def test_strangers_are_never_punched_and_binary_ones_not_printed(passing):
    files = {
        "results.json": b"[" + b"1," * 600_000 + b"1]",
        "table.csv": b"a,b\n" * 300_000,
        "weights": b"\1\0\n" * 400_000,
    }
    for name, content in files.items():
        (passing.folder / name).write_bytes(content)
    assert sorted(passing.output()) == sorted(files["results.json"] + files["table.csv"])
    passing.scrape(seconds=60)
    assert {name: (passing.folder / name).read_bytes() for name in files} == files


@pytest.mark.parametrize("earlier", [{"start_at_end": True}, {}])
def test_what_an_earlier_run_skipped_or_did_not_pass_on_is_untouched(passing, earlier):
    append(passing.log, history := (b"chatter\n" + line()) * 10_000)
    passing.start(passthrough=False, reclaim=False, state_dir=f"{passing.folder}.state", **earlier).scrape()
    passing.start(passthrough=True, reclaim=True, start_at_end=False)
    append(passing.log, (line() * 10 + b"new\n") * 1000)
    assert passing.output() == b"new\n" * 1000
    assert passing.log.read_bytes()[: len(history)] == history
    assert allocated(passing.log) < len(history) + 300_000


def test_rotated_parts_pass_in_order_and_a_copy_repeats_nothing(passing):
    append(passing.log, b"one\n" * 200_000)
    passing.log.rename(f"{passing.log}.1")
    append(passing.log, b"two\n" * 10)
    assert passing.output() == b"one\n" * 200_000 + b"two\n" * 10
    append(passing.log, b"three\n")
    (passing.folder / "v.log.old").write_bytes(passing.log.read_bytes())
    passing.log.write_bytes(b"four\n")
    assert sorted(passing.output().split()) == [b"four", b"three"]


def test_what_stdout_has_not_taken_stays_on_disk_through_sigterm(tmp_path, serve):
    numbered = [b"%d %b\n" % (number, b"x" * 1000) for number in range(20_000)]
    append(log := tmp_path / "v.log", b"".join(text + line() for text in numbered))
    settings = {"stdout": subprocess.PIPE, "env": {"OPWATCH_DRAIN_SECONDS": "0.2"}}
    first = serve(log, "--passthrough", "--reclaim", "--last-scrape-seconds", 0, **settings)
    received = first.process.stdout.read(3_000_000)
    scrape = first.scrape_until(lambda scrape: scrape.count == 20_000)
    assert (
        scrape.sum("opwatch_passthrough_lag_bytes") > 15e6
        and scrape.sum("opwatch_bytes_reclaimed_total") > 2e6
    )
    first.process.terminate()
    assert first.process.wait(30) == 0
    received += first.process.stdout.read()
    second = serve(log, "--passthrough", "--reclaim", **settings)
    wanted = b"".join(numbered)
    assert received + second.process.stdout.read(len(wanted) - len(received)) == wanted
    second.scrape_until(lambda _: allocated(log) < 300_000)


def test_a_blocked_pipe_for_both_outputs_stalls_nothing_and_a_deleted_log_still_passes(tmp_path, serve):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    append(log := tmp_path / "v.log", (chatter := b"chatter\n" * 100_000) + line())
    daemon = serve(log, "--passthrough", stdout=writer)
    daemon.scrape_until(lambda scrape: scrape.count == 1)
    log.unlink()
    daemon.scrape()
    with open(reader, "rb") as output:
        assert output.read(len(chatter)) == chatter
    os.close(writer)


def test_output_that_is_truncated_away_before_its_turn_is_counted(tmp_path, serve):
    append(log := tmp_path / "v.log", b"chatter\n" * 500_000 + line())
    daemon = serve(log, "--passthrough", stdout=subprocess.PIPE)
    daemon.scrape_until(lambda scrape: scrape.count == 1)
    log.write_bytes(b"")
    scrape = daemon.scrape_until(lambda scrape: scrape.sum("opwatch_passthrough_dropped_bytes_total"))
    assert scrape.sum("opwatch_passthrough_dropped_bytes_total") == pytest.approx(4e6, rel=0.1)
