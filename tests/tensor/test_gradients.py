"""Gradients, against finite differences of the function that NumPy or the compiler runs."""

import dataclasses
import functools
import itertools
import pickle

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from tensor.random_functions.gradients import GradientCase

import tilewright as tw

M = tw.Dim("M")
STEP = 1e-6


def assert_slopes(loss, *arguments, reference=None, constants=()):
    """Along one random direction for each array."""
    random, reference = np.random.default_rng(1), reference or tw.jit(loss)
    differentiated = tw.value_and_grad(loss, tuple(range(len(arguments))))
    value, gradients = differentiated(*map(np.copy, arguments), *constants)
    assert_allclose(value, reference(*map(np.copy, arguments), *constants), rtol=1e-12)
    for position, gradient in enumerate(gradients):
        direction = random.normal(size=gradient.shape)
        below, above = (
            reference(
                *(
                    x + side * direction if at == position else x.copy()
                    for at, x in enumerate(arguments)
                ),
                *constants,
            )
            for side in (-STEP, STEP)
        )
        assert_allclose((gradient * direction).sum(), (above - below) / (2 * STEP), 1e-5, 1e-7)


def summed(function):
    return lambda x, y: np.sin(function(x, y)).sum()


def slope_of(loss):
    """A function whose gradient needs the second derivatives of `loss`."""

    def slope(x, y):
        first, second = tw.grad(loss, (0, 1))(x, y)
        return np.sin(first).sum() + np.cos(second).sum()

    return slope


@pytest.fixture
def pair(normal):
    return normal(4, 6, dtype=np.float64), normal(4, 6, dtype=np.float64)


@pytest.fixture
def sim():
    """For what differs little between back ends: the simulator needs no C compiler."""
    with tw.backend("sim"):
        yield


# ---- Rules ----


def affine(first_scale, first_offset, second_scale, second_offset):
    return first_scale * second_scale, first_offset * second_scale + second_offset


def log_add_exp(a, b):
    top = tw.maximum(a, b)
    return tw.where(top == -np.inf, top, top + tw.log1p(tw.exp(-abs(a - b))))


def best_and_position(a, a_at, b, b_at):
    return tw.where(b > a, b, a), tw.where(b > a, b_at, a_at)


def assignments(x, y):
    out = x * 2
    before = out[1].copy()
    out[1:, ::2] = y[:3, 3:] * out[:3, 1::2]
    out[0] += before
    out[y > 0.5] = 1
    return out * out[::-1]


