"""What tensor functions compute, and how they are fused."""

import collections
import pickle
import tracemalloc

import gpt2
import numpy as np
import pytest
from kernels import assert_close, attention_reference, rms_norm_reference, softmax_reference, wide
from ml_dtypes import bfloat16
from toolkit import assemble

import tilewright as tw

M, N = tw.Dim("M"), tw.Dim("N")
Matrix = tw.Tensor[(M, N), tw.float32]
equal = np.testing.assert_array_equal


def rms_norm(x, gain):
    return x * tw.rsqrt(tw.mean(x * x, -1, keepdims=True) + 1e-6) * gain


def linear_gelu(x, weight, bias):
    return gpt2.gelu(x @ weight + bias)


def gelu_reference(x):
    return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


def floats(*shape):
    return tw.Tensor[shape, tw.float32]


def count_kernels(function, *arguments, target):
    source = tw.compile(tw.jit(function), *arguments, target=target).source
    return source.count("void tilewright_entry(" if target == "cpu" else ".entry ")


# ---- Fusion ----


@pytest.mark.parametrize("target", ["cpu", "sm_80", "sm_90"])
@pytest.mark.parametrize(("rows", "width"), [(4096, 1024), (1, 50257), (37, 5), (3, 2_000_000)])
def test_the_usual_fusions_are_one_kernel(target, rows, width):
    x, row = floats(rows, width), floats(width)
    assert count_kernels(gpt2.softmax, x, target=target) == 1
    assert count_kernels(gpt2.layer_norm, x, row, row, target=target) == 1
    assert count_kernels(rms_norm, x, row, target=target) == 1
    kernels = count_kernels(linear_gelu, x, floats(width, 300), floats(300), target=target)
    splits_k = target != "cpu" and width > 50_000
    assert kernels == 1 + splits_k


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_a_dear_factor_is_not_computed_again_for_each_column_tile(target):
    def normed_linear(x, gain, weight):
        return rms_norm(x, gain) @ weight

    arguments = floats(512, 768), floats(768), floats(768, 3072)
    assert count_kernels(normed_linear, *arguments, target=target) == 2


def test_like_layers_share_their_kernels():
    def network(x, layers):
        for weight, bias in layers:
            x = linear_gelu(x, weight, bias)
        return x

    layers = [(floats(512, 512), floats(512))] * 6
    assert count_kernels(network, floats(512, 512), layers, target="cpu") <= 2


def test_temporaries_are_reused_and_a_fused_function_has_none():
    def chain(x, weight):
        for _ in tw.static_iter(range(8)):
            x = tw.tanh(x @ weight)
        return x

    def allocations(function, *arguments):
        return tw.compile(tw.jit(function), *arguments, target="cpu")._program.temporary_count()

    assert allocations(chain, floats(512, 512), floats(512, 512)) == 2
    assert allocations(lambda x: [(e + 1, e * 2) for e in [tw.exp(x)]], floats(512)) == 0
    assert allocations(gpt2.softmax, floats(512, 512)) == 0
    assert allocations(linear_gelu, floats(512, 512), floats(512, 512), floats(512)) == 0


def test_a_call_keeps_nothing_but_its_result(normal):
    softmax, x = tw.jit(gpt2.softmax), normal(64, 1024)
    with tw.backend("cpu"):
        softmax(x)
        tracemalloc.start()
        for _ in range(20):
            result = softmax(x)
        kept, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert result.nbytes <= kept < result.nbytes + 4096


def test_half_products_use_tensor_cores_and_assemble(tmp_path):
    a, bias = tw.Tensor[(2048, 2048), tw.float16], tw.Tensor[(2048,), tw.float16]
    for target, instructions in [("sm_80", "mma.sync cp.async"), ("sm_90", "wgmma cp.async.bulk")]:
        source = tw.compile(tw.jit(linear_gelu), a, a, bias, target=target).source
        assert all(instruction in source for instruction in instructions.split())
        assert "Compiling entry function" in assemble(source, tmp_path)


