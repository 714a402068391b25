"""Kernels launched inside tensor functions, and tuned tensor functions."""

import kernels
import numpy as np
import pytest
from kernels import assert_close, softmax_reference, wide

import tilewright as tw

Int = tw.Constant[int]
ROWS, A, B = tw.Dim("rows", 1), tw.Dim("A"), tw.Dim("B")
equal = np.testing.assert_array_equal
SHIFT = 1


@tw.kernel
def axpy(x, y, alpha, TILE: Int = 32):
    at = (tw.bid(0), tw.bid(1))
    tw.store(y, at, alpha * tw.load(x, at, (1, TILE)) + tw.load(y, at, (1, TILE)))


@tw.kernel
def shifted_block_numbers(out):
    tw.store(out, (tw.bid(0), tw.bid(1)), tw.full((1, 1), tw.bid(1) + SHIFT, tw.int32))


def grid_of(x):
    return x.shape[0], tw.cdiv(x.shape[1], 32)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def test_a_kernel_between_fused_kernels_is_one_call_and_one_report(backend, normal):
    @tw.jit
    def classify(x: tw.Tensor[(ROWS, 24), tw.float32], weight):
        out = tw.empty((ROWS, 10), tw.float32)
        kernels.softmax[ROWS](x @ weight, out, 16)
        return out * 2

    weight = normal(24, 10)
    for x in (normal(5, 24), normal(300, 24)):
        assert_close(classify(x, weight), 2 * softmax_reference(wide(x) @ wide(weight)))
    report = tw.analyze(classify, x, weight)
    assert [kernel.blocks for kernel in report.kernels][1] == 300 and report.launches == 3
    assert report.flops > 2 * 300 * 24 * 10 + 4 * 300 * 10
    assert any(line.file == kernels.__file__ for line in report.lines)


@pytest.mark.parametrize("arrange", [np.copy, np.asfortranarray, lambda x: x.copy()[::-1][::-1]])
def test_a_kernel_updates_a_parameter_in_a_loop(backend, arrange):
    @tw.jit
    def accumulate(x, y, steps):
        before = y * 1
        for step in range(steps):
            axpy[grid_of(x)](x + 1, y, alpha=step * 0.5)
        return y - before

    x, y = counting(3, 70), arrange(counting(3, 70))
    equal(accumulate(x, y, 4), 3 * (x + 1))
    equal(y, x + 3 * (x + 1))


def test_a_computed_array_is_updated_and_a_view_is_read(backend):
    @tw.jit
    def function(x, rate):
        y = x[0] * 2
        axpy[grid_of(y)](x[1].T, y, rate, TILE=32)
        return y

    x = counting(2, 40, 40)
    equal(function(x, 0.5), 2 * x[0] + 0.5 * x[1].T)


def test_one_array_can_be_both_arguments(backend):
    x = counting(2, 50)
    tw.jit(lambda x: axpy[grid_of(x)](x, x, 2.0))(x)
    equal(x, 3 * counting(2, 50))


def test_a_grid_can_be_tall_and_a_kernels_globals_are_watched(backend, monkeypatch):
    @tw.jit
    def number(x: tw.Tensor[(ROWS,), tw.float32]):
        out = tw.empty((1, ROWS), tw.int32)
        shifted_block_numbers[1, ROWS](out)
        return out

    equal(number(counting(70_000))[0], np.arange(70_000) + 1)
    monkeypatch.setitem(globals(), "SHIFT", 5)
    equal(number(counting(3))[0], [5, 6, 7])


def test_an_annotated_kernel_gets_its_dims(backend):
    @tw.kernel
    def area(x: tw.Tensor[(A, B), tw.float32], out: tw.Tensor[(1,), tw.int32]):
        tw.store(out, 0, tw.full((1,), A * B, tw.int32))

    @tw.jit
    def function(x: tw.Tensor[(ROWS, 3), tw.float32]):
        out = tw.empty(1, tw.int32)
        area[1](x, out)
        return out

    equal(function(counting(7, 3)), [21])


def test_a_tuned_kernel_runs_with_its_first_config(backend):
    tuned = tw.autotune([{"TILE": 16}, {"TILE": 64}])(axpy)

    @tw.jit
    def function(x, y):
        tuned[lambda config: (2, tw.cdiv(40, config["TILE"]))](x, y, 1.0)

    y = counting(2, 40)
    function(counting(2, 40), y)
    equal(y, 2 * counting(2, 40))


