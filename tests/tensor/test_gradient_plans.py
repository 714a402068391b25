"""What a gradient stores and what it computes again, and that either way the values are right."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from toolkit import assemble

import tilewright as tw

LENGTH = tw.Dim("length", 1)
each_target = pytest.mark.parametrize("target", ["cpu", "h100"])


def stored_bytes(function, *arguments, **options):
    return max(
        (each.bytes for each in tw.analyze(function, *arguments, **options).temporaries), default=0
    )


def assert_slope(loss, arguments, count):
    """Of float32 gradients, against differences of NumPy's float64 answer."""
    random = np.random.default_rng(1)
    gradients = tw.grad(loss, tuple(range(count)))(*arguments)
    for position, gradient in enumerate(gradients):
        step = random.normal(size=gradient.shape) * 1e-6
        wide = [x.astype(np.float64) if at < count else x for at, x in enumerate(arguments)]
        below, above = (
            loss(*wide[:position], wide[position] + side, *wide[position + 1 :])
            for side in (-step, step)
        )
        error = (gradient * step).sum() - (above - below) / 2
        assert abs(error) <= 1e-3 * np.linalg.norm(gradient * step)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


# ---- Attention ----


def plain(q, k, v):
    return (np.sin(softmax(q @ k.swapaxes(-1, -2) / 4) @ v)).sum()


def causal(q, k, v):
    scores = np.where(np.tri(q.shape[-2], dtype=bool), q @ k.swapaxes(-1, -2) / 4, -np.inf)
    return np.sin(softmax(scores) @ v).sum()


def capped_window(q, k, v):
    distance = np.arange(q.shape[-2])[:, None] - np.arange(k.shape[-2])
    scores = 30 * np.tanh(q @ k.swapaxes(-1, -2) / 120)
    scores = np.where((distance >= 0) & (distance < 100), scores, -np.inf)
    e = np.exp(scores - scores.max(-1)[..., None])
    return np.sin((e @ v) / e.sum(-1)[..., None]).sum()


def by_log_sum(q, k, v):
    scores = np.einsum("hid,hjd->hij", q, k) / 4
    top = scores.max(-1, keepdims=True)
    total = top + np.log(np.exp(scores - top).sum(-1, keepdims=True))
    return np.sin(np.exp(scores - total) @ v).sum()


def grouped(q, k, v):
    return plain(q.reshape(1, *q.shape), k[:1, None], v[:1, None])


def with_dropout(q, k, v):
    is_kept = (np.arange(q.shape[-2])[:, None] * 7 + np.arange(k.shape[-2]) * 3) % 10 > 0
    return np.sin(np.where(is_kept, softmax(q @ k.swapaxes(-1, -2) / 4) / 0.9, 0) @ v).sum()


each_attention = pytest.mark.parametrize(
    "loss",
    [plain, causal, capped_window, by_log_sum, grouped, with_dropout],
    ids=lambda each: each.__name__,
)


@each_target
@each_attention
def test_attention_stores_no_scores(loss, target):
    heads = tw.Tensor[(4, 4096, 64), tw.float16 if target == "h100" else tw.float32]
    assert stored_bytes(tw.grad(loss, (0, 1, 2)), heads, heads, heads, target=target) < 4096**2


@each_attention
def test_attentions_gradient(normal, loss):
    arguments = normal(3, 2, 370, 16)
    with tw.backend("cpu"):
        assert stored_bytes(tw.grad(loss, (0, 1, 2)), *arguments, target="cpu") < 370**2
        assert_slope(loss, arguments, 3)


def test_attentions_gradient_on_tensor_cores(normal, tmp_path):
    arguments, gradient = normal(3, 1, 520, 16, dtype=np.float16), tw.grad(causal, (0, 1, 2))
    with tw.backend("cpu"):
        expected = gradient(*arguments.astype(np.float32))
    with tw.backend("sim"):
        assert_allclose(gradient(*arguments), expected, atol=0.03)
    source = tw.compile(gradient, *arguments, target="h100").source
    for ptx in source.split("// ---- The next kernel ----"):
        assemble(ptx, tmp_path)


def test_a_symbolic_length_stores_no_scores():
    Heads = tw.Tensor[(4, LENGTH, 64), tw.float16]

    def loss(q: Heads, k: Heads, v: Heads):
        return causal(q, k, v)

    assert stored_bytes(tw.grad(loss, (0, 1, 2)), dims={LENGTH: 4096}, target="h100") < 4096**2


@pytest.mark.parametrize("depth", [64, 128])
def test_attention_takes_two_products_forward_and_seven_backward(depth):
    heads = tw.Tensor[(4, 4096, depth), tw.float16]
    timeline = tw.analyze(tw.grad(plain, (0, 1, 2)), heads, heads, heads, target="h100").timeline
    assert sum(inner.op == "matmul" for span in timeline for inner in (span, *span.children)) == 9


def test_a_scale_and_a_bias_may_be_arguments():
    def loss(q, k, v, scale):
        return (softmax(q @ k.swapaxes(-1, -2) * scale + scale) @ v).sum()

    heads = tw.Tensor[(4, 4096, 64), tw.float32]
    assert stored_bytes(tw.grad(loss, (0, 1, 2)), heads, heads, heads, 0.1, target="h100") < 4096**2


