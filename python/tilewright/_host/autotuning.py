"""`tw.autotune`: a kernel or a tensor function that picks its fastest configuration."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from .. import _core
from .._errors import TileTypeError, TileValueError
from .kernels import ALTERNATIVE, HINTS, PLAIN_SCHEDULE, Compilable, kernel, without_our_frames

if TYPE_CHECKING:
    from inspect import Parameter

    from .._core import Dim
    from .trials import Trial

_ALTERNATIVES = 6  # of a tensor function's tiles, that each config is tried with

Key = Sequence[str] | Callable[..., object] | None


def traits(value: Any, with_values: bool) -> object:
    """What the time of a launch depends on in an argument: its shape, or else its value."""
    if hasattr(value, "__dlpack__"):
        return tuple(getattr(value, "shape", ()))
    from .structures import items_of

    if (items := items_of(value)) is not None:
        return tuple(traits(item, with_values) for item in items)
    if interface := getattr(value, "__cuda_array_interface__", None):
        return tuple(interface["shape"])
    return value if with_values else None


def _supplied(config: dict[str, Any], parameter: Parameter) -> object:
    if parameter.name not in config and parameter.default is parameter.empty:
        raise TileTypeError(f"some configs set {parameter.name!r}, but {config} does not")
    return config.get(parameter.name, parameter.default)


def _hints_in(config: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if name in HINTS or name == ALTERNATIVE}


def _gpu_code(trial: Trial) -> str | None:
    from .compiling import make_program
    from .devices import facts_of

    device, parameters = trial.kernel._describe(None, *trial.args, **trial.kwargs)
    if facts_of(device).backend == "cpu":
        return None
    return make_program(trial.kernel, device, parameters).source()


class Variant(NamedTuple):
    kernel: Compilable  # with the config's hints
    presets: tuple[tuple[object] | None, ...]  # for each parameter, the config's value if any
    config: dict[str, Any]


class Tuned(_core.Tuner):
    """A function under `tw.autotune`. Call it without the arguments that its configs supply."""

    __wrapped__: Any
    __name__: str

    def __init__(self, function: Compilable, configs: list[dict[str, Any]], key: Key) -> None:
        import inspect

        functools.update_wrapper(self, function.__wrapped__)
        self._kernel, self._configs, self._key = function, configs, key
        names = inspect.signature(function.__wrapped__).parameters
        self._positional_count = sum(each.kind != each.KEYWORD_ONLY for each in names.values())
        self._free = [name for name in names if not any(name in config for config in configs)]
        presets = [
            tuple(
                None if name in self._free else (_supplied(config, names[name]),) for name in names
            )
            for config in configs
        ]
        self._check_names(names)
        self._names = list(names)
        # The configs, and then each again with a plain schedule. A lone config is never timed.
        schedules = [{}, {PLAIN_SCHEDULE: True}] if len(configs) > 1 else [{}]
        self._variants = [
            Variant(function.replace_hints(**_hints_in(config), **schedule), values, config)
            for schedule in schedules
            for config, values in zip(configs, presets, strict=True)
        ]
        self._choices: dict[object, int] = {}
        super().__init__(tuple(self._variants), self._watched())

    def _watched(self) -> object:
        """What the core adds to a call's key. It must tell apart whatever `_problem` does."""
        key = self._key
        if callable(key):
            return lambda *args, **kwargs: traits(key(*args, **kwargs), True)
        return None if key is None else tuple(map(self._names.index, key))

    def _check_names(self, parameters: Iterable[str]) -> None:
        unknown = {name for config in self._configs for name in config} - {
            *parameters,
            *HINTS,
            ALTERNATIVE,
        }
        if unknown:
            raise TileTypeError(
                f"a config sets {unknown.pop()!r}, which is neither a parameter of {self.__name__} "
                f"nor a hint ({', '.join(HINTS)})"
            )
        for name in () if self._key is None or callable(self._key) else self._key:
            if name not in self._free:
                raise TileTypeError(f"key names {name!r}, but no launch passes such an argument")

    @property
    def dims(self) -> tuple[Dim, ...]:
        """Those of its kernel."""
        return self._kernel.dims

    def __call__(self, *args: object, **kwargs: object) -> Any:
        __tracebackhide__ = True
        if isinstance(self._kernel, kernel):
            self._kernel()  # which says that it needs a grid
        return self[None](*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and self._kernel._is_tensor and self._kernel._is_method
        return MethodType(self, instance) if binds else self

    def __repr__(self) -> str:
        chosen = " or ".join(map(self._describe_config, sorted({*self._choices.values()})))
        return f"<autotuned {repr(self._kernel)[1:-1]}{chosen and ' with '}{chosen}>"

    def _describe_config(self, choice: int) -> str:
        config, tiles = self._public_config(choice), self._variants[choice].config.get(ALTERNATIVE)
        parts = [str(config)] if config or tiles is None else []
        if tiles is not None:
            parts.append(f"tile choice {tiles + 1} of {_ALTERNATIVES}")
        if choice >= len(self._configs):
            parts.append("no turns or pairs")
        return " and ".join(parts)

    def _public_config(self, choice: int) -> dict[str, Any]:
        config = self._variants[choice].config
        return {name: value for name, value in config.items() if name != ALTERNATIVE}

    @property
    def best_config(self) -> dict[str, Any] | None:
        """The config that its latest call used, or None before the first."""
        is_chosen = self._choices or len(self._configs) == 1
        return self._public_config(self._latest) if is_chosen else None

    def _repr_html_(self) -> str:
        from .display import kernel_html

        chosen = sorted({*self._choices.values()}) or [0]
        return "".join(
            kernel_html(
                f"<autotuned {repr(self._kernel)[1:]} with {self._describe_config(choice)}",
                self._variants[choice].kernel._programs(),
            )
            for choice in chosen
        )

    def __reduce__(self) -> str | tuple[Any, ...]:
        from .pickling import reduce_kernel

        return reduce_kernel(self)

    def __deepcopy__(self, memo: object) -> Tuned:
        return self

    def _recipe(self) -> tuple[object, ...]:
        return Tuned, (self._kernel, self._configs, self._key)

    def _complete(
        self, choice: int, args: Sequence[object], kwargs: dict[str, object]
    ) -> tuple[list[object], dict[str, object]]:
        """Put a config's constants among the caller's arguments."""
        positional, keywords = list(args), dict(kwargs)
        for position, preset in enumerate(self._variants[choice].presets):
            if preset is None:
                continue
            name, value = self._names[position], preset[0]
            if name in kwargs:
                raise TileTypeError(f"argument {name!r} is set by the configs of {self.__name__}")
            if position <= len(positional) and position < self._positional_count:
                positional.insert(position, value)
            else:
                keywords[name] = value
        return positional, keywords

    def _problem(self, args: Sequence[object], kwargs: dict[str, object]) -> object:
        if callable(self._key):
            return traits(self._key(*args, **kwargs), True)
        given = dict(zip(self._free, args, strict=False), **kwargs)
        names = self._free if self._key is None else self._key
        return tuple([traits(given.get(name), self._key is not None) for name in names])

    def _grid(self, choice: int, grid: Any) -> Any:
        return grid(dict(self._variants[choice].config)) if callable(grid) else grid

    def _situation(self, args: Sequence[object], kwargs: dict[str, object]) -> tuple[object, ...]:
        """Calls that would compile differently, or have different keys, are tuned apart."""
        positional, keywords = self._complete(0, args, kwargs)
        return self._problem(args, kwargs), self._kernel._identify(*positional, **keywords)

    def _trial(
        self, grid: Any, args: Sequence[object], kwargs: dict[str, object], choice: int
    ) -> Trial:
        from .trials import Trial

        grid = 1 if self._kernel._is_tensor else self._grid(choice, grid)
        # One key covers many sizes, so its times compare only with those of the same search.
        setting = grid if self._key is None else (choice, self._configs)
        problem = self._problem(args, kwargs), setting
        variant = self._variants[choice].kernel
        return Trial(variant, grid, *self._complete(choice, args, kwargs), problem)

    def _search(self, stream: object, trial: Callable[[int], Trial]) -> int:
        from .trials import mean_seconds, run_trials

        __tracebackhide__ = True
        makers = [functools.partial(trial, choice) for choice in range(len(self._configs))]
        outcomes = run_trials(f"Tuning {self.__name__}", makers, stream)
        times = {
            choice: mean_seconds(outcome)
            for choice, outcome in enumerate(outcomes)
            if isinstance(outcome, list)
        }
        if not times:
            first = next(outcome for outcome in outcomes if isinstance(outcome, Exception))
            raise without_our_frames(first)
        best = min(times, key=times.__getitem__)
        return self._choose_schedule(stream, trial, best, times[best])

    def _choose_schedule(
        self, stream: object, trial: Callable[[int], Trial], best: int, seconds: float
    ) -> int:
        """If the best config has warpgroups take turns or blocks make pairs, time it without."""
        from .trials import mean_seconds, run_trials

        plain = best + len(self._configs)
        if plain >= len(self._variants) or _gpu_code(trial(best)) == _gpu_code(trial(plain)):
            return best
        [outcome] = run_trials("", [functools.partial(trial, plain)], stream, quiet=True)
        return plain if isinstance(outcome, list) and mean_seconds(outcome) < seconds else best

    def _chooser(self, stream: object, grid: Any) -> Callable[..., int]:
        """The core calls this with the arguments of a launch that it has no choice for."""

        def choose(*args: object, **kwargs: object) -> int:
            __tracebackhide__ = True
            situation = self._situation(args, kwargs)
            if situation not in self._choices:
                trial = functools.partial(self._trial, grid, args, kwargs)
                self._choices[situation] = self._search(stream, trial)
            return self._choices[situation]

        return choose

    def _chosen(
        self, args: Sequence[object], kwargs: dict[str, object], grid: Any = None
    ) -> tuple[Compilable, list[object], dict[str, object], Any]:
        """For `tw.compile`: the config that such a launch has chosen, or else the first."""
        choice = self._choices.get(self._situation(args, kwargs), 0)
        completed = self._complete(choice, args, kwargs)
        return self._variants[choice].kernel, *completed, self._grid(choice, grid)


def _tuned(function: object, configs: list[Mapping[str, Any]] | None, key: Key) -> Tuned:
    if not isinstance(function, Compilable):
        raise TileTypeError(f"tw.autotune goes above @tw.kernel or @tw.jit, not on {function!r}")
    if function._is_tensor:
        configs = [
            {**config, ALTERNATIVE: number}
            for config in configs or [{}]
            for number in range(_ALTERNATIVES)
        ]
    if not configs:
        raise TileValueError("tw.autotune needs at least one config for a kernel")
    return Tuned(
        function, [dict(config) for config in configs], (key,) if isinstance(key, str) else key
    )


@overload
def autotune(configs: Compilable, key: Key = None) -> Tuned: ...
@overload
def autotune(
    configs: Iterable[Mapping[str, Any]] | None = None, key: Key = None
) -> Callable[[Compilable], Tuned]: ...
def autotune(configs: Any = None, key: Key = None) -> Any:
    """Above `@tw.kernel` or `@tw.jit`: time each config at the first call, then use the fastest.

    A config is a dict of `Constant` arguments and hints. Launches leave those arguments out, and
    their grid may be a function of the config. Tuning changes no array, and is remembered on disk.
    A tensor function needs no configs: the search is over the tiles that the compiler ranks best.

    It is done again for other dtypes, constants or devices, and for another `key`. That names the
    arguments whose shape or value matters, or is a function of the arguments. By default it is the
    shapes of all arrays.
    """
    if isinstance(configs, Compilable):
        return _tuned(configs, None, key)
    if configs is None:
        return lambda function: _tuned(function, None, key)
    listed = list(configs) if isinstance(configs, Iterable) else [configs]
    if not all(isinstance(config, Mapping) for config in listed):
        raise TileTypeError(
            "configs must be a list of dicts, such as [{'TILE': 64}, {'TILE': 128}]"
        )
    if not listed:
        raise TileValueError("tw.autotune needs at least one config")
    return lambda function: _tuned(function, listed, key)
