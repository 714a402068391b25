"""Back ends and their devices: which exist, and which one a launch gets.

There is one `Device` object for each, made at first use. Nothing here runs at import, and the CUDA
Runtime is not looked for on a machine that has no NVIDIA driver.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .. import _core
from .._errors import TileError, TileRuntimeError, TileTypeError, TileValueError

_NAMES = ("cpu", "sim", "cuda")
_DEFAULT_TARGET = "h100"
_SIMULATED_DEVICES = 16

_devices: dict[tuple[object, ...], _core.Device] = {}


class DeviceFacts(NamedTuple):
    backend: str
    name: str
    ordinal: int  # in its table of CUDA functions
    capability: int
    model: tuple[int, ...]  # figures that tell one kind of GPU from another


def facts_of(device: _core.Device) -> DeviceFacts:
    return DeviceFacts(*device.facts())


def _devices_of(name: str) -> list[_core.Device]:
    return [device for key, device in list(_devices.items()) if key[0] == name]


def _device(key: tuple[object, ...], make: Callable[[], _core.Device]) -> _core.Device:
    return _devices.get(key) or _devices.setdefault(key, make())


def cpu_device(machine: str | None = None) -> _core.Device:
    """The host; or to compile for and no more, another kind of processor, such as "neon"."""
    return _device(("cpu", machine), lambda: _core.new_cpu_device(machine))


def sim_device(target: str, number: int = 0) -> _core.Device:
    if not isinstance(target, str):
        raise TileTypeError(f"a target is a name such as 'sm_90' or 'a100', not {target!r}")
    _check_number("sim", number, _SIMULATED_DEVICES)
    gpu = _core.gpu_name(target)
    return _device(("sim", gpu, number), lambda: _core.new_sim_device(gpu, number))


def _query_gpus() -> tuple[int, int]:
    """How many there are, and which is current."""
    if obstacle := _obstacle_to_cuda():
        raise TileRuntimeError(
            f"the 'cuda' back end cannot run: {obstacle}. The 'cpu' and 'sim' back ends need no GPU"
        )
    return _core.query_gpus()


def cuda_device(number: int | None = None) -> _core.Device:
    count, current = _query_gpus()
    ordinal = current if number is None else number
    _check_number("cuda", ordinal, count)
    device = _device(("cuda", ordinal), lambda: _core.new_cuda_device(ordinal))
    _core.remember_gpu(device)
    return device


def _check_number(name: str, number: int, count: int) -> None:
    if not 0 <= number < count:
        raise TileValueError(f"there is no device {number}: '{name}' has devices 0 to {count - 1}")


def _can_load(library: str, mode: int = os.RTLD_LOCAL) -> bool:
    import ctypes

    try:
        ctypes.CDLL(library, mode)
    except OSError:
        return False
    return True


@functools.cache
def _has_driver() -> bool:
    return _can_load("libcuda.so.1")


def _runtimes() -> Iterator[str]:
    """The libcudarts at hand. One that PyTorch or CuPy has loaded is sure to suit the driver."""
    names = ("libcudart.so.13", "libcudart.so.12")
    yield from (name for name in names if _can_load(name, os.RTLD_NOLOAD))
    with contextlib.suppress(ImportError, RuntimeError):
        from cuda.pathfinder import load_nvidia_dynamic_lib

        yield str(load_nvidia_dynamic_lib("cudart").abs_path)
    yield from filter(_can_load, names)


@functools.cache
def _obstacle_to_cuda() -> str | None:
    if not _has_driver():
        return "there is no NVIDIA driver (libcuda.so.1) on this machine"
    obstacle = "the CUDA Runtime was not found"
    for runtime in _runtimes():
        try:
            _core.open_cuda(os.fsencode(runtime))
            return None
        except TileError as error:
            obstacle = error.message
    return (
        f"{obstacle}. The 'cuda' extra suits a CUDA 13 driver, and the 'cuda12' extra an older one"
    )


def _succeeds(probe: Callable[[], object]) -> bool:
    try:
        probe()
    except TileError:
        return False
    return True


def _named_device(name: str, target: str | None, number: int | None) -> _core.Device:
    if name not in _NAMES:
        raise TileValueError(f"there is no back end {name!r}; the choices are {_NAMES}")
    if name == "sim":
        return sim_device(_DEFAULT_TARGET if target is None else target, number or 0)
    if target not in (None, "cpu" if name == "cpu" else None):
        raise TileValueError(
            f"the {name!r} back end compiles for the hardware that it runs on; "
            f"for target={target!r}, use the 'sim' back end or tw.compile"
        )
    if name == "cuda":
        return cuda_device(number)
    _check_number("cpu", number or 0, 1)
    return cpu_device()


def default_device(setting: str) -> _core.Device:
    """Where host arrays run outside `tw.backend`, given the value of TILEWRIGHT_BACKEND."""
    if setting and setting not in _NAMES:
        raise TileValueError(f"TILEWRIGHT_BACKEND is {setting!r}; the choices are {_NAMES}")
    if setting or not _has_driver():
        return _named_device(setting or "cpu", None, None)
    try:
        return cuda_device()
    except TileError as error:
        advice = "Running on 'cpu'; set TILEWRIGHT_BACKEND=cpu to choose that"
        warnings.warn(f"{error.message}. {advice}", RuntimeWarning, stacklevel=2)
        return cpu_device()


def device_holding(address: int, ordinal: int) -> _core.Device:
    """The device of another library's device array; `ordinal` is -1 if the library did not say."""
    simulated = _core.ordinal_holding(address, True)
    for device in _devices_of("sim"):
        if facts_of(device).ordinal == simulated:
            return device
    if ordinal >= 0:
        return cuda_device(ordinal)
    _query_gpus()  # which says so if there is no driver to ask
    found = _core.ordinal_holding(address, False)
    if found is None:
        raise TileValueError(f"a device array points to {address:#x}, which is on no GPU")
    return cuda_device(found)


@contextlib.contextmanager
def backend(name: str, *, target: str | None = None, device: int | None = None) -> Iterator[None]:
    """Within a `with` block, run this thread's host arrays on "cpu", "sim" or "cuda".

    `target` is the GPU that "sim" imitates, such as "sm_80" or "h100". `device` numbers a real or
    a simulated GPU; it is also where `to_device` puts arrays. Arrays that are already on a device
    always run there.
    """
    if device is not None and not hasattr(device, "__index__"):
        raise TileTypeError(f"device must be a number such as 0, not {device!r}")
    number = None if device is None else operator.index(device)
    previous = _core.choose_device(_named_device(name, target, number))
    try:
        yield
    finally:
        _core.choose_device(previous)


def backends() -> list[str]:
    """The names of the back ends that can run on this machine."""
    from .cpu_compiler import _find_compiler

    usable = {"cpu": _succeeds(_find_compiler), "sim": True, "cuda": _succeeds(cuda_device)}
    return [name for name in _NAMES if usable[name]]


def synchronize() -> None:
    """Wait for every device in use, and raise any failed `assert_` that has not been raised yet."""
    for device in list(_devices.values()):
        device.wait_if_used()


def _leave_gpus_to_parent() -> None:
    for device in _devices_of("cuda"):
        device.forget_use()


os.register_at_fork(after_in_child=_leave_gpus_to_parent)
