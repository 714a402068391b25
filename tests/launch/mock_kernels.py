"""Kernels for the scripts that run on mock_cudart.c, which have no source file of their own."""

import tilewright as tw


@tw.kernel
def fill(x, TILE: tw.Constant[int]):
    tw.store(x, (0,), tw.ones((TILE,), x.dtype))


@tw.kernel
def add_product(factors, out):
    total = tw.zeros((128, 128), tw.float32)
    for k in range(4):
        left, right = tw.load(factors[0], (0, k), (128, 64)), tw.load(factors[1], (k, 0), (64, 128))
        total = tw.mma(left, right, total)
    positions = tw.arange(128, dtype=tw.int32)
    tw.atomic_add(out, (positions[:, None], positions[None, :]), total.astype(out.dtype))
