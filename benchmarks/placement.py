"""The placed functions of examples/placed.py beside the hand-written kernels, with the same tiles.

Prints the instructions that each executes on simulated GPUs, and their times on this CPU. Both
sides allocate their result in each call. Every answer is checked.
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
sys.path.insert(0, str(Path(__file__).parent / "cpu"))

import kernels
import placed
from measure import Peer, compare, describe_machine, duration

import tilewright as tw

GPUS = ["h100", "a100", "b200", "rtx4090"]


def normal(shape, dtype):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def matmul(size, dtype, tiles):
    a, b = normal((2, size, size), dtype)

    def by_hand():
        c = np.empty_like(a)
        kernels.matmul[size // tiles[0], size // tiles[1]](a, b, c, *tiles)
        return c

    expected = kernels.wide(a) @ kernels.wide(b)
    return f"matmul {size}^3", lambda: placed.matmul(a, b, *tiles), by_hand, expected


def attention(shape, dtype, tiles):
    q, k, v = normal((3, *shape), dtype)
    scale = shape[2] ** -0.5

    def by_hand():
        out = np.empty_like(q)
        grid = shape[1] // tiles[0], shape[0]
        kernels.attention[grid](q, k, v, out, scale, shape[2], *tiles, False)
        return out

    expected = kernels.attention_reference(q, k, v, scale, False)
    return f"attention {shape}", lambda: placed.attention(q, k, v, scale, *tiles), by_hand, expected


def instructions(call, expected, gpu):
    with tw.backend("sim", target=gpu), tw.sim.profile() as counters:
        kernels.assert_close(call(), expected)
    return counters.instructions


def on_gpus():
    print("Instructions executed, placed over hand-written:", *GPUS)
    for work, ours, by_hand, expected in [
        matmul(512, np.float16, (128, 128, 64)),
        attention((2, 512, 64), np.float16, (128, 64)),
        attention((1, 512, 128), np.float16, (128, 128)),
    ]:
        ratios = [
            instructions(ours, expected, gpu) / instructions(by_hand, expected, gpu) for gpu in GPUS
        ]
        print(f"  {work}:", *(f"{ratio:.2f}" for ratio in ratios))


def on_cpu():
    print("Speed, placed over hand-written:", describe_machine())
    for work, ours, by_hand, expected in [
        matmul(1024, np.float32, (256, 256, 256)),
        attention((8, 1024, 64), np.float32, (256, 256)),
    ]:

        def check(result, expected=expected):
            kernels.assert_close(result, expected)

        with tw.backend("cpu"):
            (row,) = compare(work, ours, check, [Peer("the kernel", by_hand)])
        print(f"  {work}: {duration(row.ours)}, {row.ratio:.2f}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["gpu", "cpu"]:
        {"gpu": on_gpus, "cpu": on_cpu}[part]()
