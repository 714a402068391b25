"""tcgen05 on the B200, and TMA with `mma.sync` on the RTX 50 series, give NumPy's answers."""

import re

import kernels
import numpy as np
import pytest
from kernels import poison, wide
from numpy.testing import assert_allclose, assert_array_equal
from ptx.test_matmul import BFLOAT16, E4M3, E5M2, check_product, product_kernel

import tilewright as tw

Int, HALF, SINGLE = tw.Constant[int], np.float16, tw.float32


@pytest.fixture
def b200(make_gpu):
    return make_gpu("b200")


def tile(array, row, column):
    return tw.load(array, (row, column), (128, 128))


def main_loop(source, instruction="tcgen05.mma"):
    """The shortest loop that holds the instruction."""
    loops = (
        source[start.end() : source.find(f"bra {start[1]};", start.end())]
        for start in re.finditer(r"(L\d+):", source)
        if f"bra {start[1]};" in source[start.end() :]
    )
    return min((loop for loop in loops if instruction in loop), key=len)


@pytest.mark.parametrize(
    ("tiles", "warps", "orders"),
    [
        ((64, 16, 16), None, "FC"),
        ((64, 96, 32), None, "CF"),
        ((64, 64, 64), 8, "CC"),
        ((96, 40, 48), None, "FF"),
        ((128, 16, 64), 8, "CF"),
        ((128, 128, 64), None, "FC"),
        ((128, 256, 64), None, "CC"),
        ((128, 192, 24), 16, "CF"),
        ((256, 128, 32), None, "FF"),
        ((256, 48, 32), 4, "CC"),
        ((384, 32, 32), 8, "FC"),
    ],
)
def test_each_shape_of_product(b200, small, tiles, warps, orders):
    a = np.asarray(small(tiles[0] + 8, 136, dtype=HALF), order=orders[0])
    b = np.asarray(small(136, tiles[1] + 8, dtype=HALF), order=orders[1])
    _, launch = check_product(b200, product_kernel(num_warps=warps), a, b, tiles)
    assert "tcgen05.mma" in b200.source(*launch)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("dtype", "operand", "total", "kind"),
    [
        (BFLOAT16, None, np.float32, "f16"),
        (HALF, None, HALF, "f16"),
        (np.float32, tw.tfloat32, np.float32, "tf32"),
        (E4M3, None, np.float32, "f8f6f4"),
        (E5M2, None, np.float32, "f8f6f4"),
        (np.int8, None, np.int32, "i8"),
    ],
)
def test_each_dtype(b200, small, order, dtype, operand, total, kind):
    a, b = small(136, 96, dtype=dtype), np.asarray(small(96, 48, dtype=dtype), order=order)
    _, launch = check_product(b200, product_kernel(operand), a, b, (128, 32, 32), total)
    assert f"kind::{kind} " in b200.source(*launch)
    b200.assemble(*launch)


def test_no_thread_waits_for_a_product_in_a_plain_loop(b200):
    x = np.zeros((512, 512), HALF)
    loop = main_loop(b200.source(kernels.matmul, x, x, x.copy(), 128, 256, 64))
    assert loop.count("try_wait") == loop.count("tcgen05.commit") == 1
    assert not re.search(r"bar\.sync|tcgen05\.(ld|st)", loop)


