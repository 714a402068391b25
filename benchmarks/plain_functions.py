"""Array code as anyone would write it, for the fusion benchmarks to compile."""

import math

import tilewright as tw

WINDOW, CAP = 256, 30.0


def softmax(x):
    e = tw.exp(x - tw.max(x, -1, keepdims=True))
    return e / tw.sum(e, -1, keepdims=True)


def attention(q, k, v, VARIANT: tw.Constant[str]):
    scores = (q @ k.mT).astype(tw.float32) * q.shape[-1] ** -0.5
    positions = tw.arange(scores.shape[-1], dtype=tw.int32)
    behind = positions[:, None] - positions
    if VARIANT == "soft-capped":
        scores = CAP * tw.tanh(scores / CAP)
    if VARIANT == "ALiBi":
        slopes = tw.exp2(-1 - tw.arange(q.shape[0], dtype=tw.float32))
        scores = scores - slopes[:, None, None] * behind
    if VARIANT != "plain":
        scores = tw.where(behind >= 0, scores, -math.inf)
    if VARIANT == "sliding-window":
        scores = tw.where(behind < WINDOW, scores, -math.inf)
    return softmax(scores).astype(v.dtype) @ v


def linear_cross_entropy(x, words, labels):
    logits = (x @ words.T).astype(tw.float32)
    shifted = logits - tw.max(logits, 1, keepdims=True)
    chosen = shifted[tw.arange(x.shape[0], dtype=tw.int32), labels]
    return tw.mean(tw.log(tw.sum(tw.exp(shifted), 1)) - chosen)


def adam(weight, mean, square, gradient):
    mean[...] = 0.9 * mean + 0.1 * gradient
    square[...] = 0.99 * square + 0.01 * gradient * gradient
    weight -= 1e-3 * mean / (tw.sqrt(square) + 1e-8)


def add_rms_norm(x, residual, gain):
    total = x + residual
    return total, total * tw.rsqrt(tw.mean(total * total, -1, keepdims=True) + 1e-6) * gain


def rotary(x, cos, sin):
    half = x.shape[-1] // 2
    return x * cos + tw.concat((-x[..., half:], x[..., :half]), -1) * sin


def periodic_stencil(x):
    vertical = tw.concat((x[1:], x[:1]), 0) + tw.concat((x[-1:], x[:-1]), 0)
    horizontal = tw.concat((x[:, 1:], x[:, :1]), 1) + tw.concat((x[:, -1:], x[:, :-1]), 1)
    return vertical + horizontal - 4 * x


def jacobi(grid, steps):
    for _ in range(steps):
        around = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
        grid[1:-1, 1:-1] = 0.25 * around


def four_bit_linear(x, packed, scales):
    nibbles = (packed[..., None] >> tw.arange(2, dtype=tw.uint8) * 4) & 15
    groups = nibbles.reshape((*scales.shape, -1)).astype(x.dtype) - 8
    return x @ (groups * scales[..., None]).reshape((packed.shape[0], -1)).T
