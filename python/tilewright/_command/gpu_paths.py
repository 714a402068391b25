"""One small product for each of a GPU's paths, for `tilewright doctor`.

Each runs in a process of its own, since a fault ends CUDA for the whole process, and may hang it.
"""

from __future__ import annotations

import os
import subprocess
import sys
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

import tilewright as tw

from .. import _core

_TIMEOUT_SECONDS = 60
_ABSENT = 3  # the exit status if the GPU has no such path

# The dtypes of the elements and of their scales, and how many scales 128 bytes have.
_SCALED_FORMS = {
    "mxfp8": (tw.float8_e4m3fn, ml_dtypes.float8_e8m0fnu, 4),
    "mxfp4": (tw.float4_e2m1fn, ml_dtypes.float8_e8m0fnu, 8),
    "nvfp4": (tw.float4_e2m1fn, ml_dtypes.float8_e4m3fn, 16),
}

_Problem = tuple[Any, tuple[Any, Any], Any]  # a kernel, its two operands and the right answer


class GpuPath(NamedTuple):
    name: str
    instruction: str  # which shows that the code takes this path
    disabled: str  # the paths that the compiler would prefer

    @property
    def switch(self) -> str | None:
        """Its name in TILEWRIGHT_GPU_DISABLE. Nothing is left to take the place of `mma.sync`."""
        return None if self.name == "mma.sync" else self.name.split()[0]


PATHS = (
    GpuPath("mma.sync", "mma.sync", "tma,wgmma,cp.async,tcgen05"),
    GpuPath("float8", "m16n8k32.row.col.f32.e4m3", "tma,wgmma,cp.async,tcgen05"),
    GpuPath("cp.async", "cp.async.cg", "tma,wgmma,tcgen05"),
    GpuPath("wgmma", "wgmma.mma_async", "tma,cp.async"),
    GpuPath("tcgen05", "tcgen05.mma", "tma,cp.async"),
    GpuPath("tma", "cp.async.bulk.tensor", ""),
    GpuPath("tma of a slice", "cp.async.bulk.tensor.4d", ""),
    GpuPath("tma of a list", "fence.proxy.tensormap", ""),
    GpuPath("tma in a loop", "cp.async.bulk.wait_group 0", ""),
    GpuPath("clusters", "multicast", "pairs"),
    GpuPath("pairs", "cta_group::2", ""),
    GpuPath("turns in a chain", "bar.arrive", ""),
    GpuPath("tcgen05 in a chain", "tcgen05.mma", ""),
    GpuPath("scales of mxfp8", "mxf8f6f4.block_scale", ""),
    GpuPath("scales of mxfp4", "block_scale", ""),
    GpuPath("scales of nvfp4", "mxf4nvf4.block_scale", ""),
    GpuPath("overlap", "griddepcontrol.wait", "graphs"),
    GpuPath("graphs", "", ""),
    GpuPath("persistent", "%nctaid.x", ""),
    GpuPath("split-k", "The next kernel", ""),
)


def _multiply(given: Any, right: Any, out: Any, form: tw.Constant[str]) -> None:
    if form == "slice":
        left = given.slice(0, tw.bid(0) + 3, 100)
    else:
        left = given[tw.bid(0) + 1] if form == "list" else given
    rows = 256 if form == "pairs" else 128
    for trip in range(2 if form == "loop" else 1):
        total = tw.zeros((rows, 128), tw.float32)
        for k in range(tw.cdiv(left.shape[1], 64)):
            factors = tw.load(left, (0, k), (rows, 64)), tw.load(right, (k, 0), (64, 128))
            if form == "float8":
                factors = factors[0].astype(tw.float8_e4m3fn), factors[1].astype(tw.float8_e4m3fn)
            total = tw.mma(*factors, total)
        tw.store(out, (0, 0), (total * (trip if form == "loop" else 1)).astype(out.dtype))


