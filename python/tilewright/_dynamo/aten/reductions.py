"""Reductions, scans, sorting and normalisation."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._language import elementwise as tw
from ..._language import reductions as core
from ..._language import sorting
from ..._language.tiles import Tile
from ..._numpy import reductions
from ..._numpy.operands import along, is_bool, positions, widened, with_extent
from .table import Result, axes_for, convert, lowers, merged_shape, with_axis


def _operand(result: Result, x: Tile) -> Tile:
    """PyTorch converts to the result's dtype before it reduces."""
    return widened(convert(x, result.dtype))


def _reduce(function: Any, result: Result, x: Tile, dim: Any = None, *_: Any, **__: Any) -> Any:
    x = _operand(result, x)
    options = {"dtype": x.dtype} if function in (reductions.sum, reductions.prod) else {}
    return function(x, axes_for(dim, x), keepdims=True, **options)


for _names, _function in {
    "sum": reductions.sum,
    "prod": reductions.prod,
    "mean": reductions.mean,
    "amax max.default": reductions.max,
    "amin min.default": reductions.min,
}.items():
    lowers(_names)(functools.partial(_reduce, _function))


@lowers("any")
def any_(result: Result, x: Tile, dim: Any = None, keepdim: bool = False) -> Any:
    return reductions.any(x, () if dim in ([], ()) else axes_for(dim, x), keepdims=True)


@lowers("var_mean.correction")
def var_mean(result: Result, x: Tile, dim: Any = None, *, correction: Any = None, **_: Any) -> Any:
    x, axes = widened(x), axes_for(dim, x)
    mean = reductions.mean(x, axes, keepdims=True)
    ddof = 1 if correction is None else correction
    return reductions.var(x, axes, ddof=ddof, keepdims=True, mean=mean), mean


@lowers("var.correction")
def var(*arguments: Any, **options: Any) -> Any:
    return var_mean(*arguments, **options)[0]


def _ordered(x: Tile) -> Tile:
    return x.astype("uint8") if is_bool(x) else x


def _position(find: Any, result: Result, x: Tile, dim: Any = None, keepdim: bool = False) -> Any:
    return find(_ordered(x), dim if x.ndim else None, keepdims=True)


def _extreme(function: Any, find: Any, result: Result, x: Tile, dim: int, *_: Any) -> Any:
    return _reduce(function, result, x, dim), _position(find, result, x, dim)


lowers("argmax")(functools.partial(_position, reductions.argmax))
lowers("argmin")(functools.partial(_position, reductions.argmin))
lowers("max.dim")(functools.partial(_extreme, reductions.max, reductions.argmax))
lowers("min.dim")(functools.partial(_extreme, reductions.min, reductions.argmin))


def _scan(function: Any, result: Result, x: Tile, dim: int, **options: Any) -> Any:
    x, axis = with_axis(_operand(result, x), dim)
    return function(x, axis, x.dtype)


lowers("cumsum")(functools.partial(_scan, reductions.cumsum))
lowers("cumprod")(functools.partial(_scan, reductions.cumprod))


def _running_extreme(extreme: np.ufunc, result: Result, x: Tile, dim: int) -> Any:
    x, axis = with_axis(x, dim)
    values = reductions.accumulate(extreme, x, axis)
    places = tw.where((x == values) | (x != x), positions(x.shape[axis], axis, x.ndim), 0)
    return values, reductions.accumulate(np.maximum, places, axis)


lowers("cummax.default")(functools.partial(_running_extreme, np.maximum))
lowers("cummin.default")(functools.partial(_running_extreme, np.minimum))


@lowers("sort.default sort.stable")
def sort(result: Result, x: Tile, dim: int = -1, descending: bool = False, **options: Any) -> Any:
    x, axis = with_axis(_ordered(x), dim)
    order = sorting.argsort(x, axis, descending)
    return sorting.take_along_axis(x, order, axis), order


@lowers("topk")
def topk(result: Result, x: Tile, k: Any, dim: int = -1, largest: bool = True, *_: Any) -> Any:
    x, axis = with_axis(x, dim)
    if largest:
        return sorting.topk(x, k, axis)
    return [along(each, axis, 0, k) for each in sort(result, x, axis)]


# ---- Normalisation ----


def _shifted(result: Result, x: Tile, dim: int) -> tuple[Tile, int]:
    x, axis = with_axis(convert(x, result.working_dtype), dim)
    return x - core.max(x, axis, keepdims=True), axis


@lowers("_softmax")
def softmax(result: Result, x: Tile, dim: int, half_to_float: bool = False) -> Tile:
    shifted, axis = _shifted(result, x, dim)
    weights = tw.exp(shifted)
    return weights / core.sum(weights, axis, keepdims=True)


@lowers("_log_softmax")
def log_softmax(result: Result, x: Tile, dim: int, half_to_float: bool = False) -> Tile:
    shifted, axis = _shifted(result, x, dim)
    return shifted - tw.log(core.sum(tw.exp(shifted), axis, keepdims=True))


def _affine(x: Tile, weight: Tile | None, bias: Tile | None) -> Tile:
    x = x if weight is None else x * convert(weight, x.dtype)
    return x if bias is None else x + convert(bias, x.dtype)


@lowers("native_layer_norm")
def layer_norm(
    result: Result, x: Tile, shape: Sequence[Any], weight: Any, bias: Any, eps: float
) -> Any:
    variance, mean = var_mean(result, x, range(-len(shape), 0), correction=0)
    scale = tw.rsqrt(variance + eps)
    return _affine((widened(x) - mean) * scale, weight, bias), mean, scale


@lowers("_native_batch_norm_legit_no_training")
def batch_norm(result: Result, x: Tile, *arguments: Any) -> Any:
    *vectors, _, eps = arguments
    x = x.reshape(merged_shape(x) or x.shape)
    shape, dtype = with_extent((1,) * x.ndim, 1, x.shape[1]), result.working_dtype
    vectors = [each if each is None else convert(each, dtype).reshape(shape) for each in vectors]
    weight, bias, mean, variance = vectors
    scale = tw.rsqrt(variance + eps)
    normalised = _affine(convert(x, dtype) - mean, _affine(scale, weight, None), bias)
    return convert(normalised, result.dtype).reshape(result.shape), mean, scale


@lowers("_weight_norm_interface_backward")
def weight_norm_backward(result: Result, *arguments: Any) -> Any:
    gradient, direction, length, norm = map(widened, arguments[:4])
    others = [axis for axis in range(direction.ndim) if axis != arguments[4] % direction.ndim]
    along_it = reductions.sum(gradient * direction, others, keepdims=True) / norm
    return length / norm * (gradient - direction * (along_it / norm)), along_it
