"""The Grafana dashboards. `make generate` writes them to helm/opwatch/dashboards."""

import json
from itertools import count

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
PODS = 'job=~"$job", namespace=~"$namespace", workload=~"$workload", instance=~"$instance"'
ONE_OP = f'{PODS}, runtime=~"$runtime", op=~"$op"'
# Graph lines repeat the time of the primitives inside them.
NO_REPEATS = f'{PODS}, runtime!="onednn_graph"'
POD = "pod, instance"
POD_NAME = "{{pod}} {{instance}}"
SLOW = {"mode": "absolute", "steps": [{"color": "green", "value": None}, {"color": "red", "value": 1.3}]}
PLAIN = {"mode": "absolute", "steps": [{"color": "blue", "value": None}]}


def rate(metric, by="", where=PODS):
    return f"sum by ({by}) (rate({metric}{{{where}}}[$__rate_interval]))"


def ratio(top, bottom, by="", where=PODS):
    return f"{rate(top, by, where)} / ({rate(bottom, by, where)} > 0)"


def slowdown(by="", where=PODS):
    return ratio("inference_op_compared_seconds_total", "inference_op_expected_seconds_total", by, where)


def highest(metric, by, where=PODS):
    return f"max by ({by}) ({metric}{{{where}}})"


def panel(title, description, unit, queries, type="timeseries", width=12, slow=False):
    """`queries` maps a legend to its expression."""
    targets = [
        {"datasource": DATASOURCE, "refId": chr(ord("A") + index), "expr": expression, "legendFormat": legend}
        for index, (legend, expression) in enumerate(queries.items())
    ]
    defaults = {"unit": unit, "thresholds": SLOW if slow else PLAIN}
    options = {"legend": {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}}
    if type == "timeseries":
        defaults["custom"] = {"fillOpacity": 10, "thresholdsStyle": {"mode": "dashed" if slow else "off"}}
    elif type == "heatmap":
        targets[0]["format"] = "heatmap"
        options = {
            "calculate": False,
            "yAxis": {"unit": unit},
            "color": {"mode": "scheme", "scheme": "Blues"},
        }
    else:
        options = {"reduceOptions": {"calcs": ["lastNotNull"], "values": False}, "orientation": "horizontal"}
        targets = [target | {"instant": True, "range": False} for target in targets]
    return {
        "type": type,
        "title": title,
        "description": description,
        "datasource": DATASOURCE,
        "gridPos": {"w": width, "h": 4 if type == "stat" else 9},
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "options": options,
        "targets": targets,
    }


def stat(title, description, unit, expression, slow=False):
    return panel(title, description, unit, {title: expression}, "stat", 6, slow)


def variable(name, metric, where):
    return {
        "type": "query",
        "name": name,
        "label": name.capitalize(),
        "datasource": DATASOURCE,
        "query": f"label_values({metric}{{{where}}}, {name})",
        "refresh": 2,
        "sort": 1,
        "multi": True,
        "includeAll": True,
        "allValue": ".+" if name in ("job", "instance") else ".*",  # outside Kubernetes there is no namespace
        "current": {"selected": True, "text": "All", "value": "$__all"},
    }


