"""Backward differentiation formulas (Curtiss and Hirschfelder 1952; Gear 1971)."""

from typing import ClassVar

from .._native import Method
from ._implicit import ESDIRK54
from ._solver import ImplicitSolver


class BDF(ImplicitSolver):
    """The base of the multistep solvers. After a start or an event, ESDIRK54 steps until there is enough history."""

    _lowest: ClassVar[int | None] = None
    """The lowest order, if that varies."""

    @classmethod
    def _describe(cls) -> Method:
        return Method.bdf(cls._lowest or cls.n, cls.n, cls.is_adaptive, ESDIRK54._method())


class GEAR(BDF):
    """The base of the multistep solvers that choose their steps."""

    is_adaptive = True


class BDF2(BDF):
    """Fixed steps, order 2, L-stable."""

    n = 2


class BDF3(BDF):
    """Fixed steps, order 3, stable within 86 degrees of the negative real axis."""

    n = 3


class BDF4(BDF):
    """Fixed steps, order 4, stable within 73 degrees of the negative real axis."""

    n = 4


class BDF5(BDF):
    """Fixed steps, order 5, stable within 51 degrees of the negative real axis."""

    n = 5


class BDF6(BDF):
    """Fixed steps, order 6, stable only within 17 degrees of the negative real axis."""

    n = 6


class GEAR21(GEAR):
    """BDF2 with adaptive steps."""

    n = 2


class GEAR32(GEAR):
    """BDF3 with adaptive steps."""

    n = 3


class GEAR43(GEAR):
    """BDF4 with adaptive steps."""

    n = 4


class GEAR54(GEAR):
    """BDF5 with adaptive steps."""

    n = 5


class GEAR52A(GEAR):
    """Adaptive in both step and order, from BDF2 to BDF5. It needs few Jacobians and factorisations."""

    n = 5
    _lowest = 2
