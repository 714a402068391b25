"""`print` in tensor functions, assertions with values, `breakpoint()` and `tw.debug_nans`."""

import dataclasses
import importlib.metadata
import math
import os
import subprocess
import sys
import textwrap

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw

M = tw.Dim("M")


def line_of(marker):
    """The number of the line of this file that ends with the comment `marker`."""
    with open(__file__) as source:
        return next(at for at, text in enumerate(source, 1) if text.endswith(f"# {marker}\n"))


# ---- print ----


def chatty(x, steps, rate):
    print("start", x.shape, x.dtype, x, x[::-1, 1], sep="|")
    for i in range(steps):
        x = x * 2
        if i != 1:
            print(f"{i:>3} {x.sum():8.2f} {rate:.1%} {rate=} {x[0] > 0}", end="!\n", flush=True)
    print(x[:0], x.astype(np.int8), np.arange(2000))
    return x


def test_a_tensor_function_prints_what_numpy_would(backend, capsys):
    x = np.array([[0.5, -2, 3], [4, 5, 0.25]], np.float32)
    chatty(x, 3, 0.1)
    expected = capsys.readouterr().out
    compiled = tw.jit(chatty)
    for _ in range(2):
        assert_array_equal(compiled(x, 3, 0.1), x * 8)
        assert capsys.readouterr().out == expected


def test_prints_keep_their_order_and_see_updates(backend, capsys):
    @tw.kernel
    def bump(x):
        print("kernel")
        tw.store(x, 0, tw.load(x, 0, 2) + 1)

    @tw.jit
    def run(x: tw.Tensor[M]):
        print(x, M, {"half": [x[0] / 2]})
        bump[1](x)
        print(f"{x:.1f}")

    run(np.array([1.0, 2, 3, 4])[::2])
    assert capsys.readouterr().out.splitlines() == [
        "[1. 3.] 2 {'half': [0.5]}",
        "kernel",
        "[2.0 4.0]",
    ]


def test_a_differentiated_function_prints_once(capsys):
    def loss(x):
        y = x * x
        print(y)
        return y.sum()

    assert_array_equal(tw.grad(loss)(np.array([1.0, 2])), [2, 4])
    assert capsys.readouterr().out == "[1. 4.]\n"


def test_a_partial_sum_is_printed_and_checked_whole(capsys):
    @tw.jit
    def product(x):
        with tw.Mesh("block", k=2) as blocks:
            left = tw.reshard(x, (None, blocks.k), "smem")
            partial = left @ tw.reshard(x.T, (blocks.k, None), "smem")
            print(partial)
            return tw.reshard(partial, (None, None), "gmem")

    with tw.backend("sim"), tw.debug_nans():
        assert product(np.array([[1, 2, 3, 4]], np.float32)) == 30
    assert capsys.readouterr().out == "[[30.]]\n"


def test_tuning_prints_nothing(capsys):
    @tw.autotune
    @tw.jit
    def show(x):
        print(x)

    with tw.backend("sim"):
        show(np.arange(2))
    assert capsys.readouterr().out == "[0 1]\n"


# ---- assert ----


def test_a_kernels_assertion_shows_its_lowest_blocks_values(backend):
    @tw.kernel
    def check(x, limit):
        t = tw.load(x, tw.bid(0), 2)
        assert t < limit, f"{t} has reached {limit:.1f}, 100%"  # limit
        tw.assert_(tw.bid(0) < 30, f"block {tw.bid(0)}")

    x = np.arange(80, dtype=np.float32)
    check[30](x, 100.0)
    with pytest.raises(tw.TileRuntimeError) as caught:
        check[30](x, 7.0)
    assert (
        caught.value.message == "assertion failed in block (3, 0, 0): [6. 7.] has reached 7.0, 100%"
    )
    assert f"line {line_of('limit')}" in str(caught.value)
    with pytest.raises(tw.TileRuntimeError, match=r"block 30\n"):
        check[40](x, 100.0)


def test_a_tensor_functions_assertion_shows_values(backend):
    @tw.jit
    def check(x, n):
        assert x.min() >= 0, f"the least is {x.min()} at {x.argmin()}"
        assert n < 3, (n, x)
        return x

    assert check(np.ones(3), 1).all()
    with pytest.raises(tw.TileRuntimeError, match=r"the least is -2\.5 at 1\n"):
        check(np.array([1, -2.5, 0]), 1)
    with pytest.raises(tw.TileRuntimeError, match=r"\(4, \[1\. 1\. 1\.\]\)"):
        check(np.ones(3), 4)


