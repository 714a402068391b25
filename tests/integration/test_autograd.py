"""Tensor functions as PyTorch's operators, and their gradients beside PyTorch's own."""

import dataclasses
import io
import os
import pickle
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_custom_op as example
from numpy.lib.stride_tricks import sliding_window_view
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import tilewright as tw

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
M = tw.Dim("M")


@pytest.fixture(autouse=True)
def fresh_start():
    torch.manual_seed(0)
    torch.compiler.reset()


def leaves(*shapes, dtype=torch.float64):
    return [torch.randn(shape, dtype=dtype, device=DEVICE, requires_grad=True) for shape in shapes]


def gradients_of(result, inputs):
    return torch.autograd.grad(
        result.sin().sum(), inputs, allow_unused=True, materialize_grads=True
    )


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


@tw.jit(autograd=True)
def layer(x, weight, scale=0.5):
    return tw.tanh(x @ weight * scale)


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, weight):
        return self.function(x, weight)


def operator_of(function, *arguments):
    graph = torch.export.export(Calling(function), arguments).graph
    (operator,) = (node.target for node in graph.nodes if "tilewright" in str(node.target))
    return operator


# ---- PyTorch's own checks ----


@pytest.mark.parametrize(("function", "shape"), [(layer, (10, 4)), (example.rms_norm, (10,))])
def test_opcheck(function, shape):
    arguments = leaves((3, 10), shape, dtype=torch.float32)
    outcome = torch.library.opcheck(operator_of(function, *arguments), arguments)
    assert set(outcome.values()) == {"SUCCESS"}


def test_gradcheck(backend):
    assert torch.autograd.gradcheck(layer, leaves((3, 5), (5, 2)))
    assert torch.autograd.gradcheck(example.rms_norm, leaves((3, 5), (5,)))


def test_gradgradcheck():
    assert torch.autograd.gradgradcheck(layer, leaves((3, 5), (5, 2)))
    assert torch.autograd.gradgradcheck(example.rms_norm, leaves((3, 5), (5,)))


def test_the_examples_operators_agree_with_pytorchs(backend):
    x, weight = leaves((3, 10), (10,), dtype=torch.float32)
    assert_close(example.rms_norm(x, weight), F.rms_norm(x, (10,), weight, example.EPSILON))
    assert_close(example.swiglu(x), F.silu(x[:, :5]) * x[:, 5:])


def test_a_compiled_model_trains():
    losses = example.train(torch.compile(example.Model().to(DEVICE), fullgraph=True), DEVICE)
    assert losses[-1] < losses[0] / 10


# ---- Tracing ----


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_a_dynamic_batch(strict):
    arguments = tuple(leaves((3, 5), (5, 2)))
    shapes = {"x": {0: torch.export.Dim("batch")}, "weight": None}
    program = torch.export.export(Calling(layer), arguments, dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, saved := io.BytesIO())
    x, weight = leaves((9, 5), (5, 2))
    assert_close(torch.export.load(saved).module()(x, weight), torch.tanh(x @ weight / 2))


def doubled_rows(x, seed):
    return tw.concat((x, x * seed), axis=0)


def annotated_rows(x: tw.Tensor[(M * 2, 3)], seed):
    return tw.concat((x, x * seed), axis=0)


@pytest.mark.parametrize("plain", [doubled_rows, annotated_rows])
def test_symbolic_sizes_and_integers_trace_once(plain):
    function, counter = tw.jit(plain, autograd=True), CompileCounterWithBackend("aot_eager")
    run = torch.compile(
        lambda x, n: function(x, n) + 1, fullgraph=True, dynamic=True, backend=counter
    )
    for rows in (4, 6, 10):
        (x,) = leaves((rows, 3))
        ours, theirs = run(x, rows + 1), torch.cat((x, x * (rows + 1))) + 1
        assert_close((ours, gradients_of(ours, x)), (theirs, gradients_of(theirs, x)))
    assert counter.frame_count == 1


def test_dims_compile_the_backward_once(monkeypatch):
    function, build, built = tw.jit(annotated_rows, autograd=True), tw.jit._build, []
    monkeypatch.setattr(
        tw.jit, "_build", lambda self, *rest: built.append(self) or build(self, *rest)
    )
    for rows in (4, 6, 10):
        (x,) = leaves((rows, 3))
        assert_close(gradients_of(function(x, 2), x), gradients_of(torch.cat((x, x * 2)), x))
    assert len(built) == 2


