"""Operators that find where values belong: in a sorted table, in bins, or under a mask."""

from __future__ import annotations

import math
from typing import Any

from ..._language.dtypes import int64
from ..._language.elementwise import maximum, minimum, where
from ..._language.tiles import Tile
from ..._numpy import ordering, reductions
from ..._numpy.indexing import taken
from ..._numpy.operands import broadcast, is_float, ravel, widened
from .indexing import scattered
from .pointwise import as_compared
from .table import Result, convert, lowers


def _has_one_table(table: Any, *_: Any, sorter: Any = None, **__: Any) -> bool:
    return table.ndim == 1 and sorter is None


@lowers("searchsorted", accepts=_has_one_table, takes_scalars=True)
def searchsorted(
    result: Result, table: Tile, x: Any, *, right: bool = False, side: str | None = None, **_: Any
) -> Any:
    if 0 in table.shape:
        return 0
    table, x = as_compared(result, table, x)
    return ordering.searchsorted(table, x, "right" if right else side or "left")


@lowers("bucketize", takes_scalars=True)
def bucketize(result: Result, x: Any, boundaries: Tile, **options: Any) -> Any:
    return searchsorted(result, boundaries, x, **options)


def _has_limits(x: Any, bins: int = 100, low: Any = 0, high: Any = 0) -> bool:
    """Without them PyTorch takes the data's, and raises an error if those are not finite."""
    return bool(low < high)


@lowers("histc", accepts=_has_limits)
def histc(result: Result, x: Tile, bins: int = 100, low: Any = 0, high: Any = 0) -> Any:
    if 0 in x.shape:
        return 0
    x = ravel(widened(x) if is_float(x) else convert(x, int64))
    low, high = convert(low, x.dtype), convert(high, x.dtype)
    scaled, is_inside = (x - low) * bins, (low <= x) & (x <= high)
    place = where(is_inside, scaled / (high - low) if is_float(x) else scaled // (high - low), 0)
    counts = broadcast(convert(0, int64), (bins,))
    return scattered(counts, minimum(convert(place, int64), bins - 1), is_inside, "add")


def _ranks(mask: Tile) -> Tile:
    """Of each true element among the true ones, in row-major order."""
    return reductions.cumsum(ravel(mask), 0, int64) - 1


@lowers("masked_scatter")
def masked_scatter(result: Result, x: Tile, mask: Tile, source: Tile) -> Tile:
    mask, count = broadcast(mask, result.shape), math.prod(source.shape)
    result.checks.append(reductions.all(_ranks(mask) < convert(count, int64)))
    if count == 0:
        return x
    picked = taken(ravel(source), 0, maximum(_ranks(mask), 0))
    return where(mask, picked.reshape(result.shape), x)


@lowers("masked_scatter_backward")
def masked_scatter_backward(result: Result, gradient: Tile, mask: Tile, sizes: Any) -> Any:
    if 0 in gradient.shape:
        return 0
    mask = broadcast(mask, gradient.shape)
    zeros = broadcast(convert(0, result.dtype), (math.prod(result.shape),))
    terms = ravel(where(mask, gradient, 0))
    return scattered(zeros, maximum(_ranks(mask), 0), terms, "add").reshape(result.shape)
