"""Placed regions: which launches they become, and what runs inside those."""

import re

import numpy as np
import placed
import pytest
from kernels import assert_close, attention_reference, wide
from tensor import random_placements

import tilewright as tw

F32, I32 = tw.float32, tw.int32
equal = np.testing.assert_array_equal


def stored(x):
    return tw.reshard(x, (None,) * x.ndim, "gmem")


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape) % 11


def notes(function, *arguments, **options):
    return [note.text for note in tw.analyze(function, *arguments, **options).notes]


@pytest.mark.parametrize("seed", range(30))
def test_a_random_placement_matches_numpy(backend, seed):
    assert random_placements.check(seed, backend)


@pytest.mark.parametrize(
    ("target", "mnemonic"),
    [("h100", "cp.async.bulk.tensor"), ("a100", "cp.async.wait_group"), ("b200", "tcgen05.mma")],
)
def test_the_examples_are_each_one_pipelined_kernel(normal, target, mnemonic):
    a, b = normal(2, 256, 256, dtype=np.float16)
    q, k, v = normal(3, 2, 256, 64, dtype=np.float16)
    for function, arguments, expected in [
        (placed.matmul, (a, b, 128, 128, 64), wide(a) @ wide(b)),
        (placed.attention, (q, k, v, 0.125, 128, 64), attention_reference(q, k, v, 0.125, False)),
    ]:
        with tw.backend("sim", target=target):
            assert_close(function(*arguments), expected)
        report = tw.analyze(function, *arguments, target=target)
        assert (report.launches, report.kernels[0].blocks) == (1, 4)
        assert report.traffic["gmem"].written == 2 * expected.size
        assert mnemonic in tw.compile(function, *arguments, target=target).source


@tw.jit
def prefix_total(x, end):
    with tw.Mesh("block", i=4) as blocks:
        total = tw.reshard(tw.zeros((8, 16), I32), (blocks.i, None), "rmem")
        for at in range(0, end, 16):
            total += tw.reshard(x[:, at : at + 16], (blocks.i, None), "smem")
        return stored(total)


def test_a_loop_with_a_run_time_bound_is_checked_by_the_host(backend):
    x = counting(8, 64)
    for end in (0, 16, 48):
        equal(prefix_total(x, end), x[:, :end].reshape(8, -1, 16).sum(1))
    with pytest.raises(tw.TileRuntimeError, match="does not fit axis 1"):
        prefix_total(x, 80)
    assert tw.analyze(prefix_total, x, 48).launches == 1
    assert "atom" not in tw.compile(prefix_total, x, 48, target="h100").source  # no message log


def test_checks_that_hold_on_every_trip_are_dropped():
    steps = tw.Dim("steps")

    @tw.jit
    def total(x: tw.Tensor[(steps * 16,), I32], SHIFT: tw.Constant[int]):
        out = tw.zeros((16,), I32)
        for at in range(0, steps * 16, 16):
            out += x[at + SHIFT : at + SHIFT + 16]
        return out

    assert "assert" not in tw.compile(total, SHIFT=0, target="cpu").ir
    for shift in (1, -1):
        with pytest.raises(tw.TileRuntimeError, match="does not fit"):
            total(counting(32), shift)


def test_pages_that_a_table_names_are_read_and_checked_in_the_kernel(backend):
    @tw.jit
    def paged(pages, table):
        with tw.Mesh("block", i=2) as blocks:
            total = tw.reshard(tw.zeros((4, 32), I32), (blocks.i, None), "rmem")
            for number in range(len(table)):
                total += tw.reshard(pages[table[number]], (blocks.i, None), "smem")
            return stored(total)

    pages, table = counting(5, 4, 32), np.int32([3, 0, -1, 3])
    equal(paged(pages, table), pages[table].sum(0))
    assert tw.analyze(paged, pages, table).launches == 1
    with pytest.raises(tw.TileRuntimeError, match="out of range"):
        paged(pages, np.int32([3, 0, 5, 3]))


