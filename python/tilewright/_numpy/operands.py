"""Arguments as NumPy reads them: dtypes, array-likes, axes and shapes.

No rule of promotion is written here. NumPy is asked, on stand-ins of one element.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core import Dim
from .._errors import TileTypeError, TileUnsupportedFeatureError, TileValueError
from .._frontend.values import OPERANDS, describe
from .._host.buffers import numpy_dtype
from .._language.arrays import Composite
from .._language.compiler import CURRENT, emit_tile
from .._language.dtypes import DType, find_dtype, index, int32, int64
from .._language.literals import untyped
from .._language.tiles import Tile
from .._tensor.python_numbers import mark_as_numpys, python_type

if TYPE_CHECKING:
    from .._tensor.builder import TensorBuilder

NumPyDType = np.dtype[Any]
Extents = tuple[Any, ...]  # integers and dims

# A constant array becomes a tree of selects, with one for each element.
MAX_CONSTANT_SIZE = 1024
MAX_TAPS = 64


def tensor_builder() -> TensorBuilder | None:
    """None in a kernel."""
    return getattr(CURRENT.get(), "tensors", None)


def whole_arrays() -> TensorBuilder:
    if builder := tensor_builder():
        return builder
    raise TileUnsupportedFeatureError("this works on whole arrays, under @tw.jit, but not on tiles")


def is_constant(value: Any) -> bool:
    """Whether all of it is known at compile time."""
    if isinstance(value, dict):
        value = [*value.values()]
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, (tuple, list)):
        return all(map(is_constant, value))
    if isinstance(value, Tile):
        return value._constant is not None
    return not (isinstance(value, (Dim, Composite)) or hasattr(type(value), "__dlpack__"))


# ---- Dtypes ----


def to_numpy(dtype: Any) -> NumPyDType:
    """From anything that NumPy or Tilewright takes as a dtype."""
    if ours := find_dtype(dtype):
        return numpy_dtype("int64" if ours is index else ours.name)
    found: NumPyDType = np.dtype(dtype)
    return found


def to_ours(dtype: Any) -> DType:
    if found := find_dtype(dtype) or find_dtype(np.dtype(dtype)):
        return found
    what = "complex numbers" if np.dtype(dtype).kind == "c" else f"arrays of {np.dtype(dtype)}"
    raise TileUnsupportedFeatureError(f"{what} are not supported")


def is_float(x: Tile) -> bool:
    return x.dtype._kind == "f"


def finfo(dtype: Any) -> Any:
    """NumPy's knows no bfloat16. The other package is slow to import."""
    if to_numpy(dtype).type in (np.float16, np.float32, np.float64):
        return np.finfo(to_numpy(dtype))
    import ml_dtypes

    return ml_dtypes.finfo(to_numpy(dtype))


def is_bool(x: Tile) -> bool:
    return x.dtype._kind == "b"


def weak_type(x: Any) -> type | None:
    """`int` or `float` for a Python number, which takes its dtype from the arrays beside it."""
    kind = python_type(x)
    return None if kind is bool else kind


def dtype_of(x: Any) -> NumPyDType:
    return to_numpy(python_type(x) or x.dtype)


def stand_in(x: Any) -> Any:
    """What NumPy promotes as it would `x`: a Python number, or an array of one element."""
    kind = weak_type(x)
    return kind(1) if kind else np.ones(1, dtype_of(x))


def result_type(*operands: Any) -> NumPyDType:
    return np.result_type(*map(stand_in, operands))


def dtype_from(function: Callable[..., Any], *operands: Any, dtype: Any = None) -> NumPyDType:
    """The dtype of what NumPy's `function` gives for such operands."""
    options = {} if dtype is None else {"dtype": to_numpy(dtype)}
    found: NumPyDType = np.asarray(function(*map(stand_in, operands), **options)).dtype
    return found


# ---- Arrays ----


def _roomy_dtypes(number: Any) -> tuple[DType, ...]:
    """Those that are taken to hold a run-time Python integer."""
    return (int64,) if isinstance(number, Tile) and number.dtype is int64 else (int32, int64)


def _check_fits(number: Any, dtype: DType) -> None:
    limits = np.iinfo(dtype.name)
    if type(number) is int:
        if not limits.min <= number <= limits.max:
            raise TileValueError(f"the integer {number} does not fit in {dtype}")
    elif dtype not in _roomy_dtypes(number) and tensor_builder():
        wide = emit_tile("astype", number, int64, None)
        fits = (wide >= int(limits.min)) & (wide <= min(int(limits.max), 2**63 - 1))
        emit_tile("assert_", fits, f"this integer does not fit in {dtype}; widen the array first")


