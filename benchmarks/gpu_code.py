"""Ranks Tilewright's GPU code against Triton's, on the same problems and tiles, with no GPU.

    python benchmarks/gpu_code.py [softmax] [matmul] [scaled] [attention] [sm_80] [sm_100] ...

Both run on the simulator, which checks their answers and counts what they do, and both go through
one ptxas. Triton gets 4 and 8 warps, and from sm_90 on both pointers and TMA descriptors; the
variant that spills least, and then runs the fewest instructions, is shown. These are counts, not
timings.
"""

import math
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import triton.language as tl
import triton_kernels
from folded_attention import folded_attention
from triton_compiling import compile_offline
from triton_launching import Tiled, simulate

import tilewright as tw

sys.path[:0] = [str(Path(__file__).parents[1] / name) for name in ("examples", "tests")]

import block_scaling  # noqa: E402
import kernels  # noqa: E402
import toolkit  # noqa: E402

SHARED_KIB = {80: 163, 89: 99, 90: 227, 100: 227, 120: 99}


class Launch(NamedTuple):
    kernel: Callable
    grid: tuple[int, ...]
    arguments: list
    constants: dict


class Problem(NamedTuple):
    name: str
    ours: Launch
    with_pointers: Launch | None
    with_tma: Launch | None
    out: np.ndarray
    expected: np.ndarray
    least_capability: int = 0


class Measures(NamedTuple):
    instructions: int
    sectors: int
    conflicts: int
    machine_code: float
    registers: int
    spilled_bytes: int
    is_serialised: bool


def normal(*shape, dtype=np.float16):
    """Aligned as a GPU's arrays are, since a launch keeps a host array's alignment."""
    size = np.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + 256, np.uint8)
    array = room[-room.ctypes.data % 256 :][:size].view(dtype).reshape(shape)
    array[...] = np.random.default_rng(0).standard_normal(shape)
    return array


def softmax(width, tile):
    x, out = (normal(64, width, dtype=np.float32) for _ in range(2))
    ours = Launch(kernels.softmax, (64,), [x, out], {"T": tile})
    theirs = Launch(triton_kernels.softmax, (64,), [x, out, width], {"T": tile})
    return Problem(f"softmax, width {width}", ours, theirs, None, out, kernels.softmax_reference(x))


