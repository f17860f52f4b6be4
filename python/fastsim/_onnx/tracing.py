"""Calling a network on traced values."""

import math
from collections.abc import Sequence
from typing import Any

from .._trace import Trace


def flat_value(trace: Trace, value: Any, dtype: str) -> int:
    """A vector of this type in the trace's builder. Integers round to nearest, and booleans test for non-zero."""
    builder, lifted = trace.builder, trace.lift(value).value
    given, shape = builder.type_of(lifted)
    if dtype == "int64" and given.startswith("float"):
        lifted = builder.map("round", lifted)
    return builder.reshape(builder.convert(lifted, dtype), [math.prod(shape)])


def flat_values(trace: Trace, values: Sequence[Any], dtypes: Sequence[str]) -> list[int]:
    return [flat_value(trace, value, dtype) for value, dtype in zip(values, dtypes, strict=True)]
