"""Tensor functions make large matmuls persistent, and split those with few tiles along K."""

import re

import numpy as np
import pytest
import toolkit
from ml_dtypes import bfloat16, float8_e4m3fn
from numpy.testing import assert_array_equal

import tilewright as tw

B, M, K, N = (tw.Dim(name) for name in "BMKN")
HALF = tw.float16
LOOP, CLUSTER, PAIR = "%nctaid.x", "multicast::cluster", "cta_group::2"
TMA_STORE = "global.shared::cta.bulk_group"


def kernels_of(function, *arguments, target="h100"):
    source = tw.compile(function, *arguments, target=target).source
    return source.split("// ---- The next kernel ----")


def single(x):
    return x.astype(np.float32)


@pytest.fixture
def call(make_gpu):
    """Runs on the simulator, and then on a GPU if there is one, whose result is given."""

    def run(function, *arguments, target="h100"):
        with tw.backend("sim", target=target):
            result = function(*map(np.copy, arguments))
        if not make_gpu(target).has_hardware:
            return result
        with tw.backend("cuda"):
            return function(*map(np.copy, arguments))

    return run


# ---- Persistent loops ----


def plain(a, b):
    return a @ b


def with_epilogue(a, b, bias):
    return np.maximum(np.einsum("mk,nk->mn", a, b) + bias, 0)


def in_place(a, b, c):
    c += a @ b
    return c


def gated(a, b, c):
    return (a @ b) * (a @ c)


def into_heads(a, b):
    return (a @ b).reshape(a.shape[0], -1, 64).transpose(1, 0, 2)


def transposed(a, b):
    return (a @ b).T


def of_bytes(a, b):
    return tw.mma(a, b.T, tw.zeros((a.shape[0], b.shape[0]), tw.int32))


def of_float8(a, b):
    return tw.mma(a, b.T, tw.zeros((a.shape[0], b.shape[0]), tw.float32)).astype(HALF)


# The function, its dtype, and its shapes for `m` by `n` results and a contraction of `k`.
LARGE = {
    plain: (np.float16, lambda m, n, k: [(m, k), (k, n)]),
    with_epilogue: (bfloat16, lambda m, n, k: [(m, k), (n, k), (n,)]),
    in_place: (np.float16, lambda m, n, k: [(m, k), (k, n), (m, n)]),
    gated: (np.float16, lambda m, n, k: [(m, k), (k, n), (k, n)]),
    into_heads: (np.float16, lambda m, n, k: [(m, k), (k, n)]),
    transposed: (np.float16, lambda m, n, k: [(m, k), (k, n)]),
    of_bytes: (np.int8, lambda m, n, k: [(m, k), (n, k)]),
    of_float8: (float8_e4m3fn, lambda m, n, k: [(m, k), (n, k)]),
}


@pytest.mark.parametrize("target", ["h100", "b200", "rtx5090"])
@pytest.mark.parametrize("function", LARGE)
def test_large_matmuls_loop_over_tiles(monkeypatch, function, target):
    dtype, shapes = LARGE[function]
    examples = [tw.Tensor[shape, dtype] for shape in shapes(4096, 4096, 1024)]
    kernel = kernels_of(tw.jit(function), *examples, target=target)[0]
    assert LOOP in kernel and (CLUSTER in kernel) == (target != "rtx5090")
    monkeypatch.setenv("TILEWRIGHT_GPU_DISABLE", "persistent")
    without_loop = kernels_of(tw.jit(function), *examples, target=target)[0]
    assert (TMA_STORE in kernel) == (TMA_STORE in without_loop)


@pytest.mark.parametrize(
    ("target", "has"), [("h100", "m64n256k16"), ("b200", PAIR), ("rtx5090", "mma.sync")]
)
def test_the_loop_assembles_without_spills(tmp_path, target, has):
    x = tw.Tensor[(8192, 8192), HALF]
    (kernel,) = kernels_of(tw.jit(plain), x, x, target=target)
    report = toolkit.assemble(kernel, tmp_path)
    assert TMA_STORE in kernel and has in kernel
    assert " 0 bytes spill stores" in report and "serialized" not in report
    analysis = tw.analyze(tw.jit(plain), x, x, target=target)
    assert analysis.kernels[0].blocks == {"h100": 132, "b200": 148, "rtx5090": 170}[target]
    assert analysis.kernels[0].waves == 1


@pytest.mark.parametrize("target", ["h100", "b200"])
def test_a_bias_and_an_activation_keep_pairs_and_do_not_spill(tmp_path, target):
    def layer(x, w, bias):
        y = x @ w.T + bias
        return y * tw.sigmoid(y)

    x, bias = tw.Tensor[(4096, 4096), HALF], tw.Tensor[(4096,), HALF]
    (kernel,) = kernels_of(tw.jit(layer), x, x, bias, target=target)
    assert (PAIR in kernel) == (target == "b200")
    assert " 0 bytes spill stores" in toolkit.assemble(kernel, tmp_path)


@pytest.mark.parametrize(
    ("function", "target"),
    [(plain, "b200"), (with_epilogue, "rtx5090"), (in_place, "h100"), (into_heads, "h100")],
)
def test_each_tile_is_made_once(call, small, function, target):
    """The rows end in a short band, and in a cluster whose second block has only padding."""
    dtype, shapes = LARGE[function]
    arrays = [small(*shape, dtype=dtype) for shape in shapes(2400, 2112, 72)]
    assert LOOP in kernels_of(tw.jit(function), *arrays, target=target)[0]
    result = call(tw.jit(function), *arrays, target=target)
    assert_array_equal(single(result), function(*map(single, arrays)))


