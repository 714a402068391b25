"""Exported C on the CPU, in the cases that take long to compile."""

import shutil
import subprocess

import numpy as np
import pytest
from exporting import CC, OK, STRICT, UNSUPPORTED, Exported
from tensor.random_functions.check import Case

import tilewright as tw


def test_optimised_exports_share_a_program_and_round_as_python_does(tmp_path):
    @tw.jit
    def exp(x: tw.Tensor[tw.Dim("n"), tw.float32]):
        return tw.exp(x) / (x * x - x) + tw.sqrt(x * x)

    x, y = np.random.default_rng(0).standard_normal(1000, np.float32), np.zeros(1000, np.float32)
    other = tw.export(tw.jit(lambda x: x + 1), x, directory=tmp_path, target="t4", name="main")
    exported = Exported(tmp_path, exp, flags=["-O2", "-std=gnu11", other[1]])
    with tw.backend("cpu"):
        assert exported(x, y) == (OK, "") and y.tobytes() == exp(x).tobytes()
    headers = '#include "exp.h"\n#include "main.h"\n'
    check = [*CC, *STRICT, "-pedantic", f"-I{tmp_path}", "-fsyntax-only", "-x", "c", "-"]
    subprocess.run(check, input=headers, text=True, check=True)


@pytest.mark.filterwarnings("ignore::tilewright.TileWarning")
@pytest.mark.parametrize("seed", range(8))
def test_a_random_function(seed, tmp_path):
    """This is what notices a field that the run time reads, and the export leaves out."""
    case = Case(seed)
    expected = case.in_numpy(copies=True)

    def exported(*arguments):
        arrays = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
        count = len(expected) - len(case.function.parameters)
        results = [np.zeros(np.shape(each), case.function.dtype) for each in expected[:count]]
        assert Exported(tmp_path, case.compiled, *arrays)(*arrays, *results) == (OK, "")
        for given, changed in zip(arguments, arrays, strict=True):
            if isinstance(given, np.ndarray):
                given[...] = changed
        return results

    for actual, wanted in zip(case.outcome(exported), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, case.source)


def test_slices_that_grow_in_a_loop(tmp_path):
    def prefixes(x: tw.Tensor[(tw.Dim("n", 1), 4), tw.float32]):
        total = x[0] * 0
        for i in range(1, x.shape[0]):
            total = total + np.cumsum(x[:i] * 2, 0)[-1]
        return total

    x, total = np.arange(36, dtype=np.float32).reshape(9, 4), np.zeros(4, np.float32)
    assert Exported(tmp_path, tw.jit(prefixes))(x, total) == (OK, "")
    np.testing.assert_array_equal(total, prefixes(x))


SUMS = """
#include "dot.h"
#include <string.h>
int main(void) {
    static _Alignas(16) int8_t x[32 * 32];
    static _Alignas(16) int32_t y[32 * 32];
    int64_t shape[] = {32, 32};
    memset(x, -3, sizeof x);
    int status = tw_dot(&(DLTensor){x, {kDLCPU, 0}, 2, {kDLInt, 8, 1}, shape, NULL, 0},
                        &(DLTensor){y, {kDLCPU, 0}, 2, {kDLInt, 32, 1}, shape, NULL, 0},
                        (int32_t[]){1, 1, 1}, NULL, NULL);
    return status ? status : y[1023] == 9 * 32 ? 0 : 100;
}
"""


def test_arms_dot_products_need_no_flag_and_are_checked_for(tmp_path):
    if not all(map(shutil.which, ["aarch64-linux-gnu-gcc", "qemu-aarch64"])):
        pytest.skip("needs aarch64-linux-gnu-gcc and qemu-aarch64")

    @tw.kernel
    def dot(x: tw.Tensor[(32, 32), tw.int8], y: tw.Tensor[(32, 32), tw.int32]):
        tile = tw.load(x, (0, 0), (32, 32))
        tw.store(y, (0, 0), tw.mma(tile, tile, tw.zeros((32, 32), tw.int32)))

    _, source = tw.export(dot, directory=tmp_path, target="cpu:neon-dot")
    assert "sdot" in source.read_text()
    (tmp_path / "main.c").write_text(SUMS)
    build = ["aarch64-linux-gnu-gcc", *STRICT, "-static", "main.c", source, "-lm", "-pthread"]
    subprocess.run(build, cwd=tmp_path, check=True)
    for processor, status in ("neoverse-n1", OK), ("cortex-a53", UNSUPPORTED):
        assert subprocess.call(["qemu-aarch64", "-cpu", processor, tmp_path / "a.out"]) == status
