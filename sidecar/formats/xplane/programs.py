"""What the compiled XLA programs in `/host:metadata` say about the instructions that ran."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError

from sidecar.formats.xplane import schema, wire
from sidecar.formats.xplane.plane import EVENT_METADATA, MAX_TEXT_BYTES, text
from sidecar.formats.xplane.schema import Message
from sidecar.model.datatypes import XLA_TYPES

InstructionId = tuple[int, str]  # program_id, name

_ENTRY_VALUE, _NAME, _STATS = 2, 2, 5
_STAT_TO_INSTRUCTIONS = (6, 1, 3, 2)  # bytes_value, module, computations, instructions
_PROGRAM_ID = re.compile(rb"\((-?[0-9]{1,20})\)$")
_MAX_DIMENSIONS = 16


class Instruction(NamedTuple):
    origin: str  # `node:type` of the framework op that it was compiled from, if any
    result: str


def look_up(
    file: BinaryIO, planes: Iterable[wire.Extent], wanted: set[InstructionId]
) -> dict[InstructionId, Instruction]:
    """The plane holds every live program, with its constants, so only those that ran are entered."""
    programs = {program for program, _ in wanted}
    found = {}
    for plane in planes if wanted else ():
        # If a program is damaged, its instructions keep their timings and go without node names.
        with suppress(wire.Damaged, DecodeError):
            for program, extent in _instructions(file, plane, programs):
                instruction = schema.Instruction.FromString(extent.read(file))
                if (id := (program, text(instruction.name))) in wanted:
                    found[id] = Instruction(_origin(instruction.origin), _result(instruction.shape))
    return found


def _instructions(
    file: BinaryIO, plane: wire.Extent, programs: set[int]
) -> Iterator[tuple[int, wire.Extent]]:
    for metadata in wire.descend(file, plane, EVENT_METADATA, _ENTRY_VALUE):
        program = None
        for number, content in wire.fields(file, metadata):
            if number == _NAME and content.size <= MAX_TEXT_BYTES:
                if match := _PROGRAM_ID.search(content.read(file)):
                    program = int(match[1]) % (1 << 64)
            elif number == _STATS and program in programs:
                for extent in wire.descend(file, content, *_STAT_TO_INSTRUCTIONS):
                    if extent.size <= wire.MAX_MESSAGE_BYTES:
                        yield program, extent


def _origin(origin: Message) -> str:
    return f"{text(origin.op_name)}:{text(origin.op_type)}" if origin.op_name else ""


def _result(shape: Message) -> str:
    while shape.tuple_shapes:  # the first is the result; the others are mostly scratch space
        shape = shape.tuple_shapes[0]
    if not shape.dimensions:
        return ""
    dimensions = ",".join(map(str, shape.dimensions[:_MAX_DIMENSIONS]))
    return f"{XLA_TYPES.get(shape.element_type, '')}[{dimensions}]"