def test_the_whole_array_ir_round_trips():
    text = tw.compile(tw.jit(gpt2.softmax), floats(4, 9), target="cpu").ir
    assert text.startswith('tensor "softmax"')
    assert str(tw.ir.parse(text)) == text


# ---- Values ----


@pytest.mark.parametrize("shape", [(5, 1), (3, 1000), (2, 70_001), (2, 3, 129)])
def test_softmax_and_norms(backend, normal, shape):
    x, gain, bias = normal(*shape) * 3, normal(shape[-1]), normal(shape[-1])
    assert_close(tw.jit(gpt2.softmax)(x), softmax_reference(x))
    centred = wide(x) - wide(x).mean(-1, keepdims=True)
    expected = rms_norm_reference(centred, gain, 1e-5) + bias
    assert_close(tw.jit(gpt2.layer_norm)(x, gain, bias), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
def test_a_product_with_its_epilogue(backend, normal, dtype):
    x, weight, bias = normal(2, 70, 136, dtype=dtype), normal(136, 200, dtype=dtype), normal(200)
    product = wide((wide(x) @ wide(weight)).astype(dtype))
    assert_close(tw.jit(linear_gelu)(x, weight, bias).astype(dtype), gelu_reference(product + bias))


def test_padding_never_reaches_a_product_or_a_sum(backend, normal):
    @tw.jit
    def reciprocals(a, b):
        return (1 / a) @ (1 / b), tw.sum(1 / a, 1), tw.prod(b, 0)

    a, b = 1 + normal(3, 37) ** 2, 1 + normal(37, 5) ** 2 / 8
    expected = (1 / wide(a)) @ (1 / wide(b)), (1 / wide(a)).sum(1), wide(b).prod(0)
    for actual, wanted in zip(reciprocals(a, b), expected, strict=True):
        assert_close(actual, wanted)


def test_attention(backend, normal):
    q, k, v = normal(3, 4, 100, 32)
    assert_close(tw.jit(gpt2.attend)(q, k, v), attention_reference(q, k, v, 32**-0.5, True))


def test_products_broadcast_their_batches_and_take_vectors(backend, normal):
    @tw.jit
    def products(a, b, v):
        return a @ b, a @ v, v @ b, v @ v, tw.mma(a[0, 0], b[0], tw.ones((3, 4), tw.float32))

    a, b, v = normal(2, 1, 3, 9), normal(5, 9, 4), normal(9)
    x, y, z = wide(a), wide(b), wide(v)
    expected = x @ y, x @ z, z @ y, z @ z, x[0, 0] @ y[0] + 1
    for actual, wanted in zip(products(a, b, v), expected, strict=True):
        assert_close(actual, wanted)


def test_a_long_reduction_is_shared_among_blocks_in_order(backend):
    @tw.jit
    def summarise(x):
        return tw.sum(x), tw.argmax(x), tw.reduce(x, 0, lambda a, b: tw.where(b != 0, b, a), 0)

    x = np.random.default_rng(0).integers(0, 100, 1_100_003, np.int32)
    x[-70_000:] = 0
    equal(summarise(x), [x.sum(), x.argmax(), x[x != 0][-1]])


def test_a_long_sum_stays_accurate():
    @tw.jit
    def totals(x):
        return tw.sum(x, 0), tw.sum(x)

    x = np.full((2_000_000, 3), 0.1, np.float32)
    with tw.backend("cpu"):
        columns, everything = totals(x)
    assert_close(columns, wide(x).sum(0))
    assert_close(everything, wide(x).sum())


@pytest.mark.parametrize(
    "subscript",
    [
        lambda x, i: x[..., None, -1],
        lambda x, i: x[100:-100:-2, 7:],
        lambda x, i: x[-9:9, ::-2, 1:4:2],
        lambda x, i: x[i],
        lambda x, i: x[:, i, 1:],
        lambda x, i: x[0, :, i],
        lambda x, i: x[i, :, i[0]],
        lambda x, i: x[:, i, i - 1],
        lambda x, i: x[[2, 0]],
        lambda x, i: x[:, [1, -1]],
        lambda x, i: x[i[0, 1]],
    ],
)
def test_subscripts_are_numpys(backend, subscript):
    x, i = np.arange(120).reshape(4, 5, 6), np.array([[0, -1, 3], [2, 2, -3]], np.int16)
    actual = tw.jit(subscript)(x, i)
    assert actual.shape == subscript(x, i).shape
    equal(actual, subscript(x, i))


def test_a_gather_outside_the_array_gives_the_padding(backend):
    @tw.jit
    def gathered(x, i):
        return x[i], (x + 1)[i], tw.gather(x, (i, 1), padding_value=9), tw.gather(x, i, mask=i > 0)

    x, i = np.array([[1, 2], [3, 4]], np.int8), np.array([1, 2, -1, -3, 0])
    rows, computed, elements, masked = gathered(x, i)
    equal(rows, [[3, 4], [0, 0], [3, 4], [0, 0], [1, 2]])
    equal(computed, [[4, 5], [0, 0], [4, 5], [0, 0], [2, 3]])
    equal(elements, [4, 9, 9, 9, 2])
    equal(masked, [[3, 4], [0, 0], [0, 0], [0, 0], [0, 0]])


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0), (1, 1), (70, 1500)])
def test_empty_and_symbolic_shapes(backend, shape):
    def summarise(x):
        square = x.transpose() @ x[:, ::400]
        return x + 1, tw.sum(x, 0), tw.sum(x, 1), tw.cumsum(x, 1), square, x.reshape((-1,))

    @tw.jit
    def symbolic(x: Matrix):
        return summarise(x)

    x = np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32)
    expected = x + 1, x.sum(0), x.sum(1), x.cumsum(1), x.T @ x[:, ::400], x.ravel()
    for function in (tw.jit(summarise), symbolic):
        for actual, wanted in zip(function(x), expected, strict=True):
            assert actual.shape == wanted.shape
            equal(actual, wanted)


