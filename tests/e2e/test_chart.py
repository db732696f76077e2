"""Rendering, and admission by a real API server under Pod Security `restricted`."""

import json
import signal
import subprocess

import pytest
import yaml

from helm import generate
from helm.generate import CHART
from sidecar import config
from tests.kubernetes import OPERATOR_KINDS, WAYS, Cluster, own_deployment, sh, succeeds
from tests.support import wait_for

pytestmark = pytest.mark.e2e

EVERYTHING = (
    "baseline.configMap=b,processMemory.pattern=serve\\.py$,tls.secret=t,tls.clientAuth=true,networkPolicy.enabled=true,"
    "sidecar.labels.model=m,sidecar.settings.buckets={0.001,1},image.pullSecrets={s},podMonitor.namespaces={ml},"
    "rules.slowdown.ratio=1.5,image.tag=20270102,"
    "podMonitor.tlsConfig.serverName=opwatch,rules.labels.team=ml,rules.disabled={OpwatchDown}"
)


def rendered(values=""):
    kinds = [f"--api-versions=monitoring.coreos.com/v1/{kind}" for kind in OPERATOR_KINDS]
    return sh("helm", "template", "test", CHART, *kinds, "--set", values)


def pod_of(text):
    return next(item for item in yaml.safe_load_all(text) if item["kind"] == "Deployment")["spec"][
        "template"
    ]["spec"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_api_server()
        cluster.helm("install", "before", CHART)
        cluster.add_operator_kinds()
        yield cluster


def admit(cluster, text):
    return cluster.kubectl(
        "apply", "--dry-run=server", "--warnings-as-errors", "-o", "name", "-f", "-", input=text
    )


def test_lint_and_generated_files_are_current():
    sh("helm", "lint", "--strict", CHART)
    assert [path.name for path, text in generate.files().items() if path.read_text() != text] == []


@pytest.mark.parametrize(
    "values",
    [
        "sidecar.nativ=true",
        "rules.for=soon",
        "sidecar.settings.reclam=true",
        "tls.clientAuth=true",
        "sidecar.labels.op=x",
    ],
)
def test_bad_values_are_refused(values):
    assert not succeeds("helm", "template", CHART, "--set", values)


def test_operator_kinds_appear_only_where_the_cluster_has_them(cluster):
    cluster.helm("install", "after", CHART)
    cluster.helm("install", "alone", CHART, "--set", "example.enabled=false")
    kinds = {
        release: {
            item["kind"] for item in yaml.safe_load_all(cluster.helm("get", "manifest", release)) if item
        }
        for release in ("before", "after", "alone")
    }
    assert kinds["before"] == {"Deployment", "ConfigMap"}
    assert kinds["after"] == {"Deployment", "ConfigMap", *OPERATOR_KINDS} == kinds["alone"] | {"Deployment"}
    assert "Deployment" not in kinds["alone"]


@pytest.mark.parametrize("values", ["", "sidecar.native=false", "example.kind=Job", EVERYTHING])
def test_admitted_under_restricted(cluster, values):
    assert len(admit(cluster, rendered(values)).split()) >= 4


def test_admission_can_fail(cluster):
    deployment = own_deployment("root")
    del deployment["spec"]["template"]["spec"]["containers"][0]["securityContext"]
    with pytest.raises(AssertionError, match="PodSecurity"):
        admit(cluster, json.dumps(deployment))


@pytest.mark.parametrize("way", WAYS)
def test_each_way_adds_the_same_sidecar(cluster, tmp_path, way):
    deployment = way(tmp_path)
    admit(cluster, json.dumps(deployment))
    pod, example = deployment["spec"]["template"]["spec"], pod_of(rendered())
    assert pod["initContainers"][0] | {"args": []} == example["initContainers"][0] | {"args": []}
    assert pod["volumes"] == example["volumes"]


def test_the_daemon_takes_the_settings_that_the_chart_gives():
    (sidecar,) = pod_of(rendered(EVERYTHING))["initContainers"]
    loaded = config.load(
        None, {item["name"]: item["value"].replace("$$", "$") for item in sidecar["env"]}, {}
    )
    assert (loaded.reclaim, loaded.passthrough, loaded.buckets, loaded.process_pattern) == (
        True,
        True,
        [0.001, 1],
        "serve.py$",
    )
    assert (
        sidecar["resources"]["requests"] == sidecar["resources"]["limits"] and "readinessProbe" not in sidecar
    )


def test_the_wrapper_keeps_arguments_signals_and_the_exit_code(tmp_path):
    wrapper = pod_of(rendered(f"volume.mountPath={tmp_path}"))["containers"][0]["command"][:4]
    application = [
        "sh",
        "-c",
        'trap "exit 42" TERM; echo "$0"; while :; do sleep 0.05; done',
        "two  words $x",
    ]
    log = tmp_path / "verbose.log"
    with subprocess.Popen([*wrapper, *application]) as process:
        wait_for(lambda: log.exists() and log.read_text())
        process.send_signal(signal.SIGTERM)
    assert (process.returncode, log.read_text(), log.stat().st_mode & 0o777) == (42, "two  words $x\n", 0o666)
