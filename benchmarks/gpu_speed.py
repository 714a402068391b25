"""Times Tilewright on a real GPU beside a plain copy, cuBLAS, SDPA and Triton, and checks answers.

    python benchmarks/gpu_speed.py [streaming] [matmul] [attention] [launch]

It needs PyTorch and Triton, and 12 GiB of GPU memory. Every contender is timed in the same way,
with events, at the best of a few tile sizes. A wrong answer or a failed launch of ours ends in
exit status 1.
"""

import statistics
import sys
import time
import traceback
from functools import partial
from pathlib import Path

import torch
import triton
import triton.language as tl
import triton_kernels
from triton.tools.tensor_descriptor import TensorDescriptor

import tilewright as tw

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import kernels

ROWS, WIDTH = 1 << 16, 1 << 12  # 1 GiB of float32
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda", dtype=dtype)


def described(tensor, *tile):
    return TensorDescriptor.from_tensor(tensor.view(-1, tensor.shape[-1]), list(tile))


def milliseconds(call):
    """The median of five batches. An untimed batch keeps the queue ahead of the GPU."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(6)]
    for event in events:
        for _ in range(8):
            call()
        event.record()
    torch.cuda.synchronize()
    return statistics.median(map(torch.cuda.Event.elapsed_time, events, events[1:])) / 8


def best_time(calls, out, expected):
    times = []
    for call in calls:
        out.fill_(float("nan"))
        try:
            call()
        except triton.OutOfResources:
            continue
        error = torch.dist(out.float(), expected) / torch.linalg.vector_norm(expected)
        assert error <= TOLERANCES[out.dtype], f"relative error {error:.2g} from {call}"
        times.append(milliseconds(call))
    return min(times)


def report(name, ours, peers):
    """Prints a row for each peer's time."""
    for peer, theirs in peers.items():
        print(f"| {name} | {ours:.4g} | {peer} | {theirs:.4g} | {theirs / ours:.2f} |", flush=True)


def compare_streaming(name, ours, theirs, out, expected, arrays_moved):
    ours = best_time(ours, out, expected)
    theirs = best_time(
        [partial(call, num_warps=w) for call in theirs for w in (4, 8, 16)], out, expected
    )
    copy = milliseconds(partial(out.copy_, expected)) * arrays_moved / 2
    report(f"{name}, 1 GiB", ours, {"a copy of as many bytes": copy, "Triton": theirs})


