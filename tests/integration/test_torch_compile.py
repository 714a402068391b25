"""`torch.compile(..., backend="tilewright")`, against eager mode."""

import copy
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import tilewright as tw
from tilewright._dynamo import segments
from tilewright._dynamo.decompositions import decompositions
from tilewright._dynamo.partition import fallbacks, partition

pytestmark = pytest.mark.filterwarnings("error::tilewright.TileWarning")


@pytest.fixture(autouse=True)
def fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)
    with tw.backend("sim"):
        yield


@pytest.fixture
def compiles(monkeypatch):
    """Each segment that is compiled."""
    made, build = [], segments.SegmentFunction._build
    monkeypatch.setattr(
        segments.SegmentFunction,
        "_build",
        lambda self, *rest: (made.append(self), build(self, *rest))[1],
    )
    return made


def whole(function, **keywords):
    options = {"fallback": False}
    return torch.compile(
        function, backend="tilewright", fullgraph=True, options=options, **keywords
    )


def with_gradients(function, *arguments, weights=()):
    result = function(*arguments)
    sources = [x for x in (*arguments, *weights) if getattr(x, "requires_grad", False)]
    return result, torch.autograd.grad(result.float().sin().sum(), sources)


def test_importing_tilewright_does_not_import_pytorch():
    script = "import sys, tilewright; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_network_trains_as_in_eager_mode(backend):
    device = "cuda" if backend == "cuda" else "cpu"
    model = torch.nn.Sequential(
        torch.nn.Conv2d(2, 4, 3, stride=2, padding=1, bias=False),
        torch.nn.BatchNorm2d(4),
        torch.nn.MaxPool2d(2),
        torch.nn.Flatten(),
        torch.nn.Linear(16, 3),
    ).to(device)
    reference, x = copy.deepcopy(model), torch.randn(3, 2, 8, 8, device=device)
    for run in (whole(model), reference):
        optimiser = torch.optim.SGD(run.parameters(), lr=0.1)
        for _ in range(2):
            optimiser.zero_grad()
            run(x).square().mean().backward()
            optimiser.step()
    assert_close(model.state_dict(), reference.state_dict(), rtol=1e-3, atol=1e-4)


def test_one_compile_serves_every_size(compiles):
    def function(x, w):
        scores = (x @ w)[:, 1:].flatten(0, 1) / x.shape[1]
        return torch.cat([scores.softmax(0), scores[::2] + torch.arange(4)])

    compiled, w = whole(function, dynamic=True), torch.randn(6, 4, requires_grad=True)
    for shape in [(3, 5, 6), (7, 9, 6), (2, 12, 6)]:
        x = torch.randn(shape, requires_grad=True)
        assert_close(with_gradients(compiled, x, w), with_gradients(function, x, w))
    assert len(compiles) == 2


def test_a_size_that_dims_cannot_express_is_compiled_for_each_value():
    def function(x):
        return x.new_ones(torch.sym_max(x.shape[0], 5)).cumsum(0) * x.sum()

    compiled = whole(function, dynamic=True)
    for length in (3, 8):
        assert_close(compiled(torch.ones(length)), function(torch.ones(length)))


def test_numbers_that_change_between_calls():
    def function(x, count, factor):
        return x * count + factor

    compiled, x = whole(function), torch.randn(5)
    for numbers in [(2, 0.5), (-3, 1.5), (2**40, -2.5)]:
        assert_close(compiled(x, *numbers), function(x, *numbers))


def test_results_have_the_strides_and_aliases_of_eager_mode():
    def function(x):
        y = x.sin()
        return y, y[1].mT, x[0], y.permute(3, 0, 1, 2) * 2

    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    ours, theirs = whole(function)(x), function(x)
    assert_close(ours, theirs, check_stride=True)
    assert ours[1].data_ptr() == ours[0][1].data_ptr() and ours[2].data_ptr() == x.data_ptr()


def test_results_keep_gaps_and_the_strides_of_short_axes():
    def function(x):
        pooled = F.avg_pool2d(x, 4).contiguous(memory_format=torch.channels_last)
        return pooled * 2, torch.empty_strided((2, 3), (8, 1)).copy_(x[:, :, 0, 0])

    x = torch.randn(2, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    assert_close(whole(function)(x), function(x), check_stride=True)


def test_searching_for_a_number_keeps_the_graph_whole():
    def function(edges, x):
        return torch.bucketize(0.3, edges), torch.searchsorted(edges, x, side="right")

    edges, x = torch.linspace(-1, 1, 101), torch.tensor([-2, -1, 0.31, 1, torch.nan])
    assert_close(whole(function)(edges, x), function(edges, x))


def test_evenly_spaced_integers_start_from_a_whole_number():
    def function(x):
        return x + torch.linspace(4.3, 50, 50, dtype=torch.int64) + torch.linspace(0, 1, 50)

    x = torch.zeros(50)
    assert_close(torch.compile(function, backend="tilewright")(x), function(x))


def test_arguments_are_updated_in_place():
    def function(a, b, cache, at):
        old = a.clone()
        a.copy_(b.T)
        b.T[1:].add_(old[1:])
        cache[:, at] = old
        return old + a

    ours = [torch.randn(3, 4), torch.randn(3, 4).T, torch.zeros(3, 18)[:, ::2], torch.arange(4) * 2]
    theirs = copy.deepcopy(ours)
    assert_close((whole(function)(*ours), ours), (function(*theirs), theirs))


def test_weight_normalisation():
    layer = torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv1d(2, 3, 2), dim=2)
    x, weights = torch.randn(2, 2, 5), list(layer.parameters())
    assert_close(*(with_gradients(run, x, weights=weights) for run in (whole(layer), layer)))


