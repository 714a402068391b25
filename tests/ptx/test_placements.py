"""Each kind of placement changes the GPU's code, and the report names what the code has."""

import re

import ml_dtypes
import numpy as np
import pytest
from kernels import assert_close, wide
from toolkit import assemble

import tilewright as tw
from tilewright.layout import Layout, Swizzle, composition

Constant, equal = tw.Constant, np.testing.assert_array_equal


def stored(x, using=None):
    return tw.reshard(x, (None,) * x.ndim, "gmem", using=using)


def run(function, *arguments, target="h100"):
    """The result, the simulator's counters, the PTX and the notes."""
    with tw.backend("sim", target=target), tw.sim.profile() as counters:
        result = function(*arguments)
    notes = [note.text for note in tw.analyze(function, *arguments, target=target).notes]
    return result, counters, tw.compile(function, *arguments, target=target).source, notes


def moves(function, *arguments, target="h100"):
    """In the order that they happen. Sites come by line, so that of `stored` is the first."""
    sites = tw.candidates(function, *arguments, target=target)
    last, *others = (site for site in sites if site.op == "reshard")
    return [*others, last]


def counting(*shape, dtype=np.int32):
    return (np.arange(np.prod(shape)).reshape(shape) % 13).astype(dtype)


# ---- Thread splits ----


@tw.jit
def row_sums(x, ROWS: Constant[int], COLUMNS: Constant[int], STORAGE: Constant[str]):
    with tw.Mesh("thread", row=ROWS, column=COLUMNS) as threads:
        return stored(tw.sum(tw.reshard(x, (threads.row, threads.column), STORAGE), 1))


@pytest.mark.parametrize("storage", ["rmem", "smem", "gmem"])
@pytest.mark.parametrize(("rows", "columns", "shuffles"), [(64, 1, 0), (16, 4, 8), (2, 32, 160)])
def test_a_sum_shuffles_only_between_the_threads_that_share_a_row(storage, rows, columns, shuffles):
    x = counting(64, 32)
    result, _, ptx, notes = run(row_sums, x, rows, columns, storage)
    equal(result, x.sum(1))
    assert ptx.count("shfl") == shuffles  # a thread's rows, times log2(columns)
    assert ".reqntid 64\n" in ptx and not notes


def test_major_says_whether_a_row_is_shared_by_lanes_or_by_warps():
    @tw.jit
    def sums(x, MAJOR: Constant[str]):
        with tw.Mesh("thread", row=32, column=4, major=MAJOR) as threads:
            return stored(tw.sum(tw.reshard(x, (threads.row, threads.column), "rmem"), 1))

    x = counting(32, 16)
    for major, by_lanes in [("row", True), ("col", False)]:
        result, _, ptx, _ = run(sums, x, major)
        equal(result, x.sum(1))
        assert ("shfl" in ptx, "bar.sync" in ptx) == (by_lanes, not by_lanes)


@tw.jit
def regrouped(x, HOW: Constant[str], USING: Constant = None):
    with tw.Mesh("thread", warp=4, lane=32) as t:
        first = tw.reshard(x, ((t.warp, t.lane), None), "rmem") + 1
        placements = {
            "same": ((t.warp, t.lane), None),
            "lanes": (t.warp, t.lane),
            "warps": (t.lane, t.warp),
        }
        return stored(tw.reshard(first, placements[HOW], "rmem", using=USING) * 2)


@pytest.mark.parametrize("dtype", [np.int32, np.int8, np.float16, np.float64])
@pytest.mark.parametrize(
    ("how", "using", "chosen"),
    [
        ("same", None, "none"),
        ("lanes", None, "shfl"),
        ("lanes", "smem", "smem"),
        ("warps", None, "smem"),
    ],
)
def test_a_change_of_split_is_the_move_that_it_implies(dtype, how, using, chosen):
    x = counting(128, 32, dtype=dtype)
    result, _, ptx, notes = run(regrouped, x, how, using)
    equal(result, (x + 1) * 2)
    assert ("shfl" in ptx, "shared" in ptx) == (chosen == "shfl", chosen == "smem")
    assert moves(regrouped, x, how, using)[1].chosen == chosen and not notes


