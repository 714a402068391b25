"""Checks the `layout=` of a `reshard`, and flattens it for the core."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import Dim
from .._errors import TileTypeError, TileValueError
from ..layout import Layout, Swizzle, _leaves, _Swizzled

_MOST_ELEMENTS = 1 << 20  # more than any GPU's shared memory holds


def _modes(layout: Layout) -> list[list[tuple[Any, Any]]]:
    """For each top-level mode, its extents and strides from the fastest on, without unit ones."""
    pairs = (
        zip(layout.shape, layout.stride, strict=True)
        if isinstance(layout.shape, tuple) and isinstance(layout.stride, tuple)
        else [(layout.shape, layout.stride)]
    )
    modes = [zip(_leaves(shape), _leaves(stride), strict=True) for shape, stride in pairs]
    return [kept for mode in modes if (kept := [leaf for leaf in mode if leaf[0] != 1])]


def _check_offsets(layout: object, leaves: Sequence[tuple[int, int]]) -> None:
    if any(stride < 0 for _, stride in leaves):
        raise TileValueError(f"{layout!r} has a negative stride, which would leave shared memory")
    if sum((extent - 1) * stride for extent, stride in leaves) >= _MOST_ELEMENTS or (
        math.prod(extent for extent, _ in leaves) > _MOST_ELEMENTS
    ):
        raise TileValueError(f"{layout!r} spans more elements than any shared memory has")
    offsets = np.ravel(sum(np.ix_(*(np.arange(extent) * stride for extent, stride in leaves))))
    if len(np.unique(offsets)) < len(offsets):
        raise TileValueError(f"{layout!r} puts several elements at one offset")


def layout_fields(given: object, share: Sequence[int | Dim]) -> tuple[int, ...]:
    """A swizzle's three numbers, and then the axis, extent and stride of each mode."""
    if not isinstance(given, (Layout, Swizzle, _Swizzled)):
        raise TileTypeError(f"layout= takes a tw.layout Layout or Swizzle, not {given!r}")
    if isinstance(given, Swizzle):
        given = _Swizzled(given, Layout(tuple(share) or 1, major="row"))
    layout = given._layout if isinstance(given, _Swizzled) else given
    swizzle = given._swizzle._numbers if isinstance(given, _Swizzled) else (0, 0, 0)
    modes = _modes(layout)
    leaves = [leaf for mode in modes for leaf in mode]
    if not all(type(number) is int for number in (*share, *_leaves(tuple(leaves)))):
        raise TileValueError(
            f"a layout of shared memory needs constant sizes, but {given!r} is for a block's "
            f"share of {tuple(share)}"
        )
    axes = [axis for axis, extent in enumerate(share) if extent != 1]
    if [math.prod(extent for extent, _ in mode) for mode in modes] != [share[a] for a in axes]:
        raise TileValueError(
            f"{given!r} needs a mode for each axis of a block's share, which is {tuple(share)}"
        )
    if swizzle[0] + swizzle[1] + abs(swizzle[2]) > _MOST_ELEMENTS.bit_length() - 1:
        raise TileValueError(f"{given!r} swizzles more bits than an offset in shared memory has")
    _check_offsets(given, leaves)
    numbers = [n for axis, mode in zip(axes, modes, strict=True) for m in mode for n in (axis, *m)]
    return (*swizzle, *numbers)
