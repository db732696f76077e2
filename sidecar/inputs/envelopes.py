"""Turns a block of a log, as people have it, into the lines that the application printed."""

import io
import re
from typing import Literal

import msgspec

MAX_LINE_BYTES = 256 << 10
SNIFF_BYTES = 2048

_TIME = rb"2\d\d\d-\d\d-\d\dT[0-9:.]++[Z+-][0-9:]*+ "
# CRI's `TIME STREAM TAG `, or what `kubectl logs --prefix` and `--timestamps` put first.
_PREFIX = re.compile(
    rb"%b(?:(stdout|stderr) (?:F|(P))(?::\S*)?(?: |$))?|\[pod/[^\s\]]+\] (?:%b)?" % (_TIME, _TIME)
)
_ANY_ENVELOPE = re.compile(rb'\n(?:\{"log":|%b|\[pod/)' % _TIME)
_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_CARRIAGE_RETURNS = re.compile(rb"\r\r?\n")
_CRI_HEADS = re.compile(rb"(?:--T::\.?+(?:Z|[+-]:?+) std(?:out|err))*+")  # without their digits
# Ray prints one of many like lines, and says after its time how many it has left out.
_RAY_NOTE = b"x across cluster]"
_RAY_SUFFIX = re.compile(rb"(?m)^((?>.*_verbose,).*,[\d.e+-]++) \[repeated (\d{1,9})x across cluster\].*")


class _DockerEntry(msgspec.Struct, gc=False):
    log: str
    stream: Literal["stdout", "stderr"]


_DOCKER = msgspec.json.Decoder(_DockerEntry)
_DOCKER_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def _whole_cri_lines(block: bytes) -> list[bytes] | None:
    """Unwrap a block at once. It is None unless every line is a whole CRI record."""
    parts = [line.partition(b" F ") for line in io.BytesIO(block).readlines()]
    heads = b"".join([part[0] for part in parts]).translate(None, b"0123456789")
    return [part[2] for part in parts] if _CRI_HEADS.fullmatch(heads) else None


def _whole_docker_lines(block: bytes) -> bytes | None:
    """Unwrap a block at once. It is None unless every line is a Docker record that ends a line."""
    try:
        entries = _DOCKER.decode_lines(block)
    except _DOCKER_ERRORS:
        return None
    texts = [entry.log for entry in entries if entry.log[-1:] == "\n"]
    return "".join(texts).encode() if len(texts) == len(entries) else None


def _is_clean(block: bytes) -> bool:
    """The search for one byte is far quicker than that for several."""
    return b"\x1b" not in block and b"\r" not in block and (b"]" not in block or _RAY_NOTE not in block)


class Partials(msgspec.Struct, omit_defaults=True):
    """What must survive a restart."""

    wrapped: bool = False  # an envelope has been seen in this stream
    pieces: dict[str, bytes] = {}  # the unfinished line of stdout and of stderr
    overlong: set[str] = set()  # streams whose unfinished line is being dropped


class Unwrapper:
    def __init__(self, partials: Partials) -> None:
        self.partials = partials
        self.overlong_lines = 0
        self.left_out_lines = 0  # by Ray

    def lines(self, block: bytes) -> list[bytes]:
        """Split a block of whole lines. Each line returned ends in a newline."""
        block = block.removeprefix(b"\xef\xbb\xbf")
        if not self.partials.wrapped:
            # A file is wrapped throughout or not at all, so the ends of a block tell.
            ends = b"\n%b\n%b" % (block[:SNIFF_BYTES], block[-SNIFF_BYTES:])
            self.partials.wrapped = _ANY_ENVELOPE.search(ends) is not None
        if self.partials.wrapped:
            whole = None
            if not self.partials.pieces:
                if block.startswith(b'{"log":'):
                    whole = _whole_docker_lines(block)
                elif _is_clean(block) and (lines := _whole_cri_lines(block)):
                    return lines
            block = whole or b"".join(self._unwrap(io.BytesIO(block)))
        return io.BytesIO(block if _is_clean(block) else self._cleaned(block)).readlines()

    def _cleaned(self, block: bytes) -> bytes:
        block = _CARRIAGE_RETURNS.sub(b"\n", _COLOUR.sub(b"", block))
        return _RAY_SUFFIX.sub(self._without_ray_note, block) if _RAY_NOTE in block else block

    def _without_ray_note(self, match: re.Match[bytes]) -> bytes:
        self.left_out_lines += max(0, int(match[2]) - 1)
        return match[1]

    def _unwrap(self, lines: io.BytesIO) -> list[bytes]:
        texts = []
        pieces = self.partials.pieces
        match_prefix = _PREFIX.match
        for line in lines:
            if prefix := match_prefix(line):
                text = line[prefix.end() :]
                if prefix[2]:
                    text = text[:-2] if text.endswith(b"\r\n") else text[:-1]
                elif not pieces or not prefix[1]:
                    texts.append(text)
                    continue
                texts.append(self._join(prefix[1].decode(), text))
            elif line[:7] == b'{"log":':
                try:
                    entry = _DOCKER.decode(line)
                except _DOCKER_ERRORS:
                    texts.append(line)
                    continue
                text = entry.log.encode()
                if pieces or text[-1:] != b"\n":
                    text = self._join(entry.stream, text)
                texts.append(text)
            else:
                texts.append(line)
        return texts

    def _join(self, stream: str, piece: bytes) -> bytes:
        """Add a piece to its stream's line, and return the line once it is whole."""
        pieces, overlong = self.partials.pieces, self.partials.overlong
        text = pieces.pop(stream, b"") + piece
        if stream not in overlong and len(text) > MAX_LINE_BYTES:
            overlong.add(stream)
            self.overlong_lines += 1
        dropping = stream in overlong
        if piece.endswith(b"\n"):
            overlong.discard(stream)
            return b"" if dropping else text
        pieces[stream] = b"" if dropping else text
        return b""
