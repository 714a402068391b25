"""A loss, in-place updates, several results, stencils and packed weights."""

import numpy as np
import plain_functions as plain
import torch
from fusion_cases import RANDOM, Case, against_compiled, close_to, normal, to_torch
from measure import Peer, is_installed
from torch.nn import functional

import tilewright as tw


def loss():
    rows, width, words = 2048, 512, 50_000
    arguments = normal(rows, width), normal(words, width) / 16, RANDOM.integers(words, size=rows)
    temporaries = tw.analyze(tw.jit(plain.linear_cross_entropy), *arguments).temporaries
    stored, logits = sum(each.bytes for each in temporaries), rows * words * 4
    yield against_compiled(
        f"linear + cross-entropy, {rows} x {width} x {words} "
        f"(stores {stored / 1e3:.0f} kB; the logits are {logits / 1e6:.0f} MB)",
        plain.linear_cross_entropy,
        lambda x, words, labels: functional.cross_entropy(x @ words.T, labels),
        arguments,
    )


def torch_adam(weight, mean, square, gradient):
    mean.mul_(0.9).add_(gradient, alpha=0.1)
    square.mul_(0.99).addcmul_(gradient, gradient, value=0.01)
    weight.addcdiv_(mean, square.sqrt() + 1e-8, value=-1e-3)


def torch_add_rms_norm(x, residual, gain):
    total = x + residual
    return total, functional.rms_norm(total, gain.shape, gain, 1e-6)


def torch_rotary(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat((-second, first), -1) * sin


def torch_stencil(x):
    return x.roll(-1, 0) + x.roll(1, 0) + (x.roll(-1, 1) + x.roll(1, 1)) - 4 * x


def updating(name, function, arrays, start, update):
    """A peer that changes its arrays. Its check runs it once more, from the start."""
    expected = to_torch(start, torch.float64)
    update(*expected)

    def check(_):
        for array, first in zip(arrays, start, strict=True):
            np.asarray(array)[...] = first
        function(*arrays)
        close_to(expected)(arrays)

    return Peer(name, lambda: function(*arrays), check)


def in_place(work, ours, peer, start, update):
    """`peer` is a name, a function, and how to copy the arrays for it."""
    own = updating("", ours, tuple(map(np.copy, start)), start, update)
    name, theirs, copy = peer
    peers = [updating(name, theirs, tuple(map(copy, start)), start, update)]
    return Case(work, own.call, own.check, peers)


def elementwise():
    shape = 4096, 1024
    start = normal(*shape), normal(*shape), normal(*shape) ** 2, normal(*shape)
    peer = "torch.compile", torch.compile(torch_adam, fullgraph=True), to_torch
    yield in_place("Adam step, 4096 x 1024", tw.jit(plain.adam), peer, start, torch_adam)
    arguments = normal(*shape), normal(*shape), normal(1024)
    yield against_compiled(
        "add + RMS norm, 4096 x 1024", plain.add_rms_norm, torch_add_rms_norm, arguments
    )
    arguments = normal(16, 2048, 128), normal(2048, 128), normal(2048, 128)
    yield against_compiled(
        "rotary embedding, 16 x 2048 x 128", plain.rotary, torch_rotary, arguments
    )
    arguments = (normal(2048, 2048),)
    yield against_compiled(
        "periodic stencil, 2048 x 2048", plain.periodic_stencil, torch_stencil, arguments
    )


def jacobi():
    if not is_installed("numba"):
        return
    import numba_kernels

    ours = tw.jit(plain.jacobi)
    yield in_place(
        "ten Jacobi steps, 2048 x 2048",
        lambda grid: ours(grid, 10),
        ("Numba", lambda grid: numba_kernels.jacobi(grid, 10), np.copy),
        (normal(2048, 2048),),
        lambda grid: plain.jacobi(grid, 10),
    )


def torch_four_bit_linear(x, packed, scales):
    nibbles = torch.stack((packed & 15, packed >> 4), -1).reshape(*scales.shape, -1)
    return x @ ((nibbles.to(x.dtype) - 8) * scales[..., None]).reshape(packed.shape[0], -1).T


def packed():
    for rows, outputs in ((1, 4096), (16, 11008)):
        weights = RANDOM.integers(256, size=(outputs, 2048), dtype=np.uint8), normal(outputs, 32)
        work, arguments = (
            f"4-bit weights, {rows} x 4096 x {outputs}",
            (normal(rows, 4096), *weights),
        )
        yield against_compiled(work, plain.four_bit_linear, torch_four_bit_linear, arguments)
