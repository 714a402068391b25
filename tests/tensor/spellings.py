"""Many ways to write fusable work. NumPy runs the same source, with `numpy_names` as `tw`.

`SPELLINGS` gives each function's argument shapes for some length.
"""

import math
import types

import numpy as np

import tilewright as tw

F32, I32 = tw.float32, tw.int32


def softmax(s, axis=-1):
    e = tw.exp(s - tw.max(s, axis, keepdims=True))
    return e / tw.sum(e, axis, keepdims=True)


def causal(s, offset=0):
    rows, columns = tw.arange(s.shape[-2], dtype=I32), tw.arange(s.shape[-1], dtype=I32)
    return tw.where(rows[:, None] + offset >= columns, s, -math.inf)


def scaled_queries(q, k, v):
    return softmax(causal((q * 0.2) @ k.mT)) @ v


def divided_scores(q, k, v):
    return softmax(q @ k.mT / math.sqrt(32)) @ v


def reciprocal_and_base_2(q, k, v):
    s = q @ k.mT * 0.2
    e = tw.exp2((s - tw.max(s, -1, keepdims=True)) * 1.5)
    return (e * (1 / tw.sum(e, -1, keepdims=True))) @ v


def divided_last(q, k, v):
    s = q @ k.mT * 0.2
    e = tw.exp(s - tw.max(s, -1)[..., None])
    return e @ v / tw.sum(e, -1)[..., None]


def with_log_sum(q, k, v):
    s = causal(q @ k.mT * 0.2)
    top = tw.max(s, -1, keepdims=True)
    e = tw.exp(s - top)
    total = tw.sum(e, -1, keepdims=True)
    return e / total @ v, top + tw.log(total)


def written_twice(q, k, v):
    s = q @ k.mT * 0.2
    top = tw.max(s, -1, keepdims=True)
    return tw.exp(s - top) / tw.sum(tw.exp(s - top), -1, keepdims=True) @ v


def through_log_softmax(q, k, v):
    s = q @ k.mT * 0.2
    shifted = s - tw.max(s, -1, keepdims=True)
    return tw.exp(shifted - tw.log(tw.sum(tw.exp(shifted), -1, keepdims=True))) @ v


def through_log_sum(q, k, v):
    s = q @ k.mT * 0.2
    top = tw.max(s, -1, keepdims=True)
    return tw.exp(s - (top + tw.log(tw.sum(tw.exp(s - top), -1, keepdims=True)))) @ v


def transposed(q, k, v):
    return (v.mT @ softmax(k @ q.mT * 0.2, -2)).mT


def guarded(q, k, v):
    s = causal(q @ k.mT * 0.2, -3)
    top = tw.max(s, -1, keepdims=True)
    e = tw.exp(s - tw.where(top == -math.inf, 0, top))
    return e / tw.maximum(tw.sum(e, -1, keepdims=True), 1e-9) @ v


def emptied_rows(q, k, v):
    s = causal(q @ k.mT * 0.2, -3)
    rows, columns = tw.arange(s.shape[-2], dtype=I32), tw.arange(s.shape[-1], dtype=I32)
    return tw.where(rows[:, None] - 3 >= columns, softmax(s), 0) @ v


def with_temperature(q, k, v):
    s = q @ k.mT
    e = tw.exp((s - tw.max(s, -1, keepdims=True)) / 5.5)
    return e / tw.sum(e, -1, keepdims=True) @ v


def finite_mask(q, k, v):
    positions = tw.arange(q.shape[-2], dtype=I32)
    return softmax(tw.where(positions[:, None] < positions, -1e9, q @ k.mT * 0.2)) @ v


def added_mask(q, k, v):
    return softmax(q @ k.mT * 0.2 + causal(tw.zeros((q.shape[-2], k.shape[-2]), F32))) @ v


def chunked(q, k, v):
    chunks = tw.arange(q.shape[-2], dtype=I32) // 96
    return softmax(tw.where(chunks[:, None] == chunks, q @ k.mT * 0.2, -math.inf)) @ v


