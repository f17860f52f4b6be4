"""Saving and restoring all state of a simulation."""

import os
from typing import TYPE_CHECKING

from . import archive
from .state import Mismatch, capture, restore

if TYPE_CHECKING:
    from .._simulation import Simulation


def save(simulation: "Simulation", path: str | os.PathLike[str], recordings: bool) -> None:
    archive.write(archive.file_name(path), capture(simulation, recordings))


def load(simulation: "Simulation", path: str | os.PathLike[str]) -> None:
    name = archive.file_name(path)
    tree, before = archive.read(name), capture(simulation)
    try:
        restore(simulation, tree)
    except BaseException as error:
        restore(simulation, before)
        if isinstance(error, Mismatch):
            raise ValueError(f"the checkpoint {name} was saved from a different diagram: {error}") from None
        if isinstance(error, AttributeError | LookupError | TypeError | ValueError):
            raise archive.damaged(name, repr(error)) from None
        raise
