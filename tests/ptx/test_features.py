"""TILEWRIGHT_GPU_DISABLE takes one path away, and the next one gives the same result."""

import numpy as np
import pytest
from kernels import matmul, poison, wide
from ml_dtypes import float8_e4m3fn
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright._command import gpu_paths

SPELLINGS = {"tma": "cp.async.bulk", "wgmma": "wgmma.mma_async", "cp.async": "cp.async.cg"}


@pytest.mark.parametrize(
    ("setting", "used"),
    [
        ("", {"tma", "wgmma"}),
        ("tma", {"wgmma", "cp.async"}),
        ("tma, cp.async", {"wgmma"}),
        ("wgmma,tma,clusters", {"cp.async"}),
        ("tma,wgmma,cp.async,tcgen05", set()),
    ],
)
def test_a_path_that_is_turned_off_is_not_used(hopper, small, monkeypatch, setting, used):
    monkeypatch.setenv("TILEWRIGHT_GPU_DISABLE", setting)
    kernel = tw.kernel(matmul.__wrapped__)
    a, b, c = small(64, 192, dtype="float16"), small(192, 64, dtype="float16"), poison(64, 64)
    hopper.run(kernel, 1, a, b, c, 64, 64, 64)
    assert_array_equal(c, wide(a) @ wide(b))
    source = hopper.source(kernel, a, b, c, 64, 64, 64)
    assert {path for path, spelling in SPELLINGS.items() if spelling in source} == used


def test_an_unknown_path_is_named(hopper, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_GPU_DISABLE", "tma,wmma")
    x = np.zeros((64, 64), np.float16)
    with pytest.raises(tw.TileValueError, match=r"TILEWRIGHT_GPU_DISABLE names 'wmma'.*'wgmma'"):
        hopper.source(tw.kernel(matmul.__wrapped__), x, x, x, 64, 64, 64)


@pytest.mark.parametrize(
    ("target", "setting", "gone", "instead"),
    [
        ("b200", "tcgen05", "tcgen05", "mma.sync"),
        ("b200", "tma", "cp.async.bulk", "cp.async.cg"),
        ("rtx5090", "tma", "cp.async.bulk", "cp.async.cg"),
        ("rtx4090", "float8", "e4m3.e4m3", "f32.f16.f16"),
    ],
)
def test_each_path_of_a_newer_gpu_can_be_turned_off(
    make_gpu, small, monkeypatch, target, setting, gone, instead
):
    gpu, (a, b), c = make_gpu(target), small(2, 128, 192, dtype=float8_e4m3fn), poison(128, 128)
    launch = a, b.T, c, 128, 128, 64
    assert gone in gpu.source(tw.kernel(matmul.__wrapped__), *launch)
    monkeypatch.setenv("TILEWRIGHT_GPU_DISABLE", setting)
    kernel = tw.kernel(matmul.__wrapped__)
    gpu.run(kernel, 1, *launch)
    assert_array_equal(c, wide(a) @ wide(b).T)
    assert gone not in gpu.source(kernel, *launch)
    assert instead in gpu.source(kernel, *launch)


@pytest.mark.parametrize(
    ("target", "absent"),
    [
        ("h100", {"float8", "tcgen05", "pairs", "scales"}),
        ("b200", {"float8", "wgmma", "turns"}),
        ("rtx5090", {"wgmma", "tcgen05", "clusters", "pairs", "turns"}),
    ],
)
def test_doctor_tries_each_path_that_a_gpu_has(monkeypatch, target, absent):
    backend, outcomes = tw.backend, {}
    monkeypatch.setattr(tw, "backend", lambda *_, **__: backend("sim", target=target))
    for path in gpu_paths.PATHS:
        monkeypatch.setenv("TILEWRIGHT_GPU_DISABLE", path.disabled)
        outcomes[path.name] = gpu_paths._run(path, 0)
    assert outcomes == {name: gpu_paths._ABSENT * (name.split()[0] in absent) for name in outcomes}