def test_a_pin_that_cannot_serve_gets_a_note_and_an_unknown_one_an_error():
    x = counting(128, 32)
    result, _, _, notes = run(regrouped, x, "warps", "shfl")
    equal(result, (x + 1) * 2)
    assert notes == ["this uses smem and not shfl, since some elements change warps"]
    with pytest.raises(tw.TileValueError, match=r"no instruction 'teleport'.*'ldmatrix'"):
        tw.compile(regrouped, x, "warps", "teleport", target="h100")


def test_shares_that_are_no_power_of_two_keep_their_threads_and_get_a_note():
    x = counting(96 * 3, 8)
    result, _, ptx, notes = run(row_sums, x, 96, 1, "rmem")
    equal(result, x.sum(1))
    assert "shfl" not in ptx
    assert any("adjacent" in text for text in notes) and any("launches 128" in t for t in notes)


def test_slices_of_threads_run_side_by_side_with_barriers_of_their_own(tmp_path):
    @tw.jit
    def both(x, y, SLICED: Constant[bool]):
        with tw.Mesh("thread", half=2, t=64) as threads:
            with threads[0] if SLICED else threads as first:
                a = tw.sum(tw.reshard(x, (None, first.t), "rmem"), 1)
            with threads[1] if SLICED else threads as second:
                b = tw.max(tw.reshard(y, (None, second.t), "rmem"), 1)
            return stored(tw.reshard(a, (None,), "rmem") + tw.reshard(b, (None,), "rmem"))

    x, y = counting(8, 256), counting(8, 128) * 3
    result, counters, ptx, notes = run(both, x, y, True)
    equal(result, x.sum(1) + y.max(1))
    barriers = re.findall(r"bar.sync (.*);", ptx)
    assert barriers == ["2, 64", "3, 64", "0"] and not notes
    assert counters.instructions < 0.75 * run(both, x, y, False)[1].instructions
    assemble(ptx, tmp_path)


@pytest.mark.parametrize("target", ["a100", "rtx5090"])
def test_a_slice_of_threads_multiplies_factors_that_come_in_pieces(small, target):
    @tw.jit
    def deep(a, b):
        with tw.Mesh("thread", warp=4, lane=32) as threads:
            total = tw.reshard(tw.zeros((64, 64), tw.float32), (None, None), "rmem")
            with threads[2:4] as t:
                for k in range(0, 1024, 512):
                    mine = tw.reshard(total, (t.warp, None), "rmem")
                    mine = tw.mma(a[:, k : k + 512], b[k : k + 512], mine)
                    total = tw.reshard(mine, (None, None), "rmem")
            return stored(total)

    a, b = small(64, 1024, dtype=np.float16), small(1024, 64, dtype=np.float16)
    with tw.backend("sim", target=target):
        equal(deep(a, b), wide(a) @ wide(b))


# ---- Storage and layouts ----


@pytest.mark.parametrize("storage", ["smem", "rmem"])
def test_a_computed_value_goes_to_its_storage(storage):
    @tw.jit
    def chain(x):
        with tw.Mesh("block", b=2) as blocks:
            mine = tw.reshard(x, (blocks.b, None), "rmem")
            return stored(tw.reshard(mine * 2, (blocks.b, None), storage) + 1)

    x = counting(64, 32)
    result, _, ptx, _ = run(chain, x)
    equal(result, x * 2 + 1)
    assert ("ld.shared" in ptx) == (storage == "smem")
    assert tw.analyze(chain, x).traffic["smem"].written == x.nbytes * (storage == "smem")


def test_a_value_that_a_loop_carries_in_shared_memory_is_read_from_there(normal):
    @tw.jit
    def power(x, STORAGE: Constant[str]):
        with tw.Mesh("block", b=1):
            y = tw.reshard(x, (None, None), STORAGE)
            for _ in range(4):
                y = tw.reshard(y * 2, (None, None), STORAGE)
            return stored(y)

    x = normal(32, 32)
    for storage, trips in [("smem", 4), ("rmem", 0)]:
        equal(run(power, x, storage)[0], x * 16)
        assert tw.analyze(power, x, storage).traffic["smem"].read // x.nbytes in (trips, trips + 1)


@tw.jit
def transposed_sums(x, LAYOUT: Constant):
    with tw.Mesh("thread", t=32) as threads:
        staged = tw.reshard(x, (None, None), "smem", layout=LAYOUT)
        return stored(tw.sum(tw.reshard(staged, (threads.t, None), "rmem"), 1))


