"""The builtins that a clone sees."""

from __future__ import annotations

import builtins
import copy
import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import complexes, dispatch
from ..context import StandIn, active, refusal, side_effect
from ..parameter import Parameter
from ..rules import scalars
from ..tracer import Tracer
from . import libraries, objects

_PYTHON_TYPES = {"f": float, "i": int, "b": bool}


def _class_of(x: Any) -> Any:
    """The class that `x` would have in plain Python."""
    if type(x) is Tracer:
        return np.ndarray if x.shape else _PYTHON_TYPES[x.dtype.kind] if x.weak else x.dtype.type
    if type(x) is complexes.Complex:
        return np.ndarray if x.shape else np.complex128
    return type(type(x)._original(x)) if issubclass(type(x), StandIn) else type(x)


def _isinstance(x: Any, classes: Any) -> bool:
    classes = _real_classes(classes)
    return issubclass(type(x), classes) and type(x) is Tracer or issubclass(_class_of(x), classes)


def _real_classes(classes: Any) -> Any:
    if type(classes) is tuple:
        return tuple(map(_real_classes, classes))
    return type(classes)._original(classes) if issubclass(type(classes), StandIn) else classes


def _type(*args: Any) -> Any:
    if len(args) != 1:
        raise refusal("a class cannot be made inside a traced function")
    kind = _class_of(args[0])
    return NAMES[kind.__name__] if getattr(builtins, kind.__name__, None) is kind else _stand_in(kind)


def _stand_in(value: Any) -> Any:
    world = active().world
    return world.stand_in(value) if world else value


def _super(*args: Any) -> Any:
    if not args:
        frame = sys._getframe(1)
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    return objects.Super(_real_classes(args[0]), args[1])


def _import(name: str, namespace: Any = None, _: Any = None, names: Any = (), level: int = 0) -> Any:
    return _stand_in(builtins.__import__(name, getattr(namespace, "real", namespace), None, names, level))


def _hasattr(x: Any, name: str) -> bool:
    return hasattr(_class_of(x) if type(x) is Tracer else x, name)


def _forbidden(name: str) -> Callable[..., Any]:
    def forbidden(*_: Any, **__: Any) -> Any:
        raise side_effect(f"calls {name}")

    return forbidden


def _untraceable(name: str) -> Callable[..., Any]:
    def untraceable(*_: Any, **__: Any) -> Any:
        raise refusal(f"the builtin {name} cannot be traced")

    return untraceable


def _complex(real: Any = 0, *imag: Any) -> Any:
    if not dispatch.is_symbolic((real, imag)):
        return complex(real, *imag)
    if complexes.is_complex((real, imag)):
        return real + 1j * imag[0] if imag else real
    return complexes.pair(real, imag[0] if imag else 0.0)


def _copied(x: Any, deep: bool) -> Any:
    if issubclass(type(x), objects.Proxy) and not isinstance(x, list | tuple | dict):
        return objects.copied(x, (lambda item: _copied(item, True)) if deep else (lambda item: item))
    x = x.value if isinstance(x, Parameter) else x
    x = type(x)._plain(x) if issubclass(type(x), StandIn) and not (deep and callable(x)) else x
    if deep and type(x) is dict:
        return {key: _copied(item, True) for key, item in x.items()}
    return type(x)(_copied(item, True) for item in x) if deep and type(x) in (list, tuple) else copy.copy(x)


def _replace(instance: Any, /, **changes: Any) -> Any:
    fields = [field.name for field in dataclasses.fields(_class_of(instance)) if field.init]
    return _type(instance)(**{name: getattr(instance, name) for name in fields if name not in changes}, **changes)


libraries.REPLACED.update(
    {
        float: scalars.to_float,
        int: scalars.to_int,
        bool: scalars.to_bool,
        complex: _complex,
        type: _type,
        min: scalars.least,
        max: scalars.greatest,
        any: scalars.any_of,
        all: scalars.all_of,
        isinstance: _isinstance,
        issubclass: lambda kind, classes: issubclass(_real_classes(kind), _real_classes(classes)),
        hasattr: _hasattr,
        copy.copy: lambda x: _copied(x, False),
        copy.deepcopy: lambda x: _copied(x, True),
        dataclasses.replace: _replace,
        **{getattr(builtins, name): _forbidden(name) for name in ("print", "input", "open", "exec", "breakpoint")},
        **{getattr(builtins, name): _untraceable(name) for name in ("eval", "globals", "id")},
    }
)

NAMES: dict[str, Any] = {
    **vars(builtins),
    **{name: libraries.stand_in(x) for name, x in vars(builtins).items() if callable(x) and x in libraries.REPLACED},
    "super": _super,
    "__import__": _import,
}
