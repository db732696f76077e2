import json
import os
import re
import signal

import pytest
import trustme

from helm.generate import CHART
from tests.daemon.test_process import https_get
from tests.kubernetes import WAYS, sh
from tests.prometheus import Prometheus
from tests.support import DATA, NO_PROXY, Scrape, wait_for

pytestmark = pytest.mark.cluster

SMALL = "sidecar.cpu=100m,sidecar.settings.last_scrape_seconds=3"  # the node has two cores


def pod(cluster, selector):
    return wait_for(lambda: cluster.get("pods", "-l", selector)["items"])[0]


def release_pod(cluster, release):
    return pod(cluster, f"app.kubernetes.io/instance={release}")


def logs(cluster, release):
    return cluster.kubectl("logs", release_pod(cluster, release)["metadata"]["name"], "-c", "opwatch")


def scrape(pod):
    try:
        with NO_PROXY.open(f"http://{pod['status']['podIP']}:9810/metrics", timeout=10) as response:
            return Scrape(response.read().decode())
    except (OSError, KeyError):
        return Scrape("")


@pytest.fixture(scope="module")
def prometheus(cluster, tmp_path_factory):
    """Configured from the chart's PodMonitor and PrometheusRule, as the operator would."""
    cluster.helm("install", "default", CHART, "--wait", "--timeout", "120s")
    monitor, rules = (
        cluster.get(kind, "default-opwatch")["spec"] for kind in ("podmonitor", "prometheusrule")
    )
    (endpoint,) = monitor["podMetricsEndpoints"]
    wanted = {
        f"label_{re.sub(r'[^a-z]', '_', name)}": value
        for name, value in monitor["selector"]["matchLabels"].items()
    }
    steps = [
        {"action": "keep", "sourceLabels": [f"__meta_kubernetes_pod_{name}"], "regex": value}
        for name, value in {**wanted, "container_port_name": endpoint["port"]}.items()
    ]
    steps += [
        {"sourceLabels": ["__meta_kubernetes_pod_name"], "targetLabel": "pod"},
        *endpoint["relabelings"],
    ]
    job = {
        "job_name": "podMonitor",
        "kubernetes_sd_configs": [{"role": "pod", "kubeconfig_file": str(cluster.kubeconfig)}],
        "relabel_configs": json.loads(
            json.dumps(steps).replace("eLabels", "e_labels").replace("tLabel", "t_label")
        ),
    }
    folder = tmp_path_factory.mktemp("prometheus")
    with Prometheus(
        folder, job, json.dumps(rules), program=os.environ["PROMETHEUS_WITH_KUBERNETES"]
    ) as server:
        yield server


def test_the_default_install_is_discovered_and_scraped(cluster, prometheus):
    query = (
        'sum by (job, workload, revision) (inference_op_executions_total{workload="default-opwatch-example"})'
    )
    (series,) = wait_for(lambda: prometheus.query(query), 60)
    example = release_pod(cluster, "default")
    assert series["metric"]["job"] == "opwatch"
    assert series["metric"]["revision"] == example["metadata"]["labels"]["pod-template-hash"]
    assert example["status"]["qosClass"] == "Guaranteed"
    assert "no model is running" in logs(cluster, "default")
    cluster.kubectl("delete", "deployment", "default-opwatch-example")