def test_a_loop_updates_each_blocks_own_rows_in_place(backend):
    @tw.jit
    def running(x):
        with tw.Mesh("block", i=4) as blocks:
            for at in range(8, 64, 8):
                before = tw.reshard(x[:, at - 8 : at], (blocks.i, None), "rmem")
                x[:, at : at + 8] = stored(before + x[:, at : at + 8])

    x = counting(16, 64)
    expected = x.reshape(16, 8, 8).cumsum(1).reshape(16, 64)
    running(x)
    equal(x, expected)
    assert tw.analyze(running, x).launches == 1


def test_a_loop_whose_blocks_need_each_other_stays_on_the_host_with_a_note(backend):
    @tw.jit
    def shifted(x):
        with tw.Mesh("block", i=4) as blocks:
            for at in range(3):
                x[at + 1 : at + 9] = stored(
                    tw.reshard(x[at : at + 8], (blocks.i, None), "rmem") + 1
                )

    @tw.jit
    def turned(x):
        with tw.Mesh("block", i=4) as blocks:
            mine = tw.reshard(x, (blocks.i, None), "rmem")
            for _ in range(3):
                mine = tw.reshard(mine.T, (blocks.i, None), "rmem") + 1
            return stored(mine)

    x, expected = counting(12, 12), counting(12, 12)
    equal(turned(x), x.T + 3)
    shifted(x)
    for at in range(3):
        expected[at + 1 : at + 9] = expected[at : at + 8] + 1
    equal(x, expected)
    assert any("same elements on different trips" in text for text in notes(shifted, x))
    assert any(
        "runs on the host" in text and "other blocks need" in text for text in notes(turned, x)
    )


def test_a_host_loop_costs_one_launch_for_each_placed_step(backend, normal):
    @tw.jit
    def layers(x, weights):
        for layer in range(len(weights)):
            with tw.Mesh("block", j=4) as blocks:
                mine = tw.reshard(weights[layer], (None, blocks.j), "smem")
                x = stored(tw.tanh(tw.reshard(x, (None, None), "smem") @ mine))
        return x

    x, weights = normal(8, 64), normal(5, 64, 64) / 8
    expected = wide(x)
    for weight in weights:
        expected = np.tanh(expected @ weight)
    assert_close(layers(x, weights), expected)
    assert tw.analyze(layers, x, weights).launches == 1 + 5  # the first copies `x`


@pytest.mark.parametrize("spelling", ["mma", "+="])
def test_a_split_contraction_in_a_loop_is_completed_once(backend, normal, spelling):
    @tw.jit
    def split(a, b, SPELLING: tw.Constant[str]):
        with tw.Mesh("block", k=4) as blocks:
            total = tw.ones((16, 32), F32)
            for at in range(0, 512, 128):
                left = tw.reshard(a[:, at : at + 128], (None, blocks.k), "smem")
                right = tw.reshard(b[at : at + 128], (blocks.k, None), "smem")
                total = tw.mma(left, right, total) if SPELLING == "mma" else total + left @ right
            return stored(total)

    a, b = normal(16, 512), normal(512, 32)
    assert_close(split(a, b, spelling), wide(a) @ b + 1)
    assert tw.analyze(split, a, b, spelling).launches == 2


def test_each_block_reduces_its_own_share_before_they_meet(backend):
    @tw.jit
    def columns(x):
        with tw.Mesh("block", i=4) as blocks:
            return stored(tw.sum(tw.reshard(x, (blocks.i, None), "rmem") * 2, 0))

    x = counting(256, 32)
    equal(columns(x), 2 * x.sum(0))
    assert tw.analyze(columns, x).traffic["gmem"].written == (4 + 1) * 32 * 4


def test_a_chain_with_several_results_is_one_kernel(backend, normal):
    @tw.jit
    def norm(x, total):
        with tw.Mesh("block", i=4) as blocks:
            mine = tw.reshard(x, (blocks.i, None), "rmem")
            mean = tw.mean(mine, 1, keepdims=True)
            first = stored(mean)
            total[...] = stored(mine + total)
            return first, stored(mine - mean), stored(tw.max(mine, 1))

    x, total = normal(16, 40), np.ones((16, 40), np.float32)
    mean = wide(x).mean(1, keepdims=True)
    for got, wanted in zip(
        (*norm(x, total), total), (mean, x - mean, x.max(1), x + 1), strict=True
    ):
        assert_close(got, wanted)
    assert tw.analyze(norm, x, total).launches == 1


