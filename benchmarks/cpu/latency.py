"""The cost of a launch, and of things that happen once: those are timed in new processes."""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import kernels
import numpy as np
from measure import Peer, Row, compare, is_installed

import tilewright as tw

PROCESSES = 3
LAUNCHES = 1000


def in_new_processes(*probes, repeats=PROCESSES):
    """Runs functions of `probes.py` in turn, with empty caches. Gives the medians of each."""
    compileall.compile_dir(Path(tw.__file__).parent, quiet=2)  # as installing does
    reports = {probe: [] for probe in probes}
    for probe in probes * repeats:
        with tempfile.TemporaryDirectory() as cache:
            settings = dict.fromkeys(["TILEWRIGHT_CACHE_DIR", "TRITON_CACHE_DIR"], cache)
            settings["TRITON_DEFAULT_FP_FUSION"] = "1"  # its default, which it warns about if unset
            command = [sys.executable, Path(__file__).with_name("probes.py"), probe]
            reports[probe].append(
                json.loads(subprocess.check_output(command, env=os.environ | settings))
            )
    return [
        {name: statistics.median(run[name] for run in runs) for name in runs[0]}
        for runs in reports.values()
    ]


def launch():
    if not is_installed("numba"):
        return
    from numba_kernels import empty

    x, y, out = np.ones(16, np.float32), np.ones(16, np.float32), kernels.poison(16)
    add = kernels.add

    def ours():
        for _ in range(LAUNCHES):
            add[1](x, y, out, 16)
        return out

    def theirs():
        for _ in range(LAUNCHES):
            empty(x, y, out)

    peer = Peer("an empty Numba function", theirs, check=lambda _: None)
    with tw.backend("cpu"):
        (row,) = compare(
            "launch, three small arrays",
            ours,
            lambda out: np.testing.assert_array_equal(out, 2),
            [peer],
        )
    yield Row(row.work, row.ours / LAUNCHES, row.peer, row.theirs / LAUNCHES)


def compile_time():
    if not is_installed("triton"):
        return
    ours, theirs = in_new_processes("tilewright_to_cubin", "triton_to_cubin")
    for work in ours:
        yield Row(work, ours[work], "Triton", theirs[work])


def first_launch():
    if is_installed("numba"):
        ours, theirs = in_new_processes("tilewright_first_call", "numba_first_call")
        yield Row("first launch of softmax", ours["seconds"], "Numba, parallel", theirs["seconds"])


def import_time():
    (times,) = in_new_processes("imports", repeats=7)
    yield Row("import, after NumPy", times["tilewright"], "NumPy's import", times["numpy"])


SUITES = {suite.__name__: suite for suite in (launch, compile_time, first_launch, import_time)}
