"""`Parameter`: a number or array that can change without compiling."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .context import CURRENT, refusal, side_effect
from .slots import Slot

_ARRAY_ATTRIBUTES = frozenset(
    "T all any argmax argmin astype clip copy cumsum diagonal dot flatten item max mean min prod ravel repeat reshape "
    "round squeeze std sum swapaxes take tolist trace transpose var".split()
)


_IN_CALLBACK = ContextVar("fastsim callback", default=False)


def as_callback(function: Callable[..., Any], *args: Any) -> Any:
    """Calls a function for compiled code, and counts its reads of parameters: no derivative or sweep reaches those."""
    token = _IN_CALLBACK.set(True)
    try:
        return function(*args)
    finally:
        _IN_CALLBACK.reset(token)


def _numbers(value: Any) -> NDArray[np.float64]:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"a Parameter holds a real number or an array of them, not {value!r}")
    return np.array(array, np.float64, order="C")


def _current(x: Any) -> Any:
    """`x` with each parameter replaced by its value."""
    if isinstance(x, Parameter):
        return x.value
    if type(x) in (list, tuple):
        return type(x)(map(_current, x))
    return {key: _current(item) for key, item in x.items()} if type(x) is dict else x


class Parameter:
    """A number or array in a traced function, a block argument or an initial value.

    Setting `value` takes effect without compiling, and simulations can be differentiated, fitted and swept by it.
    In arithmetic and NumPy calls it acts as its value. Two parameters are equal only if they are one object.
    """

    __module__ = "fastsim"
    _fastsim_opaque = True

    def __init__(self, value: ArrayLike, name: str | None = None) -> None:
        self._stored = _numbers(value)
        self._callback_reads = 0
        self.name = name

    @property
    def _array(self) -> NDArray[np.float64]:
        if _IN_CALLBACK.get():
            self._callback_reads += 1
        return self._stored

    @property
    def value(self) -> Any:
        """The current value: a float, or the parameter's own float64 array, which assignment updates in place."""
        trace = CURRENT.get()
        if trace is not None and trace.world is not None:
            return trace.lift(self)
        return self._array if self._array.ndim else float(self._array)

    @value.setter
    def value(self, value: ArrayLike) -> None:
        self._check_writable()
        array = _numbers(value)
        if array.shape != self.shape and not (array.size == self.size == 1):
            raise ValueError(
                f"{self._label()} has shape {self.shape}, but the new value has shape {array.shape}; "
                "make a new Parameter to change the shape"
            )
        self._array[...] = array.reshape(self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """The value's shape, which is fixed."""
        return self._stored.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._stored.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._stored.size

    @property
    def dtype(self) -> np.dtype[np.float64]:
        """Always float64."""
        return self._stored.dtype

    def _label(self) -> str:
        return "the parameter" if self.name is None else f"the parameter {self.name!r}"

    def _slot(self) -> Slot:
        return Slot(getattr, self, "_array", self.shape)

    def _check_writable(self) -> None:
        trace = CURRENT.get()
        if trace is not None and trace.world is not None:
            raise side_effect(f"assigns {self._label()}")

    def _operand(self) -> Any:
        trace = CURRENT.get()
        return self.value if trace is None else trace.lift(self)

    def _fixed(self) -> NDArray[np.float64]:
        """The numbers themselves, which a traced function must not freeze into its program."""
        trace = CURRENT.get()
        if trace is not None and trace.world is not None:
            raise refusal(f"{self._label()} is passed to code that needs a plain number")
        return self._array

    def __repr__(self) -> str:
        value = np.array2string(self._fixed(), separator=", ", threshold=12) if self.ndim else float(self._fixed())
        return f"Parameter({value}{'' if self.name is None else f', name={self.name!r}'})"

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else repr(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._array, self.name)

    def __getattr__(self, name: str) -> Any:
        if name not in _ARRAY_ATTRIBUTES:
            raise AttributeError(f"'Parameter' object has no attribute {name!r}")
        return getattr(self._array if CURRENT.get() is None else self._operand(), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._fixed(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        trace = CURRENT.get()
        if trace is None:
            return getattr(ufunc, method)(*_current(args), **_current(kwargs))
        return trace.lift(self).__array_ufunc__(ufunc, method, *args, **kwargs)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        trace = CURRENT.get()
        if trace is None:
            return function(*_current(args), **_current(kwargs))
        return trace.lift(self).__array_function__(function, types, args, kwargs)

    def __float__(self) -> float:
        return float(self._fixed().item())

    def __int__(self) -> int:
        return int(float(self))

    def __bool__(self) -> bool:
        return bool(self._operand())

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Any:
        return iter(self._operand())

    def __getitem__(self, key: Any) -> Any:
        return (self._array if CURRENT.get() is None else self._operand())[key]

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        self._check_writable()
        self._array[key] = value

    def __round__(self, digits: int | None = None) -> Any:
        return round(self._operand(), digits)

    def __eq__(self, other: object) -> Any:
        numeric = not isinstance(other, Parameter) and (isinstance(other, int | float) or hasattr(other, "dtype"))
        return self._operand() == other if numeric else self is other

    def __ne__(self, other: object) -> Any:
        equal = self == other
        return not equal if isinstance(equal, bool) else np.logical_not(equal)

    __hash__ = object.__hash__


def _forward(operation: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Parameter, *others: Any) -> Any:
        operands = [x._operand() if isinstance(x, Parameter) else x for x in (self, *others)]
        return operation(*(operands[::-1] if reflected else operands))

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "divmod"):
    _operation = getattr(operator, _name, divmod)
    setattr(Parameter, f"__{_name}__", _forward(_operation))
    setattr(Parameter, f"__r{_name}__", _forward(_operation, reflected=True))
for _name in ("neg", "pos", "abs", "lt", "le", "gt", "ge"):
    setattr(Parameter, f"__{_name}__", _forward(getattr(operator, _name)))
