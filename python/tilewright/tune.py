"""Tuning by hand: time every configuration of a kernel, and see how they compare."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ._errors import TileTypeError, TileValueError
from ._host.autotuning import traits
from ._host.kernels import kernel as _Kernel

if TYPE_CHECKING:
    from ._host.trials import Trial

__all__ = ["Measurement", "TuningResult", "exhaustive_search"]

_T = TypeVar("_T")


class Measurement(Generic[_T]):
    """A config and its time in microseconds, with the half-width of a 95% confidence interval.

    `mean_us` leaves out the slowest quarter of the samples. A config that is three times as slow as
    the best so far gets only one sample.
    """

    def __init__(self, config: _T, mean_us: float, num_samples: int, error_margin_us: float):
        self.config = config
        self.mean_us = mean_us
        self.num_samples = num_samples
        self.error_margin_us = error_margin_us

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"Measurement({fields})"


class TuningResult(Generic[_T]):
    """The `best` measurement, all `successes`, and `failures` as (config, error class, message)."""

    def __init__(
        self,
        best: Measurement[_T],
        successes: Sequence[Measurement[_T]],
        failures: Sequence[tuple[_T, type[BaseException], str]],
    ) -> None:
        self.best = best
        self.successes = successes
        self.failures = failures

    def summary(self, *, top_k: int = 10, bottom_k: int = 2) -> str:
        """A table of the fastest `top_k` configs, the slowest `bottom_k`, and the failures."""
        rows = [
            f"{each.mean_us:12.1f} us +- {each.error_margin_us:<8.1f} {each.config}"
            for each in sorted(self.successes, key=lambda each: each.mean_us)
        ]
        hidden = len(rows) - top_k - bottom_k
        if hidden > 0:
            rows[top_k : top_k + hidden] = [f"{'...':>12} {hidden} more"]
        for config, kind, message in self.failures:
            cause = message.partition("\n")[0]
            rows.append(f"{'failed':>12} {config}: {kind.__name__}: {cause}")
        return "\n".join([f"{len(self.successes)} succeeded, {len(self.failures)} failed", *rows])

    def __str__(self) -> str:
        return self.summary()


def _measurement(config: _T, samples: list[float]) -> Measurement[_T]:
    from statistics import fmean, stdev

    spread = stdev(samples) / math.sqrt(len(samples)) if len(samples) > 1 else math.inf
    return Measurement(config, fmean(samples) * 1e6, len(samples), 1.96 * spread * 1e6)


def _launch_once_each(stream: object, trials: Iterable[Trial]) -> None:
    """Leave every array as one launch would: that of the first trial that writes to it."""
    written: list[tuple[int, int]] = []
    for trial in trials:
        spans = trial.kernel._prepare(stream, trial.grid, *trial.args)
        if spans and not any(
            low < end and start < high for low, high in spans for start, end in written
        ):
            trial.kernel._launch(stream, trial.grid, *trial.args)
            written += spans


def exhaustive_search(
    search_space: Sequence[_T],
    stream: object,
    grid_fn: Callable[[_T], Any],
    kernel: _Kernel | Callable[[_T], _Kernel],
    args_fn: Callable[[_T], Sequence[Any]],
    hints_fn: Callable[[_T], dict[str, Any]] | None = None,
    *,
    quiet: bool = False,
    single_run_timeout_sec: float | None = None,
) -> TuningResult[_T]:
    """Time `kernel` with every config of `search_space`.

    The functions map a config to its grid, its arguments and its hints; `kernel` may be such a
    function too. A config that does not compile or run is listed among the failures, and so is one
    whose launch outlasts `single_run_timeout_sec`. On "cpu" and "sim" that launch is stopped, as by
    Ctrl-C; a real GPU has to finish it. `quiet` hides the progress bar and the summary.

    Afterwards each array is as one launch would leave it: the fastest that writes to it.
    """
    from ._host.trials import Trial, run_trials, typical

    configs = list(search_space)
    if not configs:
        raise TileValueError("Search space is empty")

    @functools.cache
    def variant(position: int) -> _Kernel:
        chosen = kernel if isinstance(kernel, _Kernel) else kernel(configs[position])
        if not isinstance(chosen, _Kernel):
            raise TileTypeError(f"expected a function under @tw.kernel, not {chosen!r}")
        return chosen.replace_hints(**hints_fn(configs[position])) if hints_fn else chosen

    def trial(position: int) -> Trial:
        grid, args = grid_fn(configs[position]), args_fn(configs[position])
        return Trial(variant(position), grid, args, {}, traits((grid, args), True))

    makers = [functools.partial(trial, position) for position in range(len(configs))]
    outcomes = run_trials(
        "Tuning", makers, stream, quiet=quiet, time_limit=single_run_timeout_sec or 0
    )
    measured, failures = {}, []
    for position, outcome in enumerate(outcomes):
        if isinstance(outcome, Exception):
            failures.append((configs[position], type(outcome), str(outcome)))
        else:
            measured[position] = _measurement(configs[position], typical(outcome))
    if not measured:
        config, kind, message = failures[0]
        raise TileValueError(f"No valid config: {config} failed with {kind.__name__}: {message}")
    ranking = sorted(measured, key=lambda position: measured[position].mean_us)
    _launch_once_each(stream, map(trial, ranking))
    result = TuningResult(measured[ranking[0]], list(measured.values()), failures)
    if not quiet:
        print(result)
    return result
