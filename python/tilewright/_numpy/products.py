"""Products. Every one is a contraction of labelled axes, as in `einsum`, and comes down to `mma`.

For "bhqd,bhkd->bhqk", `b` and `h` are batch axes, `q` the rows, `k` the columns and `d` the
contraction. Each operand is permuted into that order, and axes of one role are merged.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._errors import TileTypeError, TileValueError
from .._language.compiler import emit
from .._language.tiles import Tile
from . import reductions
from .creation import eye
from .elementwise import apply, clip, outer
from .operands import (
    as_tuple,
    asarray,
    axes_of,
    broadcast,
    cast,
    copy_of,
    fold_taps,
    has_few_taps,
    integer,
    is_bool,
    is_float,
    is_window,
    known_extent,
    promoted,
    ravel,
    result_type,
    taps,
    tensor_builder,
    widened,
)
from .rearranging import diagonal, flip, pad, sliding_window_view
from .shapes import concatenate, moveaxis, squeeze, stack, unstack
from .table import implements

Labels = Sequence[Hashable]

# When contractions are ordered by size, a dim counts as this.
_TYPICAL_EXTENT = 1024


class Term(NamedTuple):
    array: Tile
    labels: Labels

    @property
    def extents(self) -> dict[Hashable, Any]:
        return dict(zip(self.labels, self.array.shape, strict=True))

    def arranged(self, *groups: Labels) -> Tile:
        """With an axis for each group of labels. Those that it lacks count as extent 1."""
        order = [
            self.labels.index(each) for group in groups for each in group if each in self.labels
        ]
        shape = tuple(math.prod(self.extents.get(each, 1) for each in group) for group in groups)
        return self.array.permute(tuple(order)).reshape(shape)

    def summed(self, kept: Collection[Hashable]) -> Term:
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in kept)
        if not axes:
            return self
        total = reductions.sum(self.array, axes, self.array.dtype)
        return Term(total, [label for label in self.labels if label in kept])


_add, _times = functools.partial(apply, np.add), functools.partial(apply, np.multiply)


def _apart(labels: Labels) -> list[Labels]:
    return [[label] for label in labels]


def _multiply(left: Tile, right: Tile) -> Tile:
    if is_bool(left):
        return cast(left, np.float32) @ cast(right, np.float32) != 0
    if tensor_builder() or is_float(left) or left.dtype.bitwidth == 8:
        return left @ right
    # Tiles have no matrix product of wide integers.
    terms = left.reshape((*left.shape, 1)) * right.reshape(
        (*right.shape[:-2], 1, *right.shape[-2:])
    )
    return reductions.sum(terms, -2, left.dtype)


def _contract_pair(left: Term, right: Term, kept: Collection[Hashable]) -> Term:
    left, right = left.summed({*kept, *right.labels}), right.summed({*kept, *left.labels})
    extents = left.extents | right.extents
    shared = [label for label in left.labels if label in right.labels]
    batch, inner = [x for x in shared if x in kept], [x for x in shared if x not in kept]
    rows, columns = ([x for x in term.labels if x not in shared] for term in (left, right))
    labels = [*left.labels, *columns]
    factors, axes = (
        [term.arranged(*_apart(labels)) for term in (left, right)],
        [*map(labels.index, inner)],
    )
    is_stencil = not (rows and columns) and any(map(is_window, factors))
    if is_stencil and any(has_few_taps(factor, axes) for factor in factors):
        pairs = zip(*(map(widened, taps(factor, axes)) for factor in factors), strict=True)
        stencil = fold_taps(_add, itertools.starmap(_times, pairs))
        labels = [label for label in labels if label not in inner]
        return Term(
            cast(stencil, left.array.dtype).reshape(tuple(extents[x] for x in labels)), labels
        )
    if is_stencil or not inner or not (rows or columns):
        total = Term(_times(*map(widened, factors)), labels).summed(kept)
        return total._replace(array=cast(total.array, left.array.dtype))
    batches = _apart(batch) if tensor_builder() or not batch else [batch]
    product = _multiply(
        left.arranged(*batches, rows, inner), right.arranged(*batches, inner, columns)
    )
    labels = batch + rows + columns
    return Term(product.reshape(tuple(extents[label] for label in labels)), labels)


def _needed(terms: list[Term], pair: tuple[int, int], output: Labels) -> set[Hashable]:
    """The labels that must outlast the contraction of a pair."""
    return {*output}.union(*(term.labels for at, term in enumerate(terms) if at not in pair))


def _cost(terms: list[Term], pair: tuple[int, int], output: Labels) -> tuple[bool, int, int]:
    """Outer products come last, and before them those that take the most multiplications."""
    left, right = (terms[at] for at in pair)
    extents = {
        label: extent if isinstance(extent, int) else _TYPICAL_EXTENT
        for label, extent in (left.extents | right.extents).items()
    }
    size = math.prod(extents[label] for label in extents.keys() & _needed(terms, pair, output))
    return {*left.labels}.isdisjoint(right.labels), math.prod(extents.values()), size


def _simplified(term: Term, extents: dict[Hashable, Any]) -> Term:
    """Without the axes that it broadcasts along, and with a diagonal for each repeated label."""
    kept = [
        pair
        for pair in zip(term.labels, term.array.shape, strict=True)
        if pair[1] == extents[pair[0]]
    ]
    array, labels = term.array.reshape(tuple(x for _, x in kept)), [label for label, _ in kept]
    while repeated := [label for label, count in Counter(labels).items() if count > 1]:
        axes = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        array = diagonal(array, 0, *axes)
        labels = [label for axis, label in enumerate(labels) if axis not in axes] + repeated[:1]
    return Term(array, labels)


def contract(operands: Sequence[tuple[Tile, Labels]], output: Labels, dtype: Any = None) -> Tile:
    """The sum, over every label that `output` lacks, of the product of the operands."""
    dtype = result_type(*(array for array, _ in operands)) if dtype is None else dtype
    extents: dict[Hashable, Any] = {}
    for array, labels in operands:
        for label, extent in zip(labels, array.shape, strict=True):
            if extents.get(label, 1) == 1:
                extents[label] = extent
            elif extent not in (1, extents[label]):
                shapes = " and ".join(str(array.shape) for array, _ in operands)
                raise TileValueError(
                    f"the shapes {shapes} do not agree: {extents[label]} is not {extent}"
                )
    terms = [_simplified(Term(cast(array, dtype), labels), extents) for array, labels in operands]
    while len(terms) > 1:
        pairs = itertools.combinations(range(len(terms)), 2)
        pair = min(pairs, key=lambda pair: _cost(terms, pair, output))
        terms[pair[0]] = _contract_pair(
            terms[pair[0]], terms[pair[1]], _needed(terms, pair, output)
        )
        del terms[pair[1]]
    return terms[0].summed(output).arranged(*_apart(output))


# ---- einsum ----


def _parsed(subscripts: str) -> list[Any]:
    before, dots, after = subscripts.replace(" ", "").partition("...")
    if not all(letter.isalpha() for letter in before + after):
        raise TileValueError(f"the subscripts {subscripts!r} may hold letters and one '...'")
    return [*before, *[...] * bool(dots), *after]


def _expanded(labels: Sequence[Any], rank: int) -> list[Hashable]:
    """The axes that `...` stands for are labelled by their distance from its end."""
    missing = rank - sum(label is not ... for label in labels)
    if missing < 0 or (missing and ... not in labels):
        raise TileValueError(f"{rank - missing} subscripts do not fit an array of rank {rank}")
    dots = [(distance,) for distance in range(missing, 0, -1)]
    return [each for label in labels for each in (dots if label is ... else [label])]


@implements("einsum", view=True)
def einsum(*operands: Any, dtype: Any = None, optimize: Any = False, order: Any = "K") -> Tile:
    if isinstance(operands[0], str):
        inputs, arrow, given = operands[0].partition("->")
        arrays, lists = operands[1:], [_parsed(term) for term in inputs.split(",")]
        wanted = _parsed(given) if arrow else None
    else:
        wanted = operands[-1] if len(operands) % 2 else None
        arrays, lists = operands[:-1:2], list(operands[1::2])
    if len(arrays) != len(lists):
        raise TileValueError(
            f"the subscripts name {len(lists)} operands, but there are {len(arrays)}"
        )
    terms = [
        (x, _expanded(each, x.ndim)) for x, each in zip(map(asarray, arrays), lists, strict=True)
    ]
    counts: Counter[Any] = Counter(label for _, labels in terms for label in labels)
    named = [label for label in counts if not isinstance(label, tuple)]
    if wanted is None:
        wanted = [..., *sorted(label for label in named if counts[label] == 1)]
    output = _expanded(wanted, len(counts) - len(named) + len(wanted) - (... in wanted))
    if len({*output}) < len(output) or not counts.keys() >= {*output}:
        raise TileValueError(
            "each subscript of the result must appear once there, and in an operand"
        )
    made = contract(terms, output, dtype)
    return made if len(terms) == 1 and len(output) == len(counts) else copy_of(made)


# ---- The named products ----


def _check_aligned(a: Tile, b: Tile, first: Sequence[int], second: Sequence[int]) -> None:
    if [a.shape[axis] for axis in first] != [b.shape[axis] for axis in second]:
        raise TileValueError(f"the shapes {a.shape} and {b.shape} differ on the summed axes")


@implements("tensordot", "linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tile:
    a, b = asarray(a), asarray(b)
    if not isinstance(axes, (tuple, list)):
        axes = range(-integer(axes, "axes"), 0), range(integer(axes, "axes"))
    first, second = axes_of(as_tuple(axes[0]), a.ndim), axes_of(as_tuple(axes[1]), b.ndim)
    _check_aligned(a, b, first, second)
    partners = dict(zip(second, first, strict=True))
    left, right = [*range(a.ndim)], [partners.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    return contract([(a, left), (b, right)], [x for x in left + right if x not in first])


@implements("dot")
def dot(a: Any, b: Any) -> Tile:
    a, b = asarray(a), asarray(b)
    return tensordot(a, b, (-1, max(b.ndim - 2, 0)) if a.shape and b.shape else 0)


@implements("inner")
def inner(a: Any, b: Any, /) -> Tile:
    a, b = asarray(a), asarray(b)
    return tensordot(a, b, (-1, -1) if a.shape and b.shape else 0)


@implements("vdot")
def vdot(a: Any, b: Any, /) -> Tile:
    return dot(ravel(asarray(a)), ravel(asarray(b)))


@implements("matmul", "linalg.matmul")
def matmul(x1: Any, x2: Any, /, *, dtype: Any = None) -> Tile:
    a, b = promoted(asarray(x1, dtype), asarray(x2, dtype))
    if not (a.shape and b.shape):
        raise TileTypeError("it takes no scalars; multiply with `*`")
    _check_aligned(a, b, [-1], [max(b.ndim - 2, 0)])
    if is_float(a) and (tensor_builder() or max(a.ndim, b.ndim) <= 3):
        return a @ b
    rows, columns = "i" * (a.ndim > 1), "k" * (b.ndim > 1)
    return einsum(f"...{rows}j,...j{columns}->...{rows}{columns}", a, b)


@implements("vecdot", "linalg.vecdot")
def vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Tile:
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    _check_aligned(a, b, [-1], [-1])
    return einsum("...i,...i->...", a, b)


implements("matvec")(lambda x1, x2, /: einsum("...ij,...j->...i", x1, x2))
implements("vecmat")(lambda x1, x2, /: einsum("...i,...ij->...j", x1, x2))


@implements("outer", "linalg.outer")
def outer_product(a: Any, b: Any) -> Any:
    return outer(np.multiply, ravel(asarray(a)), ravel(asarray(b)))


@implements("kron")
def kron(a: Any, b: Any) -> Any:
    a, b = asarray(a), asarray(b)
    left, right = (1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape
    coarse = a.reshape(tuple(each for extent in left for each in (extent, 1)))
    fine = b.reshape(tuple(each for extent in right for each in (1, extent)))
    shape = tuple(x * y for x, y in zip(left, right, strict=True))
    return apply(np.multiply, coarse, fine).reshape(shape)


@implements("cross", "linalg.cross")
def cross(a: Any, b: Any, *, axis: Any = -1) -> Tile:
    u, v = (unstack(x, axis=axis) for x in promoted(asarray(a), asarray(b)))
    if len(u) != 3 or len(v) != 3:
        raise TileValueError(f"it takes vectors of 3 elements, not of {len(u)} and {len(v)}")
    return stack([u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)], axis)


@implements("linalg.multi_dot")
def multi_dot(arrays: Any) -> Tile:
    first, *middle, last = map(asarray, arrays)
    count = len(middle) + 2
    terms = [(x, [at, at + 1]) for at, x in enumerate(middle, 1)]
    start, end = [0] * (first.ndim - 1), [count] * (last.ndim - 1)
    return contract([(first, [*start, 1]), *terms, (last, [count - 1, *end])], start + end)


@implements("linalg.matrix_power")
def matrix_power(a: Any, n: Any) -> Tile:
    a, power = asarray(a), integer(n, "n")
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise TileValueError(f"it takes square matrices, not an array of shape {a.shape}")
    if power < 0:
        raise TileValueError("a negative power needs an inverse, which is not supported")
    if power < 2:
        return a if power else broadcast(eye(a.shape[-1], dtype=a.dtype), a.shape)
    half = matrix_power(matmul(a, a), power // 2)
    return matmul(half, a) if power % 2 else half


# ---- Signals and statistics ----


@implements("correlate")
def correlate(a: Any, v: Any, mode: Any = "valid") -> Tile:
    a, v = promoted(asarray(a), asarray(v))
    if a.ndim != 1 or v.ndim != 1:
        raise TileValueError(f"it takes vectors, not arrays of shapes {a.shape} and {v.shape}")
    width = known_extent(v, 0)
    if isinstance(a.shape[0], int) and a.shape[0] < width:
        return flip(correlate(v, a, mode))
    if mode != "full" and not isinstance(a.shape[0], int):
        message = "with a length that is known only at run time, the first must be the longer"
        emit("assert_", cast(a.shape[0], np.int64) >= width, message)
    margins = {"valid": 0, "same": (width // 2, (width - 1) // 2), "full": width - 1}
    if mode not in margins:
        raise TileValueError(f"mode must be 'valid', 'same' or 'full', not {mode!r}")
    return dot(sliding_window_view(pad(a, margins[mode]), width), v)


@implements("convolve")
def convolve(a: Any, v: Any, mode: Any = "full") -> Tile:
    a, v = asarray(a), asarray(v)
    if isinstance(a.shape[0], int) and a.shape[0] < known_extent(v, 0):
        a, v = v, a
    return correlate(a, flip(v), mode)


def _variables(m: Any, rowvar: Any) -> Tile:
    x = asarray(m)
    return x.reshape((1, *x.shape)) if x.ndim == 1 else x if rowvar else x.permute((1, 0))


@implements("cov")
def cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> Tile:
    parts = [_variables(each, rowvar) for each in (m, y) if each is not None]
    x = concatenate(parts, dtype=dtype or float)
    x = x - reductions.mean(x, 1, keepdims=True)
    count = cast(x.shape[1], x.dtype) - (int(not bias) if ddof is None else ddof)
    return squeeze(inner(x, x) / count)


@implements("corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Tile:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.shape:
        return covariance / covariance
    deviation = apply(np.sqrt, diagonal(covariance))
    return clip(covariance / deviation.reshape((-1, 1)) / deviation, -1, 1)
