"""Flops, traffic and peaks, against the simulator's counters and against sums done by hand."""

import inspect
import random

import kernels
import numpy as np
import pytest
from five_kernels import aligned_ones, kernels_at_odd_sizes

import tilewright as tw

Int = tw.Constant[int]


def floats(*shape, dtype=tw.float32):
    return tw.Tensor[shape, dtype]


def global_bytes(report):
    return report.traffic["gmem"].read + report.traffic["gmem"].written


def simulated_bytes(kernel, grid, arguments, target="h100"):
    with tw.backend("sim", target=target), tw.sim.profile() as counters:
        kernel[grid](*arguments)
    return 32 * counters.global_sectors


@pytest.mark.parametrize("target", ["t4", "a100", "h100"])
@pytest.mark.parametrize("name", list(kernels_at_odd_sizes()))
def test_global_traffic_is_what_the_simulator_counts(name, target):
    kernel, grid, arguments = kernels_at_odd_sizes()[name]
    report = tw.analyze(kernel, *arguments, grid=grid, target=target)
    assert global_bytes(report) == simulated_bytes(kernel, grid, arguments, target)
    assert not report.notes


@tw.kernel
def wander(x, out, first, step, period, limit):
    """Every kind of control flow, steered by blocks, counters and carried scalars."""
    i, j = tw.bid(0), tw.bid(1)
    if (i + j) % period == 1:
        return
    total, position = tw.zeros((32,), tw.float32), i
    for k in range(first + j, first - i, -step):
        if k % 3 == 0:
            continue
        total += tw.load(x, (k,), (32,))
    for k in range(20):
        if k * i > limit:
            break
        position += j
        total += tw.load(x, (position,), (32,))
    while position < limit:
        total += tw.load(x, (position - 2,), (32,))
        position += step
    tw.store(out, (i * tw.num_blocks(1) + j,), total)


@pytest.mark.parametrize("seed", range(12))
def test_control_flow_is_counted_as_the_simulator_runs_it(seed):
    draw = random.Random(seed).randint
    grid = draw(1, 9), draw(1, 5)
    arrays = aligned_ones(8 * draw(1, 100)), aligned_ones(8 * draw(1, 100))
    arguments = [*arrays, draw(-3, 20), draw(1, 4), draw(1, 5), draw(0, 40)]
    report = tw.analyze(wander, *arguments, grid=grid)
    assert global_bytes(report) == simulated_bytes(wander, grid, arguments)
    assert not report.notes


def test_counts_stay_exact_for_billions_of_blocks_and_trips():
    m, n, k = 1_000_016, 2_000_016, 100_016
    a, b, c = (floats(*shape, dtype=tw.float16) for shape in [(m, k), (k, n), (m, n)])
    rows, columns, trips = tw.cdiv(m, 64), tw.cdiv(n, 64), tw.cdiv(k, 64)
    report = tw.analyze(kernels.matmul, a, b, c, 64, 64, 64, grid=(rows, columns))
    assert report.flops == rows * columns * trips * 2 * 64**3
    assert report.traffic["gmem"].read == 2 * (m * k * columns + k * n * rows)
    assert report.traffic["gmem"].written == 2 * m * n
    assert report.distinct_bytes == 2 * (m * k + k * n + m * n)
    assert ["cannot fit" in note.text for note in report.notes] == [True]


def test_a_causal_triangle_too_varied_to_count_is_sampled_and_says_so():
    tiles = 100_000
    heads = floats(1, 64 * tiles, 64, dtype=tw.float16)
    report = tw.analyze(kernels.attention, *[heads] * 4, 0.1, 64, 64, 64, True, grid=(tiles, 1))
    expected = 2 * 64 * 64 * (tiles + tiles * (tiles + 1))
    assert report.traffic["gmem"].read == pytest.approx(expected, rel=0.01)
    assert ["sample" in note.text for note in report.notes] == [True]


def test_each_line_has_its_own_cost_and_they_add_up():
    report = tw.analyze(kernels.softmax, floats(10, 256), floats(10, 256), 256, grid=10)
    first = inspect.getsourcelines(kernels.softmax.__wrapped__)[1]
    load, weigh, store = (line for line in report.lines if line.line > first + 2)
    assert (load.flops, weigh.flops, store.flops) == (0, 3 * 2560, 2 * 2560)
    assert (report.flops, report.flops_per_block) == (5 * 2560, 5 * 256)
    assert load.traffic["gmem"].read == store.traffic["gmem"].written == 4 * 2560
    assert load.traffic["rmem"].written == 4 * 2560
    launch_ns = report.timeline[0].end_ns
    assert report.timeline[0].op == "launch" and launch_ns > 0
    assert load.time_ns + weigh.time_ns + store.time_ns == pytest.approx(report.time_ns - launch_ns)
    assert [line for line in report.lines if line.time_ns] == [load, weigh, store]


def test_a_literal_costs_its_width_and_a_fused_multiply_add_two_flops():
    @tw.kernel
    def affine(x):
        tw.store(x, (0,), tw.load(x, (0,), (32,)) * 3.0 + 1.0)

    report = tw.analyze(affine, floats(32), grid=1)
    assert report.flops == 64
    assert report.traffic["rmem"].read == 128 + 4 + 4 + 128
    assert report.traffic["rmem"].written == 2 * 128
    assert report.peak == {"gmem": 128, "smem": 0, "rmem": 128}


