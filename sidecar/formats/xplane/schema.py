"""The few protobuf messages that are parsed whole, with only the fields that we use.

Text is declared as bytes, so that bad UTF-8 fails no parse. Stats are too: most are never decoded.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any  # the classes exist only at run time

_FIELDS = {
    "Line": ["int64 id 1", "bytes name 2", "int64 timestamp_ns 3", "repeated Event events 4"],
    "Event": [
        "int64 metadata_id 1",
        "int64 offset_ps 2",
        "int64 duration_ps 3",
        "repeated bytes stats 4",
        "int64 num_occurrences 5",
    ],
    "Stat": [
        "int64 metadata_id 1",
        "double double_value 2",
        "uint64 uint64_value 3",
        "int64 int64_value 4",
        "bytes str_value 5",
        "uint64 ref_value 7",
    ],
    # An entry of either of a plane's maps, event_metadata and stat_metadata.
    "MetadataEntry": ["int64 key 1", "Metadata value 2"],
    "Metadata": ["bytes name 2", "bytes display_name 4", "repeated bytes stats 5"],
    "Instruction": ["bytes name 1", "Shape shape 3", "Origin origin 7"],
    "Origin": ["bytes op_type 1", "bytes op_name 2"],
    "Shape": ["int32 element_type 2", "repeated int64 dimensions 3", "repeated Shape tuple_shapes 4"],
}


def _build() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="xplane.proto", syntax="proto2")
    for message_name, declarations in _FIELDS.items():
        message = file.message_type.add(name=message_name)
        for declaration in declarations:
            *repeated, kind, name, number = declaration.split()
            field = message.field.add(name=name, number=int(number))
            field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind in _FIELDS:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _build()


def _message_class(name: str) -> Message:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))


Line = _message_class("Line")
Stat = _message_class("Stat")
MetadataEntry = _message_class("MetadataEntry")
Instruction = _message_class("Instruction")
