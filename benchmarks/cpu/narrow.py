"""The products and convolutions of real models, plainly written, beside PyTorch's best operator."""

import numpy as np
from measure import Peer, compare, is_installed, thread_count
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import sliding_window_view

import tilewright as tw

RANDOM = np.random.default_rng(0)
SIDE, GROUP = 4096, 128


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape, np.float32).astype(dtype)


def integers(*shape):
    return RANDOM.integers(-128, 128, shape, np.int8)


def as_tensor(array):
    import torch

    torch.set_num_threads(thread_count())
    if array.dtype == bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).clone()
    return torch.from_numpy(array).clone()


def close_to(expected, tolerance):
    """The tolerance is a share of the largest element."""

    def check(actual):
        actual = actual if isinstance(actual, np.ndarray) else actual.double().numpy()
        limit = tolerance * abs(expected).max()
        np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=0, atol=limit)

    return check


def wide(array):
    return array.astype(np.float64)


# ---- Products ----


@tw.jit
def product(a, b):
    return a @ b


@tw.jit
def linear(x, w):
    return x @ w.T


@tw.jit
def integer_linear(x, w):
    return tw.mma(x, w.T, tw.zeros((len(x), len(w)), tw.int32))


@tw.jit
def eight_bit_linear(x, w, scales):
    return (x.astype(np.float32) @ w.astype(np.float32).T * scales).astype(x.dtype)


@tw.jit
def four_bit_linear(x, packed, scales):
    codes = np.stack([packed & 15, packed >> 4], -1).reshape(*scales.shape, GROUP)
    weights = (codes.astype(np.float32) - 8) * scales[..., None].astype(np.float32)
    return (x.astype(np.float32) @ weights.reshape(len(packed), -1).T).astype(x.dtype)


