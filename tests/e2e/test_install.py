"""Installed outside the checkout, as users install it."""

import subprocess
import sys

import pytest

from tests import support
from tests.support import DATA, ROOT

pytestmark = pytest.mark.e2e


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_demo_and_serve(origin, tmp_path, serve, monkeypatch):
    pip = [sys.executable, "-m", "pip", "-q"]
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    package = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("opwatch-*-py3-none-any.whl")
    subprocess.run([*pip, "--python", tmp_path / "venv/bin/python", "install", package], check=True)
    monkeypatch.setattr(support, "OPWATCH", [tmp_path / "venv/bin/opwatch"])
    demo = serve(command=["demo"], cwd=tmp_path)
    demo.scrape_until(lambda scrape: scrape.count)
    assert b"uPlot" in demo.get("/").read()
    serve(DATA / "xplane/tf-savedmodel-cnn.xplane.pb", cwd=tmp_path).scrape_until(lambda scrape: scrape.count)
