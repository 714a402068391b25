"""Large arrays on all cores. Both sides write into an existing array, or else both allocate."""

import math
from concurrent.futures import ThreadPoolExecutor

import kernels
import more_kernels
import numpy as np
from kernels import assert_close, poison, wide
from measure import Peer, compare, is_installed, thread_count
from ml_dtypes import bfloat16

import tilewright as tw

SIDE = 4096
SQUARE = f"{SIDE} x {SIDE}"
EPS = 1e-6

_generator = np.random.default_rng(0)


def normal(*shape):
    return _generator.standard_normal(shape, np.float32)


def launcher(kernel, grid, out, *arguments):
    def launch():
        with tw.backend("cpu"):
            kernel[grid](*arguments)
        return out

    return launch


def allocating_launcher(kernel, grid, inputs, *constants):
    """For a peer that cannot be given its result: ours comes from PyTorch's allocator too."""

    def launch():
        import torch

        out = torch.empty(inputs[0].shape).numpy()
        return launcher(kernel, grid, out, *inputs, out, *constants)()

    return launch


def close_to(expected):
    return lambda actual: assert_close(np.asarray(actual).reshape(expected.shape), expected)


def pytorch(function, *arrays):
    """A list of one peer, `function(torch, *tensors)`, or of none."""
    if not is_installed("torch"):
        return []
    import torch

    torch.set_num_threads(thread_count())
    tensors = [torch.from_numpy(array) for array in arrays]
    return [Peer("PyTorch", lambda: function(torch, *tensors))]


def threaded_copy(x, arrays_moved):
    """A peer whose ratio compares bandwidths."""
    threads, out = ThreadPoolExecutor(thread_count()), poison(*x.shape)
    parts = [np.array_split(array, thread_count()) for array in (out, x)]

    def copy():
        list(threads.map(np.copyto, *parts))
        return out

    return Peer("threaded copy, per byte", copy, close_to(wide(x)), arrays_moved / 2)


def softmax():
    x, out, other = normal(SIDE, SIDE), poison(SIDE, SIDE), poison(SIDE, SIDE)

    def with_numpy():
        np.exp(np.subtract(x, x.max(1, keepdims=True), out=other), out=other)
        return np.divide(other, other.sum(1, keepdims=True), out=other)

    peers = [Peer("NumPy", with_numpy)]
    peers += pytorch(lambda torch, x, out: torch.softmax(x, 1, out=out), x, poison(SIDE, SIDE))
    if is_installed("numba"):
        import numba_kernels

        numba_out = poison(SIDE, SIDE)
        peers.append(Peer("Numba, parallel", lambda: numba_kernels.softmax(x, numba_out)))
    ours = launcher(kernels.softmax, SIDE, out, x, out, SIDE)
    return compare(f"softmax, {SQUARE}", ours, close_to(kernels.softmax_reference(x)), peers)


def add():
    x, y, out = normal(SIDE * SIDE), normal(SIDE * SIDE), poison(SIDE * SIDE)
    ours = launcher(kernels.add, SIDE, out, x, y, out, SIDE)
    return compare(f"add, {SQUARE}", ours, close_to(wide(x) + y), [threaded_copy(x, 3)])


def rms_norm():
    x, weight, out, other = normal(SIDE, SIDE), normal(SIDE), poison(SIDE, SIDE), poison(SIDE, SIDE)

    def with_numpy():
        scale = 1 / np.sqrt(np.square(x, out=other).mean(1, keepdims=True) + np.float32(EPS))
        return np.multiply(np.multiply(x, scale, out=other), weight, out=other)

    ours = launcher(kernels.rms_norm, SIDE, out, x, weight, out, EPS, SIDE)
    check = close_to(kernels.rms_norm_reference(x, weight, EPS))
    peers = [Peer("NumPy", with_numpy), threaded_copy(x, 2)]
    return compare(f"RMS norm, {SQUARE}", ours, check, peers)


def our_matmul(a, b, tiles):
    c = poison(len(a), b.shape[1], dtype=a.dtype)
    grid = tw.cdiv(c.shape[0], tiles[0]), tw.cdiv(c.shape[1], tiles[1])
    return launcher(kernels.matmul, grid, c, a, b, c, *tiles), close_to(wide(a) @ wide(b))


SQUARE_TILES = 512, 256, 256


