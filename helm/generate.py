"""Writes the dashboards, and the files in helm/plain for use without Helm. A test keeps them current."""

import subprocess
from pathlib import Path

from helm import dashboards

HELM = Path(__file__).parent
CHART = HELM / "opwatch"


def printed(what, *options):
    command = ["helm", "template", CHART, "--set", f"print={what}", *options]
    text = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return text.partition("print.yaml\n")[2].strip() + "\n"


def files():
    header = "# Made by `make generate` from the chart in helm/opwatch.\n"
    plain = {
        HELM / "plain" / f"{what}.yaml": header + printed(what) for what in ("patch", "snippet", "rules")
    }
    return plain | {CHART / "dashboards" / name: text for name, text in dashboards.files().items()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