def scatters(x, y):
    out, rows = x * y, np.arange(6) % 4
    out[rows, np.arange(6) % 2] = y[0]
    out[rows[:5] // 2] = x[rows[:5]] * 3
    np.add.at(out, rows[1:5] // 2, y)
    np.maximum.at(out.T, rows, y.T)
    np.multiply.at(out, rows[1:5] // 2, x)
    return out


def unary(x, y):
    small, positive = x / 3, y * y + 0.5
    total = tw.exp(x) + tw.exp2(y) + tw.expm1(small) + tw.sinh(x) * tw.cosh(y) + tw.tan(small)
    total += tw.log(positive) + tw.log2(positive) * tw.log1p(positive) + tw.cos(x) * tw.tanh(y)
    return total + tw.sqrt(positive) * tw.rsqrt(positive + x * x) + tw.erf(x) - tw.sigmoid(-y)


FUNCTIONS = {
    "unary": unary,
    "binary": lambda x, y: (
        x / (y + 5) + (x * x + 1) ** (y / 2) + x**3 / 9 * tw.atan2(x, y) + x % (y + 5)
    ),
    "steps": lambda x, y: tw.floor(x) * y + tw.ceil(y) * x + x // 0.7 + abs(x) * tw.minimum(x, y),
    "casts": lambda x, y: x.astype(tw.int32) * y + (x > 0) * x,
    "broadcasts": lambda x, y: x[:, None, :1] * y[0] + x[1, 2] * y.T[None, :, :1].mT,
    "slices": lambda x, y: x[:, :2] * x[:, 4:] + x[::-1, 1:3] * y[:, ::3] + x[-1, 3:1:-1],
    "concat": lambda x, y: np.concatenate([x, y[:0], y * x, x[:1]]).reshape(-1, 2),
    "gathers": lambda x, y: x[np.arange(9) % 4, 1:] * y[:, np.arange(5) // 2][2],
    "labels": lambda x, y: (
        x[np.arange(4), y.argmax(1)] + tw.take_along_axis(y, x.argmin(0)[None], 0)[:, :1]
    ),
    "outside": lambda x, y: tw.gather(
        x, (np.arange(4) - 1, np.arange(4) * 3), padding_value=y[0, 0]
    ),
    "windows": lambda x, y: sliding_window_view(x, (2, 3))[::2] * y[:2, :3],
    "diagonal": lambda x, y: np.diagonal(x, 1) * np.trace(y),
    "sorting": lambda x, y: tw.sort(x, 0) * y + tw.topk(y, 2)[0][:, :1],
    "reductions": lambda x, y: x.max(1)[:, None] * y.min() + x.prod(0) + y.mean() * x.var(),
    "scans": lambda x, y: tw.cumsum(x, 1, reverse=True) * tw.cumprod(y, 0, reverse=True),
    "recurrence": lambda x, y: tw.scan((x, y), 1, affine, (1.0, 0.0))[1],
    "log-sum-exp": lambda x, y: tw.reduce(x, 0, log_add_exp, -np.inf) * y,
    "mixed combine": lambda x, y: tw.reduce(
        (x, y.astype(tw.int32)), 1, best_and_position, (-np.inf, 0)
    )[0],
    "products": lambda x, y: (x.reshape(2, 2, 6) @ y.T) @ x.reshape(2, 4, 3) + x[0] @ y[1],
    "accumulator": lambda x, y: tw.mma(x, y.T, x[:, :4]) + (x.T @ y.reshape(3, 4, 2))[0, :4, :1],
    "assignments": assignments,
    "scatters": scatters,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_rule(sim, pair, name):
    assert_slopes(summed(FUNCTIONS[name]), *pair)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_rule_applied_twice(sim, pair, name):
    assert_slopes(slope_of(summed(FUNCTIONS[name])), *pair)


def test_ties_share_and_products_may_hold_zeros(sim):
    x = np.float32([[2, 0, 2], [0, 2, 0]])
    assert_allclose(tw.grad(lambda x: x.max())(x), (x == 2) / 3)
    assert_allclose(tw.grad(lambda x: (np.maximum(x, 0) + abs(x)).sum())(x), 0.5 + x * 0.75)
    assert tw.grad(lambda x: x.prod(1).sum())(x).tolist() == [[0, 4, 0], [0, 0, 0]]


def test_a_norm_or_a_deviation_of_zero_has_a_gradient_of_zero(sim):
    x = np.float32([[0, 0], [3, 4]])
    assert_allclose(tw.grad(lambda x: np.linalg.norm(x, axis=1).sum())(x), x / 5, 1e-6)
    assert_allclose(tw.grad(lambda x: np.linalg.norm(x[0], 3) + x.std(1).sum())(x)[0], 0)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_narrow_floats_accumulate_in_float32(backend, dtype):
    gradient = tw.grad(lambda bias, x: (x + bias).astype(tw.float32).sum())
    result = gradient(np.zeros(2, dtype), np.ones((4096, 2), dtype))
    assert result.dtype == dtype and result.tolist() == [4096] * 2


@pytest.mark.parametrize("dtype", [tw.tfloat32, tw.float8_e4m3fn])
def test_a_product_of_storage_floats(sim, dtype):
    def loss(x, w):
        return (
            tw.mma(x.astype(dtype), w.astype(dtype), tw.zeros((16, 16), tw.float32)).sum() / 2**20
        )

    w = np.arange(512, dtype=np.float32).reshape(32, 16) % 5
    assert_allclose(tw.grad(loss)(np.ones((16, 32), np.float32), w)[3], w.sum(1) / 2**20)


# ---- What a softmax subtracts ----


def shifted(x):
    return np.exp(x - x.max(-1, keepdims=True))


def over(x, total):
    e = shifted(x)
    return e / total(e)


def weights(x):
    return over(x, lambda e: e.sum(-1, keepdims=True))


def log_sum_exp(x, y):
    top = x.max(1)
    return np.log(np.exp(x - top[:, None]).sum(1)) + top


OFFSETS = {
    "softmax": lambda x, y: weights(x @ y.T) @ y,
    "log-sum-exp": log_sum_exp,
    "unnormalised": lambda x, y: shifted(x @ y.T) @ y,
    "other axis": lambda x, y: over(x, lambda e: e.sum(0, keepdims=True)),
    "other rows": lambda x, y: over(x[:, :4], lambda e: e.sum(1)),
    "squared": lambda x, y: over(x, lambda e: (e * e).sum(1, keepdims=True)),
    "offset total": lambda x, y: over(x, lambda e: 1 + e.sum(1, keepdims=True)),
    "shared weights": lambda x, y: (lambda p: p @ y.T + p[:, :4])(weights(x)),
    "dropout": lambda x, y: np.where(y > 0, weights(x) * y, 0) @ y.T,
    "filled": lambda x, y: np.where(y > 0, weights(x), 1) @ y.T,
    "from the right": lambda x, y: y @ weights(x).T + y[:, :4] @ weights(x[:, :4]),
}


@pytest.mark.parametrize("name", OFFSETS)
def test_a_maximum_keeps_its_gradient_unless_it_cancels(sim, pair, name):
    assert_slopes(summed(OFFSETS[name]), *pair, reference=summed(OFFSETS[name]))


# ---- Control flow. Each runs in NumPy too ----


def branches(x, y):
    if x.sum() > y.sum():
        x[0] = y[1] * x[2]
        if y[0, 0] > 5:
            return x
    else:
        y = y * x
    for side in range(2):
        x = x * y if side else x - y
    return x + y


def early_returns(x, y):
    i = -1
    while i < 3:
        i += 1
        if i == 3 and y[0, 0] > 0:
            return x * y[i, 1]
        for j in range(i, 6, 2):
            if j == 3:
                continue
            x = np.sin(x) + y[i, j]
            if j == 2:
                break
        y = y * 0.9 + x / 10
    return y


def until_converged(x, y):
    root, trips = x * x + 1, 0
    while abs(root * root - y * y - 1).max() > 1e-3:
        root, trips = (root + (y * y + 1) / root) / 2, trips + 1
    return root * trips


def in_place_recurrence(x, y):
    states = np.zeros((5, 6))
    for t in range(1, 5):
        states[t] = np.tanh(states[t - 1] * y[t - 1] + x[-t])
        y[t % 4] *= 0.5
    return states


def stencil_and_swap(x, y):
    grid = x * y
    for _ in range(7, 0, -3):
        grid[:, 1:-1] = np.sin(grid[:, :-2]) * grid[:, 2:]
        x, y = y, x + grid
    return x * y


def changed_afterwards(x, y):
    total, first = y * 1, x[0].copy()
    for i in range(3):
        total = total * x[i] + first
        if i > 0:
            x[0] = total[i]
    x[...] = 3
    return total * x


CONTROL = [
    branches,
    early_returns,
    until_converged,
    in_place_recurrence,
    stencil_and_swap,
    changed_afterwards,
]
each_control = pytest.mark.parametrize("function", CONTROL, ids=lambda each: each.__name__)


@each_control
def test_control_flow(sim, pair, function):
    for arguments in (pair, pair[::-1]):
        assert_slopes(summed(function), *arguments, reference=summed(function))


@each_control
def test_control_flow_twice(sim, pair, function):
    assert_slopes(slope_of(summed(function)), *pair)


def test_a_loop_of_any_length(sim, pair):
    def loss(x, y, trips):
        history = y * 1
        for i in range(trips):
            x = np.sin(x) + history[i % 4] / (i + 1)
            history[i % 3] = x[0]
        return x.sum()

    for trips in (0, 1, 2, 7, 8, 37):
        assert_slopes(loss, *pair, reference=loss, constants=(trips,))


def test_dims_in_shapes_and_bounds(sim, normal):
    def loss(x: tw.Tensor[(M, 3)], w):
        state = w[0]
        for t in range(1, len(x)):
            state = np.tanh(state @ w + x[t] * x[t - 1])
        return state.sum() + np.cumprod(x[::-1], 0).sum() + (x * x).sum(0).max()

    gradient = tw.grad(loss)
    for rows in (0, 1, 5):
        x, w = normal(rows, 3, dtype=np.float64), normal(3, 3, dtype=np.float64)
        assert_slopes(loss, x, w, reference=loss)
        assert gradient(x, w).shape == x.shape
    assert len(gradient._programs()) <= 2  # an empty array has no alignment


def test_an_empty_array_that_a_loop_fills_shares_no_memory_with_that_loop(backend):
    @tw.jit
    def fill(x):
        rows = tw.empty((3, 4), x.dtype)
        for i in range(3):
            x[...] = x[::-1] + tw.cumsum(x, 0)[::-1]
            rows[i] = x
        return rows * 1

    x = np.int32([1, 2, 3, 4])
    assert fill(x.copy()).tolist() == [(x := x[::-1] + x.cumsum()[::-1]).tolist() for _ in range(3)]


def test_a_loop_saves_slices_and_not_whole_arrays():
    def loss(x):
        states, outputs = np.zeros_like(x), np.zeros_like(x)
        for t in range(1, len(x)):
            states[t] = np.tanh(states[t - 1] + x[t])
            outputs[t] = states[t] * 2
        return (outputs**2).sum()

    report = tw.analyze(tw.grad(loss), tw.Tensor[(500, 256), tw.float32], target="h100")
    assert report.device_bytes < 10 * 500 * 256 * 4
    assert report.traffic["gmem"].written < 40 * 500 * 256 * 4


def test_a_long_loop_on_a_large_state_keeps_few_checkpoints():
    def loss(x):
        for _ in range(100_000):
            x = np.sin(x)
        return x.sum()

    assert tw.analyze(tw.grad(loss), tw.Tensor[(2**20,), tw.float32]).device_bytes < 30 * 2**22


@pytest.mark.parametrize(("order", "count"), [(1, 10), (2, 2)])
def test_random_functions(order, count):
    cases = (GradientCase(seed, order) for seed in range(200))
    small = (case for case in cases if sum(map(np.size, case.point)) < 1000)
    checked = (case for case in small if case.check("sim"))
    assert len(list(itertools.islice(checked, count))) == count


# ---- The interface ----


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    bias: np.ndarray | None
    repeats: int


def test_structures_numbers_and_aux(sim):
    def loss(model, x, scale, *, power=2):
        y = x * model["layers"][0].weight * model["layers"][0].repeats
        return (y**power).sum() * scale + model["shift"], {"y": y}

    x, model = np.float32([1, 2]), {"layers": [Layer(np.float32([3, 4]), None, 2)], "shift": 1.0}
    (value, aux), (by_model, by_scale) = tw.value_and_grad(loss, (0, -1), True)(model, x, 0.5)
    assert (value, by_scale, by_model["shift"], aux["y"].tolist()) == (147, 292, 1, [6, 16])
    (layer,) = by_model["layers"]
    assert (layer.weight.tolist(), layer.bias, layer.repeats) == ([12, 64], None, 2)
    by_x, aux = tw.grad(loss, 1, has_aux=True)(model, x, 1.0, power=1)
    assert by_x.tolist() == [6, 8]


def test_nested_gradients_keep_their_variables_apart(sim):
    def outer(x):
        return x * tw.grad(lambda y: x + y)(x)

    assert tw.grad(outer)(3.0) == 1
    assert tw.grad(tw.grad(tw.grad(lambda x: x**4)))(2.0) == 48
    assert tw.grad(lambda x, y: x * y, (0, 1, 0))(2.0, 5.0) == (5, 2, 5)


def test_a_gradient_inside_a_loop_and_with_updates_in_place(backend):
    @tw.jit
    def descend(w, target):
        for _ in range(30):
            w -= 0.25 * tw.grad(lambda w: ((w - target) ** 2).sum())(w)

    descend(w := np.zeros(3, np.float32), np.float32([1, 2, 3]))
    assert_allclose(w, [1, 2, 3], atol=1e-6)


def test_a_differentiated_function_has_its_effects(sim):
    def loss(x, log):
        x *= 2
        log[0] = x[0]
        return (x * log).sum()

    x, log = np.float32([1, 2]), np.float32([0, 5])
    assert tw.grad(loss)(x, log).tolist() == [8, 10]
    assert (x.tolist(), log.tolist()) == ([2, 4], [2, 5])


def test_gradients_are_tensor_functions(sim):
    cube = tw.jit(lambda x: (x**3).sum(), fast_math=True)
    for gradient in (tw.jit(tw.grad(cube)), pickle.loads(pickle.dumps(tw.grad(cube)))):
        assert gradient(np.float32([1, 2])).tolist() == [3, 12]
        assert gradient._hints == {"fast_math": True}
    assert tw.grad(lambda x, n: x * 2, (0, 1), allow_int=True)(1.0, np.int32([4]))[1].tolist() == [
        0
    ]


def test_any_callable(sim):
    @dataclasses.dataclass
    class Model:
        weight: np.ndarray

        def __call__(self, x, power=1):
            return (self.weight * x**power).sum()

    x, model = np.float32([1, 2]), Model(np.float32([3, 4]))
    gradients = [
        tw.grad(each) for each in (model, model.__call__, functools.partial(model, power=2))
    ]
    assert [each(x).tolist() for each in gradients] == [[3, 4], [3, 4], [6, 16]]
    model.weight = np.float32([5, 6])
    assert [each(x).tolist() for each in gradients] == [[5, 6], [5, 6], [10, 24]]
    assert tw.grad(np.sin)(0.0) == 1 and tw.grad(np.sum)(x).tolist() == [1, 1]
    with pytest.raises(tw.TileTypeError, match="a gradient needs a plain function"):
        tw.grad(cube_kernel)


def test_stop_gradient(sim):
    def loss(x):
        frozen = tw.stop_gradient({"x": x, "n": 2})
        return (x * frozen["x"] * frozen["n"]).sum()

    x = np.float32([1, 2])
    assert tw.grad(loss)(x).tolist() == [2, 4] and tw.jit(loss)(x) == loss(x) == 10
    assert tw.grad(lambda x: tw.grad(loss)(x).sum())(x).tolist() == [0, 0]


@tw.kernel
def cube_kernel(x, out):
    tw.store(out, (0,), tw.load(x, (0,), (4,)) ** 3)


def bare_cube(x):
    out = tw.empty(x.shape, x.dtype)
    cube_kernel[1](x, out)
    return out


cube = tw.custom_vjp(bare_cube)
cube.defvjp(lambda x: (cube(x), x), lambda x, gradient: (3 * x * x * gradient,))


def test_a_kernel_with_a_gradient(sim, normal):
    def loss(x, y):
        for _ in range(2):
            y = y * x
            x = cube(x) + cube(y[::-1])
        return x.sum()

    arguments = normal(2, 4, dtype=np.float64) / 2
    assert_slopes(loss, *arguments)
    assert_slopes(slope_of(loss), *arguments)
    assert cube(np.float32([2])) == 8


def test_a_launch_gets_no_copy_and_an_unused_one_is_dropped():
    x = tw.Tensor[(4,), tw.float32]
    assert "launch" not in tw.compile(tw.grad(lambda x: cube(x).sum()), x, target="h100").ir
    text = tw.compile(tw.grad(lambda x: (cube(x) ** 2).sum()), x, target="h100").ir
    assert "launch" in text and "variable" not in text


def test_a_custom_gradient_with_structures_and_constants(sim):
    def clipped(limit, pair, scale=2.0):
        return {"sum": pair[0] + pair[1] * scale, "best": pair[0].argmax()}

    def forward(limit, pair, scale):
        return clipped(limit, pair, scale), None

    def backward(limit, _, gradient):
        return (np.clip(gradient["sum"], -limit, limit), None), 7.0

    custom = tw.custom_vjp(clipped, nondiff_argnums=(0,))
    custom.defvjp(forward, backward)

    def loss(x, y, scale):
        out = custom(3, [x, y], scale=scale)
        return (
            (out["sum"] ** 2).sum() + out["best"].astype(tw.float32) + custom(1, (y, y))["sum"][0]
        )

    gradients = tw.grad(loss, (0, 1, 2))(np.float32([1, 5]), np.float32([0, 0]), 1.0)
    assert [each.tolist() for each in gradients] == [[2, 3], [1, 0], 7]


def test_a_custom_gradient_that_is_local_or_for_an_outer_variable(sim):
    def loss(x):
        reverse = tw.custom_vjp(lambda y: y)
        reverse.defvjp(lambda y: (y, ()), lambda _, gradient: (-gradient,))
        return tw.grad(lambda z: z * reverse(x))(1.0)

    assert tw.grad(loss)(2.0) == -1


def test_residuals_keep_what_they_held(sim):
    def loss(x):
        y = x * 1
        result = cube(y)
        y[...] = 0
        return result.sum() + y.sum()

    assert tw.grad(loss)(np.float32([1, 2])).tolist() == [3, 12]


def closes_over(x):
    scale = tw.custom_vjp(lambda y: y * x)
    scale.defvjp(lambda y: (y * x, ()), lambda _, gradient: (gradient,))
    return scale(x).sum()


def with_backward(backward):
    function = tw.custom_vjp(lambda x: x * 2)
    if backward:
        function.defvjp(lambda x: (x * 2, ()), backward)
    return lambda x: function(x).sum()


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda x: bare_cube(x).sum(), r"launch of cube_kernel.*custom_vjp.*cube_kernel\[1\]"),
        (
            lambda x: tw.bitcast(x, tw.tfloat32).astype(tw.float32).sum(),
            "bitcast cannot.*tw.bitcast",
        ),
        (lambda x: x * 2, r"a float of rank 0.*shape \(4,\)"),
        (lambda x: x.argmax(), "a float of rank 0.*int"),
        (lambda x: (x.sum(), x), "has_aux=True"),
        (lambda x: tw.grad(lambda y: y * 1.0)(x.argmax()), "with respect to floats.*allow_int"),
        (lambda x: tw.grad(np.sum, 1)(x), "argnums has 1, but there are 1"),
        (closes_over, r"Pass it as an argument.*y \* x"),
        (with_backward(None), "defvjp"),
        (with_backward(lambda _, gradient: gradient), "a tuple with a gradient for each of 1"),
        (with_backward(lambda _, gradient: (gradient[1:],)), r"shape \(3,\) for .*shape \(4,\)"),
    ],
)
def test_what_cannot_be_differentiated_is_an_error_at_its_line(loss, message):
    with pytest.raises(tw.TileError, match=f"(?s){message}") as caught:
        tw.grad(loss)(np.ones(4, np.float32))
    assert "test_gradients.py" in str(caught.value)


def test_a_launch_that_no_gradient_passes_through_is_allowed(sim):
    def loss(x):
        return (x * bare_cube(tw.stop_gradient(x))).sum(), bare_cube(x)

    assert [each.tolist() for each in tw.grad(loss, has_aux=True)(np.float32([1, 2]))] == [
        [1, 8]
    ] * 2


def test_a_remainder_has_the_slope_of_its_exact_quotient(backend):
    """1 / 0.1 rounds up to 10, but 0.1 goes into 1 only 9 times."""
    x, y = np.float32([1, -1, 1, 7, 6, -6]), np.float32([0.1, -0.1, -0.1, 2, 3, 4])
    assert tw.grad(lambda y, x: (x % y).sum())(y, x).tolist() == [-9, -9, 10, -3, -2, 2]
