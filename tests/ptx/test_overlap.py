"""Programmatic dependent launch, in kernels and in tensor functions."""

import re

import numpy as np
import pytest
import toolkit
from kernels import wide
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw

ACCESS = r"\b(?:ld|st|atom|red)\.[\w.]*global|cp\.async\.(?:c[ag]|bulk\.tensor)"


def launch_dependent(kernel, *arguments, grid=1):
    tw.launch(None, grid, kernel, arguments, programmatic_dependent_launch=True)


def on_device(count):
    return [tw.to_device(np.full(64, number, np.float32)) for number in range(1, count + 1)]


@tw.kernel
def add(early, late, out, order: tw.Constant[str]):
    """`order` spells when it loads `early`, waits, signals and stores."""
    total = tw.zeros((64,), tw.float32)
    for step in tw.static_iter(order):
        if step == "l":
            total += tw.load(early, (0,), (64,))
        elif step == "w":
            tw.grid_dependency_control_wait()
        elif step == "d":
            tw.grid_dependency_control_launch_dependents()
        elif step == "s":
            tw.store(out, (0,), total + tw.load(late, (0,), (64,)))


def test_a_chain_of_dependent_launches(backend):
    weights, x, y = on_device(3)
    for _ in range(3):
        launch_dependent(add, weights, x, y, "lwds")
        launch_dependent(add, weights, y, x, "dlws")
    assert_array_equal(x.numpy(), np.full(64, 8))


@pytest.fixture
def simulated(no_garbage_collection):
    with tw.backend("sim", target="h100"):
        yield


def race(what):
    return pytest.raises(tw.sim.SimulationError, match=f"race between launches: this {what}")


def test_a_read_before_the_wait_is_caught(simulated):
    a, b, c = on_device(3)
    add[1](a, a, b, "lds")
    with race("reads.*`tilewright_add` writes") as caught:
        launch_dependent(add, b, a, c, "lws")
    assert "total += tw.load(early" in str(caught.value)


def test_a_write_before_the_wait_is_caught(simulated):
    a, b, c = on_device(3)
    add[1](a, a, b, "ls")
    with race("writes.*`tilewright_add` reads"):
        launch_dependent(add, c, c, a, "lsw")


def test_a_signal_before_the_wait_lets_three_kernels_overlap(simulated):
    def chain(middle):
        a, b, c, d = on_device(4)
        add[1](a, a, b, "lds")
        launch_dependent(add, a, a, c, middle)
        launch_dependent(add, b, c, d, "lws")
        return d.numpy()

    assert_array_equal(chain("lwds"), np.full(64, 4))
    with race("reads"):
        chain("dlws")


@pytest.mark.parametrize("between", ["no request", "no wait", "synchronize", "disabled"])
def test_launches_run_in_turn_otherwise(simulated, monkeypatch, between):
    monkeypatch.setenv("TILEWRIGHT_GPU_DISABLE", "overlap" * (between == "disabled"))
    kernel, (a, b, c) = add.replace_hints(), on_device(3)
    kernel[1](a, a, b, "lds")
    if between == "synchronize":
        tw.synchronize()
    arguments = b, a, c, "ls" if between == "no wait" else "lws"
    tw.launch(None, 1, kernel, arguments, programmatic_dependent_launch=between != "no request")
    assert_array_equal(c.numpy(), np.full(64, 3))


def test_a_block_that_leaves_early_still_waits(simulated):
    @tw.kernel
    def idle(out, count):
        if tw.bid(0) >= count:
            return
        tw.grid_dependency_control_wait()
        tw.store(out, (0,), 0)

    a, b, c = on_device(3)
    add[1](a, a, b, "lds")
    launch_dependent(idle, c, 0)
    launch_dependent(add, a, b, c, "lws")
    assert_array_equal(c.numpy(), np.full(64, 3))