ROWS = Layout((32, 32), (32, 1))


@pytest.mark.parametrize(
    ("layout", "is_free", "vector"),
    [
        (ROWS, False, "v4."),
        (Layout((32, 32), (36, 1)), True, "v4."),
        (Layout((32, 32), (1, 33)), True, ""),
        (composition(Swizzle(3, 2, 3), ROWS), True, "v4."),
        (Swizzle(3, 2, 3), True, "v4."),
    ],
)
def test_a_layout_decides_the_bank_conflicts(tmp_path, layout, is_free, vector):
    x = counting(32, 32)
    result, counters, ptx, notes = run(transposed_sums, x, layout)
    equal(result, x.sum(1))
    assert (counters.bank_conflicts == 0) == is_free
    assert f"ld.shared.{vector}b32" in ptx and not notes
    size = tw.layout.cosize(ROWS if isinstance(layout, Swizzle) else layout)
    assert tw.analyze(transposed_sums, x, layout).kernels[0].shared_bytes == 4 * size
    assemble(ptx, tmp_path)


@pytest.mark.parametrize(
    ("layout", "complaint"),
    [
        (Layout((32, 16)), r"a mode for each axis.*\(32, 32\)"),
        (Layout((32, 32), (16, 1)), "several elements at one offset"),
        (Layout((32, 32), (32, -1)), "negative stride"),
        (Layout((32, 32), (1 << 40, 1)), "more elements than any shared memory"),
        (Layout((32, 32), (tw.Dim("pitch", 32), 1)), "constant sizes"),
        ((32, 1), "takes a tw.layout Layout"),
    ],
)
def test_a_wrong_layout_is_refused_at_its_line(layout, complaint):
    with pytest.raises(tw.TileError, match=complaint) as error:
        transposed_sums(counting(32, 32), layout)
    assert "layout=LAYOUT" in str(error.value)


# ---- Matmuls ----


@tw.jit
def product(a, b, LEFT: Constant, RIGHT: Constant, LAYOUT: Constant = None):
    with tw.Mesh("block", b=1):
        right = tw.reshard(b, (None, None), RIGHT, layout=LAYOUT)
        zeros = tw.zeros((len(a), b.shape[1]), tw.float32)
        return stored(tw.mma(tw.reshard(a, (None, None), LEFT), right, zeros))


@pytest.mark.parametrize(
    ("left", "right", "layout", "instruction", "staged"),
    [
        ("smem", "smem", None, "wgmma", 2),
        ("rmem", "smem", None, "wgmma", 1),
        ("rmem", "rmem", None, "mma.sync", 0),
        ("smem", "smem", Layout((64, 64), (72, 1)), "mma.sync", 2),
        ("smem", "smem", composition(Swizzle(3, 3, 3), Layout((64, 64), (64, 1))), "wgmma", 2),
    ],
)
def test_a_matmul_takes_its_factors_from_their_storage(
    normal, tmp_path, left, right, layout, instruction, staged
):
    a, b = normal(2, 64, 64, dtype=np.float16)
    result, _, ptx, notes = run(product, a, b, left, right, layout)
    assert_close(result, wide(a) @ wide(b))
    assert f"\t{instruction}" in ptx and not notes
    report = tw.analyze(product, a, b, left, right, layout)
    assert report.traffic["smem"].written == staged * a.nbytes
    assemble(ptx, tmp_path)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_factor_may_be_a_part_in_which_a_swizzle_swaps_all_neighbours(small, dtype):
    @tw.jit
    def second_half(a, b):
        with tw.Mesh("thread", t=128):
            left = tw.reshard(a, (None, None), "smem", layout=Swizzle(1, 0, 9))
            return stored(tw.mma(left[16:], b, tw.zeros((16, 32), tw.float32)))

    a, b = small(2, 32, 32, dtype=dtype)
    equal(run(second_half, a, b)[0], wide(a[16:]) @ wide(b))


@pytest.mark.parametrize("depth", [16, 32])
def test_a_factor_may_be_a_part_in_which_a_swizzle_swaps_rows(small, depth):
    @tw.jit
    def second_half(a, b):
        with tw.Mesh("thread", t=128):
            right = tw.reshard(b, (None, None), "smem", layout=Swizzle(3, 3, 3))
            return stored(tw.mma(a, right[8:].T, tw.zeros((64, 8), tw.float32)))

    a, b = small(64, depth, dtype=np.float16), small(16, depth, dtype=np.float16)
    equal(run(second_half, a, b)[0], wide(a) @ wide(b[8:]).T)


