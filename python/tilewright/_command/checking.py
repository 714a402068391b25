"""`tilewright check`: the same random inputs on each back end, and how far the results are from a
reference's or from each other."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from rich.console import Group

from .._analysis.calls import Call
from .._analysis.tables import make_table
from .._errors import TileError, TileValueError
from .._host import backend, backends
from .._host.buffers import numpy_dtype
from .._host.structures import leaves, map_leaves
from .._language.signatures import Tensor
from .comparing import Array, compare
from .loading import Files
from .output import Output
from .reading import read_calls, read_reference
from .reference import Reference, pair_arrays

_INTEGER_LIMIT = 8  # small enough to be an index, a length or a shift


class Outcome(NamedTuple):
    arguments: dict[str, Any]  # as they are after the call
    result: Any


class Row(NamedTuple):
    backend: str
    array: str
    result: str
    words: str


def _random_array(tensor: Tensor, generator: np.random.Generator) -> Array:
    if tensor.dtype is None:
        raise TileValueError(f"{tensor} needs a dtype, for an input to be made")
    name, shape = tensor.dtype.name, tuple(map(int, tensor.shape))  # type: ignore[arg-type]
    dtype = numpy_dtype(name)
    if dtype.kind in "biu":
        return np.asarray(
            generator.integers(2 if name == "bool_" else _INTEGER_LIMIT, size=shape), dtype
        )
    return np.asarray(generator.standard_normal(shape), dtype)


def _make_inputs(call: Call, seed: int) -> dict[str, Any]:
    generator = np.random.default_rng(seed)

    def fill(leaf: Any) -> Any:
        return _random_array(leaf, generator) if isinstance(leaf, Tensor) else leaf

    return {name: map_leaves(fill, value) for name, value in call.arguments().items()}


def _copied(inputs: dict[str, Any]) -> dict[str, Any]:
    def copy(leaf: Any) -> Any:
        return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

    return {name: map_leaves(copy, value) for name, value in inputs.items()}


def _run(call: Call, inputs: dict[str, Any], name: str, target: str) -> Outcome:
    arguments = _copied(inputs)
    with backend(name, target=target if name == "sim" and target != "cpu" else None):
        return Outcome(arguments, call.run(arguments))


def _holds_arrays(value: Any) -> bool:
    return any(isinstance(leaf, np.ndarray) for leaf in leaves(value))


def _run_reference(reference: Reference, call: Call, inputs: dict[str, Any]) -> Outcome:
    """What a kernel's reference returns stands for the arrays that it did not take."""
    arguments = _copied(inputs)
    result, taken = reference.call(arguments)
    if call.grid is None or result is None:
        return Outcome(arguments, result)
    outputs = [name for name in inputs if name not in taken and _holds_arrays(inputs[name])]
    results = result if isinstance(result, tuple) and len(outputs) > 1 else (result,)
    if len(results) != len(outputs):
        raise TileValueError(
            f"{reference.name} returns {len(results)} of the kernel's arrays, but leaves out "
            f"{', '.join(outputs) or 'none'}; a kernel's reference either takes an output and "
            "writes it, or leaves it out and returns it"
        )
    return Outcome(arguments | dict(zip(outputs, results, strict=True)), None)


def _is_unchanged(name: str, value: Any, given: Any) -> bool:
    pairs = pair_arrays(name, given, value)
    return all(
        one.shape == other.shape and one.tobytes() == other.tobytes() for _, one, other in pairs
    )


def _changed(inputs: dict[str, Any], *outcomes: Outcome) -> list[str]:
    return [
        name
        for name, given in inputs.items()
        if _holds_arrays(given)
        if not all(_is_unchanged(name, outcome.arguments[name], given) for outcome in outcomes)
    ]


def _compared_arrays(
    actual: Outcome, expected: Outcome, names: list[str]
) -> Iterator[tuple[str, Array, Array]]:
    for name in names:
        if _holds_arrays(actual.arguments[name]):
            yield from pair_arrays(name, actual.arguments[name], expected.arguments[name])
    yield from pair_arrays("result", actual.result, expected.result)


def _compare_outcomes(
    title: str, pairs: Iterator[tuple[str, Array, Array]], tolerance: float | None
) -> list[Row]:
    verdicts = [(name, compare(actual, expected, tolerance)) for name, actual, expected in pairs]
    rows = [
        Row(title, name, "ok" if agrees else "FAILED", words) for name, (agrees, words) in verdicts
    ]
    return rows or [Row(title, "", "ok", "no array was changed or returned")]


def _check_call(call: Call, reference: Reference | None, options: argparse.Namespace) -> list[Row]:
    """Without a reference, the first back end that runs is the standard."""
    inputs, rows = _make_inputs(call, options.seed), []
    standard = reference.name if reference else ""
    expected = _run_reference(reference, call, inputs) if reference else None
    for name in backends():
        try:
            outcome = _run(call, inputs, name, options.target)
        except (TileError, MemoryError) as error:
            rows.append(Row(name, "", "FAILED", str(error)))
            continue
        if expected is None:
            standard, expected = name, outcome
        else:
            names = _changed(inputs, outcome, expected) if reference else [*inputs]
            pairs = _compared_arrays(outcome, expected, names)
            rows += _compare_outcomes(f"{name} against {standard}", pairs, options.tolerance)
    return rows or [Row(standard, "", "FAILED", "nothing to compare; see `tilewright doctor`")]


def _check_options(options: argparse.Namespace) -> None:
    if options.seed < 0:
        raise TileValueError(f"--seed takes an integer from 0 up, not {options.seed}")
    if options.tolerance is not None and not options.tolerance >= 0:
        raise TileValueError(f"--tolerance takes a number from 0 up, not {options.tolerance}")


@contextlib.contextmanager
def _at_sizes(sizes: str) -> Iterator[None]:
    """Says at which sizes an error came."""
    try:
        yield
    except MemoryError as error:
        raise TileValueError(f"{sizes and f'with {sizes}: '}out of memory. {error}") from None
    except TileError as error:
        raise TileValueError(f"{sizes and f'with {sizes}: '}{error}") from None


def check(options: argparse.Namespace) -> Output:
    """Run on seeded random inputs on every usable back end, and compare with a reference."""
    _check_options(options)
    files = Files()
    calls = read_calls(options, files)
    reference = read_reference(options.against, files) if options.against is not None else None
    rows = []
    for sizes, call in calls:
        with _at_sizes(sizes):
            call.check_grid()
            call.program(options.target)  # a fault in the call or the source is no one back end's
    for sizes, call in calls:
        with _at_sizes(sizes):
            rows += [(sizes, row) for row in _check_call(call, reference, options)]
    skipped = 0 if options.dim else 1
    headings = ["dims", "back end", "array", "result", ""][skipped:]
    table = make_table(headings, ([sizes, *row][skipped:] for sizes, row in rows))
    return Output(Group(table), int(any(row.result != "ok" for _, row in rows)))