def test_a_job_outwrites_its_volume_survives_a_kill_and_completes_with_exact_totals(cluster, prometheus):
    """The same Job without reclaiming is evicted, which shows that the limit is real."""
    values = (
        "example.kind=Job,volume.sizeLimit=50Mi,example.args={healthy,--seconds=70,--lines-per-second=12000}"
    )
    cluster.helm("install", "busy", CHART, "--set", values)
    cluster.helm("install", "control", CHART, "--set", f"{values},{SMALL},sidecar.settings.reclaim=false")
    wait_for(lambda: scrape(release_pod(cluster, "busy")).count > 100_000, 90)
    status = release_pod(cluster, "busy")["status"]
    container = status["initContainerStatuses"][0]["containerID"].removeprefix("containerd://")
    os.kill(
        int(re.search(rf"{container}\s+(\d+)", sh("ctr", "--namespace", "k8s.io", "task", "list"))[1]),
        signal.SIGKILL,
    )
    wait_for(lambda: cluster.get("events", "--field-selector", "reason=Evicted")["items"], 90)
    cluster.helm("uninstall", "control")
    cluster.kubectl("wait", "--for=condition=Complete", "job/busy-opwatch-example", "--timeout=150s")
    evicted = cluster.get("events", "--field-selector", "reason=Evicted")["items"]
    assert {event["involvedObject"]["name"].partition("-")[0] for event in evicted} == {"control"}
    assert release_pod(cluster, "busy")["status"]["initContainerStatuses"][0]["restartCount"] == 1
    written = int(re.search(r"replayed (\d+) executions", logs(cluster, "busy"))[1])
    last = 'sum(last_over_time(%s{workload="busy-opwatch-example"}[10m]))'
    assert prometheus.value(last % "inference_op_executions_total") == written
    assert prometheus.value(last % "opwatch_bytes_reclaimed_total") > 3 * 50 * 2**20
    assert (
        prometheus.value('sum(resets(inference_op_executions_total{workload="busy-opwatch-example"}[10m]))')
        == 0
    )


def test_each_way_of_adding_the_sidecar_runs_without_a_token(cluster, tmp_path):
    names = []
    for way in WAYS:
        (tmp_path / way.__name__).mkdir()
        deployment = way(tmp_path / way.__name__)
        cluster.kubectl("apply", "-f", "-", input=json.dumps(deployment))
        names.append(deployment["metadata"]["name"])
    for name in names:
        wait_for(lambda name=name: scrape(pod(cluster, f"app={name}")).count, 120)
        listing = ["--", "ls", "/var/run/secrets/kubernetes.io/serviceaccount"]
        assert "token" in cluster.kubectl("exec", f"deployment/{name}", "-c", "app", *listing)
        assert cluster.kubectl("exec", f"deployment/{name}", "-c", "opwatch", *listing) == ""
    cluster.kubectl("delete", "deployment", *names)


def test_a_plain_container_with_tls_a_pinned_baseline_process_memory_and_a_profile(cluster, tmp_path):
    authority = trustme.CA()
    server = authority.issue_cert(*(f"10.244.0.{host}" for host in range(2, 60)))
    files = {
        "ca.crt": authority.cert_pem,
        "tls.crt": server.cert_chain_pems[0],
        "tls.key": server.private_key_pem,
    }
    literals = [f"--from-literal={name}={blob.bytes().decode()}" for name, blob in files.items()]
    cluster.kubectl("create", "secret", "generic", "tls", *literals)
    cluster.kubectl(
        "create", "configmap", "pinned", f"--from-file=baseline.json={DATA}/stored/baseline-v1.json"
    )
    values = "sidecar.native=false,tls.secret=tls,tls.clientAuth=true,baseline.configMap=pinned"
    values += ",example.args={avx2},processMemory.pattern=demo.replay"
    cluster.helm("install", "options", CHART, "--set", values, "--wait", "--timeout", "120s")
    running = release_pod(cluster, "options")
    write = [
        "exec",
        "-i",
        running["metadata"]["name"],
        "-c",
        "replay",
        "--",
        "sh",
        "-c",
        "cat >/var/log/opwatch/p.json",
    ]
    cluster.kubectl(*write, input=(DATA / "onnxruntime/cnn.json").read_text())
    wait_for(lambda: "profile counted" in logs(cluster, "options"), 60)
    found = Scrape(https_get(f"https://{running['status']['podIP']}:9810/metrics", authority, authority))
    compared, expected = (
        found.sum(f"inference_op_{name}_seconds_total", op="convolution") for name in ("compared", "expected")
    )
    assert compared / expected == pytest.approx(1.9, abs=0.15)
    assert (found.sum("opwatch_processes_matched"), found.sum("opwatch_reclaim_errors_total")) == (1, 0)
    assert found.sum("inference_process_resident_bytes") > 5e6
    assert found.sum("inference_runs_total", runtime="onnxruntime") == 20
