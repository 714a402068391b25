"""Loads that run ahead stay right in any control flow, and do not run ahead when they must not."""

import numpy as np
import pytest
from kernels import poison, wide
from numpy.testing import assert_array_equal

import tilewright as tw

T = 64
HALF = np.float16


def tile(array, row, column):
    return tw.load(array, (row, column), (T, T))


def block(array, row, column):
    return wide(array[row * T : (row + 1) * T, column * T : (column + 1) * T])


def zeros():
    return tw.zeros((T, T), tw.float32)


def sum_of_products(a, b, steps):
    return sum((block(a, 0, k) @ block(b, k, 0) for k in steps), np.zeros((T, T)))


@pytest.fixture
def operands(small):
    return small(T, 7 * T, dtype=HALF), small(7 * T, T, dtype=HALF), poison(T, T)


def assert_runs_ahead(gpu, *launch):
    copy = {"sm_75": "ld.global", "sm_80": "cp.async.cg", "sm_90": "mbarrier::complete_tx"}
    assert copy[gpu.target] in gpu.source(*launch)


@pytest.mark.parametrize("bounds", [(6, -1, -1), (1, 7, 2), (5, 0, -3), (3, 3, 1), (0, 7, 0)])
def test_any_range(gpu, operands, bounds):
    @tw.kernel
    def strided(a, b, c, start, stop, step):
        total = zeros()
        for k in range(start, stop, step):
            total = tw.mma(tile(a, 0, k), tile(b, k, 0), total)
        tw.store(c, (0, 0), total)

    a, b, c = operands
    gpu.run(strided, 1, *operands, *bounds)
    assert_array_equal(c, sum_of_products(a, b, range(*bounds) if bounds[2] else []))
    assert_runs_ahead(gpu, strided, *operands, *bounds)


def test_a_persistent_kernel_with_uneven_work(gpu, small):
    @tw.kernel
    def triangular(a, b, c):
        for i in range(tw.bid(0), 5, tw.num_blocks(0)):
            total = zeros()
            for k in range(i):
                total = tw.mma(tile(a, i, k), tile(b, k, 0), total)
            tw.store(c, (i, 0), total.astype(c.dtype))

    a, b = small(5 * T, 5 * T, dtype=HALF), small(5 * T, T, dtype=HALF)
    c = poison(5 * T, T, dtype=HALF)
    gpu.run(triangular, 2, a, b, c)
    mask = np.kron(np.tri(5, k=-1), np.ones((T, T)))
    assert_array_equal(c, wide(a) * mask @ wide(b))
    assert_runs_ahead(gpu, triangular, a, b, c)
    assert "serializ" not in gpu.assemble(triangular, a, b, c)


def test_tiles_chosen_by_a_table(gpu, operands):
    @tw.kernel
    def paged(a, b, c, pages):
        total = zeros()
        for step in range(pages.shape[0]):
            k = tw.load(pages, (step,), ())
            total = tw.mma(tile(a, 0, k), tile(b, k, 0), total)
        tw.store(c, (0, 0), total)

    a, b, c = operands
    pages = np.array([4, 0, -1, 6, 2**30, 4, -(2**31)], np.int32)
    gpu.run(paged, 1, *operands, pages)
    assert_array_equal(c, sum_of_products(a, b, [4, 0, 6, 4]))
    assert_runs_ahead(gpu, paged, *operands, pages)


def test_branches_breaks_and_returns_on_scalars(gpu, operands):
    @tw.kernel
    def wandering(a, b, c, skipped, last):
        if tw.bid(0) == 1:
            return
        total, k = zeros(), -1
        while True:
            k += 1
            if k == skipped:
                continue
            if k % 3 != 1:
                total = tw.mma(tile(a, 0, k), tile(b, k, 0), total)
            if k == last:
                break
        tw.store(c, (0, 0), total)

    a, b, c = operands
    gpu.run(wandering, 2, *operands, 2, 5)
    assert_array_equal(c, sum_of_products(a, b, [0, 3, 5]))
    assert ("mbarrier" in gpu.source(wandering, *operands, 2, 5)) == (gpu.target == "sm_90")
    gpu.assemble(wandering, *operands, 2, 5)