def test_only_unannotated_shapes_compile_again(normal):
    @tw.jit
    def scale(x: Matrix, gain):
        return x * tw.sum(gain) / tw.astype(N, tw.float32)

    with tw.backend("cpu"):
        for shape in [(2, 3), (1, 1), (90, 7), (5, 1)]:
            x = normal(*shape)
            assert_close(scale(x, np.ones(2, np.float32)), wide(x) * 2 / shape[1])
        assert len(scale._programs()) == 1
        scale(x, np.ones(3, np.float32))
    assert len(scale._programs()) == 2
    assert scale.dims == (M, N)


def test_a_long_chain_of_operations(backend):
    @tw.jit
    def smooth(x):
        for _ in tw.static_iter(range(40)):
            x = (x[1:] + x[:-1]) % 11
        for _ in tw.static_iter(range(400)):
            x = x * 3 % 11
        return x

    expected = x = np.arange(100, dtype=np.int32)
    for _ in range(40):
        expected = (expected[1:] + expected[:-1]) % 11
    equal(smooth(x), expected * pow(3, 400, 11) % 11)


# ---- Control flow ----


def test_loops_and_branches_may_depend_on_data(backend):
    @tw.jit
    def settle(x, limit):
        steps, previous = 0, x
        while tw.max(x) > 1:
            x, previous, steps = x // 2, x, steps + 1
            if steps == limit:
                return x, previous, -1
        return x, previous, steps

    x = np.array([1000, 3, 70], np.int32)
    assert [result.tolist() for result in settle(x, 2)] == [[250, 0, 17], [500, 1, 35], -1]
    assert [result.tolist() for result in settle(x, 100)] == [[1, 0, 0], [3, 0, 0], 9]


def test_a_loop_over_a_dim_with_break_and_continue(backend):
    @tw.jit
    def alternate(x: Matrix):
        a, b = tw.zeros((N,), tw.float32), x[0]
        for i in range(M - 1, -1, -1):
            if i == 4:
                continue
            a, b = b + x[i], a
            if i == 2:
                break
        return a, b

    x = np.arange(21, dtype=np.float32).reshape(7, 3)
    equal(alternate(x), [x[5] + x[2], x[0] + x[6] + x[3]])