def test_a_tile_that_a_loop_reads_lives_until_the_loop_ends():
    @tw.kernel
    def scaled_sum(x, n):
        scale, total = tw.load(x, (0,), (64,)), tw.zeros((64,), tw.float32)
        for k in range(n):
            total += tw.exp(scale * tw.load(x, (k,), (64,))) - tw.load(x, (k + 1,), (64,))
        tw.store(x, (0,), total)

    assert tw.analyze(scaled_sum, floats(640), 9, grid=1).peak["rmem"] == 4 * 256


def test_operands_that_run_ahead_go_through_shared_memory():
    a = floats(128, 128, dtype=tw.float16)
    report = tw.analyze(kernels.matmul, a, a, a, 128, 128, 64, grid=1, target="a100")
    assert report.traffic["smem"].written == report.traffic["smem"].read == 2 * 2 * 128 * 128
    assert report.peak["rmem"] == 4 * 128 * 128


def test_the_roofline_counts_only_the_part_of_an_array_that_is_reached():
    x = floats(1 << 20)
    report = tw.analyze(kernels.add, x, x, x, 1024, grid=16, target="a100")
    assert report.distinct_bytes == 3 * 4 * 16 * 1024
    assert report.roofline_ns == pytest.approx(report.distinct_bytes / 2039)
    assert report.bound == "memory"


def test_a_broadcast_view_has_few_distinct_bytes():
    x = np.broadcast_to(np.float32(1), (100, 256))
    report = tw.analyze(kernels.softmax, x, floats(100, 256), 256, grid=100)
    assert report.distinct_bytes == 4 + 4 * 100 * 256


def test_atomics_at_indices_from_data_fall_among_their_arrays_sectors():
    @tw.kernel
    def histogram(keys, counts):
        found = tw.gather(keys, tw.bid(0) * 64 + tw.arange(64, dtype=tw.int32))
        tw.atomic_add(counts, found, 1)

    report = tw.analyze(histogram, tw.Tensor[640, tw.int32], tw.Tensor[8, tw.int32], grid=10)
    assert (report.traffic["gmem"].read, report.traffic["gmem"].written) == (2560 + 640, 640)
    assert report.distinct_bytes == 2560 + 2 * 32
    assert ["random" in note.text for note in report.notes] == [True]


def test_what_depends_on_data_is_assumed_at_its_line():
    @tw.kernel
    def ragged(lengths, x):
        length = tw.load(lengths, (tw.bid(0),), ())
        if length < 0:
            return
        for k in range(length):
            tw.store(x, (k,), tw.zeros((8,), tw.float32))

    report = tw.analyze(ragged, tw.Tensor[4, tw.int32], floats(800), grid=4)
    first = inspect.getsourcelines(ragged.__wrapped__)[1]
    notes = {note.line - first: note.text for note in report.notes}
    assert list(notes) == [3, 5]
    assert "not taken" in notes[3] and "one trip" in notes[5]
    assert report.traffic["gmem"].written == 4 * 32


def test_an_endless_loop_is_cut_short():
    @tw.kernel
    def endless(x, n):
        while n > 0:
            tw.store(x, (0,), tw.load(x, (0,), (8,)) + 1)

    assert "only its first trips" in tw.analyze(endless, floats(8), 1, grid=1000).notes[0].text


def test_a_long_loop_with_a_carried_position_is_extended():
    @tw.kernel
    def strided(x, n):
        position = 0
        for _ in range(n):
            tw.store(x, (position,), tw.zeros((1,), tw.float32))
            position += 2

    report = tw.analyze(strided, floats(2 * 10**9), 10**9, grid=1)
    assert report.traffic["gmem"].written == 32 * 10**9


@pytest.mark.parametrize("last", [4094, 4095])
def test_a_break_on_the_last_trip_that_is_followed_ends_the_loop(last):
    @tw.kernel
    def total(x, out, last):
        sums = tw.zeros((32,), tw.float32)
        for trip in range(10_000):
            sums += tw.load(x, (trip,), (32,))
            if trip == last:
                break
        tw.store(out, (0,), sums)

    report = tw.analyze(total, floats(320_000), floats(32), last, grid=1)
    assert report.traffic["gmem"].read == 128 * (last + 1)
    assert report.traffic["gmem"].written == 128
    assert not report.notes


def test_every_sampled_trip_of_a_carried_position_counts_for_its_sectors():
    @tw.kernel
    def walk(x):
        position = 0
        for _ in range(1024):
            tw.scatter(x, position + tw.arange(8, dtype=tw.int32), 1.0)
            position = (position + 12) % 2400

    x = aligned_ones(2400)
    assert global_bytes(tw.analyze(walk, x, grid=1)) == simulated_bytes(walk, 1, [x])


def test_registers_that_spill_are_reported():
    def notes(width):
        x = floats(4, width)
        return [note.text for note in tw.analyze(kernels.softmax, x, x, width, grid=4).notes]

    assert notes(4096) == []
    assert "spill" in notes(1 << 17)[0]


def test_an_empty_grid_costs_nothing():
    report = tw.analyze(kernels.add, floats(0), floats(0), floats(0), 64, grid=0)
    assert (report.flops, report.launches, report.time_ns, report.timeline) == (0, 0, 0, ())
    assert "roofline" in repr(report) and "roofline" in report._repr_html_()
