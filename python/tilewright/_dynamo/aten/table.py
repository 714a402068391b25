"""The table from ATen's operators to their lowerings, which the other modules fill."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

from ..._core import Dim
from ..._language.dtypes import DType, float32
from ..._language.tiles import Tile
from ..._numpy.operands import broadcast, cast, subscript
from ..metadata import DTYPES, Node, evaluate, example

Function = TypeVar("Function", bound=Callable[..., Any])


class Result(NamedTuple):
    """What the graph says of an operator's first result."""

    shape: tuple[Any, ...]
    dtype: DType
    node: Node
    checks: list[Tile]  # a lowering adds what must be true of its indices

    @property
    def working_dtype(self) -> DType:
        return working_dtype(self.dtype)


class Lowering(NamedTuple):
    build: Callable[..., Any]  # takes a `Result`, and then the operator's arguments
    accepts: Callable[..., bool] = lambda *arguments, **keywords: True  # takes fake tensors
    is_view: bool = False
    is_pointwise: bool = False
    is_random: bool = False  # it takes a `seed` too
    takes_scalars: bool = False  # numbers that are known only at run time, and are not sizes


LOWERINGS: dict[str, Lowering] = {}


def lowers(names: str, **traits: Any) -> Callable[[Function], Function]:
    """A name is that of one overload, as in "max.dim", or stands for all that are not listed."""

    def register(build: Function) -> Function:
        for name in names.split():
            full_name = name if name.startswith("prims.") else f"aten.{name}"
            LOWERINGS[full_name] = Lowering(build, **traits)
        return build

    return register


def lowering_of(operator: Any) -> Any:
    """A `Lowering`, or None."""
    if not isinstance(operator, torch._ops.OpOverload):
        return None
    if exact := LOWERINGS.get(str(operator)):
        return exact
    return None if operator._schema.is_mutable else LOWERINGS.get(str(operator.overloadpacket))


def working_dtype(dtype: DType) -> DType:
    return float32 if dtype._kind == "f" and dtype.bitwidth < 32 else dtype


def convert(x: Any, dtype: DType) -> Tile:
    """As PyTorch converts a number too: an integer that does not fit wraps around."""
    if type(x) is int and dtype._kind != "f":
        x = cast(x, "int64" if x < 2**63 else "uint64")
    elif type(x) is float and dtype._kind != "f":
        x = cast(x, "float64")
    elif isinstance(x, Dim):
        x = cast(x, "int64")
    return cast(x, dtype)


def axes_for(dim: Any, x: Tile) -> tuple[int, ...]:
    """PyTorch's `dim`: none stands for all axes, and a scalar takes 0 and -1."""
    given = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return tuple(sorted({axis % x.ndim for axis in given})) if x.ndim else ()


def with_axis(x: Tile, dim: int) -> tuple[Tile, int]:
    """A scalar counts as a vector of one element."""
    return (x, dim % x.ndim) if x.ndim else (x.reshape((1,)), 0)


def before_reshaping(x: Any) -> Tile | None:
    origin = getattr(getattr(x, "_array", None), "origin", None)
    return origin[1][0] if origin and origin[0] == "reshape" else None


def merged_shape(x: Any) -> tuple[Any, ...] | None:
    """(batch, channels, positions), if `x` was computed so, as a convolution is.

    What follows element by element is computed so too, which lets it be the product's epilogue.
    """
    base = before_reshaping(x)
    is_merged = base is not None and base.ndim == 3 < x.ndim and base.shape[:2] == x.shape[:2]
    return base.shape if base is not None and is_merged else None


def _with_merged_positions(operands: Sequence[Any], shape: tuple[Any, ...]) -> list[Any] | None:
    if not any(merged_shape(x) and x.shape == shape for x in operands):
        return None
    merged = []
    for x in operands:
        if isinstance(x, Tile):
            extents = (1,) * (len(shape) - x.ndim) + x.shape
            if extents[2:] != shape[2:] and math.prod(extents[2:]) != 1:
                return None
            x = x.reshape((*extents[:2], math.prod(extents[2:])))
        merged.append(x)
    return merged


def _conform(made: Any, fake: Any, symbols: Mapping[Any, Any]) -> Any:
    """A lowering may leave out the cast, a broadcast, or axes of extent 1."""
    if fake is None or made is None:
        return None
    if isinstance(fake, (tuple, list)):
        return [_conform(*pair, symbols) for pair in zip(made, fake, strict=True)]
    shape = tuple(evaluate(extent, symbols) for extent in fake.shape)
    if 0 in shape:
        return broadcast(convert(0, DTYPES[fake.dtype]), shape)
    made = convert(made, DTYPES[fake.dtype])
    if made.shape == shape:
        return made
    if [x for x in made.shape if x != 1] == [x for x in shape if x != 1]:
        return made.reshape(shape)
    if made.ndim == len(shape):  # PyTorch may spell a symbolic extent another way
        pairs = zip(made.shape, shape, strict=True)
        made = subscript(made, tuple(slice(None if x in (1, y) else y) for x, y in pairs))
    return broadcast(made, shape)


def lower(
    node: Node,
    symbols: Mapping[Any, Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
    checks: list[Tile],
) -> Any:
    fake = example(node)
    fakes = (
        [each for each in fake if each is not None] if isinstance(fake, (tuple, list)) else [fake]
    )
    shapes = [tuple(evaluate(extent, symbols) for extent in each.shape) for each in fakes]
    if all(0 in shape for shape in shapes):
        return _conform(0 if fake is fakes[0] else [0] * len(fake), fake, symbols)
    result = Result(shapes[0], DTYPES[fakes[0].dtype], node, checks)
    lowering = lowering_of(node.target)
    if lowering.is_pointwise and (merged := _with_merged_positions(arguments, result.shape)):
        made = convert(lowering.build(result, *merged, **keywords), result.dtype)
        return made.reshape(result.shape)
    return _conform(lowering.build(result, *arguments, **keywords), fake, symbols)
