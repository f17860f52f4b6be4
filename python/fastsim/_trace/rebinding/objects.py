"""Stand-ins for the user's objects, classes, modules and containers."""

from __future__ import annotations

import collections
import functools
import operator
import types
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import dispatch
from ..context import CURRENT, refusal, side_effect
from ..context import StandIn as StandIn
from ..watch import MISSING
from . import libraries

if TYPE_CHECKING:
    from .world import World

_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
_SPECIAL_METHODS = [
    f"__{name}__"
    for name in (
        *"call len bool iter next reversed contains getitem setitem delitem enter exit float int index round".split(),
        *"eq ne lt le gt ge neg pos abs invert".split(),
        *(prefix + name for name in _OPERATORS for prefix in ("", "r", "i")),
    )
]

_PASSIVE_MODULES = ("scipy.interpolate", "scipy.sparse._", "scipy.spatial.transform", "numpy.polynomial")
_PURE_METHODS = frozenset(
    "__call__ __getitem__ __neg__ __add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __truediv__ __matmul__ __rmatmul__ "
    "antiderivative apply as_matrix deriv derivative diagonal dot integ integrate inv roots toarray tocsc tocsr "
    "transpose".split()
)
_STATE_DEPTH = 4

# Traced versions of the methods of libraries' classes, by class name and method. They take the real object.
METHODS: dict[tuple[str, str], Callable[..., Any]] = {}


def _parts(proxy: Any) -> tuple[World, Any]:
    return object.__getattribute__(proxy, "_fastsim_parts")  # type: ignore[no-any-return]


def _class_attribute(classes: Any, name: str) -> tuple[Any, Any]:
    """The first of these classes that defines a name, and what it defines."""
    return next(((kind, kind.__dict__[name]) for kind in classes if name in kind.__dict__), (None, MISSING))


def _read_definition(kind: type, name: str) -> Any:
    return _class_attribute(kind.__mro__, name)[1]


def _is_users(kind: Any) -> bool:
    return kind is not None and not libraries.is_library_class(kind)


def _bound(world: World, kind: type, name: str, instance: Any) -> Any:
    """What a class's own definition of a name gives for a stand-in of one of its instances."""
    found = kind.__dict__[name]
    if isinstance(found, property | functools.cached_property | types.FunctionType | classmethod | staticmethod):
        world.trace.watch.keep(_read_definition, kind, name, found)
    if isinstance(found, property | functools.cached_property):
        return world.stand_in(found.fget if isinstance(found, property) else found.func)(instance)
    if isinstance(found, classmethod):
        owner = _parts(instance)[1]
        return types.MethodType(*world.stand_in((found.__func__, owner if isinstance(owner, type) else type(owner))))
    if isinstance(found, staticmethod):
        return world.stand_in(found.__func__)
    if _is_users(type(found)) and hasattr(type(found), "__get__") and not callable(found):
        return world.stand_in(type(found).__get__)(world.stand_in(found), instance, world.stand_in(kind))
    value = world.fetch(_read_definition, kind, name)
    return types.MethodType(value, instance) if callable(found) and hasattr(type(found), "__get__") else value


def _computes(found: Any) -> bool:
    """Whether a class attribute runs code of the user's when it is read."""
    return isinstance(found, property) or (
        _is_users(type(found)) and hasattr(type(found), "__get__") and not callable(found)
    )


