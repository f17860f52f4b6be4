"""The trace that is being built, and how tracing gives up."""

from __future__ import annotations

import functools
import os
import sys
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import TraceError

if TYPE_CHECKING:
    from .trace import Trace

CURRENT: ContextVar[Trace | None] = ContextVar("fastsim trace", default=None)
_NOT_THE_USERS = (os.path.dirname(__file__), os.path.dirname(np.__file__), "<frozen")


class StandIn:
    """Takes the place of an object while a function is traced."""

    __slots__ = ()

    def _plain(self) -> Any:
        """The ordinary object to hand to a library in its place."""
        raise NotImplementedError

    def _original(self) -> Any:
        """The object whose place it takes."""
        raise NotImplementedError


def current_trace() -> Trace | None:
    """The trace that is being built, or None."""
    return CURRENT.get()


def active() -> Trace:
    """The trace that is being built."""
    trace = CURRENT.get()
    if trace is None:
        raise TraceError("a traced value is used after its function has returned; return it instead of storing it")
    return trace


def user_line() -> str:
    """The file and line of the user's code that is running."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def refusal(reason: str, *, impure: bool = False) -> TraceError:
    """The error to raise for what cannot be compiled. The trace remembers it, in case the user's code catches it."""
    error = TraceError(f"{reason} (at {user_line()})")
    error.impure = impure
    trace = CURRENT.get()
    if trace is not None and trace.refused is None:
        trace.refused = error
    return error


def side_effect(what: str) -> TraceError:
    """The error for something that compiled code would do once instead of at every call."""
    return refusal(f"it {what}, which is a side effect", impure=True)


def describe(function: Any) -> str:
    """A callable's name and the place of its source, for messages."""
    while isinstance(function, functools.partial) or hasattr(function, "__wrapped__"):
        function = function.func if isinstance(function, functools.partial) else function.__wrapped__
    name = getattr(function, "__name__", type(function).__name__)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return f"{name} ({os.path.basename(code.co_filename)}:{code.co_firstlineno})" if code else str(name)