def matmul():
    for (m, n, k), tiles in [
        ((2048, 2048, 2048), SQUARE_TILES),
        ((1000, 3000, 777), (500, 304, 259)),
    ]:
        a, b, c = normal(m, k), normal(k, n), poison(m, n)
        blas = Peer("NumPy's OpenBLAS", lambda a=a, b=b, c=c: np.matmul(a, b, out=c))
        yield from compare(f"matmul, {m} x {n} x {k}", *our_matmul(a, b, tiles), [blas])


def half_matmul():
    a, b = normal(2048, 2048), normal(2048, 2048)
    single = Peer("our float32", *our_matmul(a, b, SQUARE_TILES))
    for dtype in map(np.dtype, (np.float16, bfloat16)):
        ours, check = our_matmul(a.astype(dtype), b.astype(dtype), SQUARE_TILES)
        yield from compare(f"{dtype.name} matmul, 2048 x 2048 x 2048", ours, check, [single])


def attention():
    heads, length, depth, tile = 8, 2048, 64, 256
    q, k, v = (normal(heads, length, depth) for _ in range(3))
    for causal in (False, True):

        def with_torch(torch, q, k, v, causal=causal):
            attend = torch.nn.functional.scaled_dot_product_attention
            return attend(q[None], k[None], v[None], is_causal=causal)

        grid, scale = (length // tile, heads), depth**-0.5
        constants = scale, depth, tile, tile, causal
        ours = allocating_launcher(kernels.attention, grid, (q, k, v), *constants)
        heads_expected = [
            kernels.attention_reference(*x, scale, causal) for x in zip(q, k, v, strict=True)
        ]
        work = f"{'causal ' * causal}attention, {heads} x {length} x {depth}"
        yield from compare(
            work, ours, close_to(np.stack(heads_expected)), pytorch(with_torch, q, k, v)
        )


def layer_norm():
    x, weight, bias = normal(SIDE, SIDE), normal(SIDE), normal(SIDE)
    ours = allocating_launcher(more_kernels.layer_norm, SIDE, (x, weight, bias), EPS, SIDE)
    expected = (
        kernels.rms_norm_reference(wide(x) - wide(x).mean(1, keepdims=True), weight, EPS) + bias
    )
    peers = pytorch(
        lambda torch, x, *rest: torch.layer_norm(x, (SIDE,), *rest, EPS), x, weight, bias
    )
    return compare(f"layer norm, {SQUARE}", ours, close_to(expected), peers)


def gelu():
    row = normal(SIDE + 1)
    expected = [0.5 * value * (1 + math.erf(value / math.sqrt(2))) for value in row.tolist()]
    x, out = np.resize(row, SIDE * SIDE), poison(SIDE * SIDE)
    ours = launcher(more_kernels.gelu, SIDE, out, x, out, SIDE)
    peers = pytorch(lambda torch, x, out: torch.ops.aten.gelu.out(x, out=out), x, poison(x.size))
    return compare(f"GELU, {SQUARE}", ours, close_to(np.resize(expected, x.size)), peers)


def transpose():
    x, out, tile = normal(SIDE, SIDE), poison(SIDE, SIDE), 128
    ours = launcher(more_kernels.transpose, (SIDE // tile,) * 2, out, x, out, tile)
    peers = pytorch(lambda torch, x, out: out.copy_(x.T), x, poison(SIDE, SIDE))
    return compare(f"transpose, {SQUARE}", ours, close_to(wide(x.T)), peers)


def cumsum():
    x, out = normal(SIDE, SIDE), poison(SIDE, SIDE)
    ours = launcher(more_kernels.cumsum, SIDE, out, x, out, SIDE)
    peers = pytorch(lambda torch, x, out: torch.cumsum(x, 1, out=out), x, poison(SIDE, SIDE))
    return compare(f"cumsum, {SQUARE}", ours, close_to(wide(x).cumsum(1)), peers)


def embedding():
    words, width, count, rows = 50257, 768, 16384, 8
    table, tokens, out = (
        normal(words, width),
        _generator.integers(0, words, count),
        poison(count, width),
    )
    ours = launcher(more_kernels.embedding, count // rows, out, table, tokens, out, rows, width)

    def with_torch(torch, table, tokens, out):
        return torch.index_select(table, 0, tokens, out=out)

    peers = pytorch(with_torch, table, tokens, poison(count, width))
    work = f"embedding, {count} rows of {words} x {width}"
    return compare(work, ours, close_to(wide(table[tokens])), peers)


SUITES = {
    suite.__name__: suite
    for suite in (
        softmax,
        add,
        rms_norm,
        matmul,
        half_matmul,
        attention,
        layer_norm,
        gelu,
        transpose,
        cumsum,
        embedding,
    )
}
