"""Extents that depend on run-time integers, as in `x[:i]` or `np.zeros(i)` for a loop's counter.

The core binds such an integer to a new dim, from which point shapes may hold it. To the author it
is still an integer, so unlike the dims of annotations it mixes freely with data. So does the dim
that stands for an int argument.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from .._arguments import Parameters
from .._core import Dim
from .._errors import TileTypeError
from .._language.dtypes import int32
from .._language.tiles import Tile

# The argument of each operation that holds extents, and those that hold numbers.
_SHAPES = {"full": 0, "arange": 0, "reshape": 1, "broadcast_to": 1}
_NUMBERS = {"unary", "binary", "where", "range"}


def _variables(extents: Iterable[Any]) -> set[Dim]:
    return {each for extent in extents if isinstance(extent, Dim) for each in extent._variables()}


def _dims_of_integers(arguments: Iterable[Any]) -> Iterator[Dim | None]:
    for argument in arguments:
        yield getattr(argument, "dim", None)
        yield from _dims_of_integers(getattr(argument, "items", ()))


def _is_run_time_integer(value: Any) -> bool:
    is_scalar = type(value) is Tile and not value.shape and value._constant is None
    return is_scalar and value.dtype._kind in "iu"


class Extents:
    def __init__(self, emit: Callable[..., Any]) -> None:
        self._emit = emit
        self._known_at_call: set[Dim] = set()
        self._integers: set[Dim] = set()  # dims that the author never wrote
        self._bound: set[Dim] = set()  # those of them that stand for run-time scalars
        self._indices: dict[Dim, Tile] = {}
        self._last_trip: tuple[Any, int] | None = None  # a counter, and a value sure to be reached

    def note_parameters(self, parameters: Parameters) -> None:
        self._known_at_call = _variables(slot.dim for slot in parameters.slots)
        self._integers = _variables(_dims_of_integers(parameters.arguments))

    def of(self, extent: Any) -> Any:
        """A run-time integer as a dim, and anything else as it is."""
        if type(extent) is tuple:
            return tuple(map(self.of, extent))
        if not _is_run_time_integer(extent):
            return extent
        dim = self._emit("as_dim", extent)._polynomial
        self._bound |= _variables([dim]) - self._known_at_call
        self._integers |= self._bound
        return dim

    def note_control_flow(self, counter: Tile | None = None, bounds: Sequence[Tile] = ()) -> None:
        """A region begins or ends. For the body of a `for`, these are its counter and range."""
        self._last_trip = None
        if counter is None:
            return
        start, stop, step = (bound._polynomial for bound in bounds[:3])
        if type(start) is type(stop) is type(step) is int and step > 0 and stop > start:
            self._last_trip = counter._polynomial, range(start, stop, step)[-1]

    def _overruns(self, stop: Dim, span: int | Dim, extent: int | Dim) -> bool:
        """Whether a slice is one of a loop's batches, of which the last may be short."""
        if isinstance(span, Dim):
            return _variables([span]) <= self._integers
        if not (self._last_trip and isinstance(extent, int)):
            return False
        counter, last = self._last_trip
        offsets = ((stop - counter * scale, scale) for scale in (1, span))
        return any(
            type(offset) is int and offset + last * scale > extent for offset, scale in offsets
        )

    def of_slice(self, start: Any, stop: Any, extent: int | Dim) -> tuple[Any, Any]:
        """The bounds, as dims unless the distance between them already is one."""
        if not (_is_run_time_integer(start) or _is_run_time_integer(stop)):
            return start, stop
        first, last = (x._polynomial if type(x) is Tile else x for x in (start, stop))
        if isinstance(first, Dim) and isinstance(last, Dim):
            is_fixed = _variables([last - first]) <= self._known_at_call | self._integers
            if is_fixed and not self._overruns(last, last - first, extent):
                return start, stop
            if is_fixed:
                stop = self._emit(
                    "binary", "minimum", stop, self._as_number(extent), None, False, False
                )
        elif all(_variables([bound]) <= self._known_at_call for bound in (first, last)):
            return start, stop
        return self.of(start), self.of(stop)

    def _index(self, dim: Dim) -> Tile:
        """One value for each dim, so that two spellings of `min(i + 4, M)` are one extent."""
        if dim not in self._indices:
            self._indices[dim] = self._emit("typed", dim)
            self._indices[dim]._name = str(dim)
        return self._indices[dim]

    def _as_number(self, value: Any) -> Any:
        if type(value) is not Dim:
            return value
        if not _variables([value]) <= self._integers:
            return self._index(value)
        narrow = self._emit("astype", self._index(value), int32, None)
        low, high = value._range()
        if low is None or high is None or max(-low, high) >= 2**31:
            fits = self._emit("binary", "equal", narrow, self._index(value), None, False, False)
            self._emit("assert_", fits, "an int32 cannot hold this number; use np.int64 or a float")
        return narrow

    def adapt(self, operation: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """With dims where the operation takes extents, and scalars where it takes numbers."""
        if (at := _SHAPES.get(operation)) is not None:
            return (*arguments[:at], self.of(arguments[at]), *arguments[at + 1 :])
        if operation in _NUMBERS and Dim in map(type, arguments):
            return tuple(map(self._as_number, arguments))
        return arguments

    def check_result(self, result: Tile) -> None:
        if _variables(result.shape) & self._bound:
            raise TileTypeError(
                "the shape of a result cannot depend on data or on a loop's counter; return an "
                "array of the largest shape, and the length beside it"
            )

    def check_outcome(self, outcome: Tile) -> None:
        """For what a branch or a loop gives."""
        bound = _variables(outcome.shape) & self._bound
        if not all(self._index(each)._is_visible for each in bound):
            raise TileTypeError(
                "an array whose shape changes from trip to trip cannot outlast the loop; assign it "
                "to part of one that was made before"
            )