def cast(x: Any, dtype: Any) -> Tile:
    """A Python integer that does not fit is refused, as in NumPy."""
    wanted = to_ours(dtype)
    if python_type(x) is int and wanted._kind in "iu":
        _check_fits(x, wanted)
    if isinstance(x, Tile) and x.dtype is wanted and not weak_type(x):
        return x
    made = emit_tile("astype", x, wanted, None)
    return made if made.shape else mark_as_numpys(made)


def widened(x: Tile) -> Tile:
    """Narrow floats are computed on in float32, and rounded once at the end."""
    return cast(x, np.float32) if is_float(x) and x.dtype.bitwidth < 32 else x


def _looked_up(values: list[Any], first: int, at: Tile, dtype: DType) -> Tile:
    """`values[at - first]`, as a balanced tree of selects."""
    if len(values) == 1:
        return emit_tile("scalar", values[0], dtype)
    half = len(values) // 2
    lower, upper = values[:half], values[half:]
    halves = _looked_up(lower, first, at, dtype), _looked_up(upper, first + half, at, dtype)
    return emit_tile("where", at < first + half, *halves)


def from_host(array: Any) -> Tile:
    """A NumPy scalar or a small NumPy array, as a constant."""
    dtype, flat = to_ours(array.dtype), np.ravel(array)
    if flat.tobytes() == flat[:1].tobytes() * flat.size:
        made = emit_tile("full", array.shape, flat[0].item() if flat.size else 0, dtype)
    elif flat.size > MAX_CONSTANT_SIZE:
        raise TileUnsupportedFeatureError(
            f"a constant array may have {MAX_CONSTANT_SIZE:,} elements, but this one has "
            f"{flat.size:,}; pass it as an argument"
        )
    else:
        made = _looked_up(flat.tolist(), 0, positions(flat.size, dtype=int32), dtype)
        made = copy_of(made.reshape(array.shape))
    if hasattr(made, "_array"):
        made._array.constant = array
    return made


def known(value: Any) -> Any:
    """An unchanged constant array, or a part of one, as a list. Anything else is left as it is."""
    state = getattr(value, "_array", None)
    if state is None or whole_arrays().may_have_changed(state):
        return value
    if state.constant is not None:
        return state.constant.tolist()
    operation, operands = state.origin or ("", [])
    if operation not in ("copy", "index") or not is_constant(operands[1:]):
        return value
    whole = known(operands[0])
    return value if isinstance(whole, Tile) else np.array(whole)[(*operands, ...)[1]].tolist()


def marked_positions(mask: Any) -> list[int]:
    """Where a vector of bools is true."""
    if not is_constant(flags := known(mask)):
        raise TileUnsupportedFeatureError(
            "with a mask that is not constant, the shape of its result would depend on data"
        )
    return [at for at, flag in enumerate(flags) if flag]


def _leaves(nested: Any) -> Iterator[Any]:
    if isinstance(nested, (tuple, list)):
        for item in nested:
            yield from _leaves(item)
    else:
        yield operand(nested)


def _stacked(nested: Any, dtype: NumPyDType) -> Tile:
    if not isinstance(nested, (tuple, list)):
        return cast(operand(nested), dtype)
    items = [_stacked(item, dtype) for item in nested]
    if len({item.shape for item in items}) > 1:
        shapes = ", ".join(str(item.shape) for item in items)
        raise TileValueError(f"the items of an array must have one shape, but they have {shapes}")
    if not any(item.shape for item in items):
        return emit_tile("astile", (len(items),), tuple(items), to_ours(dtype))
    return emit_tile("concat", tuple(item.reshape((1, *item.shape)) for item in items), 0)


def operand(x: Any) -> Any:
    """A tile, or a Python number left as it is."""
    if isinstance(x, np.generic):
        return from_host(x)
    if isinstance(x, OPERANDS):
        return x
    if isinstance(x, (tuple, list, range)):
        return asarray(x)
    raise TileTypeError(f"expected an array, a number or a list of them, not {describe(x)}")


def asarray(x: Any, dtype: Any = None) -> Tile:
    if not isinstance(x, (tuple, list, range)):
        x = operand(x)
        return cast(x, dtype_of(x) if dtype is None else dtype)
    leaves = [*x] if isinstance(x, range) else [*_leaves(x)]
    if not any(isinstance(leaf, (Tile, Dim)) for leaf in leaves):
        return from_host(np.array(x, None if dtype is None else to_numpy(dtype)))
    return _stacked(x, np.result_type(*map(dtype_of, leaves)) if dtype is None else dtype)


def promoted(*operands: Any) -> list[Tile]:
    """All in the dtype that NumPy gives them together."""
    given = [operand(x) for x in operands]
    dtype = result_type(*given)
    return [cast(x, dtype) for x in given]


def truth(x: Any) -> Tile:
    return asarray(x, bool)


def copy_of(x: Tile) -> Tile:
    return emit_tile("astype", x, x.dtype, None)


# ---- Axes and shapes ----


