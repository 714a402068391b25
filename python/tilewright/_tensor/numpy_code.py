"""What Python's own operations mean in NumPy code: a tensor function that calls NumPy anywhere.

Such a function should give the same answer with its decorator removed. So in it:

    n + 1, n * n        of Python ints raise where an int32 would wrap
    x // y              on floats is exact
    y += wider          keeps the dtype of y
    int(e), e.item()    give a Python number, which widens no array
    np.float64(2)       as an argument or a global is a float64, and no Python float

Operators keep Tilewright's promotion, with a warning wherever NumPy's differs.

The first call of NumPy may come after one of these. Translation then starts again, knowing of it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import _numpy
from .._errors import Span
from .._language.compiler import CURRENT, emit, emit_tile
from .._language.dtypes import BY_NAME, bool_, float64, int32, int64, uint32
from .._language.tiles import Tile, binary
from .python_numbers import (
    is_float_tile,
    is_weak_float,
    mark_as_numpys,
    mark_as_pythons,
    python_type,
)
from .weak_floats import truncate

Spans = tuple[Span, ...]

_MAY_WRAP = {"+": "add", "-": "sub", "*": "mul", "**": "pow", "<<": "bitwise_lshift"}


class Restart(BaseException):
    """What has been built assumed that the function does not call NumPy, and it does."""


class NumPyUse:
    """Whether a function calls NumPy, as far as its translations have seen."""

    def __init__(self) -> None:
        self.is_seen = self.was_ruled_out = False


def _current_use() -> NumPyUse | None:
    return getattr(CURRENT.get(), "numpy_use", None)


def is_numpy_code() -> bool:
    """Ask only where the answer changes what is built, since a wrong one costs a restart."""
    use = _current_use()
    if use and not use.is_seen:
        use.was_ruled_out = True
    return bool(use and use.is_seen)


def note_numpy_call() -> None:
    use = _current_use()
    if use and not use.is_seen:
        use.is_seen = True
        if use.was_ruled_out:
            raise Restart


# ---- Scalars ----


def numpy_argument(scalar: Tile, dtype_name: str) -> Tile:
    """For a NumPy scalar, which the launcher passes as it would a Python number."""
    if not is_numpy_code():
        return scalar
    return mark_as_numpys(emit("astype", scalar, BY_NAME[dtype_name], None))


def as_python_number(scalar: Tile, kind: type | None = None) -> Tile:
    """`int(scalar)` or `float(scalar)`. With no `kind`, it is `scalar.item()`."""
    if kind is float or (kind is None and is_float_tile(scalar)):
        return emit_tile("weaken", emit("astype", scalar, float64, None))
    if kind is None and scalar.dtype is bool_:
        return mark_as_pythons(emit("astype", scalar, bool_, None))
    if is_float_tile(scalar) and scalar.dtype is not float64:
        return mark_as_pythons(truncate(emit, emit("astype", scalar, float64, None)))
    wide = scalar.astype(int64) if scalar.dtype is uint32 else scalar
    return mark_as_pythons(emit("number", wide, False))


def as_result(value: Any) -> Any:
    """A Python float is returned with all its bits."""
    if python_type(value) is float and is_numpy_code():
        return emit("astype", value, float64, None)
    return value


def stand_in(value: Any) -> Any:
    """An object of the class that `value` would have. Anything but a number or an array stays."""
    from .._numpy.operands import dtype_of

    if kind := python_type(value):
        return kind()
    if not isinstance(value, Tile):
        return value
    is_array = value.shape or hasattr(value, "_array")
    return np.empty(0) if is_array else dtype_of(value).type(0)


# ---- Operators ----


def _check_for_wrapping(symbol: str, left: Any, right: Any, result: Tile) -> None:
    left, right, result = (emit("astype", each, int64, None) for each in (left, right, result))
    is_exact = binary(_MAY_WRAP[symbol], left, right) == result
    if symbol in ("**", "<<"):  # which may have left no bits in 64 either
        is_exact &= ((result != 0) | (left == 0)) & (right >= 0)
    emit(
        "assert_",
        is_exact,
        f"`{symbol}` works on int arguments and counters as int32, which cannot hold this result; "
        "make one operand an np.int64 or a float",
    )


def _floor_divide(left: Any, right: Any, rounded: Tile) -> Tile:
    dtype = float64 if is_weak_float(rounded) else rounded.dtype
    exact = _numpy.call(np.floor_divide, *(emit("astype", x, dtype, None) for x in (left, right)))
    return emit_tile("weaken", exact) if is_weak_float(rounded) else exact


def _is_power_of_two(number: Any) -> bool:
    return type(number) in (int, float) and math.frexp(number)[0] == 0.5


def corrected(symbol: str, left: Any, right: Any, result: Any) -> Any:
    """What `left symbol right` gives, where Tilewright's own rules give `result`."""
    if type(result) is not Tile or result._constant is not None:
        return result
    if symbol == "//" and is_float_tile(result) and not _is_power_of_two(right) and is_numpy_code():
        return _floor_divide(left, right, result)
    if symbol in _MAY_WRAP and result.dtype is int32 and python_type(result) and is_numpy_code():
        _check_for_wrapping(symbol, left, right, result)
    return result


def extreme(name: str, first: Any, second: Any) -> Any:
    """The builtin `max` or `min`, which keeps the first unless the second beats it."""
    chosen = binary(name, first, second)
    if not (is_float_tile(chosen) and not chosen.shape and is_numpy_code()):
        return chosen
    is_beaten = binary("greater" if name == "maximum" else "less", second, first)
    return emit("where", is_beaten, second, first)


class Promotions:
    """The operators whose dtype may not be NumPy's. They are judged at the end, in NumPy code."""

    def __init__(self) -> None:
        self._operators: dict[Spans, tuple[Any, ...]] = {}

    def note(self, spans: Iterator[Span], symbol: str, left: Any, right: Any, result: Any) -> None:
        if type(result) is not Tile:
            return
        kinds = {each.dtype if type(each) is Tile else type(each) for each in (left, right, result)}
        if len(kinds - {int, bool_ if result.dtype is bool_ else int}) > 1:
            self._operators[tuple(spans)] = symbol, left, right, result

    def forget(self, spans: Iterator[Span]) -> None:
        self._operators.pop(tuple(spans), None)

    def warnings(self) -> Iterator[tuple[str, Spans]]:
        from .._numpy.operators import difference

        for spans, operation in self._operators.items():
            if message := difference(*operation):
                yield message, spans
