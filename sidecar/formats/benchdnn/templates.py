"""Cuts a perf line into fields, by the template that printed it."""

import re
from typing import NamedTuple

SCALES = {"": 1.0, "K": 1e3, "M": 1e6, "G": 1e9}
STATS = {"": "min", "-": "min", "0": "avg", "+": "max"}
NUMERIC = frozenset(
    {
        "time",
        "ctime",
        "cptime",
        "cpdtime",
        "ops",
        "flops",
        "ibytes",
        "obytes",
        "iobytes",
        "bw",
        "freq",
        "clocks",
    }
)
# Fields that may hold the separator, likeliest first.
WIDE = ("DESC", "prb", "attr", "desc", "name", "impl")

_TOKEN = re.compile(r"%([-0+]?)([KMG]?)([A-Za-z][\w-]{0,30})%")
_NUMBER = re.compile(r"-?(?:\d+(?:\.\d*)?(?:[eE][-+]?\d+)?|nan|inf)", re.ASCII)
_ENGINE = re.compile(r"\b[cg]pu\b")
_COLUMN_NAMES = re.compile(r"\bperf((?:,[A-Za-z][\w-]{0,30})+)\s*$")
_COLUMN_NAME = re.compile(r"(?:(min|avg|max)_)?(.+)")
_STAT_SIGNS = {None: "", "min": "-", "avg": "0", "max": "+"}


class Token(NamedTuple):
    name: str
    stat: str
    scale: float


class Row(NamedTuple):
    texts: dict[str, str]
    numbers: dict[tuple[str, str], float]  # by name and stat, with K, M and G multiplied out


class Template:
    def __init__(self, text: str) -> None:
        self.text = text
        parts = _TOKEN.split(text)
        self._literals = parts[0::4]
        self._tokens = [
            Token(name, STATS[stat], SCALES[scale])
            for stat, scale, name in zip(parts[1::4], parts[2::4], parts[3::4], strict=True)
        ]
        self._names = [token.name for token in self._tokens]
        self._wide = next((self._names.index(name) for name in WIDE if name in self._names), 0)

    def read(self, line: str) -> Row | None:
        """None for a line that this template did not print."""
        fields = self._cut(line)
        if fields is None:
            return None
        row = Row({}, {})
        for token, field in zip(self._tokens, map(str.strip, fields), strict=True):
            if token.name not in NUMERIC:
                row.texts[token.name] = field
            elif _NUMBER.fullmatch(field):
                row.numbers[token.name, token.stat] = float(field) * token.scale
            else:
                return None
        if not row.numbers or not _ENGINE.search(row.texts.get("engine", "cpu")):
            return None
        return None if self._has_spare_numbers(row) else row

    def _has_spare_numbers(self, row: Row) -> bool:
        """A line with more numbers than its template leaves the first of them in its last text field."""
        wide = self._names[self._wide]
        # `%DESC%` is a list of numbers, and so are the problems of 0.x, which prints no engine.
        if wide == "DESC" or "engine" not in row.texts or "," not in row.texts.get(wide, ""):
            return False
        return bool(_NUMBER.fullmatch([*row.texts.values()][-1].rpartition(",")[2]))

    def names_its_columns(self, line: str) -> bool:
        """From 3.13 the header is followed by a line like `perf,engine,impl,min_time`."""
        fields = self._cut(line)
        return fields is not None and all(
            map(str.endswith, map(str.lower, fields), map(str.lower, self._names))
        )

    def _cut(self, line: str) -> list[str] | None:
        """Fields before the wide one are taken from the left, and those after it from the right."""
        opening, closing = self._literals[0], self._literals[-1]
        start, end = line.find(opening), len(line) - len(closing)
        if not self._tokens or start < 0 or not line.endswith(closing):
            return None
        start += len(opening)
        left, right = [], []
        for separator in self._literals[1 : self._wide + 1]:
            if (found := line.find(separator, start, end)) < 0:
                return None
            left.append(line[start:found])
            start = found + len(separator)
        for separator in reversed(self._literals[self._wide + 1 : -1]):
            if (found := line.rfind(separator, start, end)) < 0:
                return None
            right.append(line[found + len(separator) : end])
            end = found
        fields = [*left, line[start:end], *reversed(right)]
        if not opening and self._names[0] not in ("prb", "attr"):
            fields[0] = fields[0].rpartition(" ")[2]  # nothing else marks the end of a log prefix
        return fields


def from_column_names(line: str) -> Template | None:
    """The template behind a row like `perf,engine,impl,min_time`, for a file that starts at that row."""
    if not (row := _COLUMN_NAMES.search(line)) or "_time" not in row[1]:
        return None
    columns = filter(None, map(_COLUMN_NAME.fullmatch, row[1].split(",")))
    return Template(",".join(["perf", *(f"%{_STAT_SIGNS[column[1]]}{column[2]}%" for column in columns)]))