@tw.jit
def batched(a: tw.Tensor[(B, M, K * 8), HALF], b: tw.Tensor[(B, K * 8, N * 8), HALF]):
    return a @ b


@pytest.mark.parametrize(
    "sizes", [(0, 9, 8, 8), (2, 9, 0, 8), (3, 200, 72, 136), (35, 260, 16, 264)]
)
def test_one_compile_serves_every_size(call, small, sizes):
    batch, m, k, n = sizes
    a, b = small(batch, m, k, dtype="f2"), small(batch, k, n, dtype="f2")
    assert_array_equal(call(batched, a, b), single(a) @ single(b))
    assert any(LOOP in kernel and CLUSTER in kernel for kernel in kernels_of(batched, a, b))


@pytest.mark.parametrize(
    ("side", "target", "disabled", "hints", "expected"),
    [
        (1024, "h100", "", {}, set()),
        (4096, "a100", "", {}, set()),
        (4100, "h100", "", {}, set()),
        (4096, "h100", "persistent", {}, set()),
        (4096, "h100", "tma", {}, set()),
        (4096, "h100", "", {"occupancy": 2}, set()),
        (4096, "h100", "", {"num_ctas": 1}, {LOOP}),
        (4096, "b200", "", {"num_ctas": 2}, {LOOP, CLUSTER, PAIR}),
        (4096, "h100", "", {"num_ctas": 4}, {CLUSTER}),
        (4096, "h100", "clusters", {}, {LOOP}),
        (4096, "b200", "pairs", {}, {LOOP, CLUSTER}),
    ],
)
def test_what_does_without(monkeypatch, side, target, disabled, hints, expected):
    monkeypatch.setenv("TILEWRIGHT_GPU_DISABLE", disabled)
    x = tw.Tensor[(side, side), HALF]
    (kernel,) = kernels_of(tw.jit(plain, **hints), x, x, target=target)
    assert {text for text in (LOOP, CLUSTER, PAIR) if text in kernel} == expected


# ---- Split-K ----


def blocks_of(function, *arguments, target="h100"):
    return [kernel.blocks for kernel in tw.analyze(function, *arguments, target=target).kernels]


@pytest.mark.parametrize("target", ["t4", "a100", "h100", "b200"])
def test_few_tiles_are_split_to_fill_the_gpu(call, small, tmp_path, target):
    a, b = small(128, 8192, dtype="f2"), small(8192, 128, dtype="f2")
    first, _ = blocks_of(tw.jit(plain), a, b, target=target)
    assert first >= (32 if target == "t4" else 64)
    assert_array_equal(call(tw.jit(plain), a, b, target=target), single(a) @ single(b))
    for kernel in kernels_of(tw.jit(plain), a, b, target=target):
        toolkit.assemble(kernel, tmp_path)


@pytest.mark.parametrize("depth", [2048, 2600, 2503])
@pytest.mark.parametrize("function", [with_epilogue, in_place, transposed, of_bytes])
def test_every_term_is_added_once(call, small, function, depth):
    dtype, shapes = LARGE[function]
    dtype = "f2" if dtype is bfloat16 else dtype
    arrays = [small(*shape, dtype=dtype) for shape in shapes(40, 24, depth)]
    assert len(blocks_of(tw.jit(function), *arrays)) >= 2
    expected = (plain if function is of_bytes else function)(
        *map(single, [arrays[0], arrays[1].T] if function is of_bytes else arrays)
    )
    assert_array_equal(call(tw.jit(function), *arrays), expected)


@pytest.mark.parametrize(
    "shapes", [[(3, 20, 4096), (3, 4096, 16)], [(2, 20, 4096), (4096, 16)], [(4096,), (4096, 64)]]
)
def test_batches_and_vectors_are_split(call, small, shapes):
    a, b = (small(*shape) for shape in shapes)
    assert len(blocks_of(tw.jit(plain), a, b)) == 2
    assert_array_equal(call(tw.jit(plain), a, b), a @ b)


@tw.jit
def gram(x: tw.Tensor[(K, 64), HALF]):
    return x.T @ x


@pytest.mark.parametrize("depth", [0, 100, 512, 3000])
def test_a_symbolic_contraction_has_as_many_parts_as_fit(call, small, depth):
    x = small(depth, 64, dtype="f2")
    assert_array_equal(call(gram, x), (single(x).T @ single(x)).astype("f2"))
    assert re.search(r"cp\.async\.bulk\.tensor\.3d", kernels_of(gram, x)[0])


@pytest.mark.parametrize(
    ("shape", "target", "disabled"),
    [
        ((128, 1024, 128), "h100", ""),
        ((1024, 8192, 1024), "h100", ""),
        ((128, 8192, 128), "h100", "split-k"),
        ((128, 8192, 128), "cpu", ""),
    ],
)
def test_what_is_not_split(monkeypatch, shape, target, disabled):
    monkeypatch.setenv("TILEWRIGHT_GPU_DISABLE", disabled)
    a, b = tw.Tensor[shape[:2], HALF], tw.Tensor[shape[1:], HALF]
    assert len(blocks_of(tw.jit(plain), a, b, target=target)) == 1
