"""Plainly written attention, beside our hand-written kernel, SDPA and FlexAttention."""

import kernels
import numpy as np
import plain_functions as plain
import torch
from fusion_cases import Case, close_to, normal, to_torch
from measure import Peer
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

import tilewright as tw

HEADS, DEPTH, TILE = 8, 64, 256
Heads = tw.Tensor[(HEADS, tw.Dim("length", 1), DEPTH), tw.float32]


@tw.jit
def attend(q: Heads, k: Heads, v: Heads, VARIANT: tw.Constant[str]):
    return plain.attention(q, k, v, VARIANT)


def unchanged(score, batch, head, i, j):
    return score


def is_causal(batch, head, i, j):
    return i >= j


# The score and mask functions of each variant, as FlexAttention takes them.
VARIANTS = {
    "plain": (unchanged, lambda batch, head, i, j: i + j >= 0),
    "causal": (unchanged, is_causal),
    "sliding-window": (unchanged, lambda batch, head, i, j: (i >= j) & (i - j < plain.WINDOW)),
    "soft-capped": (lambda score, *at: plain.CAP * torch.tanh(score / plain.CAP), is_causal),
    "ALiBi": (
        lambda score, batch, head, i, j: score - torch.exp2(-1.0 - head) * (i - j),
        is_causal,
    ),
}


def reference(variant, q, k, v):
    modify, is_visible = VARIANTS[variant]
    j = torch.arange(q.shape[1])
    heads = []
    for head, arrays in enumerate(zip(q, k, v, strict=True)):
        queries, keys, values = to_torch(arrays, torch.float64)
        at = 0, torch.tensor(head), j[:, None], j
        scores = modify(queries @ keys.T * DEPTH**-0.5, *at)
        heads.append(scores.masked_fill_(~is_visible(*at), -torch.inf).softmax(-1) @ values)
    return torch.stack(heads)


def usual_peers(variant, q, k, v):
    tensors = [x[None] for x in to_torch((q, k, v))]
    launch, causal = kernels.attention[q.shape[1] // TILE, HEADS], variant == "causal"

    def by_hand():
        out = np.empty_like(q)
        launch(q, k, v, out, DEPTH**-0.5, DEPTH, TILE, TILE, causal)
        return out

    sdpa = Peer("SDPA", lambda: scaled_dot_product_attention(*tensors, is_causal=causal)[0])
    return [Peer("our kernel", by_hand), sdpa]


def flex_peers(variant, q, k, v):
    modify, is_visible = VARIANTS[variant]
    mask = create_block_mask(is_visible, None, None, q.shape[1], q.shape[1], "cpu")
    flex, tensors = torch.compile(flex_attention), [x[None] for x in to_torch((q, k, v))]
    return [Peer("FlexAttention", lambda: flex(*tensors, modify, mask)[0])]


def case(variant, length, peers):
    arrays = [normal(HEADS, length, DEPTH) for _ in "qkv"]
    return Case(
        f"{variant} attention, {HEADS} x {length} x {DEPTH}",
        lambda: attend(*arrays, variant),
        close_to(reference(variant, *arrays)),
        peers(variant, *arrays),
    )


def attention():
    for variant in ("plain", "causal"):
        for length in (512, 2048, 8192):
            yield case(variant, length, usual_peers)


def variants():
    for variant in ("sliding-window", "soft-capped", "ALiBi"):
        yield case(variant, 2048, flex_peers)