@tw.kernel
def four_bit_kernel(x, packed, scales, out, ROWS: tw.Constant[int]):
    block = tw.bid(0)
    bytes_ = tw.load(packed, (block, 0), (ROWS, SIDE // 2))
    codes = (bytes_[:, :, None] >> tw.arange(2, dtype=tw.uint8) * 4) & 15
    groups = codes.reshape((ROWS, SIDE // GROUP, GROUP)).astype(tw.float32) - 8
    groups *= tw.load(scales, (block, 0), (ROWS, SIDE // GROUP)).astype(tw.float32)[:, :, None]
    row = tw.load(x, (0, 0), (1, SIDE)).astype(tw.float32)
    sums = tw.sum(groups.reshape((ROWS, SIDE)) * row, 1)
    tw.store(out, (0, block), sums[None, :].astype(out.dtype))


def bfloat_products():
    import torch

    w = normal(SIDE, SIDE, dtype=bfloat16)
    for rows in (4, 16, 1024):
        x = normal(rows, SIDE, dtype=bfloat16)
        tensors = as_tensor(x), as_tensor(w)
        yield from compare(
            f"bfloat16 x @ w.T, {rows} rows",
            lambda x=x: linear(x, w),
            close_to(wide(x) @ wide(w).T, 0.01),
            [Peer("PyTorch", lambda t=tensors: torch.nn.functional.linear(*t))],
        )


def eight_bit_products():
    import torch

    x, w = integers(1024, SIDE), integers(SIDE, SIDE)
    tx, weights = as_tensor(x), as_tensor(w)
    yield from compare(
        "int8 x int8, 1024 rows",
        lambda: integer_linear(x, w),
        close_to(wide(x) @ wide(w).T, 0),
        [Peer("PyTorch", lambda: torch._int_mm(tx, weights.T))],
    )
    few, scales = normal(4, SIDE, dtype=bfloat16), normal(SIDE, dtype=bfloat16)
    tensors = as_tensor(few), weights, as_tensor(scales)
    yield from compare(
        "int8 weights, 4 rows",
        lambda: eight_bit_linear(few, w, scales),
        close_to(wide(few) @ wide(w).T * wide(scales), 0.01),
        [Peer("PyTorch", lambda: torch._weight_int8pack_mm(*tensors))],
    )


def four_bit_products():
    import torch

    x, scales = normal(1, SIDE, dtype=bfloat16), normal(SIDE, SIDE // GROUP, dtype=bfloat16)
    codes = RANDOM.integers(16, size=(SIDE, SIDE), dtype=np.uint8)
    packed, out = codes[:, ::2] | codes[:, 1::2] << 4, np.empty_like(x)
    check = close_to(wide(x) @ ((wide(codes) - 8) * np.repeat(wide(scales), GROUP, 1)).T, 0.01)
    tensors = (
        as_tensor(x),
        torch._convert_weight_to_int4pack_for_cpu(as_tensor(codes).int(), 1),
        GROUP,
        as_tensor(np.stack([scales.T, np.zeros_like(scales.T)], -1).copy()),
    )
    peers = [Peer("PyTorch", lambda: torch._weight_int4pack_mm_for_cpu(*tensors))]

    def launch():
        four_bit_kernel[SIDE // 64](x, packed, scales, out, 64)
        return out

    work = "4-bit weights, 1 row"
    yield from compare(work, lambda: four_bit_linear(x, packed, scales), check, peers)
    yield from compare(f"{work}, as a kernel", launch, check, peers)


def float_product():
    a, b = normal(2048, 2048), normal(2048, 2048)
    yield from compare(
        "float32 a @ b, 2048 x 2048 x 2048",
        lambda: product(a, b),
        close_to(wide(a) @ wide(b), 1e-5),
        [Peer("NumPy's OpenBLAS", lambda: a @ b)],
    )


# ---- Convolutions, with channels last on both sides ----


def windows_of(x):
    return sliding_window_view(np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), (3, 3), (1, 2))


@tw.jit
def depthwise(x, w):
    return np.einsum("nhwcij,ijc->nhwc", windows_of(x), w)


@tw.jit
def resnet_block(x, first, second, biases):
    y = np.maximum(np.einsum("nhwcij,ijcf->nhwf", windows_of(x), first) + biases[0], 0)
    return np.maximum(np.einsum("nhwcij,ijcf->nhwf", windows_of(y), second) + biases[1] + x, 0)


def as_filters(w):
    import torch

    return as_tensor(w).permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)


def against_pytorch(work, ours, theirs):
    check = close_to(theirs().permute(0, 2, 3, 1).double().numpy(), 1e-5)
    peer = Peer("PyTorch", theirs, lambda result: check(result.permute(0, 2, 3, 1)))
    return compare(work, ours, check, [peer])


def depthwise_convolution():
    from torch.nn.functional import conv2d

    x, w = normal(8, 56, 56, 128), normal(3, 3, 128)
    image, filters = as_tensor(x).permute(0, 3, 1, 2), as_filters(w[:, :, None])
    return against_pytorch(
        "depthwise 3 x 3, 8 x 56 x 56 x 128",
        lambda: depthwise(x, w),
        lambda: conv2d(image, filters, padding=1, groups=128),
    )


def residual_block(side, channels):
    from torch.nn.functional import conv2d

    x, biases = normal(8, side, side, channels), normal(2, channels)
    first, second = normal(2, 3, 3, channels, channels)
    image, offsets = as_tensor(x).permute(0, 3, 1, 2), as_tensor(biases)
    filters = as_filters(first), as_filters(second)

    def theirs():
        y = conv2d(image, filters[0], offsets[0], padding=1).relu_()
        return conv2d(y, filters[1], offsets[1], padding=1).add_(image).relu_()

    work = f"ResNet block, 8 x {side} x {side} x {channels}"
    return against_pytorch(work, lambda: resnet_block(x, first, second, biases), theirs)


def convolutions():
    return [*depthwise_convolution(), *residual_block(56, 64), *residual_block(14, 256)]


def small_call():
    x = normal(16)
    tensor, function = as_tensor(x), tw.jit(lambda x: x + x)

    def repeated(call):
        return lambda: [call() for _ in range(100)][-1]

    peer = Peer("PyTorch", repeated(lambda: tensor + tensor))
    work = "100 calls of a tensor function"
    return compare(work, repeated(lambda: function(x)), close_to(wide(x) * 2, 0), [peer])


SUITES = {"openblas": float_product}
if is_installed("torch"):
    SUITES |= {"bfloat16": bfloat_products, "int8": eight_bit_products, "int4": four_bit_products}
    SUITES |= {"convolution": convolutions, "call": small_call}
