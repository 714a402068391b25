"""The five kernels on awkward shapes, and the code in the README and the manual."""

import demo
import kernels
import manual
import numpy as np
import pytest
from kernels import assert_close, poison, wide
from ml_dtypes import bfloat16

import tilewright as tw

each_float = pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])


@each_float
@pytest.mark.parametrize("length", [1, 1023, 5000])
def test_add(backend, normal, dtype, length):
    x, y = normal(2, length, dtype=dtype)
    out = poison(length, dtype=dtype)
    kernels.add[tw.cdiv(length, 1024)](x, y, out, 1024)
    np.testing.assert_array_equal(wide(out), wide(x + y))


@each_float
@pytest.mark.parametrize(("width", "tile"), [(1, 1), (7, 8), (1000, 1000), (2050, 4096)])
def test_softmax_and_rms_norm(backend, normal, dtype, width, tile):
    x, weight = normal(3, width, dtype=dtype), normal(width, dtype=dtype)
    out = poison(3, width, dtype=dtype)
    kernels.softmax[3](x, out, tile)
    assert_close(out, kernels.softmax_reference(x))
    kernels.rms_norm[3](x, weight, out, 1e-6, tile)
    assert_close(out, kernels.rms_norm_reference(x, weight, 1e-6))


@each_float
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 1), (70, 131, 45), (136, 72, 200)])
def test_matmul(backend, normal, dtype, order, m, n, k):
    a, b = normal(m, k, dtype=dtype), np.asarray(normal(k, n, dtype=dtype), order=order)
    c = poison(m, n, dtype=dtype)
    kernels.matmul[tw.cdiv(m, 64), tw.cdiv(n, 64)](a, b, c, 64, 64, 32)
    assert_close(c, wide(a) @ wide(b))


@each_float
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("depth", "rows"), [(64, 64), (40, 128)])
def test_attention(backend, normal, dtype, causal, depth, rows):
    q, k, v = normal(3, 2, 192, depth, dtype=dtype)
    out = poison(2, 192, depth, dtype=dtype)
    kernels.attention[tw.cdiv(192, rows), 2](q, k, v, out, 0.125, depth, rows, 64, causal)
    assert_close(out, kernels.attention_reference(q, k, v, 0.125, causal))


def test_the_demo_checks_every_kernel(backend, capsys):
    demo.check_small()
    assert capsys.readouterr().out.count(": right") == 15


@pytest.mark.parametrize("page", list(filter(manual.python_before_torch, manual.PAGES)))
def test_the_code_in_a_page_runs(page, tmp_path):
    manual.run_python(manual.python_before_torch(page), tmp_path)
