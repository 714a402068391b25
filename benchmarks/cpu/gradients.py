"""Times the gradients of plainly written functions beside PyTorch on the CPU, as a Markdown table.

    python benchmarks/cpu/gradients.py [CASE ...]

Each time is of a forward and a backward pass. Every gradient is checked against PyTorch in float64.
"""

import sys
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parents[2] / "examples"))

import numpy as np
import torch
import torch.nn.functional as F
from fusion_cases import RANDOM, normal, to_torch
from measure import Peer, compare, describe_machine, duration, thread_count
from numpy.lib.stride_tricks import sliding_window_view

import tilewright as tw


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def attend(q, k, v, is_causal):
    scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
    if is_causal:
        scores = np.where(np.tri(q.shape[-2], dtype=bool), scores, -np.inf)
    return softmax(scores) @ v


def normalise(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def attention(is_causal=False):
    return (
        f"{'Causal attention' if is_causal else 'Attention'}, 8 x 2048 x 64",
        lambda q, k, v: (attend(q, k, v, is_causal) ** 2).sum(),
        lambda q, k, v: (F.scaled_dot_product_attention(q, k, v, is_causal=is_causal) ** 2).sum(),
        tuple(normal(3, 1, 8, 2048, 64)),
    )


def causal_attention():
    return attention(is_causal=True)


def cross_entropy():
    def ours(x, weight, labels):
        logits = x @ weight
        logits = logits - logits.max(1, keepdims=True)
        chances = logits - np.log(np.exp(logits).sum(1, keepdims=True))
        return -chances[np.arange(len(x)), labels].sum()

    def theirs(x, weight, labels):
        return F.cross_entropy(x @ weight, labels, reduction="sum")

    arguments = normal(1024, 512), normal(512, 32000) / 23, RANDOM.integers(32000, size=1024)
    return "Linear + cross-entropy, 1024 x 512 x 32000", ours, theirs, arguments


def layer_norm():
    return (
        "Layer norm, 4096 x 1024",
        lambda x, gain, bias: ((normalise(x) * gain + bias) ** 2).sum(),
        lambda x, gain, bias: (F.layer_norm(x, gain.shape, gain, bias) ** 2).sum(),
        (normal(4096, 1024), normal(1024), normal(1024)),
    )


def block():
    def ours(x, mix, merge, widen, narrow):
        heads = (normalise(x) @ mix).reshape(4, 256, 18, 64).swapaxes(1, 2)
        q, k, v = np.split(heads, 3, axis=1)
        x = x + attend(q, k, v, True).swapaxes(1, 2).reshape(x.shape) @ merge
        hidden = normalise(x) @ widen
        return ((x + hidden * tw.sigmoid(hidden) @ narrow) ** 2).sum()

    def theirs(x, mix, merge, widen, narrow):
        heads = (F.layer_norm(x, (384,)) @ mix).reshape(4, 256, 18, 64).swapaxes(1, 2)
        attended = F.scaled_dot_product_attention(*heads.chunk(3, 1), is_causal=True)
        x = x + attended.swapaxes(1, 2).reshape(x.shape) @ merge
        return ((x + F.silu(F.layer_norm(x, (384,)) @ widen) @ narrow) ** 2).sum()

    shapes = (384, 1152), (384, 384), (384, 1536), (1536, 384)
    arguments = normal(4, 256, 384), *(normal(*shape) / shape[0] ** 0.5 for shape in shapes)
    return "Transformer block, 4 x 256 x 384", ours, theirs, arguments


def recurrence():
    def with_tanh(tanh):
        def loss(x, weight):
            state = x[0]
            for t in range(1, len(x)):
                state = tanh(state @ weight + x[t])
            return (state**2).sum()

        return loss

    arguments = normal(64, 32, 256), normal(256, 256) / 16
    return (
        "Recurrent layer, 64 steps of 32 x 256",
        with_tanh(np.tanh),
        with_tanh(torch.tanh),
        arguments,
    )


def convolution():
    def ours(x, weight):
        windows = sliding_window_view(x, (3, 3), axis=(2, 3))
        return (np.einsum("nchwij,ocij->nohw", windows, weight) ** 2).sum()

    arguments = normal(16, 64, 34, 34), normal(64, 64, 3, 3) / 24
    return (
        "3 x 3 convolution, 16 x 64 x 32 x 32",
        ours,
        lambda x, w: (F.conv2d(x, w) ** 2).sum(),
        arguments,
    )


CASES = {
    case.__name__: case
    for case in (
        attention,
        causal_attention,
        cross_entropy,
        layer_norm,
        block,
        recurrence,
        convolution,
    )
}


def with_gradients(loss, arguments, dtype):
    tensors = to_torch(arguments, dtype)
    inputs = [tensor.requires_grad_() for tensor in tensors if tensor.is_floating_point()]
    return lambda: torch.autograd.grad(loss(*tensors), inputs)


def measure(work, ours, theirs, arguments):
    expected = [each.numpy() for each in with_gradients(theirs, arguments, torch.float64)()]

    def check(gradients):
        for got, wanted in zip(gradients, expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-4 * abs(wanted).max())

    gradient = tw.value_and_grad(ours, tuple(range(len(expected))))
    forms = {"eager": theirs, "compiled": torch.compile(theirs, fullgraph=True, dynamic=False)}
    peers = [
        Peer(name, with_gradients(form, arguments, torch.float32)) for name, form in forms.items()
    ]
    rows = compare(work, lambda: gradient(*arguments)[1], check, peers)
    cells = [work, duration(rows[0].ours), *(f"{row.ratio:.2f}" for row in rows)]
    print(f"| {' | '.join(cells)} |", flush=True)


torch.set_num_threads(thread_count())
print(describe_machine(), end="\n\n")
print("| Work | Time | Over eager PyTorch | Over torch.compile |\n| --- | ---: | ---: | ---: |")
with tw.backend("cpu"):
    for name in sys.argv[1:] or CASES:
        measure(*CASES[name]())