def with_bias(q, k, v, bias):
    return softmax(q @ k.mT * 0.2 + bias) @ v


def with_table(q, k, v, table):
    positions = tw.arange(q.shape[-2], dtype=I32)
    distances = tw.minimum(abs(positions[:, None] - positions), 15)
    return softmax(q @ k.mT * 0.2 + table[:, distances]) @ v


def with_dropout(q, k, v, noise):
    return tw.where(noise > 0, softmax(q @ k.mT * 0.2) * 2, 0) @ v


def with_sinks(q, k, v, sinks):
    s = q @ k.mT * 0.2
    top = tw.maximum(tw.max(s, -1, keepdims=True), sinks)
    e = tw.exp(s - top)
    return e / (tw.sum(e, -1, keepdims=True) + tw.exp(sinks - top)) @ v


def mask_by_assignment(q, k, v):
    s = q @ k.mT * 0.2
    s[..., -50:] = -np.inf
    s[1, :, 3:90:4] = -np.inf
    return softmax(s) @ v


def grouped_by_broadcast(q, k, v):
    out = softmax(causal(q.reshape((2, 3, *q.shape[1:])) @ k[:, None].mT * 0.2)) @ v[:, None]
    return out.reshape(q.shape)


def grouped_by_repeat(q, k, v):
    k, v = [tw.broadcast_to(x[:, None], (2, 3, *x.shape[1:])).reshape(q.shape) for x in (k, v)]
    return softmax(causal(q @ k.mT * 0.2)) @ v


def heads_last(q, k, v):
    q, k, v = [tw.permute(x.reshape((x.shape[0], 2, 32)), (1, 0, 2)) for x in (q, k, v)]
    return tw.permute(softmax(causal(q @ k.mT * 0.2)) @ v, (1, 0, 2)).reshape((-1, 64))


def cached(q, k, v):
    return softmax(causal(q @ k.mT * 0.2, k.shape[-2] - q.shape[-2])) @ v


def loss(x, words, noise):
    labels = labels_from(noise, words)
    logits = x @ words.T
    top = tw.max(logits, 1, keepdims=True)
    log_softmax = logits - top - tw.log(tw.sum(tw.exp(logits - top), 1, keepdims=True))
    return -log_softmax[tw.arange(x.shape[0], dtype=I32), labels]


def log_softmax(s):
    shifted = s - tw.max(s, -1, keepdims=True)
    return shifted - tw.log(tw.sum(tw.exp(shifted), -1, keepdims=True))


def labels_from(noise, words):
    return tw.astype(abs(noise) * 1024, I32) % words.shape[0]


def next_word_loss(x, words, noise):
    logits = (x @ words.T + words[:, 0])[:, :-1].reshape((-1, words.shape[0]))
    labels = labels_from(noise, words)[:, 1:].reshape((-1,))
    return log_softmax(logits)[tw.arange(logits.shape[0], dtype=I32), labels]


def batched_loss(x, words, noise):
    batches, rows = tw.arange(x.shape[0], dtype=I32), tw.arange(x.shape[1], dtype=I32)
    return log_softmax(x @ words.T)[batches[:, None], rows, labels_from(noise, words)]


def one_hot_loss(x, words, noise):
    is_label = labels_from(noise, words)[..., None] == tw.arange(words.shape[0], dtype=I32)
    logs = log_softmax(x @ words.T)
    return tw.sum(logs * is_label, -1) + tw.sum(tw.where(is_label, logs, 0), -1)


def smoothed_loss(x, words, noise):
    labels = labels_from(noise, words)
    logits = x @ words.T
    top = tw.max(logits, 1)
    chosen = tw.sum(tw.where(tw.arange(words.shape[0], dtype=I32) == labels[:, None], logits, 0), 1)
    partition = top + tw.log(tw.sum(tw.exp(logits - top[:, None]), 1))
    return partition - 0.9 * chosen - 0.1 * tw.mean(logits, 1)