@pytest.mark.parametrize("target", ["h100", "b200"])
@pytest.mark.parametrize("is_sliced", [False, True])
def test_float8_is_widened_if_a_placement_rules_out_its_instruction(small, target, is_sliced):
    @tw.jit
    def placed(a, b):
        with tw.Mesh("thread", half=2, t=128) as threads, threads[0] if is_sliced else threads as t:
            total = tw.reshard(tw.zeros((128, 32), tw.float32), (t.t, None), "rmem")
            right = tw.reshard(b, (None, None), "smem" if is_sliced else "rmem")
            return stored(tw.mma(tw.reshard(a, (None, None), "smem"), right, total))

    a, b = (small(rows, 32, dtype=ml_dtypes.float8_e4m3fn) for rows in (128, 32))
    result, _, ptx, _ = run(placed, a, b, target=target)
    equal(result, wide(a) @ wide(b))
    assert "mma" in ptx and "fma.rn" not in ptx


@tw.jit
def by_warps(a, b, ROWS: Constant[int], COLUMNS: Constant[int], LANES: Constant[bool]):
    with tw.Mesh("thread", m=ROWS, n=COLUMNS, lane=32) as t:
        placement = (t.m, t.lane) if LANES else t.m, t.n
        total = tw.reshard(tw.zeros((128, 128), tw.float32), placement, "rmem")
        a, b = tw.reshard(a, (None, None), "smem"), tw.reshard(b, (None, None), "smem")
        return stored(tw.mma(a, b, total))


