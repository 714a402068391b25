"""Layouts, meshes and placements as coloured grids. A large one shows its top left corner."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

from .. import layout as algebra
from .._core import Dim
from .._host.structures import leaves
from .._mesh import Mesh, describe
from .charts import box, svg, text
from .results import Placement

_MOST_ROWS, _MOST_COLUMNS = 32, 32
_CELL_HEIGHT, _LETTER = 22, 7
_GOLDEN_ANGLE = 137.5  # in degrees; it keeps the hues of nearby numbers far apart

_Cell = tuple[str, int]  # a label, and a number that picks its colour


def _grid(caption: str, rows: int, columns: int, cell_at: Callable[[int, int], _Cell]) -> str:
    shown_rows, shown_columns = min(rows, _MOST_ROWS), min(columns, _MOST_COLUMNS)
    cells = {(i, j): cell_at(i, j) for i in range(shown_rows) for j in range(shown_columns)}
    width = 14 + _LETTER * max((len(label) for label, _ in cells.values()), default=0)
    parts = []
    for (row, column), (label, number) in cells.items():
        x, y = column * width, row * _CELL_HEIGHT
        colour = f"hsl({number * _GOLDEN_ANGLE % 360:.0f} 65% 80%)"
        parts.append(box(x, y, width, _CELL_HEIGHT, colour, f"({row}, {column}): {label}"))
        parts.append(text(x + width / 2, y + 15, label, fill="#000"))
    if (shown_rows, shown_columns) != (rows, columns):
        caption += f"; the first {shown_rows} x {shown_columns} of {rows} x {columns}"
    picture = svg(shown_columns * width, shown_rows * _CELL_HEIGHT, caption, parts)
    return f"<div>{picture}<br/><small>{escape(caption)}</small></div>"


def layout_html(layout: Any) -> str | None:
    """The first mode runs down, and the rest across. None if there are dims to draw."""
    size = algebra.size(layout)
    if isinstance(size, Dim) or isinstance(layout(max(size - 1, 0)), Dim):
        return None
    has_modes = isinstance(layout.shape, tuple) and len(layout.shape) > 1
    rows = math.prod(leaves(layout.shape[0])) if has_modes else 1

    def offset_at(row: int, column: int) -> _Cell:
        offset = layout(row + rows * column)
        return str(offset), offset

    return _grid(repr(layout), rows, size // max(rows, 1), offset_at)


def _coordinates(index: int, extents: Sequence[int]) -> list[int]:
    """The last varies fastest."""
    return [index // math.prod(extents[k + 1 :]) % extent for k, extent in enumerate(extents)]


def mesh_html(mesh: Mesh) -> str | None:
    """The number of each unit. The last axis runs across. None if there are dims to draw."""
    _, start, axes = describe(mesh)
    extents: list[Any] = [axis.extent for axis in axes]
    strides: list[Any] = [axis.stride for axis in axes]
    if any(isinstance(size, Dim) for size in (start, *extents, *strides)):
        return None

    def unit_at(row: int, column: int) -> _Cell:
        place = [*_coordinates(row, extents[:-1]), column]
        unit: Any = start + sum(map(math.prod, zip(place, strides, strict=True)))
        return str(unit), unit

    return _grid(repr(mesh), math.prod(extents[:-1]), extents[-1], unit_at)


def placement_html(placement: Placement) -> str:
    """A cell for each unit's share, with its mesh coordinates. The last split axis runs across,
    unless it is the first axis. Shares that differ only in the innermost mesh axis match in colour.
    """
    split = [cuts for cuts in placement.splits if cuts]
    runs_across = any(placement.splits[1:])
    cuts = [cut for of_axis in split for cut in of_axis]
    extents = [parts for _, parts in cuts]
    columns = math.prod(parts for _, parts in split[-1]) if runs_across else 1
    kin = extents[-1] if len(split[-1] if split else ()) > 1 else 1

    def owner_at(row: int, column: int) -> _Cell:
        index = row * columns + column
        return ",".join(map(str, _coordinates(index, extents))) or "all", index // kin

    shape, names = " x ".join(map(str, placement.shape)), ", ".join(name for name, _ in cuts)
    caption = f"{shape}, by ({names})" if cuts else f"{shape}, whole in every unit"
    return _grid(caption, math.prod(extents) // max(columns, 1), columns, owner_at)