def integer(value: Any, name: str) -> int:
    constant = untyped(value)
    if not isinstance(constant, (int, np.integer)):
        raise TileTypeError(
            f"{name} must be an integer known at compile time, but it is {describe(value)}"
            + "; annotate the parameter with tw.Constant" * isinstance(value, Tile)
        )
    return operator.index(constant)


def as_tuple(value: Any) -> tuple[Any, ...]:
    value = known(value)
    return tuple(value) if isinstance(value, (tuple, list, range)) else (value,)


def axis_of(axis: Any, rank: int) -> int:
    axis = integer(axis, "axis")
    if not -rank <= axis < rank:
        raise TileValueError(f"axis {axis} is out of bounds for an array of rank {rank}")
    return int(axis % rank)


def axes_of(axes: Any, rank: int) -> tuple[int, ...]:
    """None stands for all of them."""
    found = tuple(range(rank) if axes is None else (axis_of(a, rank) for a in as_tuple(axes)))
    if len(set(found)) < len(found):
        raise TileValueError(f"an axis is repeated in {untyped(as_tuple(axes))}")
    return found


def extent_of(value: Any) -> Any:
    """An integer or a dim."""
    builder = tensor_builder()
    value = builder.extents.of(value) if builder else value
    return value if isinstance(value, Dim) else integer(value, "an extent")


def shape_of(shape: Any) -> Extents:
    return tuple(map(extent_of, as_tuple(shape)))


def size_of(x: Tile, axes: Iterable[int] | None = None) -> Any:
    return math.prod(x.shape if axes is None else (x.shape[axis] for axis in axes))


def known_extent(x: Tile, axis: int) -> int:
    return integer(x.shape[axis], f"the extent of axis {axis}")


def with_extent(shape: Extents, axis: int, *extents: Any) -> Extents:
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def broadcast_shapes(*shapes: Extents) -> Extents:
    rank = max(map(len, shapes), default=0)
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    extents = [set(column) - {1} or {1} for column in columns]
    if any(len(choices) > 1 for choices in extents):
        raise TileValueError(f"the shapes {', '.join(map(str, shapes))} do not broadcast together")
    return tuple(choices.pop() for choices in extents)


# ---- The few operations that differ between tiles and whole arrays ----


def broadcast(x: Tile, shape: Extents) -> Tile:
    return x if x.shape == shape else emit_tile("broadcast_to", x, shape)


def ravel(x: Tile) -> Tile:
    return x.reshape((size_of(x),))


def flat_if_none(x: Any, axis: Any) -> tuple[Tile, int]:
    """The array and its axis, for the functions in which `axis=None` flattens."""
    x = asarray(x)
    if axis is None or not x.shape:
        return ravel(x), axis_of(axis or 0, 1)
    return x, axis_of(axis, x.ndim)


def subscript(x: Tile, index: Any) -> Tile:
    builder = tensor_builder()
    return builder.index(x, index) if builder else x[index]


def along(x: Tile, axis: int, start: Any = None, stop: Any = None, step: int | None = None) -> Tile:
    """A slice of one axis."""
    return subscript(x, (slice(None),) * axis + (slice(start, stop, step),))


def join(parts: Sequence[Tile], axis: int) -> Tile:
    return emit_tile("concat", tuple(parts), axis)


def is_window(x: Tile) -> bool:
    """Whether it is a view of sliding windows."""
    state = getattr(x, "_array", None)
    if state is None or state.is_reference or state.origin is None:
        return False
    operation, (base, *_) = state.origin
    return operation == "window" or is_window(base)


def taps(x: Tile, axes: Sequence[int]) -> Iterator[Tile]:
    """A slice for each position along these axes, which stay with extent 1."""
    for position in itertools.product(*(range(x.shape[axis]) for axis in axes)):
        cuts = {axis: slice(at, at + 1) for axis, at in zip(axes, position, strict=True)}
        yield subscript(x, tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim)))


def fold_taps(combine: Callable[[Tile, Tile], Tile], terms: Iterable[Tile]) -> Tile:
    """In short chains, since the planner limits the depth of a kernel."""
    terms = list(terms)
    chains = (functools.reduce(combine, terms[at : at + 9]) for at in range(0, len(terms), 9))
    return functools.reduce(combine, chains)


def has_few_taps(x: Tile, axes: Sequence[int]) -> bool:
    """Reducing small windows is a stencil: shifted slices vectorise along the long axes."""
    count, size = size_of(x, axes), size_of(x)
    is_small = isinstance(count, int) and 1 < count <= MAX_TAPS
    return is_small and is_window(x) and not (isinstance(size, int) and size < count * count)


def positions(extent: Any, axis: int = 0, rank: int = 1, dtype: DType = int64) -> Tile:
    """0, 1, 2, ... along one axis of an array whose other extents are 1."""
    return emit_tile("arange", extent, 0, 1, dtype).reshape(with_extent((1,) * rank, axis, extent))
