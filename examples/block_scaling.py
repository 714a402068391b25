"""Matmuls on block-scaled floats, in which each run along the contraction shares a scale."""

from typing import NamedTuple

import numpy as np
from ml_dtypes import float4_e2m1fn, float8_e4m3fn, float8_e5m2, float8_e8m0fnu

import tilewright as tw

Int = tw.Constant[int]

# The dtype of the elements, that of the scales, and how many elements share one.
FORMATS = {
    "mxfp8": (float8_e4m3fn, float8_e8m0fnu, 32),
    "mxfp8_e5m2": (float8_e5m2, float8_e8m0fnu, 32),
    "mxfp4": (float4_e2m1fn, float8_e8m0fnu, 32),
    "nvfp4": (float4_e2m1fn, float8_e4m3fn, 16),
}


def load_elements(x, index, rows, depth):
    """An array of bytes holds two float4 elements in each."""
    if x.dtype != tw.uint8:
        return tw.load(x, index, (rows, depth))
    pairs = tw.load(x, index, (rows, depth // 2))
    return tw.unpack_from_bytes(pairs.reshape((-1,)), tw.float4_e2m1fn).reshape((rows, depth))


def load_scales(scales, index, rows, count):
    """From a matrix, or from what `interleaved` makes of one."""
    if scales.ndim == 2:
        return tw.load(scales, index, (rows, count))
    blocks = tw.load(scales, (*index, 0, 0), (rows // 128, count // 4, 2, 256))
    blocks = blocks.reshape((rows // 128, count // 4, 32, 4, 4))
    return blocks.permute((0, 3, 2, 1, 4)).reshape((rows, count))


@tw.kernel
def scaled_matmul(a, a_scales, b, b_scales, c, TM: Int, TN: Int, TK: Int, BLOCK: Int):
    """c = a @ b.T

    NVFP4 scales have signs. If none is ever set, `unsigned_scales=True` saves the work on them.
    """
    i, j = tw.bid(0), tw.bid(1)
    sums = tw.zeros((TM, TN), tw.float32)
    for k in range(tw.cdiv(a.shape[1], TK // 2 if a.dtype == tw.uint8 else TK)):
        left, right = load_elements(a, (i, k), TM, TK), load_elements(b, (j, k), TN, TK)
        left_scales = load_scales(a_scales, (i, k), TM, TK // BLOCK)
        right_scales = load_scales(b_scales, (j, k), TN, TK // BLOCK)
        sums = tw.mma_scaled(left, left_scales, right.transpose(), right_scales.transpose(), sums)
    tw.store(c, (i, j), sums.astype(c.dtype))


def interleaved(scales):
    """Each 128 rows by 4 scales as 512 bytes, in the order of a B200's tensor memory.

    CUTLASS takes its scales in this order too. Rows of 256 bytes are the longest that TMA copies.
    """
    rows, count = scales.shape
    blocks = scales.reshape(rows // 128, 4, 32, count // 4, 4).transpose(0, 3, 2, 1, 4)
    return blocks.reshape(rows // 128, count // 4, 2, 256).copy()


class Operand(NamedTuple):
    stored: np.ndarray
    scales: np.ndarray
    values: np.ndarray  # what those stand for, in float64


def random_operand(format_name, rows, depth, seed=0):
    """Its values have so few bits that sums of their products are exact in float32."""
    dtype, scale_dtype, block = FORMATS[format_name]
    generator = np.random.default_rng(seed)
    elements = generator.integers(0, 16, (rows, depth), np.uint8).view(float4_e2m1fn).astype(dtype)
    choices = [0.5, 1, 1.5, 2] if scale_dtype is float8_e4m3fn else [0.5, 1, 2, 4]
    scales = generator.choice(choices, (rows, depth // block))
    values = elements.astype(np.float64) * scales.repeat(block, 1)
    if dtype is float4_e2m1fn:
        nibbles = elements.view(np.uint8)
        elements = nibbles[:, ::2] | nibbles[:, 1::2] << 4
    return Operand(elements, scales.astype(scale_dtype), values)
