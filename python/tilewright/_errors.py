"""The exceptions and the warning, and how they quote the user's source."""

from __future__ import annotations

import linecache
import sys
import unicodedata
import warnings
import weakref
from collections.abc import Iterable
from typing import Any

__all__ = [
    "TileCompilerExecutionError",
    "TileCompilerTimeoutError",
    "TileError",
    "TileInternalError",
    "TileOverflowError",
    "TileRecursionError",
    "TileRuntimeError",
    "TileStaticAssertionError",
    "TileStaticEvalError",
    "TileSyntaxError",
    "TileTypeError",
    "TileUnsupportedFeatureError",
    "TileValueError",
    "TileWarning",
]

# File, line, first column and end column. Columns count UTF-8 bytes, as in `ast`.
Span = tuple[str, int, int, int]

_MAX_QUOTED_CALLS = 8


def _display_width(text: str) -> int:
    visible = (letter for letter in text.expandtabs(4) if not unicodedata.combining(letter))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in visible)


def _quote(span: Span) -> str:
    file, line, column, end_column = span
    heading = f'  File "{file}", line {line}'
    source = linecache.getline(file, line).rstrip()
    if not source:
        return heading
    code, encoded = source.lstrip(), source.encode()
    indent = len(source) - len(code)
    if end_column <= column:
        column, end_column = indent, len(encoded)
    start, end = (
        _display_width(encoded[indent:edge].decode(errors="ignore"))
        for edge in (column, end_column)
    )
    return f"{heading}\n    {code.expandtabs(4)}\n    {' ' * start}{'^' * max(end - start, 1)}"


class TileError(Exception):
    """The base of Tilewright's errors.

    `message` is the cause alone; `str()` adds the file, the line and a caret.
    """

    _is_about_kernel = False  # though it arose in a tensor function

    def __init__(self, message: str, spans: Iterable[Span] = ()) -> None:
        super().__init__(message)
        self.message = message
        self._quotes: list[str] = []
        self._span: Span | None = None  # the innermost
        self._locate(spans)

    def _locate(self, spans: Iterable[Span]) -> None:
        """Say where the error is, innermost call first, unless that is already known.

        The lines are read now, as the file may change or be missing where the error is shown.
        """
        if not self._quotes:
            places = list(dict.fromkeys(spans))
            del places[_MAX_QUOTED_CALLS - 1 : -1]
            self._quotes = [_quote(span) for span in places]
            self._span = next(iter(places), None)

    def _reword(self, message: str) -> None:
        self.message, self.args = message, (message,)

    def __str__(self) -> str:
        quoted = "\n  called from\n".join(self._quotes)
        return f"{self.message}\n{quoted}" if quoted else self.message


class TileSyntaxError(TileError):
    """A kernel uses Python that the language leaves out or an undefined name, or has no source."""


class TileTypeError(TileError, TypeError):
    """A value or an argument has the wrong type, dtype or shape."""


class TileValueError(TileError, ValueError):
    """A value or an argument has the right type but cannot be used.

    For example, a literal does not fit its dtype, an unpacking is uneven, or a tile is too large.
    """


class TileOverflowError(TileValueError, OverflowError):
    """An argument, or an array's extent or stride, is too large for its integer dtype."""


class TileRecursionError(TileError):
    """A function has too much inlining, unrolling or nesting."""


class TileUnsupportedFeatureError(TileError):
    """The program is valid, but the chosen back end or target cannot run it."""


class TileStaticEvalError(TileError):
    """An expression given to `static_eval`, `static_iter` or `static_assert` failed."""


class TileStaticAssertionError(TileError):
    """The condition of a `static_assert` is false."""


class TileRuntimeError(TileError, RuntimeError):
    """A launch failed: a false `assert_`, a missing driver, or an error from CUDA."""


class TileInternalError(TileError):
    """A fault in Tilewright or in a tool that it runs."""


class TileCompilerExecutionError(TileInternalError):
    """The C compiler is missing, or it failed."""


class TileCompilerTimeoutError(TileInternalError):
    """The C compiler ran for longer than `compiler_timeout` allows."""


class SimulationError(TileError):
    """The simulator found a fault in GPU code, or an instruction that it does not know."""


class TileWarning(UserWarning):
    """A line does something other than NumPy or PyTorch would. The message says what to write.

    Each function gives it once. Python's `warnings` filters can hide it or make it an error.
    """


# The warnings that each kernel or tensor function has given.
_GIVEN: weakref.WeakKeyDictionary[Any, set[tuple[str, str, int]]] = weakref.WeakKeyDictionary()


def _calling_line() -> tuple[str, int]:
    """The file and line of the innermost Python frame that is outside this package."""
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] == "tilewright":
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def warn_once(function: object, message: str, span: Span | None = None) -> None:
    """Give a `TileWarning`, unless `function`, a kernel or tensor function, gave it before.

    It is reported at `span`, or else at the user's line that called into Tilewright.
    """
    file, line = span[:2] if span else _calling_line()
    given = _GIVEN.setdefault(function, set())
    if (message, file, line) not in given:
        warnings.warn_explicit(message, TileWarning, file, line)
        given.add((message, file, line))  # not reached if a filter makes the warning an error