def test_each_block_picks_the_best_of_its_own_rows(backend, normal):
    @tw.jit
    def route(x, w):
        with tw.Mesh("block", i=4) as blocks:
            values, experts = tw.topk(tw.reshard(x, (blocks.i, None), "smem") @ w, 2)
            return stored(values), stored(experts)

    x, w = normal(64, 32), normal(32, 20)
    values, experts = route(x, w)
    equal(experts, np.argsort(-(wide(x) @ w))[:, :2])
    assert_close(values, -np.sort(-(wide(x) @ w))[:, :2])
    assert tw.analyze(route, x, w).launches == 1


def test_slices_of_a_block_mesh_run_side_by_side_on_their_own_blocks(backend):
    @tw.jit
    def both(x, y):
        with tw.Mesh("block", i=6) as blocks:
            with blocks[:2] as few:
                first = stored(tw.reshard(x, (few.i, None), "rmem") + 1)
            with blocks[2:] as many:
                second = stored(tw.reshard(y, (None, many.i), "rmem") * 2)
        return first, second

    x, y = counting(8, 32), counting(8, 64)
    for got, wanted in zip(both(x, y), (x + 1, y * 2), strict=True):
        equal(got, wanted)
    report = tw.analyze(both, x, y)
    assert (report.launches, report.kernels[0].blocks) == (1, 6)
    assert report.traffic["gmem"].read == x.nbytes + y.nbytes


@pytest.mark.parametrize(("major", "inner"), [("row", 8), ("col", 2)])
def test_major_says_which_coordinate_is_a_blocks_number_modulo_its_extent(major, inner):
    @tw.jit
    def copy(x):
        with tw.Mesh("block", i=2, j=8, major=major) as blocks:
            return stored(tw.reshard(x, (blocks.i, blocks.j), "rmem") + 1)

    ptx = tw.compile(copy, tw.Tensor[(64, 256), I32], target="h100").source
    block = re.search(r"mov.u32 (%r\d+), %ctaid.x", ptx)[1]
    assert re.findall(rf"and.b32 %r\d+, {block}, (\d+);", ptx) == [str(inner - 1)]


@pytest.mark.parametrize("count", [0, 3])
def test_a_value_outlives_a_mesh_that_turns_out_empty(backend, count):
    n = tw.Dim("n")

    @tw.jit
    def sums(x: tw.Tensor[(8, n * 4), I32], y):
        with tw.Mesh("block", i=2, j=n) as blocks:
            rows = tw.reshard(y, (blocks.i, None), "rmem") + 1
            mine = tw.reshard(x, (blocks.i, blocks.j), "rmem")
            return stored(rows), stored(tw.sum(mine + rows, 1))

    x, y = counting(8, count * 4), counting(8, 1)
    for got, wanted in zip(sums(x, y), (y + 1, (x + y + 1).sum(1)), strict=True):
        equal(got, wanted)


def test_a_share_that_is_no_tile_keeps_its_blocks_and_gets_a_note(backend):
    @tw.jit
    def double(x: tw.Tensor[(128, tw.Dim("n")), I32]):
        with tw.Mesh("block", i=4) as blocks, tw.Mesh("thread", t=32) as threads:
            return stored(tw.reshard(x, ((blocks.i, threads.t), None), "rmem") * 2)

    x = counting(128, 50)
    equal(double(x), x * 2)
    assert tw.analyze(double, x).kernels[0].blocks == 4
    assert any("which thread" in text and "symbolic" in text for text in notes(double, x))


@pytest.mark.parametrize(("count", "launched"), [(8, 32), (64, 64), (200, 256), (1024, 1024)])
def test_a_symbolic_mesh_of_threads_launches_its_value(count, launched):
    n = tw.Dim("n", 1, 1024)

    @tw.jit
    def double(x: tw.Tensor[(n, 4), I32]):
        with tw.Mesh("block", b=1), tw.Mesh("thread", t=n) as threads:
            return stored(tw.reshard(x, (threads.t, None), "rmem") * 2)

    x = counting(count, 4)
    with tw.backend("sim"):
        equal(double(x), x * 2)
    assert tw.analyze(double, x).kernels[0].threads == launched


