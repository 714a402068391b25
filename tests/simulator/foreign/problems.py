"""What each Triton fixture computes: its kernel, its arguments and the right answer.

`make.py` compiles these, and the tests run them. Matrices hold small integers, so that their
products are exact in every dtype and in any order.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import block_scaling
import kernels
import ml_dtypes
import numpy as np
from triton_launching import Compiled, Tiled, simulate

FOLDER = Path(__file__).parent


class Launch(NamedTuple):
    kernel: str
    grid: tuple[int, ...]
    arguments: list
    constants: dict
    result: np.ndarray
    expected: np.ndarray
    tolerance: float = 0


class Problem(NamedTuple):
    capability: int
    build: Callable[[], Launch]
    warps: int = 4
    blocks: int = 1  # in a cluster


def integers(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def add():
    (x, y), out = normal(2, 1008), kernels.poison(1008)
    return Launch("add", (2,), [x, y, out, 1008], {"T": 512}, out, x + y)


def softmax():
    x, out = normal(3, 400), kernels.poison(3, 400)
    expected = kernels.softmax_reference(x)
    return Launch("softmax", (3,), [x, out, 400], {"T": 512}, out, expected, 1e-6)


def rms_norm():
    x, out = normal(3, 1000, dtype=ml_dtypes.bfloat16), kernels.poison(3, 1000)
    arguments = [x, x[0].copy(), out, 1000, 1e-5]
    expected = kernels.rms_norm_reference(x, x[0], 1e-5)
    return Launch("rms_norm", (3,), arguments, {"T": 1024}, out, expected, 1e-5)


def matmul(dtype, tiles, transposed="", result=np.float32):
    """`transposed` names the operands that are stored by columns."""
    m, n, k = tiles[0] + 16, tiles[1] + 16, 3 * tiles[2] + 16
    a, b, c = integers((m, k), dtype), integers((k, n), dtype, 1), np.zeros((m, n), result)
    stored_a, *a_strides = (a.T.copy(), 1, m) if "a" in transposed else (a, k, 1)
    stored_b, *b_strides = (b.T.copy(), 1, k) if "b" in transposed else (b, n, 1)
    arguments = [stored_a, stored_b, c, m, n, k, *a_strides, *b_strides]
    constants = dict(zip(("TM", "TN", "TK"), tiles, strict=True)) | {"SUMS": c.dtype}
    return Launch("matmul", (4,), arguments, constants, c, kernels.wide(a) @ kernels.wide(b))


def matmul_tma(rows=64):
    a, b = integers((rows + 8, 328), np.float16), integers((328, 104), np.float16, 1)
    c = kernels.poison(rows + 8, 104, dtype=np.float16)
    arguments = [Tiled(a, (rows, 64)), Tiled(b, (64, 64)), Tiled(c, (rows, 64)), rows + 8, 104, 328]
    constants = {"TM": rows, "TN": 64, "TK": 64}
    return Launch("matmul_tma", (4,), arguments, constants, c, kernels.wide(a) @ kernels.wide(b))


def attention(uses_tma, rows=64):
    q, k, v = normal(3, 2, 128, 32, dtype=np.float16)
    out = kernels.poison(2, 128, 32, dtype=np.float16)
    arrays = [q, k, v, out]
    if uses_tma:
        heights = (rows, 32, 32, rows)
        arrays = [Tiled(x.reshape(-1, 32), (h, 32)) for x, h in zip(arrays, heights, strict=True)]
    constants = {"D": 32, "TM": rows, "TN": 32, "CAUSAL": uses_tma, "FOLDED": True}
    expected = kernels.attention_reference(q, k, v, 0.2, uses_tma)
    name = "attention_tma" if uses_tma else "attention"
    return Launch(name, (128 // rows, 2), [*arrays, 128, 0.2], constants, out, expected, 2e-3)


def count_under_lock():
    out = np.zeros(256, np.int32)
    return Launch("count_under_lock", (20,), [np.zeros(1, np.int32), out], {}, out, out + 20)


def double_box(shape, box, accumulate=False):
    x, out = integers(shape, np.float32), np.ones(shape, np.float32)
    arguments, constants = [Tiled(x, box), Tiled(out, box)], {"ACCUMULATE": accumulate}
    grid = (-(-shape[-1] // box[-1]),)
    return Launch("double_box", grid, arguments, constants, out, 2 * x + accumulate)


def transpose(size):
    x, out = integers((size, size), np.float16), kernels.poison(size, size, dtype=np.float16)
    return Launch("transpose", (1,), [x, out], {"SIZE": size}, out, (x @ x).T)


def one_product(swizzle, transposed, n=64):
    a, b = integers((64, 64), np.float16), integers((64, n), np.float16, 1)
    stored = [a.T.copy(), b.T.copy()] if transposed else [a, b]
    c = kernels.poison(64, n)
    arguments = [*(Tiled(x, x.shape, swizzle if x.shape[1] > 8 else 0) for x in stored), c]
    return Launch("one_product", (1,), arguments, {"TRANSPOSED": transposed}, c, a @ b)


def producer_and_consumer():
    a, b = integers((64, 160), np.float16), integers((160, 32), np.float16, 1)
    c = kernels.poison(64, 32)
    arguments = [Tiled(a, (64, 32), 64), Tiled(b, (32, 32), 64), c, 5]
    return Launch("producer_and_consumer", (1,), arguments, {}, c, a @ b)


def add_product(swizzle, transposed, rows=128, columns=64, shape="32x32b"):
    a, b = integers((rows, 64), np.float16), integers((64, columns), np.float16, 1)
    stored = [a.T.copy(), b.T.copy()] if transposed else [a, b]
    c = integers((rows, columns), np.float32, 2)
    arguments = [*(Tiled(x, x.shape, min(swizzle, 2 * x.shape[1])) for x in stored), c]
    constants = {"TRANSPOSED": transposed, "SHAPE": shape}
    return Launch("add_product", (1,), arguments, constants, c, c + a @ b)


def left_in_tensor_memory(dtype):
    depth = 64 // np.dtype(dtype).itemsize
    a, b, c = (
        integers((128, depth), dtype),
        integers((16, depth), dtype, 1),
        kernels.poison(128, 16),
    )
    expected = kernels.wide(a) @ kernels.wide(b).T
    return Launch("left_in_tensor_memory", (1,), [a, Tiled(b, b.shape, 64), c], {}, c, expected)


def multicast(kernel, rows):
    a, b = integers((rows, 160), np.float16), integers((160, 32), np.float16, 1)
    c = kernels.poison(rows, 32)
    arguments = [Tiled(a, (rows, 32), 64, ([1, 0],)), Tiled(b, (32, 32), 64, ([0, 0],)), c, 5]
    return Launch(kernel, (2,), arguments, {}, c, a @ b)


def paired_product(transposed, dtype=np.float16):
    depth = 64 // np.dtype(dtype).itemsize
    a, b = integers((256, 3 * depth), dtype), integers((3 * depth, 64), dtype, 1)
    right = (
        Tiled(b.T.copy(), (64, depth), 64, ([1, 0],))
        if transposed
        else Tiled(b, (depth, 64), 64, ([0, 1],))
    )
    c = np.full((256, 64), -1, np.int32 if dtype is np.int8 else np.float32)
    arguments = [Tiled(a, (256, depth), 64, ([1, 0],)), right, c, 3]
    expected = kernels.wide(a) @ kernels.wide(b)
    return Launch("paired_product", (2,), arguments, {"TRANSPOSED": transposed}, c, expected)


def scaled_operands(format_name, m, n, k):
    """The two operands, with scales as Triton takes them; and its name for their elements."""
    dtype, scale_dtype, _ = block_scaling.FORMATS[format_name]
    operands = [block_scaling.random_operand(format_name, *each) for each in ((m, k), (n, k, 1))]
    if scale_dtype is not E4M3:
        operands = [x._replace(scales=x.scales.view(np.uint8)) for x in operands]
    return *operands, {E4M3: "e4m3", E5M2: "e5m2"}.get(dtype, "e2m1")


def scaled(format_name, tiles, steps=0):
    """With `steps`, a loop takes its scales by TMA. Without, one product takes them in rows."""
    m, n, k = tiles[0], tiles[1], max(steps, 1) * tiles[2]
    a, b, name = scaled_operands(format_name, m, n, k)
    block, expected = k // a.scales.shape[1], a.values @ b.values.T
    constants = dict(zip(("TM", "TN", "TK"), tiles, strict=True)) | {"BLOCK": block, "FORMAT": name}
    if not steps:
        c = kernels.poison(m, n)
        return Launch("scaled_product", (1,), [*a[:2], *b[:2], c], constants, c, expected)
    c, arguments = kernels.poison(m, n, dtype=BF16), []
    for stored, scales, _ in (a, b):
        rows, width = stored.shape
        box = (rows // 128, tiles[2] // block // 4, 2, 256)
        arguments.append(Tiled(stored, (rows, width // steps)))
        arguments.append(Tiled(block_scaling.interleaved(scales), box))
    arguments += [Tiled(c, c.shape), m, n, k]
    return Launch(
        "scaled_matmul_tma", (1,), arguments, constants, c, kernels.wide(expected.astype(BF16))
    )


def scaled_pair(format_name):
    """The left scales are split between the blocks, and each has all of the right ones."""
    a, b, name = scaled_operands(format_name, 256, 128, 128)
    c, arguments = kernels.poison(256, 128), []
    for (stored, scales, _), split in ((a, 1), (b, 0)):
        blocks = block_scaling.interleaved(scales)
        blocks = blocks.reshape(*blocks.shape[:2], 32, 16)
        arguments.append(Tiled(stored, stored.shape, stored.shape[1], ([1, 0],)))
        arguments.append(Tiled(blocks, blocks.shape, 0, ([split, 0, 0, 0],)))
    return Launch("scaled_pair", (2,), [*arguments, c], {"FORMAT": name}, c, a.values @ b.values.T)


def centre_columns():
    x, out = integers((128, 16), np.float32), kernels.poison(128, 16)
    return Launch("centre_columns", (4,), [x, out], {"SIZE": 128}, out, x - x.sum())


F16, BF16 = np.float16, ml_dtypes.bfloat16
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2

PROBLEMS = (
    {
        "add_sm75": Problem(75, add),
        "softmax_sm80": Problem(80, softmax),
        "rms_norm_sm90": Problem(90, rms_norm),
        "count_under_lock_sm80": Problem(80, count_under_lock),
        "matmul_f16_sm75": Problem(75, partial(matmul, F16, (32, 32, 32))),
        "matmul_f16_sm80": Problem(80, partial(matmul, F16, (32, 32, 32))),
        "matmul_bf16_transposed_sm80": Problem(80, partial(matmul, BF16, (32, 32, 32), "ab")),
        "matmul_f16_narrow_sm80": Problem(80, partial(matmul, F16, (32, 16, 16))),
        "matmul_f16_narrow_transposed_sm80": Problem(80, partial(matmul, F16, (32, 16, 16), "b")),
        "matmul_f16_narrow_sm90": Problem(90, partial(matmul, F16, (64, 16, 16), "a")),
        "matmul_tf32_sm80": Problem(80, partial(matmul, np.float32, (32, 16, 16))),
        "matmul_int8_sm80": Problem(80, partial(matmul, np.int8, (32, 32, 32), "b", np.int32)),
        "matmul_f64_sm80": Problem(80, partial(matmul, np.float64, (16, 16, 16), "", np.float64)),
        "matmul_f16_sm90": Problem(90, partial(matmul, F16, (64, 32, 32), "", F16)),
        "matmul_bf16_transposed_sm90": Problem(90, partial(matmul, BF16, (128, 16, 16), "ab"), 8),
        "matmul_tf32_sm90": Problem(90, partial(matmul, np.float32, (64, 16, 16), "b")),
        "matmul_int8_sm90": Problem(90, partial(matmul, np.int8, (64, 16, 64), "b", np.int32)),
        "matmul_e4m3_sm90": Problem(90, partial(matmul, E4M3, (64, 16, 64), "b")),
        "matmul_e5m2_sm90": Problem(90, partial(matmul, E5M2, (64, 16, 32), "b")),
        "matmul_tma_sm90": Problem(90, matmul_tma),
        "attention_sm80": Problem(80, partial(attention, False)),
        "attention_tma_sm90": Problem(90, partial(attention, True)),
        "transpose_sm90": Problem(90, partial(transpose, 64)),
        "transpose_small_sm90": Problem(90, partial(transpose, 16), 2),
        "box_1d_sm90": Problem(90, partial(double_box, (301,), (128,))),
        "box_2d_added_sm90": Problem(90, partial(double_box, (7, 40), (8, 16), True)),
        "box_3d_sm90": Problem(90, partial(double_box, (2, 7, 72), (2, 8, 32))),
        "box_4d_sm90": Problem(90, partial(double_box, (2, 3, 8, 20), (2, 4, 8, 8))),
        "box_5d_sm90": Problem(90, partial(double_box, (2, 1, 2, 3, 12), (2, 2, 2, 4, 4))),
        "wgmma_wide_sm90": Problem(90, partial(one_product, 128, False, 128)),
        "wgmma_unswizzled_sm90": Problem(90, partial(one_product, 128, False, 8)),
        "producer_and_consumer_sm90": Problem(90, producer_and_consumer),
        "matmul_e4m3_sm89": Problem(89, partial(matmul, E4M3, (32, 16, 32), "b")),
        "matmul_e5m2_sm89": Problem(89, partial(matmul, E5M2, (32, 16, 32), "b")),
        "matmul_tma_sm120": Problem(120, matmul_tma),
        "softmax_sm100": Problem(100, softmax),
        "cluster_sum_sm90": Problem(90, centre_columns, blocks=4),
        "multicast_sm90": Problem(90, partial(multicast, "multicast_to_wgmma", 128), blocks=2),
        "multicast_sm100": Problem(100, partial(multicast, "multicast_to_tcgen05", 256), blocks=2),
        "pair_sm100": Problem(100, partial(paired_product, False), blocks=2),
        "pair_transposed_sm100": Problem(100, partial(paired_product, True), blocks=2),
        "matmul_tma_sm100": Problem(100, partial(matmul_tma, 128)),
        "matmul_bf16_transposed_sm100": Problem(100, partial(matmul, BF16, (128, 16, 16), "ab")),
        "matmul_tf32_sm100": Problem(100, partial(matmul, np.float32, (64, 16, 16), "b")),
        "matmul_int8_sm100": Problem(100, partial(matmul, np.int8, (128, 16, 32), "b", np.int32)),
        "matmul_e4m3_sm100": Problem(100, partial(matmul, E4M3, (128, 16, 32), "b")),
        "matmul_e5m2_sm100": Problem(100, partial(matmul, E5M2, (64, 16, 32), "b")),
        "attention_tma_sm100": Problem(100, partial(attention, True, 128)),
        "tcgen05_64_rows_sm100": Problem(100, partial(add_product, 128, False, 64, 32, "16x256b")),
        "tcgen05_8_warps_sm100": Problem(100, partial(add_product, 128, False, 128, 128), 8),
        "tcgen05_left_f16_sm100": Problem(100, partial(left_in_tensor_memory, F16)),
        "tcgen05_left_tf32_sm100": Problem(100, partial(left_in_tensor_memory, np.float32)),
        "tcgen05_left_e4m3_sm100": Problem(100, partial(left_in_tensor_memory, E4M3)),
        "scaled_mxfp8_tma_sm100": Problem(100, partial(scaled, "mxfp8", (128, 128, 128), 5)),
        "scaled_mxfp4_tma_sm100": Problem(100, partial(scaled, "mxfp4", (128, 128, 256), 3)),
        "scaled_nvfp4_tma_sm100": Problem(100, partial(scaled, "nvfp4", (128, 256, 128), 3), 8),
        "scaled_e5m2_sm100": Problem(100, partial(scaled, "mxfp8_e5m2", (128, 32, 128))),
        "scaled_nvfp4_sm100": Problem(100, partial(scaled, "nvfp4", (128, 64, 64))),
        "scaled_pair_mxfp8_sm100": Problem(100, partial(scaled_pair, "mxfp8"), blocks=2),
        "scaled_pair_mxfp4_sm100": Problem(100, partial(scaled_pair, "mxfp4"), blocks=2),
        "scaled_pair_nvfp4_sm100": Problem(100, partial(scaled_pair, "nvfp4"), blocks=2),
    }
    | {
        f"pair_{name}_sm100": Problem(100, partial(paired_product, True, dtype), blocks=2)
        for name, dtype in {
            "bf16": BF16,
            "tf32": np.float32,
            "e4m3": E4M3,
            "e5m2": E5M2,
            "int8": np.int8,
        }.items()
    }
    | {
        f"scaled_{name}_sm120": Problem(120, partial(scaled, name, (32, 16, 128)))
        for name in block_scaling.FORMATS
    }
    | {
        f"{instruction}_swizzle{swizzle}{'_transposed' * transposed}_sm{capability}": Problem(
            capability, partial(build, swizzle, transposed)
        )
        for instruction, capability, build in [
            ("wgmma", 90, one_product),
            ("tcgen05", 100, add_product),
        ]
        for swizzle in (32, 64, 128)
        for transposed in (False, True)
    }
)


def load(name):
    """A fixture's first line is a comment that says how to launch it."""
    ptx = (FOLDER / f"{name}.ptx").read_text()
    return Compiled(ptx, *json.loads(ptx.partition("\n")[0].partition("launch:")[2]))


def run(name, edit=lambda ptx: ptx):
    """Runs a fixture, perhaps with a fault planted in it, and checks its answer."""
    problem, compiled = PROBLEMS[name], load(name)
    launch = problem.build()
    edited = compiled._replace(ptx=edit(compiled.ptx))
    counters = simulate(edited, problem.capability, launch.grid, launch.arguments)
    np.testing.assert_allclose(kernels.wide(launch.result), launch.expected, 0, launch.tolerance)
    return counters
