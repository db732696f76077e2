from tests.support import append, line, wait_for


def test_the_page_goes_from_empty_to_slower_and_escapes_names(tmp_path, serve):
    daemon = serve(log := tmp_path / "v.log")

    def page():
        return daemon.get("/").read().decode()

    assert "No op timings yet" in page() and "waiting for files" in page()
    append(log, line(1, op="<img src=x>") * 100 + line("nan"))
    wait_for(lambda: "1.00\u00d7" in page())
    assert 'id="slower"' not in page() and "1 skipped as bad_time" in page()
    append(log, line(3, op="<img src=x>") * 5000)
    assert 'id="slower"' in page()
    assert "&lt;img src=x&gt;" in page() and "<img" not in page() and "://" not in page()
