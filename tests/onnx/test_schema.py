"""Our schema against the descriptors of the onnx package."""

import re
from pathlib import Path

from google.protobuf.descriptor import FieldDescriptor

import onnx

SCHEMA = Path(__file__).parents[2] / "src" / "onnx" / "schema.proto"
TOKEN = re.compile(r"message (\w+) \{|(optional|repeated) (\w+) (\w+) = (\d+)|(\})")
SAME_ON_THE_WIRE = {"int32": ["INT32", "ENUM"], "bytes": ["BYTES", "STRING"]}


def fields():
    inside = []
    for message, label, kind, name, number, end in TOKEN.findall(SCHEMA.read_text()):
        if message:
            inside.append(inside[-1].nested_types_by_name[message] if inside else getattr(onnx, message).DESCRIPTOR)
        elif end:
            inside.pop()
        else:
            yield inside[-1].fields_by_name[name], label, kind, int(number)


def test_every_field_has_the_official_number_type_and_label():
    found = list(fields())
    assert len(found) == SCHEMA.read_text().count(" = ") - SCHEMA.read_text().count("packed") - 1
    for official, label, kind, number in found:
        assert (official.number, official.is_repeated) == (number, label == "repeated"), official.full_name
        if official.message_type:
            assert official.message_type.name == kind
        else:
            allowed = SAME_ON_THE_WIRE.get(kind, [kind.upper()])
            assert official.type in [getattr(FieldDescriptor, f"TYPE_{name}") for name in allowed], official.full_name