def gated(x, gate, up):
    opened = x @ gate
    return opened / (1 + tw.exp(-opened)) * (x @ up)


def projections(x, first, second):
    return x @ first, x @ second + 1


def moments(x):
    return tw.mean(x, -1), tw.mean(x * x, -1), tw.max(x, -1)


def interleaved_rotary(x, cos, sin):
    a, b = x[..., 0::2], x[..., 1::2]
    pairs = ((a * cos - b * sin)[..., None], (b * cos + a * sin)[..., None])
    return tw.concat(pairs, -1).reshape(x.shape)


def padded_blur(x):
    edge = tw.zeros((1, x.shape[1]), F32)
    padded = tw.concat((edge, x, edge), 0)
    return padded[:-2] + 2 * padded[1:-1] + padded[2:]


def joined_inputs(x, y, weight):
    return tw.concat((x, y), -1) @ weight


def transposed_picks(x, noise):
    at = tw.astype(abs(noise) * 1024, I32)
    return x.T[at % x.shape[1], at % x.shape[0]]


def dequantised(x, codes, scales):
    weights = tw.astype(codes * 4, tw.int8).reshape((codes.shape[0], -1, 32)) * scales[..., None]
    return x @ weights.reshape(codes.shape).T


def stacked_nibbles(x, codes, scales):
    packed = tw.astype(abs(codes) * 64, I32)
    pairs = tw.concat(((packed & 15)[..., None], (packed >> 4)[..., None]), -1)
    return x @ (pairs.reshape((codes.shape[0], -1)) * scales).T


def three(n, heads=2):
    return [(heads, n, 32)] * 3


SPELLINGS = {
    **dict.fromkeys(
        [scaled_queries, divided_scores, reciprocal_and_base_2, divided_last, with_log_sum],
        three,
    ),
    **dict.fromkeys([written_twice, through_log_softmax, transposed, guarded], three),
    **dict.fromkeys([through_log_sum, finite_mask, added_mask, chunked], three),
    **dict.fromkeys([emptied_rows, with_temperature], three),
    **dict.fromkeys(
        [next_word_loss, batched_loss, one_hot_loss], lambda n: [(2, n, 48), (n + 1001, 48), (2, n)]
    ),
    stacked_nibbles: lambda n: [(1, 256), (n, 128), (n, 1)],
    with_bias: lambda n: [*three(n), (n, n)],
    with_table: lambda n: [*three(n), (2, 16)],
    with_dropout: lambda n: [*three(n), (2, n, n)],
    with_sinks: lambda n: [*three(n), (2, 1, 1)],
    mask_by_assignment: three,
    grouped_by_broadcast: lambda n: [(6, n, 32), *three(n)[1:]],
    grouped_by_repeat: lambda n: [(6, n, 32), *three(n)[1:]],
    heads_last: lambda n: [(n, 64)] * 3,
    cached: lambda n: [(2, n, 32), *three(n + 50)[1:]],
    loss: lambda n: [(n, 48), (n + 1001, 48), (n,)],
    smoothed_loss: lambda n: [(n, 48), (n + 1001, 48), (n,)],
    gated: lambda n: [(n, 320), (320, 192), (320, 192)],
    projections: lambda n: [(n, 320), (320, 192), (320, 192)],
    moments: lambda n: [(n, 300)],
    interleaved_rotary: lambda n: [(2, n, 32), (n, 16), (n, 16)],
    padded_blur: lambda n: [(n, 100)],
    joined_inputs: lambda n: [(n, 70), (n, 130), (200, 96)],
    transposed_picks: lambda n: [(n, 100), (n,)],
    dequantised: lambda n: [(5, 256), (n, 256), (n, 8)],
}

numpy_names = types.SimpleNamespace(
    **vars(np)
    | {
        "astype": lambda x, dtype: x.astype(dtype.name),
        "arange": lambda size, dtype: np.arange(size),
        "zeros": lambda shape, dtype: np.zeros(shape),
        "permute": np.transpose,
        "concat": np.concatenate,
        "int8": tw.int8,
    }
)