def test_an_assumption_need_not_hold_in_a_skipped_trip(ampere, operands):
    @tw.kernel
    def aligned_only(a, b, c, starts):
        total = zeros()
        for step in range(starts.shape[0]):
            start = tw.load(starts, (step,), ())
            if start % T != 0:
                continue
            columns = a.slice(1, tw.assume_divisible_by(start, T), a.shape[1])
            total = tw.mma(tile(columns, 0, 0), tile(b, start // T, 0), total)
        tw.store(c, (0, 0), total)

    a, b, c = operands
    ampere.run(aligned_only, 1, *operands, np.int32([T, 3, 4 * T, -1]))
    assert_array_equal(c, sum_of_products(a, b, [1, 4]))


def test_a_break_that_depends_on_the_result(gpu):
    @tw.kernel
    def until_large(a, b, c):
        total = zeros()
        for k in range(7):
            total = tw.mma(tile(a, 0, k), tile(b, k, 0), total)
            if tw.max(total) > 2 * T:
                break
        tw.store(c, (0, 0), total)

    c = poison(T, T)
    gpu.run(until_large, 1, np.ones((T, 7 * T), HALF), np.ones((7 * T, T), HALF), c)
    assert (c == 3 * T).all()


def test_a_failed_assertion_leaves_no_warp_waiting(gpu, operands):
    @tw.kernel
    def checked(a, b, c, limit):
        total = zeros()
        for k in range(7):
            left = tile(a, 0, k)
            tw.assert_(k < limit, "too far")
            total = tw.mma(left, tile(b, k, 0), total)
        tw.store(c, (0, 0), total)

    with pytest.raises(tw.TileError, match="too far"):
        gpu.run(checked, 1, *operands, 2)


def test_a_loop_that_loads_what_it_stored(gpu, small):
    @tw.kernel
    def powers(x, shuffle):
        for k in range(4):
            product = tw.mma(tile(x, k, 0), tile(shuffle, 0, 0), zeros())
            tw.store(x, (k + 1, 0), product.astype(x.dtype))

    x, shuffle = small(5 * T, T, dtype=HALF), np.roll(np.eye(T, dtype=HALF), 1, 1)
    expected = np.concatenate([np.roll(x[:T], k, 1) for k in range(5)])
    gpu.run(powers, 1, x, shuffle)
    assert_array_equal(x, expected)


def test_a_loop_that_loads_what_was_stored_before_it(gpu, operands):
    @tw.kernel
    def staged(a, b, c):
        tw.store(a, (0, 1), tw.transpose(tile(b, 0, 0)))
        total = zeros()
        for k in range(3):
            total = tw.mma(tile(a, 0, k), tile(b, k, 0), total)
        tw.store(a, (0, 2), tw.zeros((T, T), a.dtype))
        tw.store(c, (0, 0), total)

    a, b, c = operands
    seen = a.copy()
    seen[:, T : 2 * T] = b[:T].T
    gpu.run(staged, 1, *operands)
    assert_array_equal(c, sum_of_products(seen, b, range(3)))


def test_one_tile_with_several_uses(gpu, operands):
    @tw.kernel
    def gated(a, b, c):
        first, second, rows = zeros(), zeros(), tw.zeros((T, 1), tw.float32)
        for k in range(7):
            left = tile(a, 0, k)
            first = tw.mma(left, tile(b, k, 0), first)
            second = tw.mma(left, tw.transpose(left), second)
            rows += tw.sum(left.astype(tw.float32), 1, keepdims=True)
        tw.store(c, (0, 0), first - second + rows)

    a, b, c = operands
    gpu.run(gated, 1, *operands)
    assert_array_equal(c, wide(a) @ (wide(b) - wide(a).T) + wide(a).sum(1, keepdims=True))
    assert_runs_ahead(gpu, gated, *operands)
    assert "serializ" not in gpu.assemble(gated, *operands)


def test_a_tile_carried_to_the_next_trip(gpu, operands):
    @tw.kernel
    def lagging(a, b, c):
        total, previous = zeros(), tile(a, 0, 0)
        for k in range(1, 7):
            current = tile(a, 0, k)
            total = tw.mma(previous, tile(b, k - 1, 0), tw.mma(current, tile(b, k, 0), total))
            previous = current
        tw.store(c, (0, 0), total)

    a, b, c = operands
    gpu.run(lagging, 1, *operands)
    assert_array_equal(c, sum_of_products(a, b, [*range(6), *range(1, 7)]))


def test_two_loops_and_an_epilogue(gpu, operands, small):
    @tw.kernel
    def chained(a, b, c, bias):
        first, second = zeros(), zeros()
        for k in range(2):
            first = tw.mma(tile(a, 0, k), tile(b, k, 0), first)
        hidden = tw.maximum(first + tw.load(bias, (0,), (T,)), 0).astype(a.dtype)
        for k in range(2, 7):
            second = tw.mma(hidden, tile(b, k, 0), second)
        tw.store(c, (0, 0), tw.transpose(second))

    (a, b, c), bias = operands, small(T)
    gpu.run(chained, 1, *operands, bias)
    hidden = np.maximum(sum_of_products(a, b, range(2)) + bias, 0)
    assert_array_equal(c.T, hidden @ sum(block(b, k, 0) for k in range(2, 7)))


@pytest.mark.parametrize("trips", [0, 1, 2, 7])
@pytest.mark.parametrize("stages", [1, 2, 3])
def test_a_product_that_feeds_another(gpu, small, trips, stages):
    @tw.kernel(num_stages=stages)
    def linear_attention(q, k, v, out, trips):
        for i in range(2):
            total, query = zeros(), tile(q, i, 0)
            for j in range(trips):
                scores = tw.mma(query, tw.transpose(tile(k, j, 0)), zeros())
                total = tw.mma(scores.astype(v.dtype), tile(v, j, 0), total * -1)
            tw.store(out, (i, 0), total)

    q, k, v = (small(rows * T, T, dtype=HALF) for rows in (2, 7, 7))
    out, expected = poison(2 * T, T), np.zeros((2 * T, T))
    gpu.run(linear_attention, 1, q, k, v, out, trips)
    for j in range(trips):
        expected = wide(q) @ block(k, j, 0).T @ block(v, j, 0) - expected
    assert_array_equal(out, expected)


def test_quantised_weights_are_widened_on_the_way(gpu, small):
    @tw.kernel
    def dequantised(a, b, c):
        total = zeros()
        for k in range(4):
            total = tw.mma(tile(a, 0, k), tile(b, k, 0).astype(a.dtype) * 2, total)
        tw.store(c, (0, 0), total)

    a, b, c = small(T, 4 * T, dtype=HALF), small(4 * T, T, dtype=np.int8), poison(T, T)
    gpu.run(dequantised, 1, a, b, c)
    assert_array_equal(c, wide(a) @ wide(b) * 2)


def test_padding_other_than_zero(gpu, small):
    @tw.kernel
    def padded(a, b, c):
        total = zeros()
        for k in range(2):
            left = tw.load(a, (0, k), (T, T), padding_mode=tw.PaddingMode.NAN)
            total = tw.mma(left, tile(b, k, 0), total)
        tw.store(c, (0, 0), total)

    a, b, c = small(40, 2 * T, dtype=HALF), small(2 * T, T, dtype=HALF), poison(T, T)
    gpu.run(padded, 1, a, b, c)
    assert_array_equal(c, np.concatenate([wide(a) @ wide(b), poison(24, T)]))


@pytest.mark.parametrize("row", [-1, 0, 1, 2**26])
def test_a_product_stored_partly_or_wholly_outside(hopper, operands, row):
    @tw.kernel
    def placed(a, b, c, row):
        tw.store(c, (row, 0), tw.mma(tile(a, 0, 0), tile(b, 0, 0), zeros()).astype(c.dtype))

    a, b, _ = operands
    c, expected = np.ones((100, 40), HALF), np.ones((2 * T, T))
    hopper.run(placed, 1, a, b, c, row)
    if row in (0, 1):
        expected[row * T : (row + 1) * T] = sum_of_products(a, b, [0])
    assert_array_equal(c, expected[:100, :40])
    assert "bulk_group" in hopper.source(placed, a, b, c, row)


@pytest.mark.parametrize("width", [3 * T, 2 * T + 8])
def test_gathered_rows_run_ahead_too(gpu, small, width):
    @tw.kernel
    def routed(a, b, c, tokens):
        rows, total = tw.load(tokens, (0,), (T,))[:, None], zeros()
        for k in range(3):
            columns = k * T + tw.arange(T, dtype=tw.int32)[None, :]
            depths = tw.load(tokens, (k,), (T,))[:, None]
            right = tw.gather(b, (depths, tw.arange(T, dtype=tw.int32)[None, :]))
            total = tw.mma(tw.gather(a, (rows, columns)), right, total)
        tw.store(c, (0, 0), total)

    a, b, c = small(90, width, dtype=HALF), small(90, T, dtype=HALF), poison(T, T)
    tokens = np.arange(3 * T, dtype=np.int32) * 7 % 100
    counters = gpu.run(routed, 1, a, b, c, tokens)
    left = np.pad(wide(a), [(0, 10), (0, 3 * T - width)])[tokens[:T]]
    assert_array_equal(c, left @ np.pad(wide(b), [(0, 10), (0, 0)])[tokens])
    assert counters.bank_conflicts == 0
    assert ("ld.global.nc.v4" in gpu.source(routed, a, b, c, tokens)) == (gpu.target == "sm_75")
    gpu.assemble(routed, a, b, c, tokens)


@pytest.mark.parametrize("trips", [0, 1, 2, 3, 7])
@pytest.mark.parametrize("stages", [4, 5])
@pytest.mark.parametrize("left_by_tma", [False, True])
def test_wgmma_keeps_running_behind_cp_async(hopper, operands, trips, stages, left_by_tma):
    @tw.kernel(num_stages=stages)
    def copied(a, b, c, trips):
        for _ in range(2):
            total = zeros()
            for k in range(trips):
                left = tw.load(a, (0, k), (T, T), allow_tma=left_by_tma)
                total = tw.mma(left, tw.load(b, (k, 0), (T, T), allow_tma=False), total)
            tw.store(c, (0, 0), tw.transpose(total))

    a, b, c = operands
    hopper.run(copied, 1, *operands, trips)
    assert_array_equal(c.T, sum_of_products(a, b, range(trips)))
    assert "wgmma.wait_group.sync.aligned 1" in hopper.source(copied, *operands, trips)
    if trips == 7:
        assert "serializ" not in hopper.assemble(copied, *operands, trips)


@tw.kernel
def grouped_product(lefts, rights, outs):
    for group in range(tw.bid(0), len(lefts), tw.num_blocks(0)):
        left, right, total = lefts[group], rights[group], tw.zeros((128, 128), tw.float32)
        for k in range(tw.cdiv(left.shape[1], 64)):
            parts = tw.load(left, (0, k), (128, 64)), tw.load(right, (k, 0), (64, 128))
            total = tw.mma(*parts, total)
        tw.store(outs[group], (0, 0), total)


@tw.kernel
def picked_product(lefts, rights, outs):
    left, right = lefts[tw.bid(0)].slice(0, 0, tw.bid(0) + 100), rights[-1]
    total = tw.zeros((128, 128), tw.float32)
    for k in range(3):
        total = tw.mma(tw.load(left, (0, k), (128, 64)), tw.load(right, (k, 0), (64, 128)), total)
    tw.store(outs[tw.bid(0)], (0, 0), total)


def test_arrays_of_lists_get_tma_and_are_padded_at_their_own_edges(hopper, small):
    sizes = [(100, 136, 72), (128, 64, 128), (7, 200, 8)]
    lefts = [small(m, k, dtype="float16") for m, k, _ in sizes]
    rights = [small(k, n, dtype="float16") for _, k, n in sizes]
    outs = [np.zeros((m, n), np.float32) for m, _, n in sizes]
    hopper.run(grouped_product, 2, lefts, rights, outs)
    for left, right, out in zip(lefts, rights, outs, strict=True):
        assert_array_equal(out, left.astype(np.float32) @ right)
    source = hopper.source(grouped_product, lefts, rights, outs)
    assert source.count("fence.proxy.tensormap") == 2 and "cp.async.cg" not in source
    assert "0 bytes spill" in hopper.assemble(grouped_product, lefts, rights, outs)


def test_a_slice_of_an_array_of_a_list_gets_tma(hopper, small):
    lefts = [small(rows, 136, dtype="float16") for rows in (128, 90)]
    rights, outs = [small(136, 128, dtype="float16")], [np.ones((128, 128), "f4") for _ in lefts]
    hopper.run(picked_product, 2, lefts, rights, outs)
    for left, rows, out in zip(lefts, (100, 90), outs, strict=True):
        assert_array_equal(out[:rows], left[:rows].astype(np.float32) @ rights[0])
        assert not out[rows:].any()
    assert "cp.async.cg" not in hopper.source(picked_product, lefts, rights, outs)


@pytest.mark.parametrize("stride", [0, 1, 3, -5])
def test_the_stride_of_an_axis_of_one_is_seen_but_does_not_cost_tma(hopper, small, stride):
    @tw.kernel
    def product(a, b, c, seen):
        left, right = tw.load(a, (0, 0, 0), (1, 64, 64)), tw.load(b, (0, 0), (64, 64))
        total = tw.zeros((64, 64), tw.float32)
        for _ in range(2):
            total += tw.load(a, (0, 0, 0), (1, 64, 64)).reshape((64, 64)) @ right
        tw.store(c, (0, 0), total + left.reshape((64, 64)))
        tw.store(seen, (0,), a.strides[0])

    rows, b = small(64, 64, dtype="float16"), small(64, 64, dtype="float16")
    a = np.lib.stride_tricks.as_strided(rows, (1, 64, 64), (2 * stride, 128, 2))
    arguments = a, b, np.zeros((64, 64), np.float32), np.zeros(1, np.int32)
    hopper.run(product, 1, *arguments)
    assert_array_equal(arguments[2], 2 * (rows.astype(np.float32) @ b) + rows)
    assert arguments[3] == stride and "cp.async.bulk.tensor.3d" in hopper.source(
        product, *arguments
    )


def test_a_dim_with_no_bound_keeps_tma_unless_its_array_is_huge():
    rows, half = tw.Dim("rows"), tw.float16

    @tw.jit
    def product(x: tw.Tensor[(rows, 256), half], weight: tw.Tensor[(256, 256), half]):
        return x @ weight

    def uses_cp_async(count):
        return (
            "cp.async.cg"
            in tw.compile(product, tw.Tensor[(count, 256), half], target="h100").source
        )

    assert not uses_cp_async(1000) and uses_cp_async(2**32)


@pytest.mark.parametrize("depth", [0, 1, 70])
@pytest.mark.parametrize("is_split", [False, True])
def test_a_contraction_over_a_dim_may_be_empty_under_tma(small, monkeypatch, depth, is_split):
    if not is_split:
        monkeypatch.setenv("TILEWRIGHT_GPU_DISABLE", "split-k")
    K = tw.Dim("K")

    @tw.jit
    def product(x: tw.Tensor[(K, 256), tw.float16], y: tw.Tensor[(K, 256), tw.float16]):
        return x.T @ y

    x, y = small(depth, 256, dtype="float16"), small(depth, 256, dtype="float16")
    with tw.backend("sim", target="h100"):
        assert_array_equal(product(x, y), x.T @ y)
        source = tw.compile(product, x, y).source
    # What the equal parts of a split leave over is short, and has a kernel of its own.
    main = source.split(".entry")[1] if is_split else source
    assert "cp.async.bulk.tensor" in main and "cp.async.cg" not in main
