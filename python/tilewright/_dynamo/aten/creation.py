"""Operators that make a tensor from nothing: constants, ranges and random numbers."""

from __future__ import annotations

import functools
import math
from typing import Any

from ..._language import random
from ..._language.dtypes import float32, float64, int64
from ..._language.elementwise import floor
from ..._language.tiles import Tile
from ..._numpy.operands import positions
from .table import Result, convert, lowers


@lowers("full full_like fill new_full", takes_scalars=True)
def full(result: Result, *arguments: Any, **options: Any) -> Any:
    return arguments[-1]


@lowers("scalar_tensor", takes_scalars=True)
def scalar_tensor(result: Result, value: Any, **options: Any) -> Any:
    return value


@lowers("empty empty_like empty_permuted empty_strided new_empty new_empty_strided")
def empty(result: Result, *arguments: Any, **options: Any) -> Any:
    return 0


@lowers("arange.start_step", takes_scalars=True)
def arange(result: Result, start: Any, end: Any, step: Any = 1, **options: Any) -> Tile:
    counts = positions(result.shape[0])
    if result.dtype._kind != "f":
        return counts * convert(step, int64) + convert(start, int64)
    return counts.astype(float64) * convert(step, float64) + convert(start, float64)


@lowers("prims.iota")
def iota(result: Result, length: Any, *, start: Any, step: Any, **options: Any) -> Tile:
    return arange(result, start, None, step)


# ---- Random numbers. Each operator has a seed of its own, drawn from PyTorch's generator. ----


def _counters(result: Result) -> Tile:
    return positions(math.prod(result.shape)).reshape(result.shape or (1,))


def _has_no_generator(*arguments: Any, generator: Any = None, **options: Any) -> bool:
    return generator is None


_draws = functools.partial(lowers, accepts=_has_no_generator, is_random=True)


def _uniform(result: Result, seed: Tile) -> Tile:
    """With no more bits than the result holds, so that rounding cannot give 1."""
    drawn = random.uniform(seed, _counters(result))
    if result.dtype is float64:
        return drawn.astype(float64) + random.uniform(~seed, _counters(result)) * 2.0**-24
    steps = {"float16": 2.0**11, "bfloat16": 2.0**8}.get(result.dtype.name)
    return floor(drawn * steps) / steps if steps else drawn


@_draws("rand rand_like")
def rand(result: Result, *arguments: Any, seed: Tile, **options: Any) -> Tile:
    return _uniform(result, seed)


@_draws("uniform")
def uniform(result: Result, x: Tile, low: Any = 0, high: Any = 1, *, seed: Tile, **_: Any) -> Any:
    return _uniform(result, seed) * (high - low) + low


@_draws("randn randn_like")
def randn(result: Result, *arguments: Any, seed: Tile, **options: Any) -> Tile:
    return random.normal(seed, _counters(result))


@_draws("bernoulli")
def bernoulli(result: Result, x: Tile, p: Any = None, *, seed: Tile, **options: Any) -> Any:
    return random.uniform(seed, _counters(result)) < convert(x if p is None else p, float32)


@_draws("native_dropout")
def dropout(result: Result, x: Tile, p: float, train: bool | None, *, seed: Tile) -> Any:
    if train is False:
        return x, True
    is_kept = random.uniform(seed, _counters(result)) >= p
    factor = is_kept.astype(result.working_dtype) * (0 if p == 1 else 1 / (1 - p))
    return convert(x, result.working_dtype) * factor, is_kept
