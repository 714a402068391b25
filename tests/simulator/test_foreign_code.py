"""Calibration: PTX from Triton and nvcc, which is right on real GPUs, is right here too."""

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from simulator.foreign import problems

import tilewright as tw


@pytest.mark.parametrize("name", problems.PROBLEMS)
def test_triton(name):
    assert problems.run(name).instructions > 0


def run_cuda(name, blocks, threads, *arguments):
    with tw.backend("sim", target="sm_" + name.rpartition("_sm")[2]):
        tw.sim.launch((problems.FOLDER / f"{name}.ptx").read_text(), blocks, threads, arguments)
    return arguments[-1]


def test_the_math_library():
    x = problems.normal(256) * np.logspace(-3, 1.4, 256, dtype=np.float32)
    out = run_cuda("math_library_sm75", 1, 256, x, np.zeros((11, 256)))
    x = x.astype(np.float64)
    singles = [np.exp(x), np.log(abs(x)), np.sin(x), np.tanh(x), scipy.special.erf(x)]
    singles += [np.arctan2(x, 3), np.cbrt(x), np.fmod(x, 0.75)]
    np.testing.assert_allclose(out[:8], singles, 3 * 2.0**-23)
    np.testing.assert_allclose(out[8:], [np.exp(x), np.log(abs(x)), abs(x) ** -0.5], 2 * 2.0**-52)


def signed(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def integer_intrinsics(x, y):
    a, b, low_a, low_b = signed(x, 32), signed(y, 32), x % 2**32, y % 2**32
    bytes_a, bytes_b = low_a.to_bytes(4, "little"), low_b.to_bytes(4, "little")
    quotient = abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)
    return [
        *(quotient, x - quotient * y, x * y >> 64, a * b >> 32, (x % 2**64).bit_count()),
        *(32 - low_a.bit_length(), (a & -a).bit_length(), int(f"{low_a:032b}"[::-1], 2)),
        (low_b << 32 | low_a) >> 25 & 0xFFFFFFFF,
        int.from_bytes([bytes_a[0], bytes_b[0], bytes_a[1], bytes_b[1]], "little"),
        (abs(a - b) + 1) % 2**32,
        5 + sum(signed(i, 8) * signed(j, 8) for i, j in zip(bytes_a, bytes_b, strict=True)),
        *(x >> y % 64, signed(a >> 9, 8), (x * x + (y << 40)) >> 64),
    ]


def test_integer_intrinsics():
    generator = np.random.default_rng(0)
    x, y = generator.integers(-(2**63), 2**63, (2, 256)) >> generator.integers(0, 60, (2, 256))
    y[y == 0] = 1
    out = run_cuda("integer_intrinsics_sm75", 1, 256, x, y, np.zeros((15, 256), np.int64))
    assert out.T.tolist() == list(map(integer_intrinsics, x.tolist(), y.tolist()))


def test_narrow_floats():
    x, y = problems.normal(2, 256) * np.logspace(-5, 1.7, 256, dtype=np.float32)
    out = run_cuda("narrow_floats_sm90", 1, 256, x, y, np.zeros((8, 256), np.float32))
    pair = np.float16([x, y]).astype(np.float64)
    fused = (pair * pair + pair[::-1]).astype(np.float16)
    squares = np.array([x, y], ml_dtypes.bfloat16) ** 2
    eights = [*np.array([x, y], problems.E4M3), x.astype(problems.E5M2)]
    expected = [row.astype(np.float32) for row in (*fused, *squares, *eights, pair[0] < fused[0])]
    np.testing.assert_array_equal(out, expected)


def test_float4_casts():
    x = np.arange(-8, 8, 1 / 16, dtype=np.float32)
    y = np.roll(x, 77) * 3
    out = run_cuda("float4_casts_sm100", 1, 256, x, y, np.zeros((3, 256), np.float32))
    pair = np.array([x, y], ml_dtypes.float4_e2m1fn)
    low, high = pair.view(np.uint8)
    np.testing.assert_array_equal(out, [low | high << 4, *pair.astype(np.float32)])