def matmul(tm, tn, tk):
    m, n, k = 256, 256, 2048
    a, b, c = normal(m, k), normal(k, n), normal(m, n)
    tiles, blocks = {"TM": tm, "TN": tn, "TK": tk}, (m // tm * (n // tn),)
    tiled = [Tiled(a, (tm, tk)), Tiled(b, (tk, tn)), Tiled(c, (tm, tn))]
    return Problem(
        f"matmul, {tm}x{tn}x{tk} tiles",
        Launch(kernels.matmul, (m // tm, n // tn), [a, b, c], tiles),
        Launch(
            triton_kernels.matmul,
            blocks,
            [a, b, c, m, n, k, k, 1, n, 1],
            tiles | {"SUMS": tl.float32},
        ),
        Launch(triton_kernels.matmul_tma, blocks, [*tiled, m, n, k], tiles),
        c,
        kernels.wide(a) @ kernels.wide(b),
    )


def aligned(array):
    copy = normal(array.nbytes, dtype=np.uint8).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def scaled_matmul(name, tm, tn, tk, unsigned_scales=False):
    """Both kernels take their scales in the order that tensor memory has them."""
    m, n, k = 256, 256, 4096
    block = block_scaling.FORMATS[name][2]
    a, b = (block_scaling.random_operand(name, 256, k, seed) for seed in range(2))
    c, arrays, tiled = normal(m, n), [], []
    for (stored, scales, _), rows in ((a, tm), (b, tn)):
        stored, scales = aligned(stored), aligned(block_scaling.interleaved(scales))
        arrays += [stored, scales]
        tiled.append(Tiled(stored, (rows, tk * stored.shape[1] // k)))
        scales = scales if name == "nvfp4" else scales.view(np.uint8)
        tiled.append(Tiled(scales, (rows // 128, tk // block // 4, 2, 256)))
    tiles = {"TM": tm, "TN": tn, "TK": tk, "BLOCK": block}
    kernel = block_scaling.scaled_matmul.replace_hints(unsigned_scales=unsigned_scales)
    return Problem(
        f"{name} matmul, {tm}x{tn}x{tk} tiles" + ", unsigned_scales" * unsigned_scales,
        Launch(kernel, (m // tm, n // tn), [*arrays, c], tiles),
        None,
        Launch(
            triton_kernels.scaled_matmul_tma,
            (m // tm * (n // tn),),
            [*tiled, Tiled(c, (tm, tn)), m, n, k],
            tiles | {"FORMAT": "e4m3" if name == "mxfp8" else "e2m1"},
        ),
        c,
        a.values @ b.values.T,
        least_capability=100,
    )


def attention(is_causal, folded_by):
    """`folded_by` says which kernels have the scale folded by hand: "", "Triton's" or "both"."""
    length, d, tm, tn, scale = 1024, 128, 128, 64, 0.09
    q, k, v = normal(3, 1, length, d)
    out = normal(1, length, d)
    constants, grid = {"D": d, "TM": tm, "TN": tn, "CAUSAL": is_causal}, (length // tm, 1)
    tiled = [Tiled(x[0], (rows, d)) for x, rows in ((q, tm), (k, tn), (v, tn), (out, tm))]
    ours = folded_attention if folded_by == "both" else kernels.attention
    folding = constants | {"FOLDED": bool(folded_by)}
    return Problem(
        "attention" + ", causal" * is_causal + f", {folded_by} folded" * bool(folded_by),
        Launch(ours, grid, [q, k, v, out, scale], constants),
        Launch(triton_kernels.attention, grid, [q, k, v, out, length, scale], folding),
        Launch(triton_kernels.attention_tma, grid, [*tiled, length, scale], folding),
        out,
        kernels.attention_reference(q, k, v, scale, is_causal),
    )


def matrix_flops(instruction):
    """Of one warp's share."""
    if shape := re.search(r"HGMMA\.(\d+)x(\d+)x(\d+)", instruction):
        return 2 * int(shape[1]) * int(shape[2]) * int(shape[3]) // 4
    depth = re.search(r"MMA\.(?:SF\.)?168(16|32|64)", instruction)
    return 2 * 16 * 8 * int(depth[1]) if depth else 0


def machine_code_cost(listing, warps):
    """SASS instructions for each MFLOP in the busiest loop; with no such loop, for each block.

    NaN for tcgen05, whose loops only some warps run.
    """
    code = {int(at, 16): text for at, text in re.findall(r"/\*(\w{4,})\*/\s+(.*?);", listing)}
    end = next((at for at, text in code.items() if text.strip() == "EXIT"), max(code))
    loops = [
        [code[at] for at in range(int(branch[1], 16), last + 16, 16)]
        for last, text in code.items()
        if (branch := re.search(r"BRA.* 0x(\w+)", text)) and int(branch[1], 16) < last
        if re.match(r"@|BRA\.U !?UP", text) or last < end  # the rest come back from out of line
    ]
    body = max(loops, key=lambda loop: (sum(map(matrix_flops, loop)), -len(loop)), default=[])
    if flops := sum(map(matrix_flops, body)):
        return len(body) * 1e6 / flops
    return math.nan if "UTC" in listing else (end // 16 + 1) * warps


def measure(problem, ptx, run):
    problem.out[...] = np.nan
    with tw.sim.profile() as counters:
        run()
    kernels.assert_close(problem.out, problem.expected)
    with tempfile.TemporaryDirectory() as folder:
        report = toolkit.assemble(ptx, Path(folder))
        command = [toolkit.find_tool("cuobjdump"), "-sass", "kernel.cubin"]
        listing = subprocess.check_output(command, cwd=folder, text=True, stderr=subprocess.STDOUT)
    threads = int(re.search(r"\.(?:req|max)ntid (\d+)", ptx)[1])
    return Measures(
        counters.instructions,
        counters.global_sectors,
        counters.bank_conflicts,
        machine_code_cost(listing, threads // 32),
        int(re.search(r"Used (\d+) registers", report)[1]),
        int(re.search(r"(\d+) bytes spill stores", report)[1]),
        "serialized" in report,
    )


def measure_ours(problem, capability):
    kernel, grid, arguments, constants = problem.ours
    arguments = [*arguments, *constants.values()]
    ptx = tw.compile(kernel, *arguments, target=f"sm_{capability}").source
    with tw.backend("sim", target=f"sm_{capability}"):
        return measure(problem, ptx, lambda: kernel[grid](*arguments))


def measure_triton(problem, capability, launch, warps):
    """With Triton's usual three stages, or as many as fit."""
    kernel, grid, arguments, constants = launch
    options = {"num_warps": warps, "ptx_version": 87 if capability < 100 else 88}
    for stages in (3, 2, 1):
        compiled = compile_offline(
            kernel, capability, arguments, constants, num_stages=stages, **options
        )
        if compiled.shared_bytes <= 1024 * SHARED_KIB[capability]:
            break
    return measure(problem, compiled.ptx, lambda: simulate(compiled, capability, grid, arguments))


def best_of_triton(problem, capability):
    launches = {"pointers": problem.with_pointers, "TMA": capability >= 90 and problem.with_tma}
    variants = {
        f"{kind}, {warps} warps": measure_triton(problem, capability, launch, warps)
        for kind, launch in launches.items()
        for warps in (4, 8)
        if launch
    }
    return min(variants.items(), key=lambda item: (item[1].spilled_bytes, item[1].instructions))


def cell(ours, theirs, shows_ratio):
    if isinstance(ours, bool):
        return " / ".join("yes" if value else "no" for value in (ours, theirs))
    if math.isnan(ours + theirs):
        return "-"
    return f"{ours:,.0f} / {theirs:,.0f}" + (f" = {ours / theirs:.2f}" if shows_ratio else "")


def main():
    problems = {
        "softmax": lambda: [softmax(4096, 4096), softmax(1008, 1024)],
        "matmul": lambda: [matmul(128, 128, 32), matmul(128, 256, 64)],
        "scaled": lambda: [
            scaled_matmul("mxfp8", 128, 128, 128),
            scaled_matmul("mxfp4", 128, 128, 256),
            scaled_matmul("nvfp4", 128, 128, 256),
            scaled_matmul("nvfp4", 128, 128, 256, unsigned_scales=True),
        ],
        "attention": lambda: [
            attention(is_causal, folded_by)
            for folded_by in ("", "both", "Triton's")
            for is_causal in (False, True)
        ],
    }
    headings = ["Problem", "Target", "PTX instructions", "Sectors", "Bank conflicts", "SASS"]
    headings += ["Registers", "Spilled bytes", "Serialised wgmma", "Triton's variant"]
    print("Each cell is Tilewright / Triton. SASS is warp instructions for each MFLOP in the main")
    print(
        "loop, leaving out a producer warp's; for softmax, up to the first exit, for each block.\n"
    )
    print(f"| {' | '.join(headings)} |\n|{' --- |' * len(headings)}")
    capabilities = [int(word[3:]) for word in sys.argv[1:] if word.startswith("sm_")]
    for name in [word for word in sys.argv[1:] if not word.startswith("sm_")] or problems:
        for problem in problems[name]():
            for capability in capabilities or (80, 89, 90, 100, 120):
                if capability < problem.least_capability:
                    continue
                variant, theirs = best_of_triton(problem, capability)
                pairs = zip(
                    Measures._fields, measure_ours(problem, capability), theirs, strict=True
                )
                ratios = ("instructions", "sectors", "machine_code")
                cells = [cell(a, b, field in ratios) for field, a, b in pairs]
                print(
                    f"| {problem.name} | sm_{capability} | {' | '.join(cells)} | {variant} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