def test_a_kernel_prints_and_its_failed_assertion_ends_the_call(backend, capsys):
    @tw.kernel
    def check(step):
        tw.printf("step %d\n", step)
        tw.assert_(step < 2, "too far")

    @tw.jit
    def function(x):
        for step in range(x.shape[0]):
            check[1](step)

    with pytest.raises(tw.TileRuntimeError, match="too far"):
        function(counting(5))
    assert capsys.readouterr().out.startswith("step 0\nstep 1\nstep 2\n")


def test_an_inner_kernel_keeps_the_gpus_fast_paths():
    @tw.jit
    def product(a: tw.Tensor[(ROWS, 512), tw.float16], b):
        out = tw.empty((ROWS, 256), tw.float16)
        kernels.matmul[tw.cdiv(ROWS, 128), 2](a, b, out, 128, 128, 64)
        return out

    source = tw.compile(product, b=tw.Tensor[(512, 256), tw.float16], target="h100").source
    assert "wgmma" in source and "cp.async.bulk.tensor" in source


def test_an_inner_kernel_keeps_its_cluster():
    paired = kernels.matmul.replace_hints(num_ctas=2)

    @tw.jit
    def product(a, b):
        out = tw.empty((256, 128), tw.float16)
        paired[1](a, b, out, 256, 128, 64)
        return out + 1

    a, b = (counting(*shape) % 3 for shape in [(256, 128), (128, 128)])
    halves = a.astype(np.float16), b.astype(np.float16)
    assert ".reqnctapercluster 2," in tw.compile(product, *halves, target="h100").source
    with tw.backend("sim", target="h100"):
        equal(product(*halves), a @ b + 1)


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x, n: axpy[1, 1](x, x[1:], 1.0), "writes to 'y', which here is a slice"),
        (lambda x, n: axpy[1, 1](x, x, 1.0, x[0]), "'TILE' is a Constant"),
        (lambda x, n: axpy[1, 1](x, x), "missing argument 'alpha'"),
        (lambda x, n: axpy[1, 1, 1, 1](x, x, 1.0), "1 to 3 extents"),
        (lambda x, n: axpy[1.5](x, x, 1.0), "a grid holds integers"),
        (lambda x, n: axpy[n - 9](x, x, 1.0), "grid's extents must be in"),
        (lambda x, n: axpy(x, x, 1.0), "needs a grid"),
        (lambda x, n: tw.empty((-1, 2), tw.int8), "-1"),
    ],
)
def test_a_bad_launch_names_its_line(function, message):
    with pytest.raises(tw.TileError, match=message) as caught:
        tw.jit(function)(counting(4, 4), 8)
    assert "lambda x, n" in str(caught.value)


def test_empty_is_only_for_tensor_functions():
    with pytest.raises(tw.TileError, match=r"only inside a function decorated with @tw\.jit"):
        tw.empty(3, tw.float32)


@pytest.mark.parametrize("decorate", [tw.autotune, tw.autotune(), tw.autotune([{"num_warps": 4}])])
def test_tuning_a_tensor_function_changes_no_array(backend, decorate):
    @decorate
    @tw.jit
    def step(total, x, weight):
        total += x @ weight
        return total * 2

    total, x, weight = np.ones((40, 48), np.float32), counting(40, 8) % 5, counting(8, 48) % 3
    equal(step(total, x, weight), 2 * (1 + x @ weight))
    equal(step(total, x, weight=weight), 2 * (1 + 2 * x @ weight))
    equal(total, 1 + 2 * x @ weight)
    assert tw.analyze(step, total, x, weight).flops >= 2 * 40 * 8 * 48


@pytest.mark.parametrize("target", ["cpu", "h100"])
@pytest.mark.parametrize("function", [lambda x: x @ x, lambda x: x + 1])
def test_tuning_has_different_tiles_to_choose_from(function, target):
    x = tw.Tensor[(2048, 2048), tw.float16]
    variants = tw.autotune(tw.jit(function))._variants
    assert len({tw.compile(each.kernel, x, target=target).source for each in variants}) >= 5
