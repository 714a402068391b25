"""A transformer's layers, as tensor functions and in PyTorch."""

import torch
from fusion_cases import against_compiled, normal
from gpt2 import attend, gelu, layer_norm, linear, softmax
from torch.nn import functional

import tilewright as tw

ROWS, WIDTH = 4096, 1024
LENGTH, MODEL, HEADS = 512, 768, 12


def rms_norm(x, gain):
    return x * tw.rsqrt(tw.mean(x * x, -1, keepdims=True) + 1e-6) * gain


def linear_gelu(x, weight, bias):
    return gelu(linear(x, weight, bias))


def block(x, norm_1, mix, merge, norm_2, widen, narrow):
    mixed = linear(layer_norm(x, *norm_1), *mix).reshape((LENGTH, 3, HEADS, -1))
    mixed = mixed.permute((1, 2, 0, 3))
    x = x + linear(attend(mixed[0], mixed[1], mixed[2]).transpose(0, 1).reshape(x.shape), *merge)
    return x + linear(linear_gelu(layer_norm(x, *norm_2), *widen), *narrow)


def torch_layer_norm(x, gain, bias):
    return functional.layer_norm(x, gain.shape, gain, bias)


def torch_linear_gelu(x, weight, bias):
    return functional.gelu(linear(x, weight, bias), approximate="tanh")


def torch_block(x, norm_1, mix, merge, norm_2, widen, narrow):
    mixed = linear(torch_layer_norm(x, *norm_1), *mix).reshape(1, LENGTH, 3, HEADS, -1)
    attended = functional.scaled_dot_product_attention(
        *mixed.permute(2, 0, 3, 1, 4), is_causal=True
    )
    x = x + linear(attended[0].transpose(0, 1).reshape(x.shape), *merge)
    return x + linear(torch_linear_gelu(torch_layer_norm(x, *norm_2), *widen), *narrow)


def layers():
    for case in _layers():
        yield against_compiled(*case)


def _layers():
    def dense(inputs, outputs):
        return normal(inputs, outputs) / inputs**0.5, normal(outputs)

    x, gain, bias, size = normal(ROWS, WIDTH), normal(WIDTH), normal(WIDTH), f"{ROWS} x {WIDTH}"
    yield f"softmax, {size}", softmax, lambda x: torch.softmax(x, -1), (x,)
    yield f"layer norm, {size}", layer_norm, torch_layer_norm, (x, gain, bias)
    yield (
        f"RMS norm, {size}",
        rms_norm,
        lambda x, gain: functional.rms_norm(x, gain.shape, gain, 1e-6),
        (x, gain),
    )
    x, norm = normal(LENGTH, MODEL), (1 + normal(MODEL) / 8, normal(MODEL) / 8)
    widen, size = dense(MODEL, 4 * MODEL), f"{LENGTH} x {MODEL}"
    yield f"matmul + bias + GELU, {size} x {4 * MODEL}", linear_gelu, torch_linear_gelu, (x, *widen)
    attention = norm, dense(MODEL, 3 * MODEL), dense(MODEL, MODEL)
    arguments = x, *attention, norm, widen, dense(4 * MODEL, MODEL)
    yield f"transformer block, {size}, {HEADS} heads", block, torch_block, arguments
