"""Holds `tw.analyze`'s predicted time against the measured time, and prints a Markdown table.

    python benchmarks/predictions.py

It runs the five example kernels on the CPU, and on the first GPU if that is one of the targets.
On the CPU it also runs the two sets of functions in predicted_functions.py.
Every answer is checked, and a wrong one ends in an error. Last comes the time that
analysis itself takes on the layers of a transformer.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import predicted_functions

import tilewright as tw
from tilewright._host import devices

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import kernels

GPUS = {(75, 40): "t4", (80, 108): "a100", (90, 132): "h100"}  # by capability and multiprocessors
CHECKED_ROWS = 64
generator = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return generator.standard_normal(shape, np.float32).astype(dtype, copy=False)


# Each case gives its title, grid, inputs, output, other arguments, and its expected first rows.


def add(size):
    x, y = normal(2, size)
    expected = kernels.wide(x[:CHECKED_ROWS]) + y[:CHECKED_ROWS]
    return f"{size} elements", size // 1024, [x, y], np.empty_like(x), [1024], expected


def softmax(rows, width):
    x = normal(rows, width)
    expected = kernels.softmax_reference(x[:CHECKED_ROWS])
    return f"{rows} x {width}", rows, [x], np.empty_like(x), [width], expected


def rms_norm(rows, width):
    x, weight = normal(rows, width), normal(width)
    expected = kernels.rms_norm_reference(x[:CHECKED_ROWS], weight, 1e-6)
    return f"{rows} x {width}", rows, [x, weight], np.empty_like(x), [1e-6, width], expected


def matmul(side, tile, dtype):
    a, b = normal(2, side, side, dtype=dtype)
    grid, expected = (side // tile[0], side // tile[1]), kernels.wide(a[:CHECKED_ROWS]) @ b
    return f"{side}^3 {a.dtype}", grid, [a, b], np.empty_like(a), tile, expected


def attention(heads, length, depth, tile, dtype):
    q, k, v = normal(3, heads, length, depth, dtype=dtype)
    expected = kernels.attention_reference(q[:1], k[:1], v[:1], depth**-0.5, True)
    title, rest = (
        f"causal {heads} x {length} x {depth} {q.dtype}",
        [depth**-0.5, depth, *tile, True],
    )
    return title, (length // tile[0], heads), [q, k, v], np.empty_like(q), rest, expected


CASES = {
    "cpu": [
        (add, 1 << 18),
        (add, 1 << 24),
        (softmax, 256, 1024),
        (softmax, 4096, 4096),
        (rms_norm, 256, 1024),
        (rms_norm, 4096, 4096),
        (matmul, 256, (64, 64, 64), np.float32),
        (matmul, 2048, (256, 256, 128), np.float32),
        (attention, 2, 512, 64, (64, 64), np.float32),
        (attention, 8, 2048, 64, (128, 128), np.float32),
    ],
    "cuda": [
        (add, 1 << 26),
        (softmax, 16384, 4096),
        (rms_norm, 16384, 4096),
        (matmul, 4096, (128, 256, 64), np.float16),
        (attention, 32, 4096, 128, (128, 128), np.float16),
    ],
}


def measure(backend, target, case, *sizes):
    kernel = getattr(kernels, case.__name__)
    title, grid, inputs, out, rest, expected = case(*sizes)
    predicted = tw.analyze(kernel, *inputs, out, *rest, grid=grid, target=target).time_ns
    with tw.backend(backend):
        arrays = [tw.to_device(array) if backend == "cuda" else array for array in [*inputs, out]]
        measured = 1e9 * tw.benchmark(partial(kernel[grid], *arrays, *rest))
    result = arrays[-1].numpy() if backend == "cuda" else out
    kernels.assert_close(result[: len(expected)], expected)
    print_row(target, f"{case.__name__}, {title}", predicted, measured)


def measure_function(title, function, *shapes):
    arguments = [predicted_functions.make(generator, shape) for shape in shapes]
    compiled = tw.jit(function)
    predicted = tw.analyze(compiled, *arguments, target="cpu").time_ns
    with tw.backend("cpu"):
        result = compiled(*arguments)
        measured = 1e9 * tw.benchmark(partial(compiled, *arguments))
    wide = [kernels.wide(each) if each.dtype.kind == "f" else each for each in arguments]
    expected, limit = function(*wide), 2e-3 if result.dtype == np.float16 else 1e-4
    np.testing.assert_allclose(result, expected, 0, limit * np.abs(expected).max())
    print_row("cpu", title, predicted, measured)


def print_row(target, title, predicted, measured):
    times = f"{predicted / 1e3:.1f} | {measured / 1e3:.1f}"
    print(f"| {target} | {title} | {times} | {predicted / measured:.2f} |", flush=True)


def normalised(x):
    return x * tw.rsqrt(tw.mean(x * x, -1, keepdims=True) + 1e-5)


@tw.jit
def transformer(x, square, up, down):
    length, width = x.shape

    def heads(projected, order):
        return tw.permute(projected.reshape((length, width // 64, 64)), order)

    for layer in range(up.shape[0]):
        h, own = normalised(x), square[layer]
        scores = heads(h @ own[0], (1, 0, 2)) @ heads(h @ own[1], (1, 2, 0)) * 0.125
        e = tw.exp(scores - tw.max(scores, -1, keepdims=True))
        mixed = (e / tw.sum(e, -1, keepdims=True)) @ heads(h @ own[2], (1, 0, 2))
        x = x + tw.permute(mixed, (1, 0, 2)).reshape((length, width)) @ own[3]
        wide = normalised(x) @ up[layer]
        x = x + (0.5 * wide * (1 + tw.erf(wide * 0.5**0.5))) @ down[layer]
    return x


def time_analysis():
    print("\n| Transformer on an H100 | Launches | Analysis with compiling, ms |")
    print("| --- | ---: | ---: |")
    for layers, length, width in [(1, 1024, 768), (1_000_000, 1000, 768), (80, 32768, 8192)]:
        weights = (4, width, width), (width, 4 * width), (4 * width, width)
        shapes = [(length, width), *((layers, *shape) for shape in weights)]
        analyse = partial(tw.analyze, transformer, *(tw.Tensor[s, tw.float16] for s in shapes))
        title = f"depth {layers}, width {width}, {length} tokens"
        print(f"| {title} | {analyse().launches} | {1e3 * tw.benchmark(analyse):.0f} |")


def main():
    targets = {"cpu": "cpu"}
    if "cuda" in tw.backends():
        facts = devices.facts_of(devices.cuda_device())
        multiprocessors, _, bus_bits = facts.model
        if gpu := GPUS.get((facts.capability, multiprocessors)):
            targets["cuda"] = "h200" if gpu == "h100" and bus_bits > 5120 else gpu
    print("| Target | Kernel | Predicted, µs | Measured, µs | Ratio |")
    print("| --- | --- | ---: | ---: | ---: |")
    for backend, target in targets.items():
        for case in CASES[backend]:
            measure(backend, target, *case)
    for name, cases in predicted_functions.SETS.items():
        print(f"| **{name}** | | | | |")
        for case in cases:
            measure_function(*case)
    if "cuda" not in targets:
        print("\nNo GPU that analysis describes is present, so none was measured.")
    time_analysis()


if __name__ == "__main__":
    main()