# ---- breakpoint ----


@pytest.fixture
def stops(monkeypatch):
    """At each breakpoint: the name, line and variables of the call, and then of its caller."""
    seen = []

    def hook():
        frames = sys._getframe(1), sys._getframe(2)
        seen.append([(f.f_code.co_name, f.f_lineno, dict(f.f_locals)) for f in frames])

    monkeypatch.setattr(sys, "breakpointhook", hook)
    return seen


@dataclasses.dataclass(frozen=True)
class Box:
    item: object


def halve(t):
    half = Box((t / 2).astype(tw.bfloat16))
    breakpoint()  # helper
    return half.item


def test_a_kernel_stops_with_the_first_blocks_variables(backend, stops):
    @tw.kernel
    def run(x, unused, out, TILE: tw.Constant[int]):
        t = tw.load(x, (tw.bid(0), 0), (TILE, 4))
        if tw.bid(0) >= 2:
            for trip in range(2):
                odd = (t + trip) % 2 == 1
                t = halve(t).astype(t.dtype) * odd  # caller
        tw.store(out, (tw.bid(0), 0), t)

    x = np.arange(240, dtype=np.float32).reshape(4, 60).T[::-1]
    out = np.zeros((60, 4), np.float32)
    run[30](x, np.arange(3), out, 2)
    assert [caller[2]["trip"] for _, caller in stops] == [0, 1]
    (name, line, inner), (caller, called_at, outer) = stops[0]
    assert (name, line, caller, called_at) == ("halve", line_of("helper"), "run", line_of("caller"))
    assert_array_equal(inner["t"], x[4:6], strict=True)
    assert_array_equal(inner["half"].item, (x[4:6] / 2).astype(ml_dtypes.bfloat16), strict=True)
    assert_array_equal(outer["odd"], x[4:6] % 2 == 1, strict=True)
    assert_array_equal(outer["x"], x, strict=True)
    assert_array_equal(outer["unused"], [0, 1, 2])
    assert (outer["TILE"], outer["__block__"]) == (2, (2, 0, 0))
    assert_array_equal(out[:4], x[:4])


def test_a_tensor_function_stops_on_each_trip(backend, stops):
    @tw.jit
    def run(model, rate, count):
        total = model["w"].sum()
        for i in range(count):  # noqa: B007
            model["w"] *= rate
            view = model["w"].T  # noqa: F841
            breakpoint()  # tensor
        return total

    w = np.arange(6.0).reshape(2, 3)
    assert run({"w": w.copy(), "name": "m"}, 0.1, 2) == 15
    assert len(stops) == 2
    name, line, variables = stops[1][0]
    assert (name, line) == ("run", line_of("tensor"))
    assert [variables[name] for name in ("total", "i", "rate")] == [15, 1, 0.1]
    assert variables["model"]["name"] == "m"
    assert_array_equal(variables["view"], (w * 0.1 * 0.1).T, strict=True)


def test_pdb_opens_at_the_line(tmp_path):
    script = tmp_path / "stop.py"
    script.write_text(
        textwrap.dedent("""\
        import numpy as np, tilewright as tw
        @tw.kernel
        def double(x):
            t = tw.load(x, tw.bid(0), 2) * 2
            breakpoint()
            tw.store(x, tw.bid(0), t)
        for _ in range(2):
            double[2](np.arange(4))
            print("went on")
        """)
    )
    commands = "p t.tolist(), int(np.sum(t))\ncontinue\nquit\n"
    environment = os.environ | {"TILEWRIGHT_BACKEND": "sim", "PYTHONBREAKPOINT": ""}
    run = subprocess.run(
        [sys.executable, script], input=commands, env=environment, capture_output=True, text=True
    )
    assert "stop.py(5)double()\n-> breakpoint()" in run.stdout and "([0, 2], 2)" in run.stdout
    assert run.stdout.count("went on") == 1


# ---- debug_nans ----


