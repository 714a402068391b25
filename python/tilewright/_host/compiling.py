"""From a kernel and a call's key to a program, for a launch or for `tw.compile`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .. import _core
from .._errors import TileError, TileTypeError, TileValueError
from .._language.signatures import ByTarget
from . import devices
from .autotuning import Tuned
from .kernels import ALTERNATIVE, PLAIN_SCHEDULE, Compilable, without_our_frames

if TYPE_CHECKING:
    from .._arguments import Parameters

USED_HINTS = ("num_warps", "num_stages", "occupancy", "fast_math", "num_ctas", "unsigned_scales")

_timeouts: list[float] = []


@contextlib.contextmanager
def compiler_timeout(timeout_sec: float) -> Iterator[None]:
    """Within a `with` block, stop the C compiler if it runs for longer than this, in any thread."""
    if not (isinstance(timeout_sec, (int, float)) and timeout_sec > 0):
        raise TileValueError(f"a timeout is a positive number of seconds, not {timeout_sec!r}")
    _timeouts.append(timeout_sec)
    try:
        yield
    finally:
        _timeouts.remove(timeout_sec)


def hints_for(function: Compilable, device: _core.Device) -> dict[str, int]:
    capability = devices.facts_of(device).capability
    architecture = f"sm_{capability}" if capability else "cpu"
    chosen: dict[str, Any] = {
        name: hint._choose(architecture) if isinstance(hint, ByTarget) else hint
        for name, hint in function._hints.items()
    }
    return {name: int(chosen.get(name) or 0) for name in USED_HINTS}


def make_program(
    function: Compilable, device: _core.Device, parameters: Parameters
) -> _core.Program:
    from .._arguments import UNBOUND

    checks_passes = bool(os.environ.get("TILEWRIGHT_CHECK_PASSES"))
    try:
        module, guards, results, probes = function._translate(parameters, device)
        hints: dict[str, Any] = hints_for(function, device)
        hints["small_extents"] = parameters.has_small_extents
        hints["alternative"] = function._hints.get(ALTERNATIVE, 0)
        hints["plain_schedule"] = PLAIN_SCHEDULE in function._hints
        hints |= {"results": results, "probes": probes}
        has_flat_grid = parameters.has_flat_grid
        return _core.Program(module, guards, UNBOUND, device, has_flat_grid, checks_passes, **hints)
    except TileError as error:
        function._locate(error)
        raise


def load(program: _core.Program, device: _core.Device) -> None:
    if devices.facts_of(device).backend != "cpu":
        program.load_on_gpu()
        return
    from . import cpu_compiler

    timeout = next(reversed(_timeouts.copy()), None)
    libraries = cpu_compiler.load_all(program.kernel_sources(), timeout)
    program.set_cpu_entries(tuple(library.address for library in libraries), libraries)


class Compiled:
    """What `tw.compile` gives."""

    def __init__(self, program: _core.Program) -> None:
        self._program = program

    @property
    def ir(self) -> str:
        """The optimised IR, as text that `tw.ir.parse` reads."""
        return self._program.ir()

    @property
    def source(self) -> str:
        """The generated C, or PTX with line information; for a tensor function, of each kernel."""
        return self._program.source()

    def _repr_html_(self) -> str:
        from .display import program_html

        return program_html(self._program, is_open=True)


def compile(
    function: object, /, *args: object, target: str | None = None, **kwargs: object
) -> Compiled:
    """Compile a kernel or a tensor function for these arguments, without running it.

    `target` is "cpu", an architecture such as "sm_90" or a GPU such as "a100"; by default it is
    where a launch would run. A `tw.Tensor[shape, dtype]` may stand in for a row-major array,
    and an array that is annotated with one may be left out.
    """
    from .interop import StandIns

    __tracebackhide__ = True
    if not isinstance(function, (Compilable, Tuned)):
        raise TileTypeError(
            f"tw.compile takes a function under @tw.kernel or @tw.jit, not {function!r}"
        )
    device = None
    if target is not None:
        device = devices.cpu_device() if target == "cpu" else devices.sim_device(target)
    stand_ins = StandIns()
    positional = [stand_ins.replace(value) for value in args]
    keywords = {name: stand_ins.replace(value) for name, value in kwargs.items()}
    if isinstance(function, Tuned):
        function, positional, keywords, _ = function._chosen(positional, keywords)
    keywords = stand_ins.for_missing(function._signature, len(positional)) | keywords
    device, parameters = function._describe(device, *positional, **keywords)
    try:
        return Compiled(make_program(function, device, parameters))
    except TileError as error:
        raise without_our_frames(error) from error.__cause__
