import tomllib

import msgspec
import pytest

from sidecar import config
from tests.support import ROOT, run

EXAMPLE = ROOT / "config.example.toml"


def test_the_example_shows_every_setting_at_its_default():
    assert set(tomllib.loads(EXAMPLE.read_text())) == set(config.Config.__struct_fields__)
    loaded = config.load(str(EXAMPLE), {}, {})
    assert msgspec.structs.replace(loaded, paths=[], labels={}, sources=[]) == config.Config()
    assert "encoder" in run("check-config", EXAMPLE).stdout


def test_flags_over_variables_over_the_file(tmp_path):
    (path := tmp_path / "c.toml").write_text(
        'paths=["f"]\nlisten=":1"\nreclaim=true\nlabels={a="file",b="file"}'
    )
    environment = {"OPWATCH_LISTEN": ":2", "OPWATCH_BUCKETS": "1e-3, 2", "OPWATCH_LABELS": "b=env,c=env"}
    loaded = config.load(str(path), environment, {"listen": ":3", "labels": {"c": "flag"}})
    assert (loaded.listen, loaded.buckets, loaded.reclaim) == (":3", [0.001, 2], True)
    assert loaded.labels == {"a": "file", "b": "env", "c": "flag"}


def test_a_file_as_people_type_it(tmp_path):
    (path := tmp_path / "c.toml").write_bytes(b'\xef\xbb\xbfPaths = "f"\r\n\r\nLOG-LEVEL = "Debug"\r\n')
    loaded = config.load(None, {"OPWATCH_CONFIG": str(path), "OPWATCH_RECLAIM": "TRUE"}, {})
    assert (loaded.paths, loaded.log_level, loaded.reclaim) == (["f"], "debug", True)


def test_service_links_of_kubernetes_are_no_settings():
    names = ["PORT", "SERVICE_HOST", "PORT_9810_TCP_ADDR", "METRICS_SERVICE_PORT_HTTP", "X_PORT"]
    assert config.load(None, {f"OPWATCH_{name}": "1" for name in names}, {"paths": ["f"]}).paths == ["f"]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("lisen = ':1'", "did you mean listen"),
        ("listen = '9810'", "listen"),
        ("listen = ':70000'", "listen"),
        ("buckets = [2, 1]", "buckets"),
        ("buckets = [nan]", "buckets"),
        ("max_samples = 'many'", "max_samples"),
        ("kernel_series = 5000", "max_samples"),
        ("drain_seconds = nan", "drain_seconds"),
        ("tls_cert = 'c'", "tls_key"),
        ("tls_client_ca = 'c'", "tls_client_ca"),
        ("labels = {op = 'x'}", "'op'"),
        ("labels = {'a-b' = 'x'}", "a-b"),
        ("process_pattern = '('", "process_pattern"),
        ("reclaim = true\nstate = false", "reclaim"),
        ("[[sources]]\nname = 'a'\npaths = ['x']\ncolour = 1", "colour"),
        ("[[sources]]\nname = 'default'\npaths = ['x']", "twice"),
        ("listen", "line 2"),
        pytest.param("max_samples = " + "9" * 5000, "not valid TOML", id="endless number"),
    ],
)
def test_a_bad_setting_is_one_line_that_names_it(tmp_path, text, named):
    (path := tmp_path / "c.toml").write_text(f"paths = ['f']\n{text}\n")
    result = run("check-config", path)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert named in result.stderr


def test_a_bad_variable_is_named():
    for name in ("OPWATCH_RECLAIM", "OPWATCH_RECLIAM"):
        result = run("serve", "f", env={name: "perhaps"})
        assert (result.exit_code, name in result.stderr) == (2, True)
