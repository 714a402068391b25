"""Numba's side of the comparisons."""

import numba
import numpy as np


@numba.njit(parallel=True, fastmath=True)
def softmax(x, out):
    for i in numba.prange(x.shape[0]):
        top, total = x[i].max(), np.float32(0)
        for j in range(x.shape[1]):
            out[i, j] = np.exp(x[i, j] - top)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= total
    return out


@numba.njit
def empty(x, y, out):
    pass


@numba.njit(parallel=True, fastmath=True)
def jacobi(grid, steps):
    """Two arrays take turns, as an expert would have it. `steps` is even."""
    old, new = grid, grid.copy()
    for _ in range(steps):
        for i in numba.prange(1, grid.shape[0] - 1):
            for j in range(1, grid.shape[1] - 1):
                around = old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1]
                new[i, j] = np.float32(0.25) * around
        old, new = new, old
