"""Times plainly written tensor functions beside their peers on the CPU, as a Markdown table.

    python benchmarks/cpu/fusion.py [GROUP ...]

Every answer is checked against PyTorch in float64. A compile is the extra time of the first call,
with empty caches, after each compiler has warmed up on another function.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parents[2] / "examples"))
sys.path.insert(1, str(Path(__file__).parents[1]))

import numpy as np
import torch
from fusion_arrays import elementwise, jacobi, loss, packed
from fusion_attention import attention, variants
from fusion_layers import layers
from measure import compare, describe_machine, duration, thread_count

import tilewright as tw

GROUPS = {
    group.__name__: group
    for group in (layers, attention, variants, loss, elementwise, jacobi, packed)
}
COMPILED_BY_TORCH = ("torch.compile", "FlexAttention")


def seconds_for(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(case):
    first_calls = [seconds_for(call) for call in (case.ours, case.peers[0].call)]
    for row in compare(*case):
        ours, theirs = first_calls[0] - row.ours, first_calls[1] - row.theirs
        cells = [row.work, duration(row.ours), row.peer, duration(row.theirs)]
        cells.append(f"{row.ratio:.2f}")
        cells.append(
            f"{duration(ours)}, {theirs / ours:.1f}" if row.peer in COMPILED_BY_TORCH else ""
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def warm_up(x):
    return x + 1


def main():
    torch.set_num_threads(thread_count())
    with tempfile.TemporaryDirectory() as folder, tw.backend("cpu"), torch.no_grad():
        os.environ["TILEWRIGHT_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        tw.jit(warm_up)(np.ones(64, np.float32))
        torch.compile(warm_up)(torch.ones(64))
        print(describe_machine(), end="\n\n")
        print("| Work | Tilewright | Peer | Its time | Speed ratio | Our compile, and its ratio |")
        print("| --- | ---: | --- | ---: | ---: | ---: |")
        for name in sys.argv[1:] or GROUPS:
            for case in GROUPS[name]():
                measure(case)


main()
