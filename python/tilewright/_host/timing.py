"""`tw.benchmark`: the time of a call, by the clock that suits where it runs."""

from __future__ import annotations

import sys
from collections.abc import Callable
from time import perf_counter

from .. import _core
from .._errors import TileTypeError
from . import devices

_BUDGET_SECONDS = 0.3
_FEWEST_SAMPLES, _MOST_SAMPLES = 5, 1000
_SHORTEST_SAMPLE_SECONDS = 20e-6  # so that reading the clock costs next to nothing


def _gpu_queue() -> tuple[_core.Device, int] | None:
    """The real GPU and stream that a call just used: by its last launch, else by its library."""
    from .interop import cupy_stream, torch_stream

    if launched := _core.take_last_queue():
        return launched if devices.facts_of(launched[0]).backend == "cuda" else None
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized():
        device = devices.cuda_device()
        return device, torch_stream(devices.facts_of(device).ordinal)
    if cupy and "cuda" in devices.backends():
        device = devices.cuda_device()
        return device, cupy_stream(devices.facts_of(device).ordinal)
    return None


def _time_on_host(call: Callable[[], object], repeats: int) -> float:
    start = perf_counter()
    for _ in range(repeats):
        call()
    return (perf_counter() - start) / repeats


def _time_on_gpu(call: Callable[[], object], device: _core.Device, stream: int) -> float:
    """Events see none of the host's work that overlaps the GPU's, so take the longer of the two."""
    on_host: list[float] = []
    on_gpu = device.time(lambda: on_host.append(_time_on_host(call, 1)), stream)
    return max(on_gpu, *on_host)


def benchmark(call: Callable[[], object]) -> float:
    """The median seconds that `call()` takes, leaving out a first call that may compile.

    It takes about 0.3 s, and at least five calls. `call` may be anything, so peers can be timed in
    the same way.

    Work that Tilewright, PyTorch or CuPy does on a GPU is timed with events in its own stream,
    starting from a cold L2 cache, or by the host's clock if that is longer. Copies of host arrays
    count, so pass device arrays to time a kernel alone. On the simulator this is the time to
    simulate, which says nothing of a GPU's.
    """
    from statistics import median

    if not callable(call):
        raise TileTypeError(
            f"benchmark takes a function, as in tw.benchmark(lambda: kernel[grid](x)), not {call!r}"
        )
    _core.take_last_queue()
    call()
    queue = _gpu_queue()
    samples: list[float] = []
    repeats, deadline = 1, perf_counter() + _BUDGET_SECONDS
    while len(samples) < (_MOST_SAMPLES if perf_counter() < deadline else _FEWEST_SAMPLES):
        samples.append(_time_on_gpu(call, *queue) if queue else _time_on_host(call, repeats))
        repeats = 1 + int(_SHORTEST_SAMPLE_SECONDS / max(samples[-1], 1e-8))
    devices.synchronize()
    return median(samples)
