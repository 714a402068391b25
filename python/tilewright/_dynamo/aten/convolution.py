"""Convolutions of any rank, as contractions over sliding windows, which are never stored.

Axes are labelled n (batch), g (group), c (input channel) and f (filter). For spatial axis `i`,
("at", i) is a window's position and ("tap", i) an offset in it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._language.tiles import Tile
from ..._numpy import reductions
from ..._numpy.operands import along, broadcast, widened, with_extent
from ..._numpy.products import contract
from ..._numpy.rearranging import flip, sliding_window_view
from ..metadata import example, memory_order
from .shapes import padded
from .table import Result, convert, lowers

# With fewer, the images of a batch make one product and not one each.
_FEW_POSITIONS = 128


class Geometry(NamedTuple):
    """Of the windows along one axis."""

    size: int
    stride: int
    padding: int
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1


def geometry(rank: int, *fields: Any) -> list[Geometry]:
    """PyTorch lets one number stand for all axes."""
    lists = ([field] if isinstance(field, int) else list(field) for field in fields)
    return [*map(Geometry, *(each * (rank // len(each)) for each in lists))]


def windows(x: Tile, axes: Sequence[Geometry], counts: Sequence[Any], fill: Any = 0) -> Tile:
    """`counts` windows along each of the last axes, with their elements along as many new ones."""
    first = x.ndim - len(axes)
    margins = []
    for each, count, extent in zip(axes, counts, x.shape[first:], strict=True):
        missing = (count - 1) * each.stride + each.span - each.padding - extent
        if not isinstance(missing, int):  # enough for any size
            missing = each.span + each.stride
        margins.append((each.padding, max(missing, 0)))
    x = padded(x, margins, fill)
    for axis, (each, count) in enumerate(zip(axes, counts, strict=True), first):
        x = sliding_window_view(x, each.span, axis) if each.span > 1 else x.reshape((*x.shape, 1))
        x = along(x, axis, 0, (count - 1) * each.stride + 1, each.stride)
        x = along(x, x.ndim - 1, step=each.dilation)
    return x


def _labels(kind: str, rank: int) -> list[Any]:
    return [(kind, axis) for axis in range(rank)]


def _split(x: Tile, axis: int, groups: int) -> Tile:
    return x.reshape(with_extent(x.shape, axis, groups, x.shape[axis] // groups))


def _contract(terms: Sequence[tuple[Tile, list[Any]]], output: list[Any]) -> Tile:
    """Without the axes of extent 1. Moving those about would look like a transposition."""
    squeezed = []
    for x, labels in terms:
        kept = {label: extent for label, extent in zip(labels, x.shape, strict=True) if extent != 1}
        squeezed.append((x.reshape(tuple(kept.values())), [*kept]))
    present = {label for _, labels in squeezed for label in labels}
    return contract(squeezed, [label for label in output if label in present])


def _correlate(
    x: Tile,
    weight: Tile,
    axes: Sequence[Geometry],
    groups: int,
    counts: Sequence[Any],
    channels_last: bool,
) -> Tile:
    """A matrix product's spatial axes are left merged."""
    at, tap = _labels("at", len(axes)), _labels("tap", len(axes))
    patches, filters = windows(_split(x, 1, groups), axes, counts), _split(weight, 0, groups)
    batch, size = x.shape[0], math.prod(counts)
    is_small = isinstance(size, int) and isinstance(batch, int) and size < _FEW_POSITIONS
    is_plain = weight.shape[0] == groups or channels_last
    filters = broadcast(filters, (1 if is_small or is_plain else batch, *filters.shape))
    terms = [(filters, [*"ngfc", *tap]), (patches, [*"ngc", *at, *tap])]
    made = _contract(terms[::-1] if channels_last else terms, [*"ngf", *at])
    return made.reshape((batch, weight.shape[0], *(counts if is_plain else [size])))


