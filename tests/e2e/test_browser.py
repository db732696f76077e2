"""The demo and the HTML report in real Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support import DATA, append, line, run

pytestmark = pytest.mark.e2e


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(viewport={"width": 1200, "height": 900})
        browser.close()


def test_a_newcomer_sees_the_regression_within_a_minute_without_reloading(page, serve):
    daemon, requested = serve(command=["demo"]), set()
    page.on("request", lambda request: requested.add(request.url))
    page.goto(daemon.url)
    page.wait_for_selector(".tile b.good")
    assert "Replay" in page.inner_text(".banner") and not page.query_selector("#slower")
    page.wait_for_selector("#slower:has-text('convolution')", timeout=50_000)
    assert requested == {daemon.url + "/"}
    assert daemon.scrape().sum("inference_op_executions_total", replay="true") > 0


def test_names_are_shown_as_text(page, serve, tmp_path):
    name = "<img src=x onerror=alert(1)>\"'&amp;"
    append(tmp_path / "v.log", line(op=name, impl=name, shape=name))
    page.goto(serve(tmp_path / "v.log").url)
    assert name in page.inner_text("#ops") and name in page.inner_text("#kernels")
    assert not page.query_selector("img")


def test_the_report_draws_its_points_inside_the_roofline_plot(page, tmp_path):
    peaks = ["--peak-gflops", 300, "--peak-gbps", 30]
    run(
        "report",
        DATA / "onednn/v3.13-all-primitives.log",
        "--format",
        "html",
        *peaks,
        "-o",
        tmp_path / "r.html",
    )
    page.goto((tmp_path / "r.html").as_uri())
    frame, points = (
        page.locator("svg").bounding_box(),
        [item.bounding_box() for item in page.locator("circle").all()],
    )
    assert len(points) > 10
    assert all(0 < point["x"] - frame["x"] < frame["width"] for point in points)
    assert all(0 < point["y"] - frame["y"] < frame["height"] for point in points)