def test_the_first_nan_of_a_tensor_function_is_found(backend):
    @tw.jit
    def run(x, missing):
        filled = np.where(np.isnan(missing * 2), np.nanmean(missing), missing)
        masked = np.where(x > 100, np.nan, x)
        y = np.log(masked - 1) * filled  # log
        return np.sqrt(y)

    x, missing = np.array([3, 2, 0.5, -1], np.float32), np.array([1, np.nan, 2, 3], np.float32)
    assert np.isnan(run(x, missing)).sum() == 2
    with tw.debug_nans():
        assert np.isfinite(run(x + 5, missing)).all()
        with pytest.raises(tw.TileRuntimeError) as caught:
            run(x, missing)
    assert caught.value.message == "this makes a NaN at [2], the first of 2, from -0.5"
    assert f"line {line_of('log')}\n" in str(caught.value)
    assert np.isnan(run(x, missing)).sum() == 2


def test_the_first_nan_of_a_kernel_is_found(backend):
    @tw.kernel
    def softmax(x):
        row = tw.load(x, (tw.bid(0), 0), (1, 4), padding_mode=tw.PaddingMode.NEG_INF)
        row -= tw.max(row)  # shift
        tw.store(x, (tw.bid(0), 0), tw.exp(row) / tw.sum(tw.exp(row)))

    x = np.ones((9, 3), np.float32)
    x[1, 0], x[5:] = np.nan, -np.inf
    with tw.debug_nans(), pytest.raises(tw.TileRuntimeError) as caught:
        softmax[9](x)
    assert caught.value.message.startswith("in block (5, 0, 0), this makes a NaN at [0, 0]")
    assert caught.value.message.endswith("from -inf and -inf")
    assert f"line {line_of('shift')}\n" in str(caught.value)


def test_a_product_and_a_reduction_are_checked():
    x = np.array([[np.inf, -np.inf], [1, 1]], np.float32)
    for function in (
        lambda x: x @ np.ones((2, 2), x.dtype),
        lambda x: x.sum(),
        lambda x: np.var(x),
    ):
        with tw.backend("sim"), tw.debug_nans(), pytest.raises(tw.TileError, match="an infinity"):
            tw.jit(function)(x)


def test_a_gradient_is_checked():
    gradient = tw.grad(lambda x: np.sqrt(x * x).sum())
    with tw.backend("sim"), tw.debug_nans():
        assert_array_equal(gradient(np.array([2.0, -1])), [1, -1])
        with pytest.raises(tw.TileRuntimeError, match=r"NaN at \[1\]"):
            gradient(np.array([2.0, 0]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.divide(x, x, out=x),
        lambda x: np.multiply.at(x, np.arange(2), np.inf),
        lambda x: x + math.sqrt(x[0] - 1),
    ],
)
def test_a_nan_is_found_in_an_update_or_in_math(function):
    with tw.debug_nans():
        tw.jit(function)(np.ones(2))
        with pytest.raises(tw.TileRuntimeError, match="makes a NaN"):
            tw.jit(function)(np.zeros(2))


def root_of_positives(x):
    y = np.zeros_like(x)
    y[x > -2] = x[x > -2] ** 0.5
    return y


@pytest.mark.parametrize(
    "function",
    [
        root_of_positives,
        lambda x: np.sqrt(x[x > -2]).sum(),
        lambda x: np.sqrt(x, out=np.zeros_like(x), where=x > -2),
        lambda x: x[x > 0].mean(),
    ],
)
def test_only_the_elements_that_a_mask_selects_are_checked(function):
    with tw.backend("sim"), tw.debug_nans():
        compiled = tw.jit(function)
        assert not np.isnan(compiled(np.array([4.0, -9]))).any()
        with pytest.raises(tw.TileRuntimeError, match="makes a NaN"):
            compiled(np.array([-1.0, -9]))


def test_a_format_may_hold_a_constant(capfd):
    width = 7
    tw.jit(lambda x: print(f"{x[0]:>{width}.{width - 5}f}|"))(np.ones(1))
    assert capfd.readouterr().out == "   1.00|\n"


