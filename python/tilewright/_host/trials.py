"""The search that `tw.autotune` and `tw.tune` share: compile side by side, then time one by one.

A trial runs on copies of whatever its kernel may write, so the user's arrays never change and each
sample starts from the same state. Its samples are kept on disk under its generated code, its device
and its problem, so an edit to the kernel, a helper or Tilewright itself is timed afresh.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from time import perf_counter
from typing import Any, NamedTuple

from .. import _core
from .._errors import TileError
from .._threads import start_thread
from . import cache, system, tuning_results
from .compiling import make_program
from .devices import facts_of
from .kernels import Compilable

_METHOD_VERSION = 1  # of how samples are taken
_BUDGET_SECONDS = 0.1
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 50
_LONG_SECONDS = 1.0  # one sample this long is exact enough
_HOPELESS_RATIO = 3.0


class Trial(NamedTuple):
    kernel: Compilable
    grid: Any
    args: Sequence[object]
    kwargs: dict[str, object]
    problem: object  # whatever else its time depends on, with a repr that outlasts the process


# The sorted seconds of a trial, or why it has none.
Outcome = list[float] | Exception


def typical(samples: list[float]) -> list[float]:
    """Interference only ever adds time, so the slowest quarter is left out."""
    return samples[: len(samples) - len(samples) // 4]


def mean_seconds(samples: list[float]) -> float:
    return sum(typical(samples)) / len(typical(samples))


def _disk_key(trial: Trial) -> str:
    device, parameters = trial.kernel._describe(None, *trial.args, **trial.kwargs)
    source = make_program(trial.kernel, device, parameters).source()
    backend, _, _, *model = facts_of(device)
    if backend != "cuda":
        model += [system.processor_count(), *map(os.environ.get, ("CC", "TILEWRIGHT_NUM_THREADS"))]
    return cache.make_key([_METHOD_VERSION, backend, model, source, trial.problem])


def _ready(trial: Trial, stream: object, device: _core.Device) -> tuple[str, list[float] | None]:
    """In a worker thread: find the trial's samples on disk, or else compile it."""
    _core.choose_device(device)
    key = _disk_key(trial)
    samples = tuning_results.recall(key)
    if samples is None:
        trial.kernel._prepare(stream, trial.grid, *trial.args, **trial.kwargs)
    return key, samples


def _measure(trial: Trial, stream: object, time_limit: float, best: float) -> list[float]:
    def time_once() -> float:
        return trial.kernel._time_launch(
            stream, trial.grid, time_limit, *trial.args, **trial.kwargs
        )

    warm_up = time_once()
    if warm_up > _LONG_SECONDS:
        return [warm_up]
    deadline = perf_counter() + _BUDGET_SECONDS
    samples = [time_once()]
    while len(samples) < (_MOST_SAMPLES if perf_counter() < deadline else _FEWEST_SAMPLES):
        if min(warm_up, *samples) > _HOPELESS_RATIO * best:
            break
        samples.append(time_once())
    return sorted(samples)


@contextlib.contextmanager
def _progress(title: str, total: int, quiet: bool) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each step. Logs and pipes get no bar."""
    if quiet or not ("ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty())):
        yield lambda: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    # A thread that redraws the bar would disturb the timing.
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task(escape(title), total=total)
        yield lambda: bar.update(task, advance=1, refresh=True)


def _ready_all(
    makers: Sequence[Callable[[], Trial]], stream: object, advance: Callable[[], None]
) -> list[Future[tuple[str, list[float] | None]]]:
    """Only a few trials exist at a time, as each may hold its own copies of large arrays."""
    device, workers = _core.current_device(), system.processor_count()
    futures, running = [], deque[Future[Any]]()
    for make in makers:
        if len(running) >= workers:
            running.popleft().exception()
            advance()
        try:
            futures.append(start_thread(_ready, make(), stream, device))
        except TileError as error:  # such as a hint that is out of range
            futures.append(Future())
            futures[-1].set_exception(error)
        running.append(futures[-1])
    for future in running:
        future.exception()
        advance()
    return futures


def run_trials(
    title: str,
    makers: Sequence[Callable[[], Trial]],
    stream: object,
    *,
    quiet: bool = False,
    time_limit: float = 0,
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    best = float("inf")
    with _progress(title, 2 * len(makers), quiet) as advance:
        for make, future in zip(makers, _ready_all(makers, stream, advance), strict=True):
            try:
                key, samples = future.result()
                if samples is None or 0 < time_limit < samples[0]:
                    trial = make()
                    samples = _measure(trial, stream, time_limit, best)
                    tuning_results.keep(key, trial.kernel.__name__, samples)
                best = min(best, mean_seconds(samples))
                outcomes.append(samples)
            except Exception as error:  # one configuration's fault leaves the others usable
                outcomes.append(error)
            advance()
    return outcomes