def collatz_trips(value):
    return 0 if value == 1 else 1 + collatz_trips(3 * value + 1 if value % 2 else value // 2)


def test_warp_intrinsics_after_a_divergent_loop():
    x, at = np.random.default_rng(0).integers(1, 1000, 64, np.int32), np.arange(64)
    out = run_cuda("warp_intrinsics_sm80", 1, 64, x, np.zeros((10, 64), np.int32))
    own_warp, bits = x.reshape(2, 32).repeat(32, 0), 1 << np.arange(32)
    expected = [
        list(map(collatz_trips, x)),
        x[np.where(at % 16 >= 3, at - 3, at)],
        x[np.where(at % 16 < 13, at + 3, at)],
        x[at // 8 * 8 + 5],
        x[at ^ 9],
        (own_warp % 2 @ bits).astype(np.int32),
        ((own_warp % 3 == x[:, None] % 3) @ bits).astype(np.int32),
        own_warp.max(1),
        x.reshape(8, 8).sum(1).repeat(8),
        np.full(64, (x % 2).sum()),
    ]
    np.testing.assert_array_equal(out, expected)


def test_local_constant_and_generic_memory():
    x, out = np.random.default_rng(0).integers(0, 100, 64, np.int32), np.zeros((2, 64), np.int32)
    run_cuda("switch_and_locals_sm75", 1, 64, x, out, np.int32(40))
    primes = np.tile([2, 3, 5, 7, 11, 13, 17, 19], 5)
    assert out[0].tolist() == [primes[(x[:40] + t) % 8 == x[t] % 8].sum() for t in range(64)]
    assert out[1].tolist() == (x * np.tile([1, -1], 32)).tolist()


def test_lanes_of_one_warp_contend_for_a_lock():
    assert run_cuda("thread_locks_sm75", 3, 70, np.zeros(1, np.int32), np.zeros(1, np.int32)) == 210


def test_blocks_wait_for_one_another():
    values = run_cuda(
        "grid_barrier_sm80", 150, 64, np.zeros(1, np.int32), np.zeros((150, 64), np.int32)
    )
    assert (values == 1000 + np.arange(150)[:, None]).all()


def test_more_waiting_blocks_than_the_gpu_holds_is_a_deadlock():
    blocks = 2 * 108 + 1
    arrays = np.zeros(1, np.int32), np.zeros((blocks, 1024), np.int32)
    with pytest.raises(tw.sim.SimulationError, match="deadlock: all 216 blocks"):
        run_cuda("grid_barrier_sm80", blocks, 1024, *arrays)


def test_copies_awaited_by_group_and_by_mbarrier():
    x = problems.normal(2, 64, 2)
    out = run_cuda("staged_copies_sm80", 1, 64, x, np.ones_like(x))
    x[0, :, 1] = 0
    np.testing.assert_array_equal(out, x[:, ::-1])


def test_bulk_copies():
    x, row = problems.integers((5, 24), np.int32), np.arange(32, dtype=np.int32)
    out = np.zeros((8, 32), np.int32)
    run_cuda("bulk_copies_sm90", 1, 256, tw.sim.TensorMap(x, (8, 32)), row, out)
    np.testing.assert_array_equal(out, np.pad(x, ((1, 2), (4, 4))) + row)


def test_distributed_shared_memory():
    values = np.arange(512).reshape(2, 4, 64)
    expected = np.roll(values, -1, 1)
    expected[:, 0] += values.sum((1, 2))[:, None]
    out = run_cuda("cluster_neighbours_sm90", 8, 64, np.zeros((2, 4, 64), np.int32))
    np.testing.assert_array_equal(out, expected)


def test_tensor_memory_passed_between_warpgroups():
    out = run_cuda("tensor_memory_fences_sm100", 1, 256, np.zeros(128, np.uint32))
    np.testing.assert_array_equal(out, 7 * np.arange(128))


def test_each_signedness_of_bytes_in_tcgen05():
    a, b = (problems.integers((rows, 32), np.int8, rows) for rows in (128, 16))
    maps = [tw.sim.TensorMap(x, x.shape, 32) for x in (a, b)]
    out = run_cuda("unsigned_bytes_sm100", 1, 128, *maps, np.zeros((128, 64), np.int32))
    products = [a.view(left).astype(int) @ b.view(right).T for left in "Bb" for right in "Bb"]
    np.testing.assert_array_equal(out, np.hstack(products))


def test_unsigned_bytes_in_mma_sync_and_wgmma():
    a, b = (problems.integers((rows, 32), np.uint8, rows) for rows in (64, 16))
    out = run_cuda("byte_products_sm90", 1, 128, a, b, np.zeros((2, 64, 16), np.int32))
    np.testing.assert_array_equal(out, [a.astype(int) @ b.T] * 2)
