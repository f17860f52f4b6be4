"""Nested tuples, lists and dicts, split into their leaves and a hashable structure."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from .context import CURRENT, StandIn

# None for a leaf; else the container's type, what it needs beside its children, and their structures.
Structure: TypeAlias = tuple[Any, Any, tuple["Structure", ...]] | None


class Node:
    """A container of the project's own."""

    __slots__ = ()

    def _split(self) -> tuple[Any, list[Any]]:
        """Hashable data, and the children."""
        raise NotImplementedError

    @classmethod
    def _joined(cls, data: Any, children: list[Any]) -> Any:
        raise NotImplementedError


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _walk(tree, leaves)


def _walk(tree: Any, leaves: list[Any]) -> Structure:
    kind, data = type(tree), None
    if issubclass(kind, StandIn) and isinstance(tree, list | tuple | dict):
        tree = kind._plain(tree)  # type: ignore[arg-type]
        kind = type(tree)
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        children = tree
    elif kind is dict:
        data, children = tuple(tree), tree.values()
    elif issubclass(kind, Node):
        data, children = tree._split()
    else:
        leaves.append(tree)
        return None
    return kind, data, tuple([_walk(child, leaves) for child in children])


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, data, parts = structure
    children = [_build(part, leaves) for part in parts]
    if kind is tuple or kind is list:
        return kind(children)
    if kind is dict:
        return dict(zip(data, children, strict=True))
    if issubclass(kind, Node):
        return kind._joined(data, children)
    trace = CURRENT.get()
    return trace.world.named_tuple(kind._make(children)) if trace and trace.world else kind._make(children)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))


def arranged_like(structure: Structure, tree: Any, as_leaf: Callable[[Any], Any] = lambda items: items) -> Any:
    """The tree, with the structure's order of dict keys and its choice of list or tuple where only those differ.

    `as_leaf` converts a list that stands where the structure has a leaf.
    """
    if structure is None:
        return as_leaf(tree) if type(tree) is list else tree
    kind, data, parts = structure
    if kind is dict and type(tree) is dict and set(data) == set(tree):
        return {key: arranged_like(part, tree[key], as_leaf) for key, part in zip(data, parts, strict=True)}
    if kind in (list, tuple) and type(tree) in (list, tuple) and len(tree) == len(parts):
        return kind(arranged_like(part, item, as_leaf) for part, item in zip(parts, tree, strict=True))
    return tree


class _Text(str):
    __repr__ = str.__str__


def sketch(tree: Any) -> str:
    """The tree with each leaf's shape in its place, for messages."""

    def leaf(x: Any) -> _Text:
        shape = getattr(x, "shape", () if isinstance(x, int | float) else None)
        return _Text(repr(x) if shape is None else f"an array of shape {shape}" if shape else "a scalar")

    leaves, structure = flatten(tree)
    return repr(unflatten(structure, map(leaf, leaves)))
