"""What the planner fuses, and that fused code gives the plain answers."""

import math

import numpy as np
import pytest
from kernels import assert_close, softmax_reference, wide
from tensor import spellings
from tensor.spellings import SPELLINGS, causal, softmax
from toolkit import assemble

import tilewright as tw

M, N = tw.Dim("M", 1), tw.Dim("N", 1)
equal = np.testing.assert_array_equal
each_target = pytest.mark.parametrize("target", ["cpu", "h100"])
each_spelling = pytest.mark.parametrize("function", SPELLINGS, ids=lambda each: each.__name__)


def floats(*shape):
    return tw.Tensor[shape, tw.float32]


def halves(*shape):
    return tw.Tensor[shape, tw.bfloat16]


def sources(function, *arguments, target):
    source = tw.compile(tw.jit(function), *arguments, target=target).source
    return source.split("// ---- The next kernel ----")


def instructions(function, *arguments):
    with tw.backend("sim"), tw.sim.profile() as counters:
        tw.jit(function)(*arguments)
    return counters.instructions


def stored_bytes(function, *arguments, **options):
    return sum(
        each.bytes for each in tw.analyze(tw.jit(function), *arguments, **options).temporaries
    )


@each_spelling
def test_a_spelling_gives_numpys_answer(backend, normal, monkeypatch, function):
    arguments = [normal(*shape) for shape in SPELLINGS[function](700 if backend == "cpu" else 270)]
    actual = tw.jit(function)(*arguments)
    monkeypatch.setattr(spellings, "tw", spellings.numpy_names)
    with np.errstate(invalid="ignore"):
        expected = function(*map(wide, arguments))
    pairs = zip(actual, expected, strict=True) if type(actual) is tuple else [(actual, expected)]
    for got, wanted in pairs:
        assert_close(got, wanted)


@each_target
@each_spelling
def test_a_spelling_is_one_launch(target, function):
    arguments = [floats(*shape) for shape in SPELLINGS[function](8192)]
    report = tw.analyze(tw.jit(function), *arguments, target=target)
    if function is spellings.next_word_loss:  # which first copies its sliced inputs
        assert sum(each.bytes for each in report.temporaries) < 2 * 8192 * 50 * 4
    else:
        assert report.launches == 1


def filled(x, value, row):
    y = x @ x.T * 2
    before = y + 1
    y[row] = value
    y[::-3, 1::2] = 5
    y[-2:0:-2, 2::2] = -1
    y[2:2] = 9
    y[:, ::1000] = 7
    before[:: 2**30] = 8
    y[-1, -1] = value * 4
    return y + before


@pytest.mark.parametrize("shape", [(7, 9), (141, 20)])
@pytest.mark.parametrize("dtype", [np.float64, np.int32])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_filled_slices_match_numpy(backend, shape, dtype, is_symbolic):
    def symbolic(x: tw.Tensor[(tw.Dim("M", 4), tw.Dim("N", 4)), dtype], value, row):
        return filled(x, value, row)

    x = np.arange(shape[0] * shape[1], dtype=dtype).reshape(shape) % 11
    function = tw.jit(symbolic if is_symbolic else filled)
    np.testing.assert_array_equal(function(x, 3, -2), filled(x, 3, -2), strict=True)
    assert tw.analyze(function, x, 3, -2, target="cpu").launches == 1


# ---- Online reductions ----


def attention(q, k, v):
    return softmax(causal((q @ k.mT).astype(tw.float32) * 0.125)).astype(v.dtype) @ v


def capped(q, k, v):
    return softmax(30 * tw.tanh((q @ k.mT).astype(tw.float32) / 30)).astype(v.dtype) @ v


@pytest.mark.parametrize("target", ["h100", "a100"])
@pytest.mark.parametrize(
    "function, depth", [(attention, 64), (attention, 128), (capped, 64), (spellings.loss, 512)]
)
def test_online_kernels_do_not_spill(function, depth, target, tmp_path):
    shapes = [(16384, depth), (50257, depth), (16384,)]
    shapes = shapes if function is spellings.loss else [(32, 4096, depth)] * 3
    (source,) = sources(function, *(halves(*shape) for shape in shapes), target=target)
    report = assemble(source, tmp_path)
    assert " 0 bytes spill stores" in report and "serialized" not in report
    assert ("wgmma" in source) == (target == "h100")


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_one_compile_attends_at_any_length(backend, normal, dtype):
    Heads = tw.Tensor[(2, N, 32), dtype]

    @tw.jit
    def attend(q: Heads, k: Heads, v: Heads):
        return attention(q, k, v)

    for length in (1, 9, 128, 129, 500):
        q, k, v = normal(3, 2, length, 32, dtype=dtype)
        scores = np.where(np.tri(length), wide(q) @ wide(k).swapaxes(1, 2) / 8, -np.inf)
        assert_close(attend(q, k, v), softmax_reference(scores) @ wide(v))
    assert len(attend._programs()) == 1
    assert not tw.analyze(attend, dims={"N": 32768}).temporaries