@pytest.mark.parametrize("rows", [0, 3])
def test_a_loop_gives_unsplit_values_too_even_from_an_empty_mesh(backend, rows):
    n = tw.Dim("n")

    @tw.jit
    def both(x: tw.Tensor[(n * 8, 48), I32]):
        with tw.Mesh("block", i=n) as blocks:
            total = tw.reshard(tw.zeros((n * 8, 16), I32), (blocks.i, None), "rmem")
            power = tw.reshard(tw.ones((16,), I32), (None,), "rmem")
            for at in range(0, 48, 16):
                total += tw.reshard(x[:, at : at + 16], (blocks.i, None), "smem")
                power *= 3
            return stored(total), stored(power)

    x = counting(rows * 8, 48)
    total, power = both(x)
    equal(total, x.reshape(-1, 3, 16).sum(1))
    equal(power, np.full(16, 27))
    assert tw.analyze(both, x).launches == 1


def test_the_host_follows_a_cursor_that_a_device_loop_carries(backend):
    @tw.jit
    def with_tail(x, end):
        at = 0
        with tw.Mesh("block", i=4) as blocks:
            total = tw.reshard(tw.zeros((8, 16), I32), (blocks.i, None), "rmem")
            while at < end:
                total += tw.reshard(x[:, at : at + 16], (blocks.i, None), "rmem")
                at += 16
            return stored(total - x[:, at : at + 16])

    x = counting(8, 64)
    equal(with_tail(x, 48), x[:, :48].reshape(8, 3, 16).sum(1) - x[:, 48:])
    with pytest.raises(tw.TileRuntimeError, match="does not fit axis 1"):
        with_tail(x, 64)
    assert tw.analyze(with_tail, x, 48).launches == 1


def test_a_stored_value_may_be_combined_on_its_way_to_an_assignment(backend):
    @tw.jit
    def spread(x, y, z):
        with tw.Mesh("block", i=4) as blocks:
            for at in range(0, 64, 16):
                mine = tw.reshard(x[:, at : at + 16], (blocks.i, None), "rmem")
                y[:, at : at + 16] += stored(mine + 1)
                z[at : at + 16] = stored(mine * 2).T.astype(F32)

    x, y, z = counting(8, 64), counting(8, 64), np.zeros((64, 8), np.float32)
    spread(x, y, z)
    equal(y, 2 * x + 1)
    equal(z, 2 * x.T)
    assert tw.analyze(spread, x, y, z).launches == 1


@pytest.mark.parametrize("first", [0, 3])
def test_blocks_outside_a_slice_see_what_it_writes_in_a_loop(backend, first):
    @tw.jit
    def follow(x, y, trips):
        with tw.Mesh("block", i=4) as blocks:
            mine = tw.reshard(x, (blocks.i, None), "rmem")
            for _ in range(trips):
                with blocks[first : first + 1]:
                    y[:] = stored(tw.reshard(y, (None,), "rmem") + 1)
                mine = mine + y
            return stored(mine)

    x, y = counting(8, 32), counting(32)
    equal(follow(x, y, 3), x + 3 * counting(32) + 6)
    equal(y, counting(32) + 3)


def test_blocks_load_a_product_whose_contraction_threads_shared(backend):
    @tw.jit
    def product(x, y):
        with tw.Mesh("block", p=2, q=3) as b, tw.Mesh("thread", s=4) as t:
            shared = tw.reshard(x, (None, t.s), "gmem")
            return stored(tw.reshard(shared @ y, (b.p, b.q), "rmem"))

    x, y = counting(4, 8) % 5, counting(8, 48) % 7
    equal(product(x, y), x @ y)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("storage", ["smem", "rmem"])
def test_a_value_in_a_block_is_a_copy_and_draws_no_warning_about_views(storage):
    @tw.jit
    def swap(x, y):
        with tw.Mesh("block", b=2) as blocks:
            left, right = tw.reshard(x, (blocks.b,), storage), tw.reshard(y, (blocks.b,), storage)
            right += 1
            x[:] = stored(right)
            y[:] = stored(left)

    x, y = counting(8), -counting(8)
    with tw.backend("sim"):
        swap(x, y)
    equal([x, y], [1 - counting(8), counting(8)])