class Proxy(StandIn):
    """An object outside the traced function: reads are watched, and writes are refused."""

    __slots__ = ("_fastsim_born", "_fastsim_parts")
    __array_ufunc__ = None

    def __getattribute__(self, name: str) -> Any:
        world, real = _parts(self)
        if name == "__class__":
            return type(real)
        if world.interceptor is not None and (given := world.interceptor.read(real, name)) is not NotImplemented:
            return given
        kind, found = _class_attribute(type(real).__mro__, name)
        if _is_users(kind) and _computes(found):
            return _bound(world, kind, name, self)
        if kind is not None and not _is_users(kind) and callable(found):
            return _inherited(self, name)
        fallback = _class_attribute(type(real).__mro__, "__getattr__")[0]
        if isinstance(found, property) and _is_passive(real):
            _watch_state(world, real, _STATE_DEPTH)
            return _from_library(world, getattr(real, name))
        if isinstance(found, functools.cached_property):
            _fill_cache(real, name)
        value = world.fetch(object.__getattribute__ if _is_users(fallback) else getattr, real, name)
        if value is not MISSING:
            return value
        if _is_users(fallback):
            return _bound(world, fallback, "__getattr__", self)(name)
        raise AttributeError(f"{type(real).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        world, real = _parts(self)
        if world.interceptor is None or not world.interceptor.write(real, name, value):
            raise side_effect(f"assigns the attribute `{name}` of {_a(real)}")

    def __delattr__(self, name: str) -> None:
        raise side_effect(f"deletes the attribute `{name}`")

    def __repr__(self) -> str:
        world, real = _parts(self)
        world.trace.formatted = world.trace.formatted or f"the text of {_a(real)}"
        return f"<{type(real).__name__}>"

    def __hash__(self) -> int:
        return hash(_parts(self)[1])

    def _plain(self) -> Any:
        return self

    def _original(self) -> Any:
        return _parts(self)[1]


def _a(real: Any) -> str:
    named = isinstance(real, type | types.ModuleType)
    return f"`{real.__name__}`" if named else f"an outside {type(real).__name__}"


def _fill_cache(real: Any, name: str) -> None:
    token = CURRENT.set(None)
    try:
        getattr(real, name)
    finally:
        CURRENT.reset(token)


def _inherited(proxy: Any, name: str) -> Any:
    """A method that the object has from a library's class."""
    world, real = _parts(proxy)
    containers = [kind for kind in type(proxy).__mro__ if kind in (_Sequence, _Mapping)]
    if containers and name in containers[0].__dict__:
        return types.MethodType(containers[0].__dict__[name], proxy)
    return library_method(world, real, name)


def library_method(world: World, real: Any, name: str) -> Any:
    """A method whose code cannot be cloned. Only those that are known to be pure can be called."""
    keys = [(kind.__name__, name) for kind in type(real).__mro__ if not _is_users(kind)]
    traced = next((METHODS[key] for key in keys if key in METHODS), None)
    if _is_passive(real) and name in _PURE_METHODS:
        return functools.partial(_call_pure, world, real, name, traced)
    if traced is not None:
        _watch_state(world, real, _STATE_DEPTH)
        return functools.partial(traced, real)
    if isinstance(real, tuple) and name in ("_replace", "_asdict"):
        return getattr(_Sequence._plain(world.stand_in(real)), name)

    def refused(*_: Any, **__: Any) -> Any:
        label = f"{type(real).__name__}.{name}"
        if "random" in type(real).__module__ or name == "rvs":
            raise refusal(f"it draws random numbers with {label}", impure=True)
        if type(real).__module__.startswith(("numpy", "scipy")):
            raise refusal(f"{label} cannot be traced; use fastsim.callback")
        raise side_effect(f"calls {label} on an object outside the function")

    return refused


def _is_passive(real: Any) -> bool:
    """Whether this is a library's table, polynomial or matrix, whose results depend only on what it holds."""
    return type(real).__module__.startswith(_PASSIVE_MODULES) or type(real) is np.poly1d


def _from_library(world: World, result: Any) -> Any:
    return world.stand_in(result) if _is_passive(result) else dispatch.adopted(result)


def _call_pure(world: World, real: Any, name: str, traced: Any, /, *args: Any, **kwargs: Any) -> Any:
    _watch_state(world, real, _STATE_DEPTH)
    args, kwargs = dispatch.plain((args, kwargs))
    if traced is not None and dispatch.is_symbolic((args, kwargs)):
        return traced(real, *args, **kwargs)
    others = [_parts(x)[1] for x in args if issubclass(type(x), Proxy)]
    _watch_state(world, others, _STATE_DEPTH + 1)
    args = [_parts(x)[1] if issubclass(type(x), Proxy) and _is_passive(_parts(x)[1]) else x for x in args]
    args, kwargs = dispatch.concrete((args, kwargs), f"{type(real).__name__}.{name} cannot be traced: it")
    return _from_library(world, getattr(real, name)(*args, **kwargs))


def _watch_state(world: World, real: Any, depth: int) -> None:
    """Watches all that a library's object holds, since its code cannot be followed."""
    if depth == 0 or isinstance(real, type | types.ModuleType | types.FunctionType | types.MethodType):
        return
    indexed = isinstance(real, tuple | list)
    for key, value in list(enumerate(real) if indexed else getattr(real, "__dict__", {}).items()):
        world.trace.watch.keep(operator.getitem, real if indexed else real.__dict__, key, value)
        _watch_state(world, value, depth - 1)


def _length(container: Any, _: Any) -> int:
    return len(container)


def _keys(container: Any, _: Any) -> tuple[Any, ...]:
    return tuple(container)


def _members(container: Any, _: Any) -> frozenset[Any]:
    return frozenset(container)


class _Set(frozenset[Any]):
    def __getattr__(self, name: str) -> Any:
        if hasattr(set, name):
            raise side_effect(f"calls set.{name} on an object outside the function")
        raise AttributeError(f"'set' object has no attribute {name!r}")


def _structure(proxy: Any, read: Callable[[Any, Any], Any], key: Any) -> Any:
    """Reads and watches something about a container that no slot can hold."""
    world, real = _parts(proxy)
    value = read(real, key)
    world.trace.watch.keep(read, real, key, value)
    return value


class _Sequence(Proxy):
    """A list, a named tuple or a deque."""

    __slots__ = ()

    def __len__(self) -> int:
        return _structure(self, _length, "len")  # type: ignore[no-any-return]

    def __getitem__(self, key: Any) -> Any:
        world, real = _parts(self)
        if type(key) is slice:
            items = [self[i] for i in range(len(self))[key]]
            return tuple(items) if isinstance(real, tuple) else items
        if hasattr(key, "is_known") and key.dtype.kind == "i" and all(isinstance(x, float | int) for x in real):
            return world.trace.lift(list(self))[key].as_python()
        value = world.fetch(operator.getitem, real, operator.index(key))
        if value is MISSING:
            raise IndexError(f"{type(real).__name__} index out of range")
        return value

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def _plain(self) -> Any:
        real = _parts(self)[1]
        return tuple.__new__(type(real), iter(self)) if isinstance(real, tuple) else list(self)


class _Mapping(Proxy):
    __slots__ = ()

    def __len__(self) -> int:
        return _structure(self, _length, "len")  # type: ignore[no-any-return]

    def __contains__(self, key: Any) -> bool:
        return _structure(self, operator.contains, key)  # type: ignore[no-any-return]

    def __getitem__(self, key: Any) -> Any:
        world, real = _parts(self)
        key = operator.index(key) if hasattr(key, "is_known") else key
        if key not in real and hasattr(type(real), "__missing__"):
            raise side_effect(f"adds the key {key!r} to {_a(real)}")
        value = world.fetch(dict.__getitem__ if isinstance(real, dict) else operator.getitem, real, key)
        if value is MISSING:
            raise KeyError(key)
        return value

    def __iter__(self) -> Iterator[Any]:
        return iter(_structure(self, _keys, "keys"))

    def get(self, key: Any, default: Any = None) -> Any:
        return _Mapping.__getitem__(self, key) if key in self else default

    def keys(self) -> Any:
        return dict.fromkeys(self).keys()

    def _plain(self) -> Any:
        return {key: _Mapping.__getitem__(self, key) for key in self}


def _through_a_copy(container: Any, name: str) -> None:
    def method(self: Any, *args: Any) -> Any:
        others = [type(x)._plain(x) if issubclass(type(x), _Sequence | _Mapping) else x for x in args]
        copy = container._plain(self)
        if name in ("__radd__", "__ror__"):
            return getattr(operator, f"__{name[3:]}")(*others, copy)
        return getattr(copy, name)(*others)

    setattr(container, name, method)


for _name in "__add__ __radd__ __mul__ __rmul__ __eq__ __ne__ __contains__ __reversed__ copy count index".split():
    _through_a_copy(_Sequence, _name)
for _name in "__or__ __ror__ __eq__ __ne__ copy items values".split():
    _through_a_copy(_Mapping, _name)


class _Class(Proxy):
    """A class of the user's."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        world, real = _parts(self)
        value = world.fetch(getattr, real, name)
        if value is MISSING:
            raise AttributeError(f"type object {real.__name__!r} has no attribute {name!r}")
        return value

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        world, kind = _parts(self)
        if issubclass(kind, tuple):
            made = kind(*args, **kwargs)
            methods = (x for base in kind.__mro__ if _is_users(base) for x in vars(base).values())
            own = any(isinstance(x, property) or not libraries.is_library_function(x) for x in methods)
            return world.stand_in(made) if own else made
        if kind.__new__ is not object.__new__ or type(kind).__call__ is not type.__call__:
            raise refusal(f"making a {kind.__name__}, which has its own __new__, cannot be traced")
        instance = _new_local(world, kind)
        owner = _class_attribute(kind.__mro__, "__init__")[0]
        if owner is not object:
            _bound(world, owner, "__init__", instance)(*args, **kwargs)
        return instance

    def __or__(self, other: Any) -> Any:
        return _parts(self)[1] | (type(other)._original(other) if issubclass(type(other), StandIn) else other)


class Local(Proxy):
    """An object that the traced function made. Its methods are cloned too, and its attributes may be written."""

    def __getattribute__(self, name: str) -> Any:
        world, real = _parts(self)
        own = object.__getattribute__(self, "__dict__")
        kind, found = _class_attribute(type(real).__mro__, name)
        if name in own and not isinstance(found, property):
            return own[name]
        if name in ("__class__", "__dict__"):
            return type(real) if name == "__class__" else own
        if _is_users(kind) and not isinstance(found, types.MemberDescriptorType):
            return _bound(world, kind, name, self)
        raise AttributeError(f"{type(real).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        world, real = _parts(self)
        world.trace.note_write(object.__getattribute__(self, "_fastsim_born"))
        kind, found = _class_attribute(type(real).__mro__, name)
        if isinstance(found, property) and found.fset is not None:
            world.stand_in(found.fset)(self, value)
        elif _is_users(_class_attribute(type(real).__mro__, "__setattr__")[0]) or _computes(found):
            raise refusal(f"assigning `{name}` of a {type(real).__name__} runs code that cannot be traced")
        else:
            object.__setattr__(self, name, value)


def _new_local(world: World, kind: type) -> Any:
    instance = _made(_proxy_class(kind, Local), world, object.__new__(kind))
    object.__setattr__(instance, "_fastsim_born", world.trace.clock)
    return instance


def copied(instance: Any, copy_attribute: Callable[[Any], Any]) -> Any:
    """`copy.copy` or `copy.deepcopy` of an object."""
    world, real = _parts(instance)
    if not _is_users(type(real)) or any(hasattr(real, name) for name in ("__slots__", "__copy__", "__deepcopy__")):
        raise refusal(f"copying a {type(real).__name__} cannot be traced")
    copy = _new_local(world, type(real))
    for name, value in list(instance.__dict__.items()):
        if not name.startswith("_fastsim"):
            object.__setattr__(copy, name, copy_attribute(value))
    return copy


class Super:
    """`super()` in a cloned method."""

    def __init__(self, kind: type, instance: Any) -> None:
        self._fastsim_parts = kind, instance

    def __getattribute__(self, name: str) -> Any:
        start, instance = object.__getattribute__(self, "_fastsim_parts")
        if not issubclass(type(instance), Proxy):
            return getattr(super(start, instance), name)
        world, real = _parts(instance)
        classes = (real if isinstance(real, type) else type(real)).__mro__
        kind, _ = _class_attribute(classes[classes.index(start) + 1 :], name)
        if kind is None:
            raise AttributeError(f"'super' object has no attribute {name!r}")
        if kind is object and name == "__init__":
            return lambda: None
        return _bound(world, kind, name, instance) if _is_users(kind) else _inherited(instance, name)


def _special_method(name: str) -> Callable[..., Any]:
    return lambda self, /, *args, **kwargs: getattr(self, name)(*args, **kwargs)


@functools.lru_cache(maxsize=512)
def _proxy_class(kind: type, base: type) -> type:
    """Python looks special methods up on the class, so each class of objects needs its own class of stand-ins."""
    defined = [name for name in _SPECIAL_METHODS if _class_attribute(kind.__mro__, name)[0] not in (None, object)]
    members: dict[str, Any] = {name: _special_method(name) for name in defined}
    members.update(__hash__=Proxy.__hash__, __slots__=(), __module__=__name__)
    return type(kind.__name__, (base,), members)


def _made(kind: type, world: World, real: Any) -> Any:
    made: Any = object.__new__(kind)
    object.__setattr__(made, "_fastsim_parts", (world, real))
    return made


def proxy(world: World, real: Any) -> Any:
    """The stand-in for an object that is neither a number, an array nor a function."""
    if isinstance(real, type):
        return _made(_Class, world, real)
    if isinstance(real, set):
        return _Set(_structure(_made(Proxy, world, real), _members, "items"))
    if isinstance(real, types.MethodDescriptorType | types.WrapperDescriptorType):
        name = real.__name__
        return lambda x, *args: (_inherited if issubclass(type(x), Proxy) else getattr)(x, name)(*args)
    if isinstance(real, types.BuiltinMethodType | types.MethodWrapperType):
        owner = real.__self__
        if isinstance(owner, np.ndarray):
            return getattr(world.fetch(getattr, real, "__self__"), real.__name__)
        if isinstance(owner, list | dict):
            return getattr(world.stand_in(owner), real.__name__)
        return library_method(world, owner, real.__name__)
    sequence = isinstance(real, list | tuple | collections.deque)
    mapping = isinstance(real, dict) or (isinstance(real, Mapping) and not _is_users(type(real)))
    return _made(_proxy_class(type(real), _Sequence if sequence else _Mapping if mapping else Proxy), world, real)