def test_the_environment_turns_nan_checks_on():
    code = "import tilewright as tw; print(tw._core.set_nan_checks(False))"
    environment = os.environ | {"TILEWRIGHT_DEBUG_NANS": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"True\n"


# ---- The words of errors ----


def message_of(function, *arguments):
    with pytest.raises(tw.TileError) as caught:
        tw.compile(function, *arguments, target="cpu")
    return caught.value.message


@pytest.mark.parametrize(
    "function, words",
    [
        (lambda x: tw.reshape(x, (5,)), "an array of shape (2, 3) has 6 elements"),
        (lambda x: tw.matmul(x, x), "arrays of shapes"),
        (lambda x: 1 if x else 0, "this is an array of shape (2, 3)"),
        (lambda x: {1, 2}, "tensor functions do not support sets"),
        (lambda x: open(x), "cannot be called in a tensor function"),  # noqa: SIM115
        (lambda x: tw.concat((x, "a"), 0), "must be arrays or numbers"),
        (lambda x: x.nothing, "an array of float32 with shape (2, 3) has no attribute"),
    ],
)
def test_a_tensor_function_speaks_of_arrays(function, words):
    message = message_of(tw.jit(function), tw.Tensor[(2, 3), tw.float32])
    assert words in message and "tile" not in message and "kernel" not in message


def test_names_and_real_kernels_keep_their_words():
    @tw.kernel
    def inner(x):
        tw.load(x, (0, 0), (2, 2)).reshape(3)

    x = tw.Tensor[(2, 3), tw.float32]
    assert "a tile of shape" in message_of(tw.jit(lambda x: inner[1](x)), x)
    assert "only in a kernel" in message_of(tw.jit(lambda x: tw.bid(0)), x)
    assert "'kernel'" in message_of(tw.jit(lambda x: x.kernel), x)
    assert "np.tile: " in message_of(tw.jit(lambda x: np.tile(x, "a")), x)


@pytest.mark.parametrize(
    "function, spelling",
    [
        (lambda x: tw.program_id(0), "tw.bid(axis)"),
        (lambda x: program_id(0), "tw.bid(axis)"),  # noqa: F821
        (lambda x: tl.arange(0, 4), "import tilewright as tw"),  # noqa: F821
        (lambda x: tw.load(x, 0, 4, mask=True), "tw.gather(..., mask=)"),
        (lambda x: tw.load(x, mask=True, other=0), "tw.gather(..., mask=)"),
        (lambda x: tw.sum(tw.load(x, 0, 4), dim=0), "For dim=, write axis="),
        (lambda x: tw.load(x, 0, 4).sum(0, keepdim=True), "keepdims="),
        (lambda x: np.sum(tw.load(x, 0, 4), dim=0), "axis="),
        (lambda x: tw.load(x, 0, 4).to(tw.int8), "x.astype(dtype)"),
        (lambda x: tw.load(x, 0, 4).unsqueeze(0), "tw.expand_dims"),
        (lambda x: tw.load(x, 0, 4).exp(), "tw.exp(x, ...)"),
        (lambda x: tw.load(x, 0, 4).size(0), "x.shape[axis]"),
        (lambda x: x.stride(0), "x.strides[axis]"),
        (lambda x: tw.stack, "np.stack"),
        (lambda x: tw.maximun, "tw.maximum"),
    ],
)
def test_our_spelling_is_suggested(function, spelling):
    assert spelling in message_of(tw.kernel(function), tw.Tensor[(4,), tw.float32])


def test_our_spelling_is_suggested_on_the_host():
    with pytest.raises(AttributeError, match=r"Write tw.Constant\[int\]"):
        tw.constexpr  # noqa: B018
    assert not hasattr(tw, "nothing")
    with pytest.raises(tw.TileTypeError, match=r"@tw.kernel\(num_warps=\.\.\.\)"):
        tw.kernel(lambda x: None)[1](np.ones(1), num_warps=4)
    with pytest.raises(tw.TileTypeError, match=r"takes no grid.* @tw\.kernel"):
        tw.jit(lambda x: None)[1](np.ones(1))


def test_a_tuned_kernel_shows_its_config():
    @tw.autotune([{"TILE": 3}, {"TILE": 4}])
    @tw.kernel
    def fill(x, TILE: tw.Constant[int]):
        tw.static_assert(TILE == 4)

    assert fill.best_config is None and "TILE" not in repr(fill)
    fill[1](np.ones(4))
    assert fill.best_config == {"TILE": 4} and repr(fill).endswith("fill with {'TILE': 4}>")


def test_the_version_is_the_packages():
    assert tw.__version__ == importlib.metadata.version("tilewright")