def test_the_gradient_of_attention_stores_no_scores(compiles):
    def function(x):
        return F.scaled_dot_product_attention(x, x * 2, x + 1, is_causal=True)

    x = torch.randn(1, 2, 1024, 16, requires_grad=True)
    with tw.backend("cpu"):
        outcomes = [with_gradients(run, x) for run in (whole(function), function)]
    assert_close(*outcomes, rtol=1e-3, atol=1e-3)
    backward = compiles[-1]
    inputs = tuple(torch.empty(segments._stored_shape(node)) for node in backward._segment.inputs)
    assert tw.analyze(backward, inputs, (), None, target="cpu").device_bytes < 4 * 1024 * 1024


def test_autocast():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
    function, x = torch.autocast("cpu")(layer.forward), torch.randn(2, 5, 16, requires_grad=True)
    assert_close(*(with_gradients(f, x) for f in (whole(function), function)), rtol=0.05, atol=0.05)


def test_dropout_follows_the_seed_and_its_gradient_has_the_same_mask():
    compiled = whole(lambda x: torch.stack([F.dropout(x, 0.25), F.dropout(x, 0.25)]))
    x = torch.ones(4000, requires_grad=True)
    torch.manual_seed(1)
    first, second = compiled(x), compiled(x)
    torch.manual_seed(1)
    assert torch.equal(first, compiled(x)) and not torch.equal(first, second)
    assert_close(first.unique(), torch.tensor([0, 4 / 3]))
    assert (first.bool().all(0).float().mean() - 0.75**2).abs() < 0.03
    assert_close(torch.autograd.grad(first.sum(), x)[0], first.sum(0))


def test_an_operator_that_we_lack_runs_in_pytorch_or_is_refused(compiles):
    def function(x):
        return torch.lgamma(x.exp()).T * 2 + torch.fft.rfft(x).abs().sum()

    x = torch.randn(4, 4, requires_grad=True)
    compiled = torch.compile(function, backend="tilewright")
    assert_close(with_gradients(compiled, x), with_gradients(function, x))
    assert compiles
    with pytest.raises(Exception, match=r"(?s)aten.lgamma.*aten._fft_r2c.*torch.lgamma\(x"):
        whole(function)(x)


def test_a_shape_that_depends_on_data():
    def function(x):
        return (x[x > 0] * 2).sum(0) + x

    compiled = torch.compile(function, backend="tilewright", fullgraph=True)
    for x in (torch.randn(9), torch.randn(9), -torch.ones(9)):
        assert_close(compiled(x), function(x))


def test_a_segment_that_does_not_compile_runs_in_pytorch_with_a_warning():
    def function(x):
        return x.sin().repeat((2,) + (1,) * 15) + 1  # which takes one axis more than we have

    x = torch.randn((1,) * 14 + (2, 3)).mT
    with pytest.warns(tw.TileWarning, match="did not compile"):
        assert_close(torch.compile(function, backend="tilewright")(x), function(x))
    with pytest.raises(tw.TileError, match="16"):
        whole(function)(x)


@pytest.mark.parametrize("index", [5, -1])
def test_an_index_out_of_range_is_an_error_at_its_line(index):
    def function(table, tokens):
        return F.embedding(tokens, table) * 2

    with pytest.raises(IndexError, match=r"F.embedding\(tokens, table\)"):
        whole(function)(torch.randn(5, 3), torch.tensor([0, index]))


@pytest.mark.parametrize("keywords", [{"options": {"falback": False}}, {"mode": "max-autotune"}])
def test_unknown_settings_are_refused(keywords):
    with pytest.raises(Exception, match=r"has no (option 'falback'|mode 'max-autotune')"):
        torch.compile(lambda x: x + 1, backend="tilewright", **keywords)(torch.ones(1))


@pytest.mark.parametrize(
    ("function", "left_to_cublas"),
    [
        (lambda x, w: x @ w, 1),
        (lambda x, w: F.linear(x, w, w[0]), 1),
        (lambda x, w: F.gelu(x @ w) @ w, 1),
        (lambda x, w: (x @ x.mT).softmax(-1) @ x, 0),
    ],
)
def test_on_a_gpu_a_product_with_nothing_to_fuse_stays_with_cublas(function, left_to_cublas):
    examples = torch.ones(2, 8, 8), torch.ones(8, 8)
    graph = make_fx(function, decompositions(), tracing_mode="fake")(*examples).graph
    assert not fallbacks(partition(graph, fallback=True))
    with FakeTensorMode():
        for node in graph.nodes:
            if torch.is_tensor(value := node.meta.get("val")):
                node.meta["val"] = torch.empty_strided(value.shape, value.stride(), device="cuda")
    assert len(fallbacks(partition(graph, fallback=True))) == left_to_cublas
    assert not fallbacks(partition(graph, fallback=False))
