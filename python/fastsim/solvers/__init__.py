"""Integration methods. `docs/solvers.md` helps to choose one."""

from ._explicit import EUF, RK4, RKBS32, RKCK54, RKDP54, RKDP87, RKF21, RKF45, RKF78, RKV65, SSPRK22, SSPRK33, SSPRK34
from ._implicit import DIRK2, DIRK3, ESDIRK4, ESDIRK32, ESDIRK43, ESDIRK54, ESDIRK85, EUB
from ._multistep import BDF2, BDF3, BDF4, BDF5, BDF6, GEAR21, GEAR32, GEAR43, GEAR52A, GEAR54
from ._solver import ExplicitSolver, ImplicitSolver, Solver, SteadyState
from ._stiff import Stiff

__all__ = [
    "BDF2",
    "BDF3",
    "BDF4",
    "BDF5",
    "BDF6",
    "DIRK2",
    "DIRK3",
    "ESDIRK32",
    "ESDIRK4",
    "ESDIRK43",
    "ESDIRK54",
    "ESDIRK85",
    "EUB",
    "EUF",
    "ExplicitSolver",
    "GEAR21",
    "GEAR32",
    "GEAR43",
    "GEAR52A",
    "GEAR54",
    "ImplicitSolver",
    "RK4",
    "RKBS32",
    "RKCK54",
    "RKDP54",
    "RKDP87",
    "RKF21",
    "RKF45",
    "RKF78",
    "RKV65",
    "SSPRK22",
    "SSPRK33",
    "SSPRK34",
    "Solver",
    "SteadyState",
    "Stiff",
]