@pytest.mark.parametrize(
    ("depth", "rows", "columns", "warps"),
    [(64, 64, 64, None), (64, 128, 64, None), (128, 256, 128, None), (32, 128, 32, 8)],
)
def test_attention(b200, normal, depth, rows, columns, warps):
    q, k, v = normal(3, 1, 256, depth, dtype=HALF)
    out = poison(1, 256, depth, dtype=HALF)
    kernel = kernels.attention.replace_hints(num_warps=warps)
    launch = q, k, v, out, 0.2, depth, rows, columns, True
    b200.run(kernel, (256 // rows, 1), *launch)
    assert_allclose(out, kernels.attention_reference(q, k, v, 0.2, True), atol=2e-3)
    weights_in_tensor_memory = re.search(
        r"tcgen05\.mma\S* \[\S+\], \[", b200.source(kernel, *launch)
    )
    assert bool(weights_in_tensor_memory) == (rows >= 128 and not warps)
    assert " 0 bytes spill stores" in b200.assemble(kernel, *launch)


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_chain_of_two_products_issues_the_first_a_trip_early(b200, small, trips):
    @tw.kernel
    def chained(a, b, c, trips):
        left, total = tw.load(a, (0, 0), (128, 16)), tw.zeros((128, 32), SINGLE)
        for k in range(trips):
            first = tw.mma(
                left, tw.load(a, (k, 0), (32, 16)).transpose(), tw.zeros((128, 32), SINGLE)
            )
            total = tw.mma(first.astype(HALF), tw.load(b, (k, 0), (32, 32)), total) * 2
        tw.store(c, (0, 0), total)

    a, b, c = small(128, 16, dtype=HALF), small(96, 32, dtype=HALF), poison(128, 32)
    b200.run(chained, 1, a, b, c, trips)
    weights = 2.0 ** np.arange(trips, 0, -1).repeat(32)
    assert_array_equal(c, wide(a) @ wide(a[: 32 * trips]).T * weights @ wide(b[: 32 * trips]))
    loop = main_loop(b200.source(chained, a, b, c, trips), "cvt.rn.f16x2")
    assert loop.index("tcgen05.ld") < loop.index("tcgen05.mma") < loop.index("cvt.rn.f16x2")


@pytest.mark.parametrize("stages", [1, 2])
def test_the_second_products_factor_may_be_loaded_first(b200, small, stages):
    @tw.kernel(num_stages=stages)
    def chained(a, b, c):
        left, total = tw.load(a, (0, 0), (128, 16)), tw.zeros((128, 32), SINGLE)
        for k in range(4):
            values, keys = tw.load(b, (k, 0), (32, 32)), tw.load(a, (k, 0), (32, 16))
            first = tw.mma(left, keys.transpose(), tw.zeros((128, 32), SINGLE))
            total = tw.mma(first.astype(HALF), values, total)
        tw.store(c, (0, 0), total)

    a, b, c = small(128, 16, dtype=HALF), small(128, 32, dtype=HALF), poison(128, 32)
    b200.run(chained, 1, a, b, c)
    assert_array_equal(c, wide(a) @ wide(a).T @ wide(b))


def test_sums_stay_in_tensor_memory_through_inner_loops_branches_and_scalings(b200, small):
    @tw.kernel
    def sparse(a, b, wanted, c):
        total = tile(c, 0, 0)
        for i in range(wanted.shape[0]):
            for j in range(2):
                if tw.load(wanted, (i, j), ()):
                    total = tw.mma(tile(a, i, j), tile(b, j, 0), total)
            total = total * 2
        tw.store(c, (0, 0), total)

    a, b, c = small(384, 256, dtype=HALF), small(256, 128, dtype=HALF), small(128, 128)
    wanted, expected = np.array([[1, 0], [0, 0], [1, 1]], np.int32), wide(c)
    for i, row in enumerate(wanted):
        expected = 2 * (expected + wide(a[128 * i : 128 * (i + 1)]) * row.repeat(128) @ wide(b))
    b200.run(sparse, 1, a, b, wanted, c)
    assert_array_equal(c, expected)
    assert "tcgen05.ld" not in main_loop(b200.source(sparse, a, b, wanted, c))


@pytest.mark.parametrize("trips", [0, 3])
def test_a_sum_that_is_also_read_in_its_loop(b200, small, trips):
    @tw.kernel
    def running(a, b, c, trips):
        total = tw.zeros((128, 128), SINGLE)
        for k in range(trips):
            before = total
            total = tw.mma(tile(a, 0, k), tile(b, k, 0), total)
            tw.store(c, (k, 0), before)
        tw.store(c, (trips, 0), total)

    a, b, c = (
        small(128, 384, dtype=HALF),
        small(384, 128, dtype=HALF),
        poison(128 * (trips + 1), 128),
    )
    b200.run(running, 1, a, b, c, trips)
    sums = [wide(a[:, : 128 * k]) @ wide(b[: 128 * k]) for k in range(trips + 1)]
    assert_array_equal(c, np.concatenate(sums))


@pytest.mark.parametrize("stop", [0, 1])
def test_a_return_between_two_products_of_one_sum(b200, small, stop):
    @tw.kernel
    def early(a, c, stop):
        left = tile(a, 0, 0)
        first = tw.mma(left, left, tw.zeros((128, 128), SINGLE))
        if stop:
            return
        tw.store(c, (0, 0), tw.mma(left, left, first))

    a, c = small(128, 128, dtype=HALF), np.zeros((128, 128), np.float32)
    b200.run(early, 1, a, c, stop)
    assert_array_equal(c, 2 * (1 - stop) * wide(a) @ wide(a))


@pytest.mark.parametrize("breaks", [False, True])
def test_a_trip_that_ends_between_two_products_of_one_sum(b200, small, breaks):
    @tw.kernel
    def in_pairs(a, c, last, BREAKS: tw.Constant[bool]):
        total = tw.zeros((128, 128), SINGLE)
        for k in range(2):
            first = tw.mma(tile(a, 0, k), tile(a, k, 0), total)
            if k == last:
                if BREAKS:
                    break
                continue
            total = tw.mma(tile(a, 1, k), tile(a, k, 1), first)
        tw.store(c, (0, 0), total)

    a, c = small(256, 256, dtype=HALF), poison(128, 128)
    b200.run(in_pairs, 1, a, c, 1, breaks)
    left, right = wide(a[:, :128]), wide(a[:128])
    assert_array_equal(c, left[:128] @ right[:, :128] + left[128:] @ right[:, 128:])


def test_sums_that_overflow_tensor_memory_take_mma_sync(b200, small):
    @tw.kernel
    def many(a, c):
        sums = tuple(tw.zeros((64, 16), SINGLE) for _ in range(17))
        for k in range(2):
            left = tw.load(a, (0, k), (64, 16))
            sums = tuple(tw.mma(left, tw.load(a, (k, n), (16, 16)), sums[n]) for n in range(17))
        for n in tw.static_iter(range(17)):
            tw.store(c, (0, n), sums[n])

    a, c = small(64, 272, dtype=HALF), poison(64, 272)
    b200.run(many, 1, a, c)
    assert_array_equal(c, wide(a[:, :32]) @ wide(a[:32]))
    site = next(s for s in tw.candidates(many, a, c, target="b200") if s.op == "matmul")
    assert site.chosen == "mma.sync"
    assert "do not fit tensor memory" in site.refused["tcgen05"]


@pytest.mark.parametrize("target", ["rtx4090", "rtx5090"])
@pytest.mark.parametrize(("dtype", "name"), [(E4M3, "e4m3"), (E5M2, "e5m2")])
def test_float8_takes_mma_sync_where_that_has_it(make_gpu, small, target, dtype, name):
    gpu, a, b = make_gpu(target), small(80, 96, dtype=dtype), small(48, 96, dtype=dtype).T
    _, launch = check_product(gpu, product_kernel(), a, b, (64, 64, 32))
    assert f"m16n8k32.row.col.f32.{name}.{name}" in gpu.source(*launch)
    gpu.assemble(*launch)


@pytest.mark.parametrize(
    ("target", "copy"), [("a10", "cp.async.cg"), ("rtx5090", "tensor.2d.shared::cta")]
)
@pytest.mark.parametrize("tiles", [(32, 32, 32), (128, 128, 64), (128, 256, 64)])
def test_stages_fit_99_kilobytes(make_gpu, small, target, copy, tiles):
    gpu, a, b = make_gpu(target), small(136, 200, dtype=HALF), small(200, 72, dtype=HALF)
    _, launch = check_product(gpu, product_kernel(), a, b, tiles)
    assert copy in gpu.source(*launch)
    assert " 0 bytes spill stores" in gpu.assemble(*launch)


@pytest.mark.parametrize("target", ["a100", "h100", "b200"])
@pytest.mark.parametrize(
    ("tiles", "orders"),
    [
        ((64, 64, 32), "FC"),
        ((128, 32, 128), "CC"),
        ((128, 256, 64), "FC"),
        ((64, 16, 32), "CC"),  # one piece for four warps
        ((64, 192, 96), "FC"),  # stored without its padding
    ],
)
def test_bytes_are_turned_with_no_bank_conflicts(make_gpu, target, tiles, orders):
    random = np.random.default_rng(0)
    a = np.asarray(random.integers(-128, 128, (128, 160), np.int8), order=orders[0])
    b = np.asarray(random.integers(-128, 128, (160, 80), np.int8), order=orders[1])
    counters, _ = check_product(make_gpu(target), product_kernel(), a, b, tiles, np.int32)
    assert counters.bank_conflicts == 0


@pytest.mark.parametrize("target", ["h100", "b200"])
def test_bytes_turned_for_mma_sync_can_be_read_by_a_larger_product(make_gpu, small, target):
    @tw.kernel
    def both(a, b, c, d):
        right = tw.load(b, (0, 0), (64, 64))
        for out, rows in ((c, 16), (d, 64)):
            sums = tw.mma(tw.load(a, (0, 0), (rows, 64)), right, tw.zeros((rows, 64), tw.int32))
            tw.store(out, (0, 0), sums)

    (a, b), c, d = (
        small(2, 64, 64, dtype=np.int8),
        np.zeros((16, 64), "i4"),
        np.zeros((64, 64), "i4"),
    )
    make_gpu(target).run(both, 1, a, b, c, d)
    assert_array_equal(d, wide(a) @ wide(b))
    assert_array_equal(c, d[:16])


def test_operands_that_fit_only_one_at_a_time_are_cut_into_pieces(make_gpu, small):
    @tw.kernel
    def shared_state(a, b, c):
        state = (tile(b, 0, 0) + 1).astype(tw.tfloat32)
        first = tw.load(a, (0, 0), (64, 128)).astype(tw.tfloat32)
        second = tw.load(a, (1, 0), (64, 128)).astype(tw.tfloat32)
        zeros = tw.zeros((64, 128), SINGLE)
        tw.store(c, (0, 0), tw.mma(first, state, zeros) - tw.mma(second, state, zeros))
        tw.store(c, (1, 0), tw.mma(first, second.transpose(), tw.zeros((64, 64), SINGLE)))

    a, b, c = small(128, 128), small(128, 128), poison(128, 128)
    make_gpu("rtx4090").run(shared_state, 1, a, b, c)
    assert_array_equal(c[:64], (a[:64] - a[64:]) @ (b + 1))
    assert_array_equal(c[64:, :64], a[:64] @ a[64:].T)


@pytest.mark.parametrize("target", ["a100", "h100"])
def test_bytes_that_are_loaded_once_are_not_turned_in_place(make_gpu, small, target):
    @tw.kernel
    def once(a, b, c):
        tw.store(c, (0, 0), tw.mma(tile(a, 0, 0), tile(b, 0, 0), tw.zeros((128, 128), tw.int32)))

    (a, b), c = small(2, 128, 128, dtype=np.int8), np.zeros((128, 128), np.int32)
    make_gpu(target).run(once, 1, a, b, c)
    assert_array_equal(c, wide(a) @ wide(b))