# ---- Assignment ----


def test_a_slice_of_a_parameter_is_updated_in_place(backend, normal):
    @tw.jit
    def append(cache, key, position):
        before = tw.sum(cache, 1)
        cache[:, position] = key
        return tw.sum(cache, 1) - before

    whole, key = np.zeros((3, 10, 4), np.float32), normal(3, 4)
    equal(append(whole[:, ::2], key, -2), key)
    assert np.count_nonzero(whole) == 12
    equal(whole[:, 6], key)


def test_what_was_read_before_an_assignment_keeps_its_value(backend):
    @tw.jit
    def shuffle(x, alias):
        first = alias[0]
        x[1:] = alias[:-1]
        x[0] += x[-1] * 10
        return first

    x = np.arange(1, 30_001, dtype=np.int32).reshape(-1, 2)
    expected = np.concatenate([x[:1] + x[-2] * 10, x[:-1]])
    equal(shuffle(x, x), [1, 2])
    equal(x, expected)


def test_an_elementwise_update_needs_no_temporary(backend):
    @tw.jit
    def descend(weights, gradient, row):
        weights[...] = weights - gradient * 2
        weights[row, 1:] += gradient[0, 1:]

    weights, gradient = np.arange(2 * 9000).reshape(2, 3, -1)
    expected = weights - gradient * 2
    expected[1, 1:] += gradient[0, 1:]
    assert descend(weights, gradient, 1) is None
    equal(weights, expected)
    assert tw.compile(descend, weights, gradient, 1)._program.temporary_count() == 0


def test_an_augmented_assignment_updates_a_parameter_as_in_numpy(backend):
    def update(x, y):
        for i in range(3):
            x += i
            y = y + x.T
        x[0] = 0
        return y

    x, y = np.arange(8, dtype=np.int32).reshape(2, 2, 2)
    expected_x, expected_y = x.copy(), y.copy()
    equal(tw.jit(update)(x, y), update(expected_x, expected_y))
    equal([x, y], [expected_x, expected_y])


def test_a_local_array_can_be_filled_in_a_loop_and_by_a_helper(backend):
    def put(array, position, value):
        array[position] = value

    @tw.jit
    def running(x):
        totals, untouched = tw.zeros(x.shape, x.dtype), tw.zeros(x.shape, x.dtype)
        for i in range(len(x)):
            put(totals, i, totals[i - 1] + x[i])
        return totals, untouched

    x = np.arange(12).reshape(4, 3)
    equal(running(x), [x.cumsum(0), 0 * x])


# ---- Arguments and results ----

Pair = collections.namedtuple("Pair", "low high")


@tw.jit
def extremes(x, *, scale=2, AXIS: tw.Constant[int] = 0):
    return Pair(tw.min(x, AXIS) * scale, tw.max(x, AXIS) > 2), None, (1.5, x)


def test_results_keep_their_structure_and_are_new(backend):
    x = np.array([[1, 5], [2, 0]], np.int32)
    pair, nothing, (number, same) = pickle.loads(pickle.dumps(extremes))(x, AXIS=1, scale=3)
    assert (pair.low.tolist(), pair.high.tolist(), nothing) == ([3, 0], [True, False], None)
    assert (number.dtype, number.shape, number) == (np.float32, (), 1.5)
    assert not np.shares_memory(same, x)
    equal(same, x)


def test_results_are_of_the_arguments_kind(backend):
    @tw.jit
    def add(x, y):
        return x + y

    x = np.arange(6, dtype=">i4")
    on_device = add(x, tw.to_device(x))
    assert type(on_device) is type(tw.to_device(x))
    equal(add(on_device, on_device).numpy(), x * 4)
    torch = pytest.importorskip("torch")
    tensor = torch.arange(6, dtype=torch.bfloat16)
    assert torch.equal(add(tensor, tensor), tensor * 2)


def test_one_tensor_function_calls_another(backend):
    @tw.jit
    def spread(x):
        (low, _), _, _ = extremes(x, scale=1)
        return x - low

    equal(spread(np.array([4, 2, 7], np.int32)), [2, 0, 5])