def _by_phase(weight: Tile, axis: int, each: Geometry) -> Tile:
    """Splits the taps along `axis` into (tap, phase), by their remainders modulo the stride."""

    def extended(x: Tile, axis: int, count: int) -> Tile:
        return padded(x, [(0, count)] + [(0, 0)] * (x.ndim - axis - 1))

    if each.stride > 1 and each.dilation > 1:
        apart = extended(_split(weight, axis, each.size), axis + 1, each.dilation - 1)
        weight = apart.reshape(with_extent(weight.shape, axis, each.size * each.dilation))
    weight = extended(weight, axis, -weight.shape[axis] % each.stride)
    return flip(_split(weight, axis, weight.shape[axis] // each.stride), axis)


def transposed(
    x: Tile,
    weight: Tile,
    axes: Sequence[Geometry],
    groups: int,
    extents: Sequence[Any],
    channels_last: bool = False,
) -> Tile:
    """The transpose of `_correlate`.

    Element `at * stride + phase` of the result meets only the taps with that phase. So it is a
    correlation of stride 1 with a filter for each phase, and no zeros go between x's elements.
    """
    rank, channels = len(axes), weight.shape[1] * groups
    at, tap, phase = (_labels(kind, rank) for kind in ("at", "tap", "phase"))
    reverse, counts = [], []
    for axis, (each, extent) in enumerate(zip(axes, extents, strict=True)):
        weight = _by_phase(weight, 2 + 2 * axis, each)
        taps = Geometry(weight.shape[2 + 2 * axis], 1, 0, each.dilation if each.stride == 1 else 1)
        skipped, offset = divmod(each.padding, each.stride)
        reverse.append(taps._replace(padding=taps.span - 1 - skipped))
        counts.append((offset + extent + each.stride - 1) // each.stride)
    filters = [*"gfc", *(label for pair in zip(tap, phase, strict=True) for label in pair)]
    patches = windows(_split(x, 1, groups), reverse, counts)
    terms = [(_split(weight, 0, groups), filters), (patches, [*"ngf", *at, *tap])]
    made = _contract(
        terms[::-1] if channels_last else terms,
        [*"ngc", *(label for pair in zip(at, phase, strict=True) for label in pair)],
    )
    merged = (count * each.stride for count, each in zip(counts, axes, strict=True))
    made = made.reshape((x.shape[0], channels, *merged))
    for axis, (each, extent) in enumerate(zip(axes, extents, strict=True), 2):
        made = along(made, axis, each.padding % each.stride, each.padding % each.stride + extent)
    return made


def _weight_gradient(x: Tile, gradient: Tile, axes: Sequence[Geometry], groups: int) -> Tile:
    at, tap = _labels("at", len(axes)), _labels("tap", len(axes))
    patches = windows(_split(x, 1, groups), axes, gradient.shape[2:])
    terms = [(_split(gradient, 1, groups), [*"ngf", *at]), (patches, [*"ngc", *at, *tap])]
    made = _contract(terms, [*"gfc", *tap])
    return made.reshape((gradient.shape[1], x.shape[1] // groups, *(each.size for each in axes)))


def _has_channels_last(result: Result) -> bool:
    """Then the positions are a product's rows, and otherwise its columns."""
    order = memory_order(example(result.node.args[0]))
    return order is not None and order[-1] == 1


@lowers("convolution")
def convolution(
    result: Result,
    x: Tile,
    weight: Tile,
    bias: Tile | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tile:
    axes = geometry(x.ndim - 2, weight.shape[2:], stride, padding, dilation)
    convolve = transposed if is_transposed else _correlate
    made = convolve(x, weight, axes, groups, result.shape[2:], _has_channels_last(result))
    if bias is not None:
        made = widened(made) + widened(bias).reshape(bias.shape + (1,) * (made.ndim - 2))
    return convert(made, result.dtype).reshape(result.shape)


@lowers("convolution_backward")
def convolution_backward(
    result: Result,
    gradient: Tile,
    x: Tile,
    weight: Tile,
    bias_shape: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> Any:
    """The core drops the gradients that nothing uses."""
    axes = geometry(x.ndim - 2, weight.shape[2:], stride, padding, dilation)
    backwards = _correlate if is_transposed else transposed
    slid_over, other = (gradient, x) if is_transposed else (x, gradient)
    return (
        backwards(gradient, weight, axes, groups, x.shape[2:], _has_channels_last(result)).reshape(
            x.shape
        ),
        _weight_gradient(slid_over, other, axes, groups),
        reductions.sum(widened(gradient), (0, *range(2, x.ndim))),
    )
