"""Text tables for a terminal and for Markdown."""

import re
from collections.abc import Container, Sequence

from sidecar.units import UNKNOWN

Cells = Sequence[dict[str, str]]


def _columns(rows: Cells) -> list[str]:
    return [name for name in rows[0] if any(row[name] != UNKNOWN for row in rows)]


def plain(rows: Cells, text_columns: Container[str]) -> str:
    """Numbers are set flush right, and a column that is unknown throughout is left out."""
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in _columns(rows)}
    lines = [
        "  ".join(
            (str.ljust if name in text_columns else str.rjust)(row[name], width)
            for name, width in widths.items()
        )
        for row in [{name: name for name in widths}, *rows]
    ]
    return "\n".join(line.rstrip() for line in lines)


def markdown(rows: Cells, text_columns: Container[str]) -> str:
    names = _columns(rows)
    rule = ["---" if name in text_columns else "--:" for name in names]
    body = [[escape_markdown(row[name]) for name in names] for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [names, rule, *body])


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&!#@$]", r"\\\g<0>", text)
