"""Reductions, making arrays, shapes and products. Each function gathers many calls."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tilewright as tw

from .comparing import check, draw, with_nans

# fmt: off


def totals(x):
    return (
        x.sum(), x.sum(1), np.sum(x, (0, -1), keepdims=True), x.sum(axis=0, dtype=np.float64),
        x.sum(1, initial=3, where=x > 0), x[:, :3].prod(1), x.max(), np.amin(x, -1), x.min((0, 1)),
        x.max(1, initial=1, where=x < 1), x.argmax(), x.argmin(1), np.argmax(x, keepdims=True),
        x.any(), x.all(2), np.any(x > 1, (0, 2)), np.count_nonzero(x > 0, axis=1), x.cumsum(),
        np.cumsum(x, 1), x[:2].cumprod(0), x[:0].sum(0), x[:0].all(), x[0, 0, 0].sum(), x.sum(()),
    )


def moments(x):
    return (
        x.mean(), x.mean(1), np.mean(x, (0, 2), keepdims=True), x.mean(0, np.float32),
        x.mean(1, where=x > 0), x.var(), x.var(1, ddof=1), x.std(-1, keepdims=True),
        np.average(x, 0), np.average(x, 2, np.arange(1, 8), returned=True),
        np.linalg.norm(x), np.linalg.norm(x, axis=1), np.linalg.norm(x, 1, 2, True),
        np.linalg.norm(x, np.inf, 0), np.linalg.norm(x, 3, 1), np.linalg.norm(x, 0, 1),
        np.linalg.norm(x[0], "fro"), np.linalg.norm(x[0], 1), np.linalg.norm(x, -np.inf, (2, 0)),
    )


def nan_forms(x):
    return (
        np.nansum(x, 1), np.nanprod(x, 0), np.nanmax(x, 2), np.nanmin(x), np.nanmean(x, (1, 2)),
        np.nanvar(x, 0, ddof=2), np.nanstd(x, axis=2, keepdims=True), np.nancumsum(x, 1),
        np.nancumprod(x, 0), np.nanargmax(x[1:], 1), np.nanargmin(x), np.ptp(x, 1),
        x.max(2), x.argmax(2), x.argmin(1), x.sum(2), x.std(2), x.any(2),
    )


def making(x):
    return (
        np.zeros(3), np.ones((2, 3), int), np.full((2, 2), 7), np.full([2, 7], x[0, 0], "float64"),
        np.zeros_like(x), np.ones_like(x, bool), np.full_like(x, 2.5, shape=(3,)),
        np.empty(4).shape, np.empty_like(x).astype(x.dtype).ndim, np.array([[1, 2], [3, 4.5]]),
        np.array(3, ndmin=2), np.array([x[0], x[1]]), np.asarray([x[0, 0, 0], x[1, 1, 1]]),
        np.array([[x[0, 0, 0], 2.0]]), np.asarray(x, float), np.float32(x), np.int16([1, 2]),
        x.astype(bool), x.astype("float32"), np.arange(5), np.arange(2, 11, 3, np.uint8),
        np.arange(5, 0, -2), np.arange(3, 1), np.arange(0, 1, 0.1), np.arange(4, dtype=np.float32),
        np.arange(1, 2.5, 0.25, np.float32), np.linspace(0, 1, 7),
        np.linspace(-1, 1, 4, False, True), np.linspace(0, 9, 5, dtype=int),
        np.linspace(x[0, 0], 3, 4, axis=1), np.linspace(2, 3, 1), np.logspace(0, 2, 5),
        np.geomspace(1, 8, 4), np.eye(3), np.eye(2, 4, 1, int), np.identity(2, bool), np.tri(3),
        np.tri(3, 5, -1, bool), np.meshgrid(x[0, 0], np.arange(3)), np.indices((2, 3)),
        np.meshgrid(x[0, 0], x[0, :, 0], [1, 2], indexing="ij", sparse=True), np.mgrid[:2, 1:4],
        np.ogrid[:2, 0:1:0.5], np.diag(x[0, 0]), np.diag([1, 2], -1), np.diagflat(x[0, :2, :2], 1),
    )


def shapes(x):
    return (
        x.reshape(5, -1), x.reshape((-1,)), np.reshape(x, [7, 15], order="F"), x.ravel(),
        x.flatten("F"), x.T, x.mT, x.transpose(), x.transpose(2, 0, 1), x.transpose((1, 0, 2)),
        x[0].transpose(1, 0), np.transpose(x, [0, 2, 1]), x.swapaxes(0, -1), np.moveaxis(x, 0, -1),
        np.rollaxis(x, 2), np.moveaxis(x, (0, 1), (2, 0)), x[:1, :, :1].squeeze(),
        np.squeeze(x[:1, :1], 1), np.expand_dims(x, (0, -1)), np.atleast_1d(x[0, 0, 0]),
        np.atleast_2d(x[0, 0]), np.atleast_3d(x[0], x[0, 0]), np.broadcast_to(x[0, 0], (2, 7)),
        x[..., np.newaxis], np.broadcast_arrays(x[0, :, :1], x[0, 0]), x.size, x.nbytes,
        np.shape(x), np.size(x, 1),
    )


def joining(x):
    a, b = x[0], x[1]
    return (
        np.concatenate([a, b, a]), np.concatenate((a, np.ones((5, 2))), 1),
        np.concatenate(x, axis=1), np.concatenate([a, [1, 2]], None), np.stack([a, b], -1),
        np.hstack([a, b]), np.vstack([a, b[0]]), np.hstack([a[0], 1]), np.dstack([a, b]),
        np.column_stack([a, b[:, 0]]), np.append(a, b), np.block([[a, b], [b, a]]), np.split(x, 3),
        np.split(x, [2, 3, 9], 2), np.array_split(a, 3, 1), np.hsplit(a, [4]), np.vsplit(a, 5),
        np.dsplit(x, [1]),
    )


def rearranging(x):
    a = x[0]
    return (
        np.tile(a, 2), np.tile(a[0], (2, 3)), np.repeat(a, 2), a.repeat(3, 0),
        x.repeat([2, 0, 1], 0), np.flip(x), np.flip(x, (0, 2)), np.flipud(a), np.fliplr(a),
        np.rot90(a), np.rot90(x, -1, (2, 1)), np.roll(a, 3), np.roll(x, -9, 2),
        np.roll(x, (1, 2), (0, 1)), np.roll(a, 5, 0), np.diff(x), np.diff(x, 2, 1),
        np.diff(a, prepend=0, append=a[:, :2]), np.triu(x), np.tril(a, -1), np.triu(a[0], 2),
        np.resize(a, (4, 11)), np.insert(a, 2, 1), np.insert(a, -1, a[:, 0], 1),
        np.insert(a[0], 0, [1, 0]),
    )


def padding(x):
    a = x[0]
    return (
        np.pad(a, 1), np.pad(a, (2, 0), constant_values=1), np.pad(a, ((0, 1), (2, 3)), "edge"),
        np.pad(a, [[1, 2], [3, 1]], constant_values=((1, 0), (0, 1))), np.pad(a, (3, 2), "wrap"),
        np.pad(a, (3, 1), "reflect"), np.pad(a, (0, 3), mode="symmetric"), np.pad(a, 11, "wrap"),
        np.pad(a, (4, 13), "reflect"), np.pad(a, (12, 5), "symmetric"), np.pad(a[:1], 2, "reflect"),
        np.pad(a, 1, "maximum"),
    )


def windows(x):
    a = x[0]
    return (
        x.diagonal(), np.diagonal(x, 1, 2, 1), np.diag(a, -2), a.trace(), np.trace(x, 1, 1, 2),
        sliding_window_view(a, (2, 3)), sliding_window_view(x, 3, -1)[:, ::2, ::2].max(-1),
        sliding_window_view(a[0], (2, 3), (0, 0)), np.einsum("ii->i", a[:, :5]),
        np.einsum("iji", x[:, :, :3]), np.convolve(a[0], a[1, :3]),
        np.convolve(a[0, :4], a[1], "same"), np.correlate(a[0], a[1, :4], "same"),
        np.correlate(a[0, :2], a[1], "full"),
    )


def products(x):
    a, b, v = x[0], x[1], x[2, 0]
    return (
        np.dot(a, b.T), a.dot(v), np.dot(v, v), np.dot(x, x.mT), np.dot(v[0], a), np.inner(a, b),
        np.vdot(a, b), np.outer(a, v), np.matmul(x, b.T), np.matmul(v, x.mT), np.matmul(v, v),
        np.tensordot(x, a), np.tensordot(x, x, ((0, 2), (0, 2))), np.tensordot(v, v, 0),
        np.kron(a[:2], v[:3]), np.einsum("ij,kj", a, b), np.einsum("bij,bkj->bki", x, x),
        np.einsum("ij,ij->i", a, b), np.einsum("ijk->ki", x), np.einsum("...j,j", x, v),
        np.einsum("i...,i...->...", x, x[:, :1]), np.einsum("ij,kj,kl,l->i", a, b, a, v),
        np.einsum("bij,bij,j->b", x, x, v), np.einsum(a, [0, 1], b, [2, 1], [2, 0]),
        np.einsum("ab,cd->da", a, b),
    )


def analysis(x):
    a = x[0]
    return (
        np.gradient(a), np.gradient(a[0], edge_order=2), a.reshape(7, 5, order="F"),
        np.pad(a, np.array([[1, 1], [0, 2]])), np.count_nonzero(a[a > 0] > 1),
        np.gradient(x, 0.5, axis=1), np.cov(a), np.cov(a, x[1], False, ddof=0), np.corrcoef(a),
        np.cross(x[..., :3], a[0, :3]), np.linalg.matrix_power(a[:, :5], 5),
        np.linalg.multi_dot([a[0], a.T, a, a.T]), np.pad(a, 2, "mean"), np.vander(a[0], 3),
        np.ediff1d(a, 1), np.subtract.reduce(a, 1), np.divide.accumulate(a),
        a.sum(0, None, None, True), a.view(np.int32), a[a > 0].sum(0, np.float64),
        np.delete(a, [True, False, False, True, False], 0), a[:2][np.ix_([False, True], [1, 2])],
        np.geomspace(1, abs(a[0]), 3), np.logspace(0, a[0], 2, base=abs(a).astype(float)),
    )


# fmt: on

ON_ANY_DTYPE = [totals, moments, making, shapes, joining, rearranging, padding, windows, products]


@pytest.mark.parametrize("function", [totals, windows])
def test_on_every_back_end(backend, function):
    check(function, draw(np.float32, 3, 5, 7))


@pytest.mark.parametrize(
    "function, dtype",
    [*itertools.product(ON_ANY_DTYPE, [np.bool_, np.uint8, np.float32]), (analysis, np.float32)],
)
def test_dtypes(function, dtype):
    with tw.backend("sim"):
        check(function, draw(dtype, 3, 5, 7))


def test_nans(backend):
    check(nan_forms, with_nans(draw(np.float32, 3, 5, 7)))