@tw.kernel
def layer(x, weights, out, in_loop: tw.Constant[bool]):
    right, total = tw.load(weights, (0, 0), (64, 256)), tw.zeros((64, 256), tw.float32)
    if not in_loop:
        tw.grid_dependency_control_wait()
    for k in range(tw.cdiv(x.shape[1], 64)):
        if in_loop and k == 0:
            tw.grid_dependency_control_wait()
        total = tw.mma(tw.load(x, (tw.bid(0), k), (64, 64)), right, total)
        tw.grid_dependency_control_launch_dependents()
    tw.store(out, (tw.bid(0), 0), total.astype(out.dtype))


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.parametrize(
    ("target", "disabled", "copy"),
    [
        ("h100", "", "cp.async.bulk.tensor"),
        ("h100", "tma", "cp.async.cg"),
        ("h100", "tma,cp.async", "ld.global"),
        ("b200", "", "cp.async.bulk.tensor"),
        ("rtx5090", "", "cp.async.bulk.tensor"),
    ],
)
def test_loads_that_run_ahead_stay_behind_the_wait(
    small, monkeypatch, tmp_path, target, disabled, copy, in_loop
):
    monkeypatch.setenv("TILEWRIGHT_GPU_DISABLE", disabled)
    kernel, x = layer.replace_hints(), small(128, 256, dtype="f2")
    weights = np.eye(64, 256, 3, dtype="f2")
    with tw.backend("sim", target=target):
        first, second, right = map(tw.to_device, (x, x, weights))
        launch_dependent(kernel, first, right, second, in_loop, grid=2)
        launch_dependent(kernel, second, right, first, in_loop, grid=2)
        source = tw.compile(kernel, first, right, second, in_loop).source
    assert_array_equal(first.numpy(), wide(x) @ np.linalg.matrix_power(np.tile(weights, (4, 1)), 2))
    assert re.search(ACCESS, source).start() < source.index("griddepcontrol.wait")
    assert copy in source and ".nc" not in source
    toolkit.assemble(source, tmp_path)


# ---- Tensor functions ----


def several_launches(x, w):
    """Its temporaries share memory, and its own kernel has its wait too late."""
    for _ in range(3):
        x = tw.tanh(x @ w)
        x = (x - tw.sum(x, 0, keepdims=True) / 256).T
    out = tw.empty((64,), tw.float32)
    add[1](tw.sum(x.astype(tw.float32), 1), x[0].astype(tw.float32), out, "dlsw")
    return out


def test_the_launches_of_a_tensor_function_do_not_race(backend, normal):
    if backend == "cpu":
        pytest.skip("its launches never overlap")
    x, w = normal(256, 256, dtype="f2"), normal(256, 256, dtype="f2") / 16
    out = tw.jit(several_launches)(x, w)
    for _ in range(3):
        x = np.tanh(wide(x) @ w)
        x = (x - x.mean(0)).T
    assert_allclose(out, x.sum(1)[:64] + x[0, :64], atol=0.05)


@pytest.mark.parametrize("target", ["h100", "b200", "rtx5090"])
def test_each_kernel_of_a_tensor_function_waits_first(tmp_path, target):
    x = tw.Tensor[(256, 256), tw.float16]
    source = tw.compile(tw.jit(several_launches), x, x, target=target).source
    for kernel in source.split("// ---- The next kernel ----"):
        wait = kernel.index("griddepcontrol.wait")
        assert wait < re.search(ACCESS, kernel).start() and ".nc" not in kernel
        assert wait < kernel.index("griddepcontrol.launch_dependents")
        toolkit.assemble(kernel, tmp_path)


@pytest.mark.parametrize(("target", "disabled"), [("a100", ""), ("cpu", ""), ("h100", "overlap")])
def test_other_targets_have_no_trace_of_it(monkeypatch, target, disabled):
    monkeypatch.setenv("TILEWRIGHT_GPU_DISABLE", disabled)
    x = tw.Tensor[(256, 256), tw.float16]
    assert "griddep" not in tw.compile(tw.jit(several_launches), x, x, target=target).source


def test_a_lone_launch_keeps_its_read_only_loads():
    source = tw.compile(tw.jit(lambda x: x + 1), np.zeros(4096), target="h100").source
    assert "ld.global.nc" in source and "griddep" not in source


@pytest.mark.parametrize("target", ["h100", "cpu"])
def test_analysis_counts_the_same_work(target):
    x, y = np.zeros((2, 64), np.float32)
    reports = [tw.analyze(add, x, x, y, order, grid=1, target=target) for order in ("ls", "lwds")]
    assert reports[0].flops == reports[1].flops and reports[0].traffic == reports[1].traffic
