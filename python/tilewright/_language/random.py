"""The functions of `tw.random`."""

from __future__ import annotations

import math
import re

import numpy as np

from .._core import Dim
from .._errors import TileTypeError
from .compiler import emit_tile
from .dtypes import float32, int32, uint32, uint64
from .elementwise import astype, log, sqrt
from .tiles import Operand, Tile, binary


def _as_uint64(name: str, integer: Operand) -> Tile:
    if isinstance(integer, (int, np.integer)):
        return emit_tile("scalar", int(integer) % 2**64, uint64)
    is_integer = isinstance(integer, Tile) and not re.search("float|bool", integer.dtype.name)
    if not (is_integer or isinstance(integer, Dim)):
        raise TileTypeError(f"`{name}` must be of an integer type, but it is {integer!r}")
    return astype(integer, uint64)


def _two_words(seed: Operand, positions: Operand) -> Tile:
    return binary("philox", _as_uint64("seed", seed), _as_uint64("positions", positions))


def _high_bits(word: Tile, count: int) -> Tile:
    return (word.astype(uint32) >> (32 - count)).astype(int32).astype(float32)


def _sine(angle: Tile) -> Tile:
    """Taylor's series, which within a right angle is as accurate as `tw.sin`, and much quicker."""
    square = angle * angle
    series: Operand = -1 / math.factorial(11)
    for term in reversed(range(5)):
        series = square * series + (-1) ** term / math.factorial(2 * term + 1)
    return angle * series


def bits(seed: Operand, positions: Operand) -> Tile:
    """A random uint32 for each position.

    It is the first word of Philox 4x32-10, with the seed as the key and the position as the low
    half of the counter.
    """
    return _two_words(seed, positions).astype(uint32)


def uniform(seed: Operand, positions: Operand) -> Tile:
    """A float32 in [0, 1) for each position, from the high 24 bits of `bits`."""
    return _high_bits(bits(seed, positions), 24) * 2.0**-24


def normal(seed: Operand, positions: Operand) -> Tile:
    """A standard normal float32 for each position, by the Box-Muller transform.

    Its magnitude is below 6.7. It is made from Philox's first two words, so it is independent of
    neither `bits` nor `uniform` at the same seed and position.
    """
    words = _two_words(seed, positions)
    above_zero = (_high_bits(words, 31) + 0.5) * 2.0**-31
    angle = (_high_bits(words >> 32, 24) - (2**23 - 0.5)) * (math.pi * 2.0**-24)
    return sqrt(-2 * log(above_zero)) * _sine(angle)
