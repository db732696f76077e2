"""Now and then, asks an LLM server in the same pod to profile a few steps into a folder that we read.

Each takes another body, and a wrong one starts a capture that never ends, so the user names the server.
"""

import http.client
import json
import threading
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from sidecar.config import Config
from sidecar.logs import log
from sidecar.store.totals import SeriesKey

WAIT_SECONDS = 30  # for the steps to be made and their trace to be counted
ANSWER_SECONDS = 120  # a server writes its trace before it answers a stop
STALL_SECONDS = 10  # a server that takes longer over an answer has held its requests up
MAX_BACK_OFF = 32
POLL_SECONDS = 0.1
OUTCOMES = ("counted", "no_file", "stalled", "refused", "unreachable")


def body_for(server: str, steps: int, folder: str) -> dict[str, Any]:
    """The cheapest capture that still has shapes. vLLM takes all but the step limit at its own start."""
    if server == "vllm":
        return {"max_iterations": steps}
    body = {"output_dir": folder, "num_steps": steps}
    return body | {"with_stack": False, "record_shapes": True} if server == "sglang" else body


class Captures:
    def __init__(self, config: Config, profiles_counted: Callable[[], float]) -> None:
        self.figures: dict[SeriesKey, float] = {("opwatch_captures", outcome): 0 for outcome in OUTCOMES}
        self._config = config
        self._profiles_counted = profiles_counted
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._run, name="captures", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """A capture that is under way is still stopped."""
        self._ending.set()
        self._thread.join(STALL_SECONDS)

    def _run(self) -> None:
        back_off, wait = 1, min(60.0, self._config.capture_interval_seconds)
        while not self._ending.wait(wait):
            started = time.monotonic()
            outcome = self._capture()
            # Replaced whole, since another thread reads it.
            self.figures = self.figures | {
                ("opwatch_captures", outcome): self.figures["opwatch_captures", outcome] + 1,
                ("opwatch_capture_duration_seconds",): time.monotonic() - started,
            }
            back_off = 1 if outcome == "counted" else min(2 * back_off, MAX_BACK_OFF)
            wait = back_off * self._config.capture_interval_seconds
            if outcome != "counted":
                log.warning(
                    "a capture failed; waiting longer for the next", outcome=outcome, wait_seconds=wait
                )

    def _capture(self) -> str:
        config, before = self._config, self._profiles_counted()
        folder = config.all_sources()[0].paths[0]
        status, start_seconds = self._post(
            "start", body_for(config.capture_server, config.capture_steps, folder)
        )
        if status and status != http.client.OK:
            return "refused"  # perhaps someone else's capture is running, and that is not ours to stop
        if status:
            self._wait_for_profile(before)
        # Even a start with no answer may have begun one, and an idle server stays armed.
        stopped, stop_seconds = self._post("stop", None)
        while (
            status
            and not stopped
            and not self._ending.wait(min(WAIT_SECONDS, config.capture_interval_seconds))
        ):
            stopped = self._post("stop", None)[0]
        if max(start_seconds, stop_seconds) > STALL_SECONDS:
            return "stalled"
        if not status:
            return "unreachable"
        return "counted" if self._wait_for_profile(before) else "no_file"

    def _wait_for_profile(self, before: float) -> bool:
        deadline = time.monotonic() + WAIT_SECONDS
        while self._profiles_counted() == before and time.monotonic() < deadline:
            if self._ending.wait(POLL_SECONDS):
                break
        return self._profiles_counted() > before

    def _post(self, action: str, body: dict[str, Any] | None) -> tuple[int, float]:
        """The status, or 0 for no answer, and how long it took. It uses no proxy and follows no redirect."""
        url, started = urlsplit(self._config.capture_url), time.monotonic()
        connection = http.client.HTTPConnection(url.netloc, timeout=ANSWER_SECONDS)
        try:
            headers = {"Content-Type": "application/json"} if body else {}
            connection.request("POST", f"/{action}_profile", json.dumps(body) if body else None, headers)
            status = connection.getresponse().status
        except (OSError, http.client.HTTPException):
            status = 0
        finally:
            connection.close()
        return status, time.monotonic() - started