def test_sizes_and_integers_that_shape_the_result_are_fixed():
    @tw.jit(autograd=True)
    def regroup(x, rows, repeats: tw.Constant[int], count):
        return x.reshape((rows, -1))[:, :2] * repeats, tw.arange(count, dtype=tw.int32)

    run = compiled(regroup, dynamic=True)
    for rows, count in ((2, 5), (3, 7), (4, 2)):
        (x,) = leaves((12,))
        first, second = run(x, rows, count + 1, count)
        assert_close(first, x.reshape(rows, -1)[:, :2] * (count + 1))
        assert second.tolist() == list(range(count))


@dataclasses.dataclass(frozen=True)
class Linear:
    weight: torch.Tensor
    kind: str


class Outcome(NamedTuple):
    best: torch.Tensor
    parts: dict


@tw.jit(autograd=True)
def structured(inputs, model, *, dtype, extra=None):
    y = (inputs["x"] + inputs["a"][1]) @ model.weight * inputs["a"][0]
    y = tw.tanh(y) if model.kind == "tanh" else y
    return Outcome(tw.argmax(y, 1), {"y": y.astype(dtype), "none": extra, "total": tw.sum(y * y)})


@pytest.mark.parametrize("wrap", [lambda function: function, compiled])
def test_structures_and_constants(wrap):
    def ours(x, bias, weight):
        best, parts = structured(
            {"x": x, "a": [0.1, bias]}, Linear(weight, "tanh"), dtype=tw.float64
        )
        assert parts["none"] is None
        return parts["y"] * parts["total"] + best[:, None]

    def theirs(x, bias, weight):
        y = torch.tanh((x + bias) @ weight * 0.1)
        return y * (y * y).sum() + y.argmax(1, keepdim=True)

    inputs = leaves((3, 5), (5,), (5, 2))
    results = wrap(ours)(*inputs), theirs(*inputs)
    assert_close(*results)
    assert_close(*(gradients_of(result, inputs) for result in results))


@dataclasses.dataclass
class Scale:
    factor: torch.Tensor

    @tw.jit(autograd=True)
    def apply(self, x):
        return x * self.factor


def test_a_trace_is_not_reused_for_another_function_or_constant():
    run, (x, factor) = compiled(lambda function, *rest: function(*rest)), leaves((3,), (3,))
    for power in (2, 3):
        assert_close(run(tw.jit(lambda x: x**power, autograd=True), x), x**power)  # noqa: B023
    convert = tw.jit(lambda x, dtype: x.astype(dtype), autograd=True)
    assert [run(convert, x, each).dtype for each in (tw.float16, tw.float32)] == [
        torch.half,
        torch.float,
    ]
    for call in (Scale(factor).apply, compiled(lambda x: Scale(factor).apply(x))):
        assert_close(gradients_of(call(x), factor), gradients_of(x * factor, factor))


def test_a_function_may_be_an_attribute_of_a_module_or_of_its_class():
    class Model(Calling):
        shared = layer

        def forward(self, x, weight):
            return self.function(x, weight) + self.shared(x, weight)

    x, weight = leaves((3, 5), (5, 2))
    assert_close(compiled(Model(layer))(x, weight), 2 * torch.tanh(x @ weight / 2))


def test_only_the_gradients_that_are_needed_are_computed():
    @tw.jit(autograd=True)
    def two(x, y):
        return x * 2, tw.bitcast(y.astype(tw.float16), tw.bfloat16)

    x, y = leaves((3,), (3,))
    two(x, y)[0].sum().backward()
    assert x.grad.tolist() == [2] * 3 and y.grad.tolist() == [0] * 3
    with pytest.raises(tw.TileUnsupportedFeatureError, match="bitcast cannot be differentiated"):
        two(x, y)[1].sum().backward()


def test_other_uses_of_a_recorded_function():
    x, weight = leaves((3, 5), (5, 2))
    expected = torch.tanh(x @ weight / 2)
    assert_close(
        pickle.loads(pickle.dumps(layer.replace_hints(fast_math=False)))(x, weight), expected
    )
    with torch.inference_mode():
        assert_close(layer(x, weight=weight), expected.detach())
    assert layer(x.to("meta"), weight.to("meta")).shape == (3, 2)
    arrays = [each.detach().cpu().numpy() for each in (x, weight)]
    np.testing.assert_allclose(layer(*arrays), expected.detach().cpu())
    with pytest.raises(tw.TileTypeError, match="beside PyTorch's tensors"):
        layer(x, arrays[1])


