"""Host arrays as users have them, and which calls share compiled code."""

import mmap
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import tilewright as tw


@tw.kernel
def increment(x, out):
    index = (tw.bid(0), tw.bid(1))
    tw.store(out, index, tw.load(x, index, (8, 16)) + 1)


def run(x, out):
    increment[tw.cdiv(out.shape[0], 8), tw.cdiv(out.shape[1], 16)](x, out)


def random_view(generator, base, shape):
    if generator.random() < 0.3:
        base = base.T
    slices = []
    for extent, room in zip(shape, base.shape, strict=True):
        step = generator.choice([1, 1, 1, 2, 3, 11])
        start = generator.choice([0, 0, 4, 1])
        slices.append(slice(start, min(start + extent * step, room), step))
    view = base[tuple(slices)]
    return view[:: generator.choice([1, 1, 1, -1]), :: generator.choice([1, 1, 1, -1])]


def test_one_kernel_is_right_for_any_order_of_layouts(backend):
    generator = np.random.default_rng(0)
    source = generator.integers(0, 1000, (256, 256), np.int32)
    for seed in range(40):
        shape = generator.choice([1, 8, 13, 16], 2)
        x, base = random_view(generator, source, shape), np.zeros_like(source)
        expected = base.copy()
        run(x, random_view(np.random.default_rng(seed), base, shape))
        random_view(np.random.default_rng(seed), expected, shape)[...] = x + 1
        np.testing.assert_array_equal(base, expected)


