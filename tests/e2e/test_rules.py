"""Each alert firing, and staying quiet, under `promtool test rules` with the chart's default values."""

import re
import subprocess
from itertools import accumulate

import pytest
import yaml

from tests.support import ROOT

pytestmark = pytest.mark.e2e

RULES = ROOT / "helm/plain/rules.yaml"
MINUTES = 150
ALERTS = re.findall(r"alert: (\w+)", RULES.read_text())


def series(name, values, pod="a", revision="r1", **labels):
    """One sample a minute. None is a missed scrape."""
    labels = {
        "job": "opwatch",
        "namespace": "ml",
        "workload": "w",
        "revision": revision,
        "source": "s",
        **labels,
    }
    text = ",".join(f'{key}="{value}"' for key, value in (labels | {"pod": pod, "instance": pod}).items())
    return {
        "series": f"{name}{{{text}}}",
        "values": " ".join("_" if v is None else f"{v:.6f}" for v in values),
    }


def gauge(name, value, **labels):
    return [series(name, map(value, range(MINUTES)), **labels)]


def counter(name, per_minute, alive=range(MINUTES), reset_at=None, **labels):
    totals = list(accumulate(per_minute(minute) * (minute in alive) for minute in range(MINUTES)))
    lost = [totals[reset_at - 1] if reset_at and minute >= reset_at else 0 for minute in range(MINUTES)]
    return [series(name, [totals[m] - lost[m] if m in alive else None for m in range(MINUTES)], **labels)]


def after(minute, before, then):
    return lambda now: before if now < minute else then


def pod(
    speed=lambda _: 1, large=lambda _: 0.1, calls=lambda _: 1000, baseline=1, op="conv", impl="jit", **life
):
    """A pod that runs one op in a shape of 1 ms and one of 10 ms, `large` being the share of the second."""
    labels = {"runtime": "onednn", "device": "cpu", "op": op, **life}
    shapes = {
        "small": (0.001, lambda m: calls(m) * (1 - large(m))),
        "large": (0.01, lambda m: calls(m) * large(m)),
    }
    found = []
    for kernel, (seconds, count) in shapes.items():
        found += counter("inference_kernel_executions_total", count, kernel=kernel, **labels)
        taken = lambda m, seconds=seconds, count=count: seconds * count(m) * speed(m)  # noqa: E731
        found += counter("inference_kernel_seconds_total", taken, kernel=kernel, **labels)

    def usual(minute):
        return sum(seconds * count(minute) for seconds, count in shapes.values())

    found += counter(
        "inference_op_expected_seconds_total", lambda m: usual(m) * baseline, impl=impl, **labels
    )
    for name in ("inference_op_compared_seconds_total", "inference_op_self_seconds_total"):
        found += counter(name, lambda m: usual(m) * speed(m), impl=impl, **labels)
    if op == "conv":
        alive, names = (
            life.get("alive", range(MINUTES)),
            {k: v for k, v in life.items() if k in ("pod", "revision")},
        )
        found += gauge("process_start_time_seconds", lambda m: alive[0] * 60 if m in alive else None, **names)
        found += gauge("opwatch_build_info", lambda m: 1 if m in alive else None, **names)
    return found


def rollout(**new):
    return pod(alive=range(32)) + pod(pod="b", revision="r2", alive=range(30, MINUTES), **new)


def report(ratio, op_ratio, share, at=1800):
    return [
        *gauge("inference_report_timestamp_seconds", after(30, None, at), runtime="pplnn"),
        *gauge("inference_report_slowdown_ratio", after(30, None, ratio), runtime="pplnn"),
        *gauge("inference_report_op_slowdown_ratio", after(30, None, op_ratio), runtime="pplnn", op="Conv"),
        *gauge("inference_report_op_self_time_ratio", after(30, None, share), runtime="pplnn", op="Conv"),
    ]


def compiles(cache, seconds):
    return counter("inference_op_compiles_total", seconds, cache=cache) + counter(
        "inference_op_compile_seconds_total", lambda m: seconds(m) / 100
    )


def lines(last_record, started=0):
    read = counter("opwatch_lines_read_total", lambda _: 100)
    read += gauge("process_start_time_seconds", always(started))
    return read + gauge("opwatch_last_record_timestamp_seconds", last_record)


def always(value):
    return lambda _: value


