"""Stands in for `tilewright` when NumPy runs a random function."""

import contextlib
import types

import numpy as np
import philox as random  # noqa: F401
from numpy import (  # noqa: F401
    broadcast_to,
    exp,
    float32,
    float64,
    full,
    int32,
    maximum,
    reshape,
    sqrt,
    take_along_axis,
    where,
)
from ordering import argsort, sort, topk  # noqa: F401

permute = np.transpose


def cdiv(numerator, denominator):
    return -(-numerator // denominator)


def astype(x, dtype):
    """Row-major, as NumPy assigns through repeated indices in the order of their memory."""
    return np.asarray(x).astype(dtype, order="C")


def arange(size, dtype):
    return np.arange(size, dtype=dtype)


def concat(parts, axis):
    return np.concatenate(parts, axis)


def sum(x, axis, keepdims=False):
    return np.sum(x, axis, x.dtype, keepdims=keepdims)


def max(x, axis, keepdims=False):
    return np.max(x, axis, keepdims=keepdims)


def argmin(x, axis, keepdims=False):
    return np.argmin(x, axis, keepdims=keepdims).astype(np.int32)


def cumsum(x, axis, reverse):
    flip = (lambda y: np.flip(y, axis)) if reverse else (lambda y: y)
    return flip(np.cumsum(flip(x), axis, x.dtype))


def reduce(x, axis, function, identity):
    """Only for the latest value that is not zero, which depends on the order."""
    return np.take(scan(x, axis, function, identity), -1, axis)


def scan(x, axis, function, identity):
    x = np.moveaxis(x, axis, -1)
    latest = np.maximum.accumulate(np.where(x != 0, np.arange(x.shape[-1]), 0), -1)
    return np.moveaxis(np.take_along_axis(x, latest, -1), -1, axis)


def reshard(x, placement, storage):
    return np.array(x)


def Mesh(level, **axes):
    return contextlib.nullcontext(types.SimpleNamespace(**axes))
