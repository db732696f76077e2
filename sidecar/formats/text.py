"""Passes one text stream through the readers of the formats that it turns out to hold."""

from sidecar.formats.base import LineReader
from sidecar.formats.quoted import QUOTE, quoted_lines
from sidecar.formats.registry import MKL, ONEDNN, TEXT_FORMATS
from sidecar.formats.sink import Sink
from sidecar.model.records import RuntimeInfo


class TextReader(LineReader):
    def __init__(self, out: Sink) -> None:
        super().__init__(out)
        self._readers: dict[str, LineReader] = {}

    def read(self, lines: list[bytes]) -> list[bytes]:
        self.out.lines_waiting += len(lines)
        rest = [line for line in self._offer(lines) if QUOTE not in line or not self._read_quoted(line)]
        self._update_onednn_threads()
        return rest

    def _offer(self, lines: list[bytes]) -> list[bytes]:
        for reader in self._readers.values():
            lines = reader.read_plain(lines)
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

    def _read_quoted(self, line: bytes) -> bool:
        """A line that quotes other text besides timings still belongs to the application."""
        inner = quoted_lines(line)
        return bool(inner) and not self._offer(inner)

    def _update_onednn_threads(self) -> None:
        """oneDNN states its thread count once, and MKL with every call.

        Where the two have agreed they share a setting, as in PyTorch, so MKL shows when it changes.
        """
        onednn, mkl = self._readers.get(ONEDNN.reader), self._readers.get(MKL.reader)
        if onednn and mkl and onednn.threads != mkl.threads and onednn.threads in mkl.thread_counts:
            onednn.note_threads(mkl.threads)
            self.out.emit(RuntimeInfo("onednn", threads=mkl.threads))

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