@pytest.mark.parametrize(("rows", "columns"), [(2, 2), (4, 1), (1, 4), (4, 2)])
def test_warps_divide_a_product_as_they_are_told(normal, rows, columns):
    a, b = normal(128, 32, dtype=np.float16), normal(32, 128, dtype=np.float16)
    result, _, ptx, notes = run(by_warps, a, b, rows, columns, False, target="a100")
    assert_close(result, wide(a) @ wide(b))
    # Each instruction gives a warp 16 x 16 elements of its rows of `a` and its columns of `b`.
    assert ptx.count("ldmatrix") == (128 // rows + 128 // columns) * 32 // 256 and not notes


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_only_tensor_cores_cannot_use_a_split_by_lanes(normal, dtype):
    a, b = normal(128, 32, dtype=dtype), normal(32, 128, dtype=dtype)
    result, _, _, notes = run(by_warps, a, b, 2, 2, True)
    assert_close(result, wide(a) @ wide(b))
    assert any("tensor cores cannot use" in text for text in notes) == (dtype == np.float16)


# ---- Instructions ----

MNEMONICS = {
    "tma": "cp.async.bulk.tensor",
    "cp.async": "cp.async.c",
    "ld.global": "ld.global",
    "st.global": "st.global",
    **{name: name for name in ["ldmatrix", "ld.shared", "stmatrix", "st.shared"]},
}


@tw.jit
def round_trip(x, STEP: Constant[int], USING: Constant):
    pins = [USING if step == STEP else None for step in range(4)]
    with tw.Mesh("block", b=2) as blocks:
        staged = tw.reshard(x, (blocks.b, None), "smem", using=pins[0])
        held = tw.reshard(staged, (blocks.b, None), "rmem", using=pins[1])
        return stored(tw.reshard(held + 1, (blocks.b, None), "smem", using=pins[2]), pins[3])


@pytest.mark.parametrize(
    ("step", "candidates"),
    [
        (0, ["tma", "cp.async", "ld.global"]),
        (1, ["ldmatrix", "ld.shared"]),
        (2, ["stmatrix", "st.shared"]),
        (3, ["tma", "st.global"]),
    ],
)
def test_every_listed_candidate_of_a_move_can_be_pinned(tmp_path, step, candidates):
    x = counting(128, 64, dtype=np.float16)
    assert list(moves(round_trip, x, step, None)[step].candidates) == candidates
    for name in candidates:
        result, _, ptx, notes = run(round_trip, x, step, name)
        equal(result, x + 1)
        assert MNEMONICS[name] in ptx and not notes
        assert moves(round_trip, x, step, name)[step].chosen == name
        if step > 0 and name == candidates[1]:
            assert MNEMONICS[candidates[0]] not in ptx
        assemble(ptx, tmp_path)


def test_a_factor_that_is_moved_to_registers_reports_ldmatrix(normal):
    @tw.jit
    def staged(a, b):
        with tw.Mesh("block", b=1):
            left = tw.reshard(tw.reshard(a, (None, None), "smem"), (None, None), "rmem")
            return stored(left @ tw.reshard(b, (None, None), "smem"))

    a, b = normal(2, 64, 64, dtype=np.float16)
    result, _, ptx, _ = run(staged, a, b)
    assert_close(result, wide(a) @ wide(b))
    assert "ldmatrix" in ptx and moves(staged, a, b)[1].chosen == "ldmatrix"
    assert "sm_90" in moves(round_trip, a, 0, None, target="a100")[2].refused["stmatrix"]


def test_a_store_by_tma_in_a_loop_is_awaited_before_the_kernel_ends():
    @tw.jit
    def increment(x, y):
        with tw.Mesh("block", b=2) as blocks:
            for at in range(0, 96, 32):
                mine = tw.reshard(x[:, at : at + 32], (blocks.b, None), "smem")
                y[:, at : at + 32] = stored(mine + 1, "tma")

    x, y = counting(64, 96), np.zeros((64, 96), np.int32)
    assert "cp.async.bulk.tensor" in run(increment, x, y)[2]
    equal(y, x + 1)


def test_a_refused_pin_gives_the_reason_of_the_kernel_as_it_was_placed():
    @tw.jit
    def shift(x):
        with tw.Mesh("block", b=2) as blocks:
            for at in range(0, 96, 32):
                mine = tw.reshard(x[:, at : at + 32], (blocks.b, None), "smem", using="tma")
                x[:, at + 32 : at + 64] = stored(mine + 1)

    with pytest.raises(tw.TileUnsupportedFeatureError, match="the kernel may write this array"):
        tw.compile(shift, counting(64, 128), target="h100")


def test_a_thread_split_says_who_stores_a_computed_value():
    @tw.jit
    def double(x, BY_ROWS: Constant[bool]):
        with tw.Mesh("thread", t=64) as threads:
            return tw.reshard(x * 2, (threads.t, None) if BY_ROWS else (None, threads.t), "gmem")

    x = counting(64, 64)
    for by_rows, stores in (True, ["st.global.v4"] * 16), (False, ["st.global"] * 64):
        result, _, source, _ = run(double, x, by_rows)
        equal(result, x * 2)
        assert re.findall(r"st\.global(?:\.v\d)?", source) == stores


def test_a_factor_too_large_for_each_thread_is_loaded_once_and_gets_a_note():
    @tw.jit
    def product(a, b):
        with tw.Mesh("thread", t=64) as threads:
            rows = tw.reshard(a, (threads.t, None), "rmem")
            return stored(rows @ tw.reshard(b, (None, None), "rmem"))

    a, b = counting(64, 128, dtype=np.float32), counting(128, 128, dtype=np.float32)
    result, _, source, notes = run(product, a, b)
    equal(result, a @ b)
    assert source.count("ld.global") <= (a.size + b.size) / 64
    assert any("pass through shared memory" in text for text in notes)


@pytest.mark.parametrize("target", ["a100", "h100"])
def test_bytes_in_a_padded_layout_are_transposed_for_a_product(target):
    padded = Layout((64, 128), (144, 1))

    @tw.jit
    def product(a, b):
        with tw.Mesh("thread", t=128):
            right = tw.reshard(b, (None, None), "smem", layout=padded)
            return stored(tw.mma(a, right, tw.zeros((64, 128), tw.int32)))

    a, b = counting(64, 64, dtype=np.int8), counting(64, 128, dtype=np.int8)
    equal(run(product, a, b, target=target)[0], a.astype(np.int32) @ b)


def test_bytes_under_a_fine_swizzle_are_transposed_for_a_product():
    @tw.jit
    def swizzled(a, b):
        with tw.Mesh("thread", t=128):
            right = tw.reshard(b, (None, None), "smem", layout=Swizzle(2, 2, 3))
            return stored(tw.mma(a, right, tw.zeros((32, 32), tw.int32)))

    a = counting(32, 32, dtype=np.int8)
    equal(run(swizzled, a, a, target="a100")[0], wide(a) @ wide(a))
