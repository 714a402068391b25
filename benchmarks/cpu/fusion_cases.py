"""What the groups of the fusion benchmark share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from kernels import assert_close
from measure import Peer

import tilewright as tw

RANDOM = np.random.default_rng(0)


class Case(NamedTuple):
    work: str
    ours: Callable
    check: Callable
    peers: list[Peer]


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def to_torch(value, dtype=torch.float32):
    """A copy. Only floats change their dtype."""
    if isinstance(value, tuple):
        return tuple(to_torch(item, dtype) for item in value)
    return torch.tensor(value, dtype=dtype if value.dtype.kind == "f" else None)


def close_to(expected):
    def check(actual):
        pairs = (
            zip(actual, expected, strict=True) if type(expected) is tuple else [(actual, expected)]
        )
        for got, wanted in pairs:
            assert_close(np.asarray(got), np.asarray(wanted))

    return check


def against_compiled(work, ours, theirs, arguments):
    expected, tensors = theirs(*to_torch(arguments, torch.float64)), to_torch(arguments)
    ours, theirs = tw.jit(ours), torch.compile(theirs, fullgraph=True, dynamic=False)
    peer = Peer("torch.compile", lambda: theirs(*tensors))
    return Case(work, lambda: ours(*arguments), close_to(expected), [peer])