def dashboard(name, title, panels, variables=()):
    filters = PODS.split(", ")
    pods = [
        variable(text.partition("=")[0], "opwatch_build_info", ", ".join(filters[:n]))
        for n, text in enumerate(filters)
    ]
    source = {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"}
    x = y = 0
    for item, number in zip(panels, count(1)):
        item["id"] = number
        item["gridPos"] |= {"x": x, "y": y}
        x = (x + item["gridPos"]["w"]) % 24
        y += 0 if x else item["gridPos"]["h"]
    link = dict.fromkeys(("icon", "tooltip", "url"), "") | {"type": "dashboards", "title": "opwatch"}
    link |= {
        "tags": ["opwatch"],
        "asDropdown": False,
        "includeVars": True,
        "keepTime": True,
        "targetBlank": False,
    }
    return {
        "uid": f"opwatch-{name}",
        "title": f"opwatch / {title}",
        "tags": ["opwatch"],
        "editable": False,
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-3h", "to": "now"},
        "links": [link],
        "templating": {"list": [source, *pods, *variables]},
        "panels": panels,
    }


def overview():
    time, by_op, op = (
        "inference_op_self_seconds_total",
        "runtime, device, op",
        "{{op}} ({{runtime}}, {{device}})",
    )
    compared, expected = "inference_op_compared_seconds_total", "inference_op_expected_seconds_total"
    lost = f"{rate(compared, by_op)} - {rate(expected, by_op)}"
    by_revision = ratio(
        "inference_kernel_seconds_total",
        "inference_kernel_executions_total",
        "revision, workload, op, kernel",
    )
    whole_range = f"rate(inference_kernel_seconds_total{{{PODS}}}[$__range] @ end())"
    costliest = f"topk(5, sum by (workload, op, kernel) ({whole_range}))"
    banners = f"count by (runtime, version, isa, threads) (inference_runtime_info{{{PODS}}})"
    panels = [
        stat(
            "Slowdown",
            "Time over expected time, shape by shape. Traffic mix does not move it.",
            "none",
            slowdown(where=NO_REPEATS),
            slow=True,
        ),
        stat(
            "Time with a baseline",
            "The rest is still being learned, too short, or of unknown shape.",
            "percentunit",
            ratio(compared, time, where=NO_REPEATS),
        ),
        stat("Op time", "Seconds in ops per second, over all pods.", "none", rate(time, where=NO_REPEATS)),
        stat("Pods", "Sidecars that are being scraped.", "none", f"count(opwatch_build_info{{{PODS}}})"),
        panel(
            "Slowdown by op",
            "The ten highest. 1 is as fast as the baseline.",
            "none",
            {op: f"topk(10, {slowdown(by_op)})"},
            slow=True,
        ),
        panel(
            "Time lost by op",
            "Seconds per second beyond what the baseline predicts.",
            "none",
            {op: f"topk(10, {lost})"},
        ),
        panel(
            "Where the time goes",
            "Self seconds per second of the ten costliest ops.",
            "none",
            {op: f"topk(10, {rate(time, by_op, NO_REPEATS)})"},
        ),
        panel(
            "Slowdown by pod",
            "Each pod against its own baseline; the ten highest.",
            "none",
            {POD_NAME: f"topk(10, {slowdown(POD)})"},
            slow=True,
        ),
        panel(
            "Costliest kernels, by revision",
            "Mean time of one shape. A step between revisions is a regression that came with a rollout.",
            "s",
            {"{{revision}} {{op}} {{kernel}}": f"{by_revision} and on (workload, op, kernel) {costliest}"},
        ),
        panel(
            "Op time by pod",
            "Seconds in ops per second; the ten busiest.",
            "none",
            {POD_NAME: f"topk(10, {rate(time, POD, NO_REPEATS)})"},
        ),
        panel(
            "Latest report: share of time",
            "For profiles and reports, which come too rarely for a rate.",
            "percentunit",
            {op: f"topk(10, {highest('inference_report_op_self_time_ratio', by_op)})"},
            "bargauge",
        ),
        panel(
            "Libraries and instruction sets",
            "Pods by what their runtime's banner says.",
            "none",
            {"{{runtime}} {{version}}, {{isa}}, threads: {{threads}}": banners},
        ),
    ]
    return dashboard("overview", "Overview", panels)


def op_drill_down():
    buckets = rate("inference_op_duration_seconds_bucket", "le", ONE_OP)
    time, kernel_time = "inference_op_self_seconds_total", "inference_kernel_seconds_total"
    busiest = f"topk(10, {rate(kernel_time, 'op, kernel', ONE_OP)})"
    means = f"{ratio(kernel_time, 'inference_kernel_executions_total', 'op, kernel', ONE_OP)} and {busiest}"
    memory = {
        "{{allocator}}": highest(
            "inference_allocator_bytes", "allocator", f'{PODS}, kind=~"in_use|allocated"'
        ),
        "resident": highest("inference_process_resident_bytes", ""),
    }
    panels = [
        panel("Durations", "Executions per second in each bucket.", "s", {"{{le}}": buckets}, "heatmap"),
        panel(
            "Quantiles",
            "Estimated from buckets. They move with the traffic mix; the slowdown does not.",
            "s",
            {f"p{n}": f"histogram_quantile({n / 100}, {buckets})" for n in (50, 90, 99)},
        ),
        panel(
            "Slowdown",
            "Time over expected time, by implementation.",
            "none",
            {"{{op}} {{impl}}": slowdown("op, impl", ONE_OP)},
            slow=True,
        ),
        panel(
            "Time by implementation",
            "A new name here often explains a slowdown.",
            "none",
            {"{{impl}}": rate(time, "impl", ONE_OP)},
        ),
        panel(
            "Time by kernel",
            "Seconds per second of the ten costliest shapes or nodes.",
            "none",
            {"{{op}} {{kernel}}": busiest},
        ),
        panel("Mean time by kernel", "The same kernels, per execution.", "s", {"{{op}} {{kernel}}": means}),
        panel(
            "FLOP rate",
            "While the op runs.",
            "flops",
            {"{{op}}": ratio("inference_op_flops_total", time, "op", ONE_OP)},
            width=8,
        ),
        panel(
            "Bandwidth",
            "Tensor bytes over op time, cache hits included.",
            "Bps",
            {"{{op}}": ratio("inference_op_tensor_bytes_total", time, "op", ONE_OP)},
            width=8,
        ),
        panel(
            "Kernel creations",
            "Steady misses mean changing shapes. Needs ONEDNN_VERBOSE=2.",
            "ops",
            {"{{cache}}": rate("inference_op_compiles_total", "cache", ONE_OP)},
            width=8,
        ),
        panel(
            "Footprint of one execution",
            "Tensor sizes, not resident memory.",
            "bytes",
            {"{{kind}}": highest("inference_op_memory_bytes", "kind", ONE_OP)},
        ),
        panel("Allocators and processes", "Memory in use in the largest pod, for all ops.", "bytes", memory),
    ]
    executions = "inference_op_executions_total"
    variables = [
        variable("runtime", executions, PODS),
        variable("op", executions, f'{PODS}, runtime=~"$runtime"'),
    ]
    return dashboard("op", "Op", panels, variables)


def health():
    def worst(title, description, unit, expression):
        return panel(
            title,
            f"{description} The ten highest pods.",
            unit,
            {POD_NAME: f"topk(10, {expression})"},
            width=8,
        )

    ours = f"and on (job, instance) opwatch_build_info{{{PODS}}}"
    failures = ["file_errors", "state_errors", "reclaim_errors", "series_overflow", "truncations"]
    moved = ["bytes_read", "bytes_reclaimed", "bytes_lost", "passthrough_dropped_bytes"]

    def own(names):
        return {name.replace("_", " "): rate(f"opwatch_{name}_total") for name in names}

    panels = [
        worst("Lag", "Bytes written but not yet read.", "bytes", highest("opwatch_lag_bytes", POD)),
        worst(
            "Time since the last record",
            "Pods that never had one are left out.",
            "s",
            f"time() - ({highest('opwatch_last_record_timestamp_seconds', POD)} > 0)",
        ),
        worst(
            "Files matched", "0 means that a source is still waiting.", "none", highest("opwatch_files", POD)
        ),
        panel(
            "Lines",
            "A gap between the two is the application's own output.",
            "cps",
            own(["lines_read", "lines_matched"]),
            width=8,
        ),
        panel(
            "Rejected",
            "Lines, events, reports and files that were skipped.",
            "cps",
            {"{{reason}}": rate("opwatch_rejected_total", "reason")},
            width=8,
        ),
        panel(
            "Failures and overflow",
            "The sidecar's log gives the cause of each failure.",
            "cps",
            own(failures),
            width=8,
        ),
        panel("Bytes", "With reclaiming on, reclaimed should follow read.", "Bps", own(moved), width=8),
        worst(
            "CPU",
            "Cores used by the sidecar.",
            "none",
            f"rate(process_cpu_seconds_total{{{PODS}}}[$__rate_interval]) {ours}",
        ),
        worst(
            "Memory",
            "Resident memory of the sidecar.",
            "bytes",
            f"process_resident_memory_bytes{{{PODS}}} {ours}",
        ),
    ]
    return dashboard("health", "Sidecar health", panels)


def files():
    return {
        f"{item['uid']}.json": json.dumps(item, indent=1) + "\n"
        for item in (overview(), op_drill_down(), health())
    }