def test_a_recorded_function_cannot_change_its_arguments():
    @tw.jit(autograd=True)
    def clear(x):
        x[0] = 0
        return x * 2

    with pytest.raises(tw.TileTypeError, match=r"(?s)cannot change its argument 'x'.*x\[0\] = 0"):
        clear(*leaves((3,)))


def test_pytorch_is_imported_second_and_its_caches_are_warm(tmp_path):
    (tmp_path / "late.py").write_text(
        "import sys, numpy as np, tilewright as tw\n"
        "square = tw.jit(lambda x: x * x, autograd=True)\n"
        "assert square(np.ones(2)).sum() == 2 and 'torch' not in sys.modules\n"
        "import torch\n"
        "x = torch.full((2,), 3.0, requires_grad=True)\n"
        "run = torch.compile(lambda x: square(x).sum(), fullgraph=True)\n"
        "run(x).backward()\n"
        "assert x.grad.tolist() == [6, 6]\n"
    )
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    for _ in range(2):
        subprocess.run([sys.executable, tmp_path / "late.py"], check=True, env=environment)


# ---- Ties and kinks ----


def scatter(update):
    def ours(x, y):
        out = x[0].copy()
        update.at(out, np.arange(y.size) % 3, y.ravel())
        return out

    return ours


def scatter_reduce(name):
    return lambda x, y: x[0].scatter_reduce(0, torch.arange(y.numel()) % 3, y.flatten(), name)


KINKS = {
    "abs": (lambda x, y: abs(x), lambda x, y: x.abs()),
    "maximum": (lambda x, y: np.maximum(x, y), torch.maximum),
    "minimum": (lambda x, y: tw.minimum(x, y), torch.minimum),
    "clip": (lambda x, y: np.clip(x, -1, 1), lambda x, y: x.clamp(-1, 1)),
    "fmax": (lambda x, y: np.fmax(x, y), torch.fmax),
    "fmin": (lambda x, y: np.fmin(x, y), torch.fmin),
    "cummax": (lambda x, y: np.maximum.accumulate(x, 1), lambda x, y: x.cummax(1).values),
    "cummin": (lambda x, y: np.fmin.accumulate(x, 1), lambda x, y: x.cummin(1).values),
    "nextafter": (lambda x, y: np.nextafter(x, y), torch.nextafter),
    "max of windows": (
        lambda x, y: sliding_window_view(x.clip(max=1).ravel(), 4).max(1),
        lambda x, y: x.clamp(max=1).flatten().unfold(0, 4, 1).amax(1),
    ),
    "max": (lambda x, y: x.max(1), lambda x, y: x.amax(1)),
    "min of two axes": (lambda x, y: np.min(x), lambda x, y: x.amin()),
    "prod": (lambda x, y: x.prod(1), lambda x, y: x.prod(1)),
    "cumprod": (lambda x, y: x.cumprod(1), lambda x, y: x.cumprod(1)),
    "pow": (lambda x, y: abs(x) ** abs(y * 2), lambda x, y: x.abs() ** (y * 2).abs()),
    "atan2": (lambda x, y: np.arctan2(x, y), torch.atan2),
    "mod": (lambda x, y: x % (y + 0.5), lambda x, y: x % (y + 0.5)),
    "fmod": (lambda x, y: np.fmod(x, y + 3), lambda x, y: x.fmod(y + 3)),
    "modf": (lambda x, y: np.modf(x * y / 2)[0], lambda x, y: (x * y / 2).frac()),
    "sort": (lambda x, y: tw.sort(x) * y, lambda x, y: x.sort(stable=True).values * y),
    "maximum.at": (scatter(np.maximum), scatter_reduce("amax")),
    "multiply.at": (scatter(np.multiply), scatter_reduce("prod")),
}


@pytest.mark.parametrize("name", KINKS)
def test_ties_and_kinks_follow_pytorch(name):
    x = [[0, 1, 1, -1], [-2, 0, -2, 0], [1, -2, 2, 2]]
    y = [[0, 1, -1, 1], [1, 2, -2, 1], [1, 0, 2, 2]]
    inputs = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (x, y)]
    ours, theirs = KINKS[name]
    assert_close(
        gradients_of(tw.jit(ours, autograd=True)(*inputs), inputs),
        gradients_of(theirs(*inputs), inputs),
    )
