"""The choices that operations take as keywords."""

from enum import Enum


class PaddingMode(Enum):
    """What a load gives for elements outside the array."""

    UNDETERMINED = "undetermined"
    """The kernel does not care. Tilewright gives zero."""
    ZERO = "zero"
    """Zero, which a sum or a matrix product ignores."""
    NEG_ZERO = "neg_zero"
    """Zero with its sign bit set."""
    NAN = "nan"
    """NaN, which sorts last."""
    POS_INF = "pos_inf"
    """Infinity, which a minimum ignores."""
    NEG_INF = "neg_inf"
    """Minus infinity, which a maximum or a softmax ignores."""


class RoundingMode(Enum):
    """How a float result is rounded."""

    RN = "nearest_even"
    """To the nearest value, and ties to even."""
    RZ = "zero"
    """Towards zero."""
    RM = "negative_inf"
    """Down, towards minus infinity."""
    RP = "positive_inf"
    """Up, towards infinity."""
    RA = "nearest_away"
    """To the nearest value, and ties away from zero."""
    FULL = "full"
    """The accurate form of a function."""
    APPROX = "approx"
    """A faster and less accurate form, where the hardware has one."""
    RZI = "nearest_int_to_zero"
    """To an integer, towards zero."""


class MemoryOrder(Enum):
    """What an access promises about the order in which other blocks see memory."""

    WEAK = "weak"
    """Nothing: another block must not race with it."""
    RELAXED = "relaxed"
    """Each element is accessed atomically, and nothing else is ordered."""
    ACQUIRE = "acquire"
    """Later accesses see what was written before the release that this one read from."""
    RELEASE = "release"
    """Earlier writes are visible to whoever acquires this one."""
    ACQ_REL = "acq_rel"
    """Both acquire and release."""


class MemoryScope(Enum):
    """Who a `MemoryOrder` is promised to."""

    NONE = "none"
    """Nobody; this goes with `MemoryOrder.WEAK`."""
    BLOCK = "block"
    """The threads of this block."""
    CLUSTER = "cluster"
    """The blocks of this cluster."""
    DEVICE = "device"
    """Every block on this device."""
    SYS = "sys"
    """Every GPU, and the host."""
