"""Passes one text stream through the readers of the formats that it turns out to hold."""

from sidecar.formats.base import LineReader
from sidecar.formats.registry import TEXT_FORMATS
from sidecar.formats.sink import Sink


class TextReader(LineReader):
    def __init__(self, out: Sink) -> None:
        super().__init__(out)
        self._readers: dict[str, LineReader] = {}

    def read(self, lines: list[bytes]) -> list[bytes]:
        self.out.lines_waiting += len(lines)
        text = None
        for format in TEXT_FORMATS:
            if not lines:
                break
            if format.reader not in self._readers:
                text = text or b"".join(lines)
                if not any(marker in text for marker in format.markers):
                    continue
                self._readers[format.reader] = format.load()(self.out)
            lines = self._readers[format.reader].read(lines)
            text = None
        return lines

    def held(self) -> list[bytes]:
        return [line for reader in self._readers.values() for line in reader.held()]

    def resume(self, held: list[bytes]) -> None:
        """Pick up where the reader that gave `held` stopped."""
        out, self.out = self.out, Sink()
        self.read(held)
        self.out = out
        for reader in self._readers.values():
            reader.out = out

    def finish(self) -> None:
        for reader in self._readers.values():
            reader.finish()