def add():
    size = ROWS * WIDTH
    x, y, out = normal(size), normal(size), normal(size)
    ours = [partial(kernels.add[size // t], x, y, out, t) for t in (1024, 4096)]
    theirs = [partial(triton_kernels.add[(size // t,)], x, y, out, size, t) for t in (1024, 4096)]
    compare_streaming("add", ours, theirs, out, x + y, 3)


def softmax():
    x, out = normal(ROWS, WIDTH), normal(ROWS, WIDTH)
    ours = [partial(kernels.softmax[ROWS], x, out, WIDTH)]
    theirs = [partial(triton_kernels.softmax[(ROWS,)], x, out, WIDTH, WIDTH)]
    compare_streaming("softmax", ours, theirs, out, x.softmax(1), 2)


def rms_norm():
    x, weight, out = normal(ROWS, WIDTH), normal(WIDTH), normal(ROWS, WIDTH)
    ours = [partial(kernels.rms_norm[ROWS], x, weight, out, 1e-5, WIDTH)]
    theirs = [partial(triton_kernels.rms_norm[(ROWS,)], x, weight, out, WIDTH, 1e-5, WIDTH)]
    expected = x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1e-5) * weight
    compare_streaming("RMS norm", ours, theirs, out, expected, 2)


def matmul(size, dtype):
    a, b, c = (normal(size, size, dtype=dtype) for _ in range(3))
    ours, theirs = [], []
    for tm, tn, tk, warps, stages in (
        (128, 256, 64, 8, 3),
        (256, 128, 64, 8, 4),
        (128, 128, 64, 4, 4),
    ):
        tiles, options = (tm, tn, tk), {"num_warps": warps, "num_stages": stages}
        ours.append(partial(kernels.matmul[size // tm, size // tn], a, b, c, *tiles))
        grid, sizes = (size // tm * (size // tn),), (size, size, size)
        tiled = described(a, tm, tk), described(b, tk, tn), described(c, tm, tn)
        theirs += [
            partial(
                triton_kernels.matmul[grid],
                a,
                b,
                c,
                *sizes,
                size,
                1,
                size,
                1,
                *tiles,
                tl.float32,
                **options,
            ),
            partial(triton_kernels.matmul_tma[grid], *tiled, *sizes, *tiles, **options),
        ]
    best = partial(best_time, out=c, expected=a.float() @ b.float())
    peers = {"cuBLAS": best([partial(torch.mm, a, b, out=c)]), "Triton": best(theirs)}
    report(f"matmul, {size}^3, {str(dtype).removeprefix('torch.')}", best(ours), peers)


def attention(is_causal):
    heads, length, d = 32, 8192, 128
    q, k, v, out = (normal(heads, length, d, dtype=torch.float16) for _ in range(4))
    scale, ours, theirs = d**-0.5, [], []
    for tm, tn, warps, stages in ((128, 128, 8, 2), (128, 64, 8, 3), (64, 64, 4, 3)):
        grid, constants = (length // tm, heads), (d, tm, tn, is_causal)
        ours.append(partial(kernels.attention[grid], q, k, v, out, scale, *constants))
        tiled = [described(x, rows, d) for x, rows in ((q, tm), (k, tn), (v, tn), (out, tm))]
        theirs += [
            partial(
                kernel[grid],
                *arrays,
                length,
                scale,
                *constants,
                FOLDED=True,
                num_warps=warps,
                num_stages=stages,
            )
            for kernel, arrays in (
                (triton_kernels.attention, (q, k, v, out)),
                (triton_kernels.attention_tma, tiled),
            )
        ]
    reference = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=is_causal)
    expected = reference(q[None].float(), k[None].float(), v[None].float())[0]
    best = partial(best_time, out=out, expected=expected)
    sdpa = partial(reference, q[None], k[None], v[None])
    best([lambda: out.copy_(sdpa()[0])])  # which checks its answer; the copy is not timed
    peers = {"PyTorch's SDPA": milliseconds(sdpa), "Triton": best(theirs)}
    report("attention, causal" if is_causal else "attention", best(ours), peers)


def launch():
    """The host's time, so this alone is measured with its clock."""
    x, out = normal(1024), normal(1024)

    def host_milliseconds(call):
        best_time([call], out, x + x)
        start = time.perf_counter()
        for _ in range(5000):
            call()
        return (time.perf_counter() - start) * 1000 / 5000

    ours = host_milliseconds(lambda: kernels.add[1](x, x, out, 1024))
    theirs = host_milliseconds(lambda: triton_kernels.add[(1,)](x, x, out, 1024, 1024))
    report("launch of a cached kernel", ours, {"Triton": theirs})


def main():
    if not torch.cuda.is_available():
        sys.exit("This needs a GPU. benchmarks/gpu_code.py compares generated code without one.")
    versions = f"PyTorch {torch.__version__}, Triton {triton.__version__}"
    print(f"{torch.cuda.get_device_name()}, {versions}\n")
    print("| Kernel | Ours, ms | Peer | Peer, ms | Our speed / peer's |")
    print("| --- | ---: | --- | ---: | ---: |")
    halves = torch.float16, torch.bfloat16
    groups = {
        "streaming": [add, softmax, rms_norm],
        "matmul": [partial(matmul, size, dtype) for size in (4096, 8192) for dtype in halves],
        "attention": [partial(attention, is_causal) for is_causal in (False, True)],
        "launch": [launch],
    }
    status = 0
    for comparison in [each for name in sys.argv[1:] or groups for each in groups[name]]:
        try:
            comparison()
        except (AssertionError, tw.TileError):
            traceback.print_exc()
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
