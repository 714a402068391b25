"""Compiles the variants of a function that its exported form needs, and writes the two files."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from types import MethodType
from typing import Any

from .. import _core
from .._core import Dim
from .._errors import TileError, TileTypeError, TileValueError, warn_once
from .._host import devices
from .._host.autotuning import Tuned
from .._host.compiling import make_program
from .._host.interop import StandIns
from .._host.kernels import Compilable, without_our_frames
from .._host.structures import leaves
from .._language.signatures import Tensor
from .._tensor.results import Form, Node
from .header import SYSTEM_HEADERS, Interface, Parameter, function_text, header_text
from .source import source_text

_PROBES_ARE_DROPPED = (
    "exported code has no Python, so it leaves out breakpoints, a tensor function's prints, and "
    "the values in an assertion's message; the assertion itself is still checked"
)


class Generality(IntEnum):
    """As in csrc/runtime/abi.h."""

    EXAMPLE = 0
    UNALIGNED = 1
    ANY_VIEW = 2


def _device_for(target: object) -> _core.Device:
    if not isinstance(target, str):
        raise TileTypeError(f"a target is a name such as 'cpu' or 'h100', not {target!r}")
    kind, _, machine = target.partition(":")
    try:
        return devices.cpu_device(machine or None) if kind == "cpu" else devices.sim_device(target)
    except TileValueError as error:
        cpus = "'cpu', or a kind such as 'cpu:avx2', 'cpu:avx512', 'cpu:neon' or 'cpu:portable'"
        raise TileValueError(f"{error.message}; a CPU is {cpus}") from None


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"\w+", name, re.ASCII):
        raise TileValueError(f"{name!r} cannot name a C function; give one with name= or --name")
    return name


def _variables_in(sizes: Sequence[object]) -> set[Dim]:
    return {dim for size in sizes if isinstance(size, Dim) for dim in size._variables()}


def _check_symbolic(sizes: Sequence[object], solved: set[Dim], where: str) -> None:
    if unknown := sorted(map(str, _variables_in(sizes) - solved)):
        raise TileValueError(
            f"the dim {unknown[0]} is in {where}, but in no annotation, so the exported function "
            "could not find its value; annotate a parameter with a tw.Tensor that has it"
        )


def _read_grid(function: Compilable, grid: Any) -> tuple[int | Dim, ...]:
    if grid is None:
        return ()
    if function._is_tensor:
        raise TileTypeError(f"{function.__name__} is a tensor function, which takes no grid")
    sizes = [*grid] if isinstance(grid, (tuple, list)) else [grid]
    if len(sizes) > 3 or not all(
        isinstance(size, Dim) or hasattr(size, "__index__") for size in sizes
    ):
        raise TileTypeError(f"a grid is up to three integers or dims, not {grid!r}")
    return (*(size if isinstance(size, Dim) else operator.index(size) for size in sizes), 1, 1, 1)[
        :3
    ]


def _result_names(node: Node | int, name: str) -> Iterator[tuple[int, str]]:
    if isinstance(node, int):
        yield node, name
        return
    detail: Any = node.detail
    fields = detail[1] if node.form is Form.DATACLASS else getattr(detail, "_fields", None)
    for index, child in enumerate(node.children):
        label = (
            f"[{detail[index]!r}]"
            if node.form is Form.DICT
            else f".{fields[index]}"
            if fields
            else f"[{index}]"
        )
        yield from _result_names(child, name + label)


def _compile_variants(
    function: Compilable, device: _core.Device, call: tuple[Any, ...]
) -> list[tuple[int, _core.Program]]:
    """A kernel also gets slower forms, for arrays that are less tidy than its example's."""
    variants: list[tuple[int, _core.Program]] = []
    previous = None
    for generality in [Generality.EXAMPLE] if function._is_tensor else Generality:
        parameters = _core.describe_variant(call, generality)
        try:
            if parameters != previous:
                variants.append((generality, make_program(function, device, parameters)))
        except TileError:  # as when an instruction is pinned that needs aligned arrays
            if not variants:
                raise
        previous = parameters
    return variants


def _export(
    function: Any,
    args: Sequence[object],
    kwargs: dict[str, object],
    target: str,
    grid: Any,
    name: str,
) -> tuple[str, str]:
    device, stand_ins = _device_for(target), StandIns()
    shapes = [
        size for leaf in leaves([args, kwargs]) if isinstance(leaf, Tensor) for size in leaf.shape
    ]
    args = [stand_ins.replace(value) for value in args]
    kwargs = {key: stand_ins.replace(value) for key, value in kwargs.items()}
    if isinstance(function, Tuned):
        function, args, kwargs, grid = function._chosen(args, kwargs, grid)
    kwargs = stand_ins.for_missing(function._signature, len(args)) | kwargs
    call = (function, device, (*args, *kwargs.values()), (*kwargs,))
    grid = _read_grid(function, grid)
    solved = {
        slot.dim
        for slot in _core.describe_variant(call, Generality.EXAMPLE).slots
        if slot.dim is not None
    }
    _check_symbolic(grid, solved, "the grid")
    _check_symbolic(shapes if function._is_tensor else (), solved, "an argument's shape")
    variants = _compile_variants(function, device, call)
    programs = [program for _, program in variants]
    results, probes = _core.program_results_and_probes(programs[0])
    if probes:
        warn_once(function, _PROBES_ARE_DROPPED)
    names = sorted(_result_names(results.structure, "result")) if results else []
    encoded = tuple(text.encode(errors="replace") for _, text in names)
    data, described, machine = _core.serialise_variants(call, tuple(variants), grid, encoded)
    interface = Interface(
        symbol=f"tw_{name}",
        target=f"cpu:{machine}" if machine else _core.gpu_name(target),
        parameters=[Parameter(*fields) for fields in described],
        takes_grid=not (function._is_tensor or grid),
    )
    return header_text(interface), source_text(programs, machine, data, function_text(interface))


def write_export(
    function: object,
    args: Sequence[object],
    kwargs: dict[str, object],
    directory: str | os.PathLike[str],
    target: str,
    grid: Any,
    name: str | None,
) -> tuple[Path, Path]:
    if isinstance(function, MethodType):
        args, function = (function.__self__, *args), function.__func__
    if not isinstance(function, (Compilable, Tuned)):
        raise TileTypeError(
            f"tw.export takes a function under @tw.kernel or @tw.jit, not {function!r}"
        )
    name = _checked_name(function.__name__ if name is None else name)
    try:
        header, source = _export(function, args, kwargs, target, grid, name)
    except TileError as error:
        raise without_our_frames(error) from error.__cause__
    if name in SYSTEM_HEADERS.split():
        warn_once(
            function,
            f"{name}.h would hide the system's <{name}.h> if its folder is given with -I; choose "
            "another name with name= or --name",
        )
    paths = Path(directory, f"{name}.h"), Path(directory, f"{name}.c")
    Path(directory).mkdir(parents=True, exist_ok=True)
    for path, text in zip(paths, (header, source), strict=True):
        path.write_text(text, encoding="utf-8")
    return paths
