"""`tw.analyze` and `tw.candidates`. The rest of this package is imported at their first call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .._core import Dim
    from .results import Report, Sites


def analyze(
    function: object,
    /,
    *args: object,
    grid: Any = None,
    dims: Mapping[str | Dim, int] | None = None,
    target: str = "h100",
    **kwargs: object,
) -> Report:
    """What one call of a kernel or a tensor function costs on `target`, without running it.

    A `tw.Tensor[shape, dtype]` may stand in for an array, and an array that is annotated with one
    may be left out; `dims` gives the values of the dims in those. A kernel needs its `grid`,
    which may hold dims. An autotuned function has the config that it has chosen for such a call, or
    else its first.

    `target` is a GPU such as "a100", an architecture such as "sm_80", or "cpu". That is this
    machine, which is measured for about a second at first use.
    """
    from .calls import Call

    return Call(function, args, kwargs, grid, dims).report(target)


def candidates(
    function: object,
    /,
    *args: object,
    grid: Any = None,
    dims: Mapping[str | Dim, int] | None = None,
    target: str = "h100",
    **kwargs: object,
) -> Sites:
    """The instruction that each operation gets, the others that would work, and why the rest fail.

    It takes the arguments of `analyze`, but needs no grid.
    """
    from .calls import Call

    return Call(function, args, kwargs, grid, dims).sites(target)
