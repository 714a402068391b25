"""A variable has the same bits at each use, and a result the same bits on any number of threads."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import tilewright as tw

Matrix = tw.Tensor[(tw.Dim("M", 1), tw.Dim("N", 1)), tw.float32]


def output_of(folder, script, **environment):
    (folder / "main.py").write_text(textwrap.dedent(script))
    done = subprocess.run(
        [sys.executable, folder / "main.py"],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_recomputed_value_reaches_its_own_maximum(backend, normal, axis):
    def gaps(x):
        scaled, shifted = x * 0.3, x * 0.7 + 0.1
        return [tw.max(each, axis, keepdims=True) - each for each in (scaled, shifted)]

    @tw.jit
    def symbolic(x: Matrix):
        return gaps(x)

    x = normal(7, 300) * np.float32(1e11)
    for gap in (*tw.jit(gaps)(x), *symbolic(x)):
        assert (gap.min(axis) == 0).all()


def test_sums_do_not_depend_on_the_number_of_threads(tmp_path):
    script = """
    import numpy as np, tilewright as tw
    @tw.jit
    def sums(x):
        rows = x.reshape((3, -1))
        return tw.sum(x), tw.sum(rows, 1), rows @ rows.T
    x = np.random.default_rng(0).standard_normal(3_300_000, np.float32)
    print([each.tobytes() for each in sums(x)])
    """
    outputs = {
        output_of(tmp_path, script, TILEWRIGHT_BACKEND="cpu", TILEWRIGHT_NUM_THREADS=threads)
        for threads in ("1", "24")
    }
    assert len(outputs) == 1


def test_long_chains_compile_on_a_small_stack(tmp_path):
    script = """
    import threading, numpy as np, tilewright as tw
    def steps(x):
        for _ in tw.static_iter(range(25)):
            for _ in tw.static_iter(range(100)):
                x = (x * 3 + 1 ^ 5).transpose()
        return x
    @tw.kernel
    def kernel(x):
        tw.store(x, (0, 0), steps(tw.load(x, (0, 0), (8, 8))))
    def compile_all():
        for function in (kernel, tw.jit(steps)):
            for target in ("cpu", "h100"):
                tw.compile(function, np.ones((8, 8), np.int32), target=target)
        print("compiled")
    threading.stack_size(128 * 1024)
    threading.Thread(target=compile_all).start()
    """
    assert output_of(tmp_path, script, TILEWRIGHT_CHECK_PASSES="0") == "compiled\n"