def test_a_view_of_many_axes_keeps_its_gaps(backend):
    @tw.kernel
    def fill(x):
        tw.store(x, (0, 0, 0, 0), tw.full((4, 4, 4, 4), 1, tw.int16))

    for side in (8, 40):  # mostly full, and thin
        base = np.zeros((side,) * 4, np.int16)
        expected = base.copy()
        view = np.s_[1 :: side // 3, :: -side // 2, 2:5, 1 :: side // 2]
        fill[1](base[view].transpose(2, 0, 3, 1))
        expected[view] = 1
        np.testing.assert_array_equal(base, expected)


def test_an_array_that_is_only_read_is_not_copied_back(backend, tmp_path):
    """Its pages would fault on a write."""
    (tmp_path / "x").write_bytes(np.arange(128, dtype=np.int32).tobytes())
    x, out = np.memmap(tmp_path / "x", np.int32, "r", shape=(8, 16)), np.zeros((8, 16), np.int32)
    run(x, out)
    np.testing.assert_array_equal(out, x + 1)


def test_a_thin_view_of_a_huge_array_costs_only_its_elements(backend):
    if backend == "cuda":
        pytest.skip("its twin needs the whole span in device memory")
    memory = mmap.mmap(-1, 2**32 + 4096, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    x = as_strided(np.frombuffer(memory, np.int8), (3, 16), (2**31, 1))
    x[...] = np.arange(48).reshape(3, 16)
    run(x, x)
    np.testing.assert_array_equal(x, np.arange(1, 49).reshape(3, 16))


def test_only_a_kernel_that_reads_a_wide_extent_needs_int64(backend):
    def measure(x, out):
        tw.store(out, (), x.shape[0])

    def measure_wide(x: tw.IndexedWithInt64, out):
        measure(x, out)

    x, out = np.broadcast_to(np.int8(0), (2**33,)), np.zeros((), np.int64)
    with pytest.raises(OverflowError):
        tw.kernel(measure)[1](x, out)
    tw.kernel(measure_wide)[1](x, out)
    assert out == 2**33


def packed_field(values):
    records = np.zeros(values.shape, [("flag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


def odd_address(values):
    return np.frombuffer(bytearray(b"\0" + values.tobytes()), values.dtype, offset=1).reshape(8, 16)


UNUSUAL = {
    "byte-swapped": lambda values: values.astype(values.dtype.newbyteorder()),
    "packed": packed_field,
    "odd address": odd_address,
    "subclass": lambda values: values.copy().view(np.recarray),
    "column-major": np.asfortranarray,
}


@pytest.mark.parametrize("kind", UNUSUAL)
def test_unusual_arrays_give_the_usual_results(backend, normal, kind):
    values = normal(8, 16)
    x, out = UNUSUAL[kind](values), UNUSUAL[kind](values * 0)
    run(x, out)
    np.testing.assert_array_equal(out, values + 1)
    run(x, x)
    np.testing.assert_array_equal(x, values + 1)


def test_a_cpu_reads_an_array_at_an_odd_address_in_place():
    values = np.arange(512 * 512, dtype=np.float32).reshape(512, 512) % 7
    weights = np.frombuffer(b"\0" + values.tobytes(), np.float32, offset=1).reshape(512, 512)

    @tw.jit
    def function(x, w, rows):
        return x @ w, x @ w.T, w[rows], tw.sort(w[1]), x * w[2, 3]

    x, rows = values[:3].copy(), np.array([5, 0])
    with tw.backend("cpu"):
        function(x, weights, rows)
        tracemalloc.start()
        results = function(x, weights, rows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < values.nbytes / 4
    expected = x @ values, x @ values.T, values[rows], np.sort(values[1]), x * values[2, 3]
    np.testing.assert_equal(results, expected)


def test_an_odd_address_that_overlaps_what_is_written_is_refused():
    memory = np.zeros(8 * 16 + 1, np.int32)
    x = memory.view(np.uint8)[1:-3].view(np.int32).reshape(8, 16)
    with pytest.raises(tw.TileValueError, match=r"misaligned.*overlaps 'out'"):
        run(x, memory[1:].reshape(8, 16))


def test_fields_of_one_packed_array_do_not_overlap(backend):
    records = np.zeros((8, 16), [("flag", "u1"), ("x", "i4"), ("out", "i4")])
    records["x"] = 4
    run(records["x"], records["out"])
    assert set(records.ravel().tolist()) == {(0, 4, 5)}


def test_overlap_that_a_copy_would_hide_is_refused():
    x = np.zeros((8, 16), ">i4")
    with pytest.raises(tw.TileValueError, match=r"'x' is byte-swapped.*overlaps 'out'"):
        run(x, x[::-1])


@pytest.mark.parametrize(
    "dtype", [bool, np.longlong, np.uint16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]
)
def test_dtypes_arrive_under_their_own_names(backend, dtype):
    name = np.dtype(dtype).name.replace("bool", "bool_")

    @tw.kernel
    def copy(x, out):
        tw.static_assert(x.dtype.name == name)
        tw.store(out, (0,), tw.load(x, (0,), (4,)))

    x, out = np.array([1, 0, 1, 1], dtype), np.zeros(4, dtype)
    copy[1](x, out)
    assert out.tobytes() == x.tobytes()


def test_a_read_only_array_is_refused_only_if_it_may_be_written(backend):
    frozen, out = np.ones((8, 16), np.int32), np.zeros((8, 16), np.int32)
    frozen.flags.writeable = False
    run(frozen, out)
    with pytest.raises(tw.TileValueError, match="'out' is read-only"):
        run(out, frozen)
    assert (out == 2).all() and (frozen == 1).all()


def test_empty_arrays_pad_loads_and_drop_stores(backend):
    empty, out = np.zeros((0, 16), np.int32), np.zeros((8, 16), np.int32)
    run(empty, out)
    increment[1](out, empty)
    assert (out == 1).all()


def test_code_for_separate_arrays_is_not_used_for_overlapping_ones(backend):
    @tw.kernel
    def reread(first, second, out):
        before = tw.load(second, (0,), (64,))
        tw.store(first, (0,), before + 1)
        tw.store(out, (0,), tw.load(second, (0,), (64,)))

    x, y, out = np.zeros((3, 64), np.int32)
    reread[1](x, y, out)
    assert (out == 0).all()
    reread[1](y, y, out)
    assert (out == 1).all()


@pytest.mark.parametrize(("name", "variants"), [("cpu", 1), ("sim", 2)])
def test_sizes_share_code(compiles, name, variants):
    @tw.kernel
    def clear(x):
        tw.static_eval(compiles())
        tw.store(x, (0, 0), tw.zeros((1, 8), x.dtype))

    with tw.backend(name):
        for rows in (2, 16, 17):
            for columns in (2, 7, 8, 16, 520, 1001):
                clear[1](np.ones((rows, columns), np.float16))
    assert compiles.count == variants


def test_gpu_code_is_told_of_alignment_in_bytes():
    def divisors(x):
        header = tw.compile(increment, x, x, target="sm_90").ir.split("\n")
        return " ".join(header).count("divisor=16"), " ".join(header).count("divisor=8")

    base = np.zeros((4, 520), np.float16)
    assert divisors(base) == (2, 4)  # the address; the row's stride and its length
    assert divisors(base[:, :519]) == (2, 2)
    assert divisors(base[:, 1:513]) == (0, 0)


def test_a_tensor_stands_in_for_an_array():
    x = np.zeros((64, 64), np.float32)
    for tensor in (
        tw.Tensor[(64, 64), tw.float32],
        tw.Tensor[(tw.Dim("M"), tw.Dim("N") * 2), tw.float32],
    ):
        for target in ("cpu", "sm_80"):
            expected = tw.compile(increment, x, x.copy(), target=target).source
            assert tw.compile(increment, tensor, out=tensor, target=target).source == expected


def test_hints_reach_the_compiler_by_target():
    x = np.zeros((64, 64), np.float32)
    hinted = increment.replace_hints(num_warps=tw.ByTarget(sm_80=2, default=8), num_stages=3)
    assert "num_warps=2, num_stages=3" in tw.compile(hinted, x, x, target="a100").ir
    assert "num_warps=8" in tw.compile(hinted, x, x, target="h100").ir
    assert "num_warps" not in tw.compile(increment, x, x, target="h100").ir