def _multiply_twice(left: Any, right: Any, out: Any, form: tw.Constant[str]) -> None:
    """left @ left.T @ right, in one loop, as attention chains two products."""
    first, total = tw.load(left, (0, 0), (128, 64)), tw.zeros((128, 128), tw.float32)
    for k in range(tw.cdiv(right.shape[0], 64)):
        second = tw.load(left, (k, 0), (64, 64)).transpose()
        weights = tw.mma(first, second, tw.zeros((128, 64), tw.float32)).astype(left.dtype)
        total = tw.mma(weights, tw.load(right, (k, 0), (64, 128)), total)
    tw.store(out, (0, 0), total.astype(out.dtype))


def _multiply_scaled(left: Any, right: Any, out: Any, form: tw.Constant[str]) -> None:
    """Scales are stored as a matrix, or else in the order that tensor memory has them."""
    dtype, _, count = _SCALED_FORMS[form]

    def load(stored: Any, scales: Any, k: Any) -> Any:
        flat = tw.load(stored, (0, k), (128, 128)).reshape((-1,))
        elements = tw.unpack_from_bytes(flat, dtype).reshape((128, -1))
        if scales.ndim == 2:
            return elements, tw.load(scales, (0, k), (128, count))
        digits = tw.load(scales, (k, 0, 0), (count // 4, 32, 16)).reshape((-1, 32, 4, 4))
        return elements, digits.permute((2, 1, 0, 3)).reshape((128, count))

    total = tw.zeros((128, 128), tw.float32)
    for k in range(left[0].shape[1] // 128):
        (a, a_scales), (b, b_scales) = load(left[0], left[1], k), load(right[0], right[1], k)
        total = tw.mma_scaled(a, a_scales, b.transpose(), b_scales.transpose(), total)
    tw.store(out, (0, 0), total)


def _scaled_problem(form: str) -> _Problem:
    random, (dtype, scale_dtype, count) = np.random.default_rng(0), _SCALED_FORMS[form]
    is_packed, trips = dtype == tw.float4_e2m1fn, 8
    elements = random.integers(-3, 4, (2, 128, trips * (256 if is_packed else 128)))
    scales = random.choice([0.5, 1, 2], (2, 128, trips * count))
    if form == "nvfp4":  # every other trip has negative scales
        scales *= np.where(
            np.arange(trips * count) // count % 2, random.choice([-1, 1], scales.shape), 1
        )
    values = elements * scales.repeat(elements.shape[2] // scales.shape[2], 2)
    stored = elements.astype(getattr(ml_dtypes, dtype.name)).view("u1")
    if is_packed:
        stored = stored[..., ::2] | stored[..., 1::2] << 4
    if form != "mxfp4":
        scales = scales.reshape(2, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4).reshape(2, -1, 32, 16)
    left, right = zip(stored, scales.astype(scale_dtype, "C"), strict=True)
    return tw.kernel(_multiply_scaled), (left, right), (values[0] @ values[1].T).astype("f4")


def _plain_problem(form: str) -> _Problem:
    random = np.random.default_rng(0)
    height = 256 if form == "pairs" else 128
    shapes = (height - 8, 328), (328, 128)
    left, right = (random.integers(-3, 4, shape).astype("f2") for shape in shapes)
    given = [right.T.copy(), left] if form == "list" else left
    rows = left[3:100] if form == "slice" else left
    if form == "chain":
        given, right = left[:, :64], right[:120]
        rows = given @ given.T
    expected = np.pad(rows.astype("f4") @ right.astype("f4"), [(0, height - len(rows)), (0, 0)])
    kernel = tw.kernel(_multiply_twice if form == "chain" else _multiply)
    kernel = kernel.replace_hints(num_ctas=2 if form in ("clusters", "pairs") else None)
    return kernel, (given, right), expected.astype("f2")


def _compare(result: Any, expected: Any) -> int:
    """Small whole numbers make each product exact, so the CPU's is the same to the bit."""
    if np.array_equal(result, expected):
        return 0
    print("its answer differs from the CPU's", file=sys.stderr)
    return 1


def _run_kernel(path: GpuPath) -> int:
    form = path.name.split()[-1]
    make_problem = _scaled_problem if path.name.startswith("scales") else _plain_problem
    kernel, operands, expected = make_problem(form)
    out = np.full_like(expected, np.nan)
    if path.instruction not in tw.compile(kernel, *operands, out, form).source:
        return _ABSENT
    kernel[1](*operands, out, form)
    return _compare(out, expected)


def _run_matmul(path: GpuPath) -> int:
    """A tensor function with more tiles than any GPU has multiprocessors, or with just one."""
    random = np.random.default_rng(0)
    rows, depth = (49152, 16) if path.name == "persistent" else (64, 4160)
    shapes = (rows, depth), (depth, 64)
    left, right = (random.integers(-1, 2, shape).astype("f2") for shape in shapes)
    function = tw.jit(lambda left, right: left @ right)
    if path.instruction not in tw.compile(function, left, right).source:
        return _ABSENT
    return _compare(function(left, right), left.astype("f4") @ right.astype("f4"))


def _run_sequence(path: GpuPath) -> int:
    """Four calls of four launches, in clusters if the GPU has them. Each shifts the columns."""
    multiply = tw.kernel(_multiply).replace_hints(num_ctas=2)

    @tw.jit
    def shift(x: Any, by: Any, spare: Any) -> None:
        for _ in range(2):
            multiply[1](x, by, spare, "clusters")
            multiply[1](spare, by, x, "clusters")

    start = np.random.default_rng(0).integers(-3, 4, (128, 128)).astype("f2")
    arrays = [tw.to_device(each) for each in (start, np.roll(np.eye(128, dtype="f2"), 1, 1), start)]
    if path.instruction not in tw.compile(shift, *arrays).source:
        return _ABSENT
    before = _core.count_graphs()
    for _ in range(4):
        shift(*arrays)
    launched, refused = np.subtract(_core.count_graphs(), before)
    if refused:
        print("the driver refuses the graph, so launches are made one by one", file=sys.stderr)
        return 1
    if path.name == "graphs" and not launched:
        return _ABSENT
    return _compare(arrays[0].numpy(), np.roll(start, 16, 1))


_RUNNERS = {
    "overlap": _run_sequence,
    "graphs": _run_sequence,
    "persistent": _run_matmul,
    "split-k": _run_matmul,
}


def _run(path: GpuPath, ordinal: int) -> int:
    with tw.backend("cuda", device=ordinal):
        return _RUNNERS.get(path.name, _run_kernel)(path)


def _failure(process: subprocess.Popen[str]) -> str | None:
    try:
        errors = process.communicate(timeout=_TIMEOUT_SECONDS)[1]
    except subprocess.TimeoutExpired:
        process.kill()
        return f"it did not end in {_TIMEOUT_SECONDS} s"
    if process.returncode in (0, _ABSENT):
        return None
    return errors.strip().rpartition("\n")[2] or f"it ended with status {process.returncode}"


def check_paths(ordinal: int) -> tuple[list[str], list[str]]:
    """The paths that work, and a line for each that fails."""
    working, failures, to_avoid = [], [], dict[str, None]()
    for number, path in enumerate(PATHS):
        process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(number), str(ordinal)],
            env=os.environ | {"TILEWRIGHT_GPU_DISABLE": ",".join([path.disabled, *to_avoid])},
            stderr=subprocess.PIPE,
            errors="replace",
            text=True,
        )
        if cause := _failure(process):
            failures.append(f"{path.name} fails: {cause}")
            to_avoid |= {path.switch: None} if path.switch else {}
        elif process.returncode != _ABSENT:
            working.append(path.name)
    if to_avoid:
        failures.append(f"To avoid that, set TILEWRIGHT_GPU_DISABLE={','.join(to_avoid)}")
    return working, failures


if __name__ == "__main__":
    sys.exit(_run(PATHS[int(sys.argv[1])], int(sys.argv[2])))