@pytest.mark.parametrize("length", [5000, N])
def test_few_queries_split_their_keys(backend, normal, length):
    @tw.jit
    def decode(q, k: floats(2, length, 32), v: floats(2, length, 32)):
        return softmax(q @ k.mT) @ v

    q, (k, v) = normal(2, 1, 32), normal(2, 2, 5000, 32)
    assert_close(decode(q, k, v), softmax_reference(wide(q) @ wide(k).swapaxes(1, 2)) @ wide(v))
    report = tw.analyze(decode, q, k, v, target="h100")
    assert report.kernels[0].blocks >= 16
    assert sum(each.bytes for each in report.temporaries) < 2 * 5000 * 4 / 2


MASKS = [
    (lambda i, j, n: i >= j, 0.7),
    (lambda i, j, n: (j <= i) & (i - j < n), 0.4),
    (lambda i, j, n: abs(i - j) <= n, 0.5),
    (lambda i, j, n: i // 128 == j // 128, 0.3),
    (lambda i, j, n: j < 2 * n, 0.3),
]


@pytest.mark.parametrize("mask, share", MASKS)
def test_masked_tiles_are_skipped(normal, mask, share):
    def masked(q, k, v, n):
        at = tw.arange(q.shape[0], dtype=tw.int32)
        return softmax(tw.where(mask(at[:, None], at, n), q @ k.T, -math.inf)) @ v

    arrays = normal(3, 2048, 32, dtype=np.float16)
    whole = instructions(lambda q, k, v: softmax(q @ k.T) @ v, *arrays)
    assert instructions(masked, *arrays, 60) < share * whole


def test_a_mask_whose_arithmetic_wraps_skips_nothing(backend, normal):
    @tw.jit
    def masked(q, k, v, n):
        at = tw.arange(k.shape[0], dtype=tw.int32)
        return softmax(tw.where(at + n < 0, q @ k.T, -math.inf)) @ v

    q, k, v = normal(3, 600, 16)
    expected = softmax_reference(wide(q) @ wide(k[400:]).T) @ wide(v[400:])
    assert_close(masked(q, k, v, 2**31 - 400), expected)


def test_special_rows_are_as_in_the_plain_order(backend):
    @tw.jit
    def statistics(x, y, bias):
        s = causal(x @ y + bias, -1)
        top = tw.max(s, 1, keepdims=True)
        e = tw.exp(s - top)
        return top, tw.sum(e, 1, keepdims=True)

    bias = np.zeros((600, 1500), np.float32)
    bias[500, :300], bias[501, 7], bias[502, 400], bias[503] = -np.inf, np.nan, np.inf, -3e38
    top, total = statistics(np.zeros((600, 8), np.float32), np.zeros((8, 1500), np.float32), bias)
    rows = [0, 1, 500, 501, 502, 503]
    equal(top[rows, 0], np.float32([-np.inf, 0, 0, 0, np.inf, -3e38]))
    equal(total[rows, 0], [np.nan, 1, 200, np.nan, np.nan, 503])


@pytest.mark.parametrize("gain", [1e5, "array"])
def test_scaled_half_weights_do_not_overflow(backend, gain):
    @tw.jit
    def scaled(s, v, gains):
        return (softmax(s) * (gains if gain == "array" else gain)).astype(tw.float16) @ v

    s, v = np.zeros((40, 2000), np.float32), np.full((2000, 16), 2**-7, np.float16)
    assert_close(scaled(s, v, s + 1e5), np.full((40, 16), 1e5 / 128))


def test_unrolled_periodic_steps_take_a_launch_each(backend, normal):
    def steps(x):
        for _ in tw.static_iter(range(4)):
            x = x + tw.concat((x[1:], x[:1]), 0) + tw.concat((x[:, -1:], x[:, :-1]), 1)
        return x

    x = expected = np.round(normal(50, 60) * 9)
    for _ in range(4):
        expected = expected + np.roll(expected, -1, 0) + np.roll(expected, 1, 1)
    equal(tw.jit(steps)(x), expected)
    assert tw.analyze(tw.jit(steps), x).launches == 4


# ---- Several outputs, and prologues ----


def adam(weight, mean, square, gradient):
    mean[...] = 0.9 * mean + 0.1 * gradient
    square[...] = 0.99 * square + 0.01 * gradient * gradient
    weight -= 1e-3 * mean / (square**0.5 + 1e-8)


def test_updates_share_a_launch(backend, normal):
    arrays = [normal(70, 300) ** 2 for _ in range(4)]
    expected = list(map(wide, arrays))
    tw.jit(adam)(*arrays), adam(*expected)
    for got, wanted in zip(arrays, expected, strict=True):
        assert_close(got, wanted)
    assert tw.analyze(tw.jit(adam), *arrays).launches == 1


def test_neighbouring_stores_that_swap_or_overlap(backend):
    @tw.kernel
    def swap(x, y, z):
        a, b, later = tw.load(x, 0, 64), tw.load(y, 0, 64), tw.load(z, 0, 64)
        tw.store(x, 0, b + 1)
        tw.store(y, 0, a + later)
        tw.store(z.slice(0, 1, 65), 0, later * 2)

    x, y, z = np.arange(3 * 65, dtype=np.float32).reshape(3, 65)
    expected = y[:64] + 1, x[:64] + z[:64], z[:64] * 2
    swap[1](x, y, z)
    equal([x[:64], y[:64], z[1:]], expected)


@pytest.mark.parametrize("widths", [(300, 300), (512, 300, 200), (500, 3), (1, 40)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_concat_is_one_launch(backend, normal, widths, axis):
    parts = tuple(normal(*((width, 50), (50, width))[axis]) for width in widths)
    join = tw.jit(lambda parts: tw.concat([-part for part in parts], axis))
    equal(join(parts), -np.concatenate(parts, axis))
    assert tw.analyze(join, parts).launches == 1


@pytest.mark.parametrize("rows", [1, 5, 40])
@pytest.mark.parametrize("bits, dtype", [(4, np.uint8), (2, np.uint8), (4, np.int32)])
def test_packed_weights_are_unpacked_in_the_product(backend, normal, rows, bits, dtype):
    count = 8 * np.dtype(dtype).itemsize // bits

    def linear(x, packed, scales, shifts):
        codes = (packed[..., None] >> shifts) & (2**bits - 1)
        weights = (codes.reshape((96, 4, 128)).astype(x.dtype) - 2) * scales[..., None]
        return x @ weights.reshape((96, 512)).T

    packed = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (96, 512 // count), dtype)
    x, scales, shifts = normal(rows, 512), normal(96, 4), np.arange(count, dtype=dtype) * bits
    assert_close(tw.jit(linear)(x, packed, scales, shifts), linear(wide(x), packed, scales, shifts))
    assert stored_bytes(linear, x, packed, scales, shifts) == 0


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("count", [0, 3, 7, 9])
def test_bytes_are_shifted_and_interleaved(backend, dtype, count):
    def unpack(x, count):
        count = tw.astype(count, x.dtype)
        fields = (x << count, x >> count, x << 4 >> 4, x >> 4)
        return tw.concat([field[..., None] for field in fields], -1).reshape((4, 256)) + 1

    x = np.arange(256).astype(dtype).reshape(4, 64)
    fields = np.stack((x << count, x >> count, x << 4 >> 4, x >> 4), -1)
    equal(tw.jit(unpack)(x, count), fields.reshape(4, 256) + 1)


# ---- Tiles ----


def test_a_large_product_gets_hoppers_widest_tile():
    sites = tw.candidates(tw.jit(lambda x: x @ x), halves(8192, 8192), target="h100")
    details = [site.detail for site in sites if site.op == "matmul"]
    assert details == ["bfloat16[256, 64] @ bfloat16[64, 256]"]  # of a cluster of two blocks


@pytest.mark.parametrize("dtype", [tw.float16, tw.bfloat16, tw.float32, tw.float64])
@pytest.mark.parametrize("width", [128, 256])
def test_tiles_fit_a_small_gpu(dtype, width):
    def network(x, first, second):
        return tw.maximum(x @ first, 0) @ second

    layers = [tw.Tensor[shape, dtype] for shape in [(65536, 64), (64, width), (width, 64)]]
    heads = [tw.Tensor[(8, 4096, width), dtype]] * 3
    for function, arguments in ((network, layers), (attention, heads)):
        assert tw.analyze(tw.jit(function), *arguments, target="t4").peak["smem"] <= 64 * 1024


def test_a_short_symbolic_extent_gets_narrow_tiles(normal):
    def product(x: floats(M, N, N)):
        return x @ x

    def rows(x: floats(M, N)):
        return softmax(x)

    for function, plain, x in (
        (product, lambda x: x @ x, normal(64, 12, 12)),
        (rows, lambda x: softmax(x), normal(4096, 12)),
    ):
        assert instructions(function, x) < 8 * instructions(plain, x)


# ---- Memory ----


def test_loops_in_sequence_share_their_buffers():
    def loops(x, steps):
        for _ in tw.static_iter(range(32)):
            x = x * 2
            for _ in range(steps):
                x = x[::-1] + 1
        return x

    assert tw.compile(tw.jit(loops), floats(1 << 20), 3)._program.temporary_count() <= 4


@pytest.mark.parametrize("steps", [0, 1, 2, 5])
def test_a_stencil_is_one_pass_a_step(backend, normal, steps):
    def jacobi(grid, steps):
        for _ in range(steps):
            around = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
            grid[1:-1, 1:-1] = 0.25 * around

    grid = normal(60, 70)
    expected = grid.copy()
    tw.jit(jacobi)(grid, steps), jacobi(expected, steps)
    equal(grid, expected)
    written = tw.analyze(tw.jit(jacobi), grid, steps).traffic["gmem"].written
    # Three warps write an inner row, and each may straddle a sector. The border is copied once.
    assert written <= (steps + 0.25) * 58 * (5 + 5 + 2) * 32


def test_an_argument_in_its_second_buffer_outlives_the_temporaries_of_the_next_trip(backend):
    def reverse_both(x, y, steps):
        for _ in range(steps):
            x[::2] = x[::-2] + 1
            y[...] = y[::-1] + 1

    actual = np.arange(64, dtype=np.float32), -np.arange(32, dtype=np.float32)
    expected = [array.copy() for array in actual]
    tw.jit(reverse_both)(*actual, 3)
    reverse_both(*expected, 3)
    equal(np.concatenate(actual), np.concatenate(expected))


def test_a_loop_does_not_copy_what_a_trip_leaves_alone():
    def sometimes(x, steps):
        y = x * 2
        for step in range(steps):
            if step == 3:
                y = y + 1
        return y

    assert tw.analyze(tw.jit(sometimes), floats(4096), 50).launches <= 3


@each_target
def test_parts_at_different_offsets_share_a_kernel(target):
    def layers(x, weights):
        for layer in tw.static_iter(range(6)):
            x = tw.tanh(x @ weights[layer])
        return x

    assert len(sources(layers, floats(64, 1280), floats(6, 1280, 1280), target=target)) == 1


def test_the_variants_for_shapes_are_bounded():
    double, kept = tw.jit(lambda x: x * 2), np.ones(7, np.float32)
    with tw.backend("sim"):
        double(kept)
        (first,) = double._programs()
        for size in range(8, 700):
            equal(double(np.ones(size, np.float32)), np.full(size, 2))
            double(kept)
    assert len(double._programs()) <= 512 and first in double._programs()


# ---- The report ----


def test_the_report_explains_kernels_and_temporaries():
    def model(x, weight):
        hidden = x @ weight
        hidden = tw.tanh(hidden)
        return hidden @ hidden.T

    first = model.__code__.co_firstlineno
    report = tw.analyze(tw.jit(model), floats(2048, 2048), floats(2048, 2048))
    held = [[line - first for _, line in kernel.lines] for kernel in report.kernels]
    assert held == [[1, 2], [3]]
    (stored,) = report.temporaries
    assert (stored.line - first, stored.bytes) == (2, 2048 * 2048 * 4)
    for text in (repr(report), report._repr_html_()):
        assert f"test_fusion.py:{first + 1}-{first + 2}" in text and "stored, 16" in text
    assert stored.reason in report._repr_html_().replace("&#x27;", "'")


def test_a_total_does_not_put_a_batch_of_products_in_one_block():
    @tw.jit
    def both(a, b):
        return (a @ b).max(), a @ b * 2

    factors = tw.Tensor[(29, 2, 17), tw.float64], tw.Tensor[(29, 17, 17), tw.float64]
    assert max(kernel.blocks for kernel in tw.analyze(both, *factors, target="t4").kernels) == 29


@pytest.mark.parametrize("length", [48, 1100])
def test_scores_that_are_the_same_all_along_an_online_softmax(backend, normal, length):
    @tw.jit
    def attend(column, values):
        scores = column @ tw.full((1, length), 2, tw.float32)
        return -tw.exp(scores - tw.max(scores, 1, keepdims=True)) @ values

    values = normal(length, 4)
    assert_close(attend(normal(300, 1), values), np.tile(-wide(values).sum(0), (300, 1)))
