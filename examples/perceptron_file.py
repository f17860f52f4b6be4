"""Writes a perceptron as an ONNX file, so that the examples need no `onnx` package.

The numbers in this file are the field numbers of ONNX's protobuf messages.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

FLOAT32 = 1
IR_VERSION = 8
OPSET = 17


def write_perceptron(
    path: str | Path, layers: Sequence[tuple[ArrayLike, ArrayLike]], activation: str = "Tanh", *, bounded: bool = False
) -> None:
    """Writes the network `x` to `y` whose layers are `(weight[inputs, outputs], bias[outputs])`, named w0, b0, w1...

    The last layer is linear unless `bounded`.
    """
    fields, value = [], "x"
    for i, (weight, bias) in enumerate(layers):
        last = i == len(layers) - 1
        summed = "y" if last and not bounded else f"z{i}"
        fields += [(5, _tensor(f"w{i}", weight)), (5, _tensor(f"b{i}", bias))]
        fields.append((1, _node("Gemm", [value, f"w{i}", f"b{i}"], summed)))
        if summed != "y":
            value = "y" if last else f"h{i}"
            fields.append((1, _node(activation, [summed], value)))
    inputs, outputs = np.shape(layers[0][0])[0], np.shape(layers[-1][0])[1]
    graph = _message(*fields, (2, "perceptron"), (11, _row("x", inputs)), (12, _row("y", outputs)))
    Path(path).write_bytes(_message((1, IR_VERSION), (7, graph), (8, _message((2, OPSET)))))


def _node(operator: str, inputs: list[str], output: str) -> bytes:
    return _message(*((1, name) for name in inputs), (2, output), (4, operator))


def _tensor(name: str, values: ArrayLike) -> bytes:
    array = np.asarray(values, "<f4")
    return _message(*((1, length) for length in array.shape), (2, FLOAT32), (8, name), (9, array.tobytes()))


def _row(name: str, width: int) -> bytes:
    shape = _message((1, _message((1, 1))), (1, _message((1, width))))
    return _message((1, name), (2, _message((1, _message((1, FLOAT32), (2, shape))))))


def _message(*fields: tuple[int, int | str | bytes]) -> bytes:
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [_varint(number << 3), _varint(value)]
        else:
            content = value.encode() if isinstance(value, str) else value
            parts += [_varint(number << 3 | 2), _varint(len(content)), content]
    return b"".join(parts)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