def test_masked_tiles_are_skipped_backward_too():
    heads = tw.Tensor[(4, 4096, 64), tw.float16]
    full, half = (
        tw.analyze(tw.grad(loss, (0, 1, 2)), heads, heads, heads, target="h100")
        for loss in (plain, causal)
    )
    assert half.traffic["gmem"].read < 0.65 * full.traffic["gmem"].read


# ---- Cross-entropy ----


def by_log_softmax(x, w, b, labels):
    shifted = x @ w + b
    shifted = shifted - shifted.max(-1, keepdims=True)
    return -(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))[
        np.arange(len(x)), labels
    ].mean()


def by_shifted_logits(x, w, b, labels):
    shifted = x @ w + b
    shifted = shifted - shifted.max(-1, keepdims=True)
    return (np.log(np.exp(shifted).sum(-1)) - shifted[np.arange(len(x)), labels]).mean()


def by_one_hot(x, w, b, labels):
    return -np.sum((labels[:, None] == np.arange(len(b))) * np.log(softmax(x @ w + b)))


def in_batches(x, w, b, labels):
    chances = softmax(x.reshape(2, -1, x.shape[-1]) @ w + b)
    return -np.log(np.take_along_axis(chances, labels.reshape(2, -1, 1), -1)).sum()


def of_next_tokens(x, w, b, labels):
    logits = (x.reshape(2, -1, x.shape[-1]) @ w + b)[:, :-1].reshape(-1, len(b))
    chances = softmax(logits)[np.arange(len(logits)), labels.reshape(2, -1)[:, 1:].ravel()]
    return -np.log(chances).sum()


def with_padded_vocabulary(x, w, b, labels):
    return -np.log(softmax((x @ w + b)[:, :-7])[np.arange(len(x)), labels // 2]).sum()


each_loss = pytest.mark.parametrize(
    "loss",
    [
        by_log_softmax,
        by_shifted_logits,
        by_one_hot,
        in_batches,
        of_next_tokens,
        with_padded_vocabulary,
    ],
    ids=lambda each: each.__name__,
)


@each_target
@each_loss
@pytest.mark.parametrize("width", [128, 1024])
def test_cross_entropy_stores_no_logits(loss, width, target):
    arguments = [
        tw.Tensor[shape, tw.float32] for shape in ((4096, width), (width, 50257), (50257,))
    ]
    gradient, labels = tw.value_and_grad(loss, (0, 1, 2)), tw.Tensor[(4096,), tw.int32]
    assert stored_bytes(gradient, *arguments, labels, target=target) < 4096 * 50257 // 2


@pytest.mark.parametrize(
    ("loss", "width"),
    [
        (by_shifted_logits, 16),
        (by_log_softmax, 260),
        (of_next_tokens, 16),
        (with_padded_vocabulary, 260),
    ],
)
def test_cross_entropys_gradient(normal, loss, width):
    arguments = (
        normal(512, width),
        normal(width, 2100) / 8,
        normal(2100),
        np.arange(512) * 37 % 2100,
    )
    with tw.backend("cpu"):
        assert stored_bytes(tw.grad(loss, (0, 1, 2)), *arguments, target="cpu") < 512 * 2100 * 2
        assert_slope(loss, arguments, 3)


# ---- Other layers ----


def test_scores_that_are_compared_with_their_maximum_are_stored(normal):
    x, y = normal(200, 4), normal(2000, 4)
    gradient = tw.grad(lambda x, y: (x @ y.T).max(1).sum())
    assert stored_bytes(gradient, x, y, target="cpu") == 200 * 2000 * 4
    with tw.backend("cpu"):
        assert_allclose(gradient(x, y), y[(x @ y.T).argmax(1)], 1e-6)


@each_target
def test_normalised_rows_and_activations_are_computed_again(target):
    def loss(x, gain):
        centred = x - x.mean(1, keepdims=True)
        unit = centred / np.sqrt((centred * centred).mean(1, keepdims=True) + 1e-5)
        return (np.tanh(unit * gain) ** 2).sum()

    arguments = tw.Tensor[(4096, 1024), tw.float32], tw.Tensor[(1024,), tw.float32]
    assert stored_bytes(tw.grad(loss, (0, 1)), *arguments, target=target) < 4096 * 1024


def test_a_long_batch_is_shared_among_blocks(backend, normal):
    def loss(w, b, x):
        return np.sin(x @ w + b).sum()

    arguments = normal(8, 8), normal(8), normal(4096, 8)
    report = tw.analyze(tw.grad(loss, (0, 1)), *arguments, target="h100")
    assert sum("long batch" in each.reason for each in report.temporaries) == 2
    assert_slope(loss, arguments, 2)


@pytest.mark.parametrize(("target", "dtype"), [("a100", np.float16), ("t4", np.float64)])
def test_a_sum_over_a_products_batch_fits_shared_memory(target, dtype):
    def loss(w, x, weights):
        return tw.sum((w @ x) * weights, None)

    random = np.random.default_rng(0)
    shapes = (32, 43), (8, 12, 43, 32), (8, 12, 32, 32)
    w, x, weights = (random.integers(-1, 2, shape).astype(dtype) for shape in shapes)
    with tw.backend("sim", target=target):
        gradient = tw.grad(loss)(w, x, weights)
    np.testing.assert_array_equal(gradient, np.einsum("abmn,abkn->mk", weights, x, dtype=float))