many_ops = [item for n in range(6) for item in pod(after(30, 1, 1.5), op=f"op{n}")]
SLOWER = {"speed": always(1.9), "baseline": 1.9}  # from its start, so its own baseline is slow too
CASES = {
    "slower kernels": (pod(after(30, 1, 1.9)), "OpwatchSlowdown"),
    "slower kernels and smaller batches": (pod(after(30, 1, 1.9), after(30, 0.5, 0)), "OpwatchSlowdown"),
    "every op a little slower": (many_ops, "OpwatchSlowdown"),
    "a trivial op slower": (pod() + pod(after(30, 1, 3), calls=always(10), op="relu"), None),
    "page faults in a reorder": (pod() + pod(after(30, 1, 3), op="reorder"), None),
    "a far slower reorder": (pod() + pod(after(30, 1, 10), op="reorder"), "OpwatchSlowdown"),
    "bigger batches": (pod(large=after(30, 0.1, 0.9)) + pod(pod="b"), None),
    "idle": (pod(calls=after(30, 1000, 0)) + pod(pod="b"), None),
    "nearly idle and cold": (pod(after(30, 1, 3), calls=after(30, 1000, 1)), None),
    "restart": (pod(reset_at=30) + pod(pod="b"), None),
    "one-second spike": (pod(lambda m: 10 if m == 30 else 1, calls=always(60)) + pod(pod="b"), None),
    "slower rollout": (rollout(**SLOWER), "OpwatchRolloutSlowdown"),
    "slower rollout with smaller batches": (rollout(**SLOWER, large=always(0)), "OpwatchRolloutSlowdown"),
    "rollout with bigger batches": (rollout(large=always(0.9)), None),
    "faster rollout": (rollout(speed=always(0.5), baseline=0.5), None),
    "one slow pod of two": (pod() + pod(pod="b", **SLOWER), "OpwatchPodSlowerThanPeers"),
    "one slow pod of four": (
        pod() + pod(pod="b") + pod(pod="c") + pod(pod="d", **SLOWER),
        "OpwatchPodSlowerThanPeers",
    ),
    "slow report": (report(1.5, 1.5, 0.2), "OpwatchReportSlowdown"),
    "slow op in a report": (report(1.2, 3, 0.4), "OpwatchReportSlowdown"),
    "slow trivial op in a report": (report(1.02, 3, 0.03), None),
    "old slow report": (report(2, 2, 1, at=-9000), None),
    "reference kernel": (pod() + pod(op="pool", impl="ocl:ref:any"), "OpwatchReferenceKernels"),
    "a name that only holds ref": (pod(impl="jit:prefetch"), None),
    "compile churn": (pod() + compiles("miss", always(100)), "OpwatchCompileChurn"),
    "compiles at start-up": (pod() + compiles("miss", after(2, 5000, 0)), None),
    "cache hits": (pod() + compiles("hit", always(100)), None),
    "leak": (gauge("inference_process_resident_bytes", lambda m: 1e9 + m * 1e7), "OpwatchMemoryGrowth"),
    "arena leak": (
        gauge("inference_allocator_bytes", lambda m: 1e9 + m * 1e7, kind="in_use"),
        "OpwatchMemoryGrowth",
    ),
    "model load": (gauge("inference_process_resident_bytes", after(3, 1e8, 4e9)), None),
    "down": (gauge("up", after(30, 1, 0)), "OpwatchDown"),
    "one missed scrape": (gauge("up", lambda m: m != 30), None),
    "no records": (lines(always(0)), "OpwatchNoRecords"),
    "no records yet": (lines(always(0), started=(MINUTES - 25) * 60), None),
    "bad baseline file": (gauge("opwatch_baseline_file_usable", after(30, 1, 0)), "OpwatchBaselineUnusable"),
    "baseline file mended": (gauge("opwatch_baseline_file_usable", after(5, 0, 1)), None),
    "records": (lines(lambda m: m * 60), None),
    "lag": (gauge("opwatch_lag_bytes", always(1e9)), "OpwatchLagging"),
    "a burst of lag": (gauge("opwatch_lag_bytes", lambda m: 1e9 * (30 < m < 35)), None),
    "overflow": (counter("opwatch_series_overflow_total", after(30, 0, 9)), "OpwatchSeriesOverflow"),
    "reclaim errors": (counter("opwatch_reclaim_errors_total", after(30, 0, 1)), "OpwatchReclaimFailing"),
    "save errors": (
        counter("opwatch_state_errors_total", after(30, 0, 4), operation="save"),
        "OpwatchStateNotSaved",
    ),
    "one save error": (counter("opwatch_state_errors_total", lambda m: m == 30, operation="save"), None),
    "no errors": (
        counter("opwatch_reclaim_errors_total", always(0))
        + counter("opwatch_series_overflow_total", always(0)),
        None,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_exactly_this_alert_ever_fires(case, tmp_path):
    inputs, alert = CASES[case]
    check = {
        "expr": f'group by (alertname) (max_over_time(ALERTS{{alertstate="firing"}}[{MINUTES}m]))',
        "eval_time": f"{MINUTES - 1}m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [test]}))
    result = subprocess.run(
        ["promtool", "test", "rules", tmp_path / "test.yaml"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_case_and_a_runbook_entry():
    assert {alert for _, alert in CASES.values()} - {None} == set(ALERTS)
    assert re.findall(r"^## (Opwatch\w+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE) == ALERTS
