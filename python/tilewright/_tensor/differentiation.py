"""Builds the ops that ask the core for gradients. csrc/passes/tensor/gradient does the rest."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any

from .._errors import TileTypeError, TileValueError
from .._frontend.joins import tree_node
from .._frontend.scopes import Closure, parameter_names
from .._frontend.structures import flatten, is_structure
from .._frontend.values import OPERANDS, describe
from .._language.dtypes import float64
from .._language.tiles import Tile
from . import plain_function
from .builder import TensorBuilder
from .gradients import CustomVjp, Gradient, custom_vjp, grad, stop_gradient, value_and_grad
from .python_numbers import is_float_tile, python_type

if TYPE_CHECKING:
    from .translator import TensorTranslator

# ---- Leaves ----


def is_float(leaf: Any) -> bool:
    return isinstance(leaf, float) or is_float_tile(leaf)


def _value_of(tensors: TensorBuilder, leaf: Any) -> Tile:
    """What a float holds now, with all the bits of a Python float."""
    if isinstance(leaf, float):
        leaf = tensors.core.emit("scalar", leaf, float64)
    value: Tile = tensors.use(getattr(leaf, "_wide", leaf))
    return value


def _like(tensors: TensorBuilder, model: Any, value: Tile) -> Tile:
    """The inverse: a new array or a number, as `model` is."""
    if python_type(model) is float:
        return tensors.emit("weaken", value)  # type: ignore[no-any-return]
    return tensors.copy(value) if value.shape or getattr(model, "_array", None) else value


def _snapshot(tensors: TensorBuilder, structure: Any) -> Any:
    """Copies of its arrays, which later assignments do not reach."""
    leaves, unflatten = flatten(structure)
    return unflatten(
        tensors.copy(leaf) if getattr(leaf, "_array", None) else leaf for leaf in leaves
    )


def was_assigned_to(array: Any) -> bool:
    state = getattr(array, "_array", None)
    return bool(state and state.is_reference and state.regions[0].memory.writes)


def _zeros_like(tensors: TensorBuilder, leaf: Any) -> Any:
    return tensors.emit("full", leaf.shape, 0, leaf.dtype) if isinstance(leaf, Tile) else 0


def _name_of(function: Any) -> str:
    return f"{getattr(plain_function(function), '__name__', 'the function')}()"


@contextlib.contextmanager
def _deeper(translator: TensorTranslator, levels: int) -> Iterator[None]:
    translator.gradient_depth += levels
    yield
    translator.gradient_depth -= levels


# ---- Differentiating ----


class Differentiation:
    """Make inputs `independent`, compute from them, call `backward`, and take each `gradient`."""

    def __init__(self, translator: TensorTranslator) -> None:
        self._translator, self._tensors = translator, translator.tensors
        self._inputs: list[Tile] = []
        self._originals: dict[int, tuple[Tile, Any, Tile]] = {}  # by the `id` of the first

    def independent(self, leaf: Any) -> Tile:
        marked = self._tensors.core.emit("independent", _value_of(self._tensors, leaf))
        made = _like(self._tensors, leaf, marked)
        if self._tensors.is_in_place(leaf):
            made._array.is_in_place = True
        self._inputs.append(marked)
        self._originals[id(made)] = made, leaf, marked
        return made

    def call(self, function: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        function = self._translator.host.convert(function)
        with _deeper(self._translator, bool(self._inputs)):
            return self._translator.call(function, tuple(arguments), keywords)

    def backward(self, results: Sequence[Any], cotangents: Sequence[Any]) -> None:
        core, operands = self._tensors.core, list(self._inputs)
        for result, cotangent in zip(results, cotangents, strict=True):
            value = _value_of(self._tensors, result)
            operands += value, core.emit("astype", self._tensors.use(cotangent), value.dtype, None)
        if self._inputs:
            core.emit("backward", len(self._inputs), tuple(operands))

    def gradient(self, independent: Tile) -> Tile:
        _, leaf, marked = self._originals[id(independent)]
        return _like(self._tensors, leaf, self._tensors.core.emit("gradient", marked))

    def write_back(self) -> None:
        """The function was given copies. What it assigned to them reaches the caller's arrays."""
        for made, leaf, _ in self._originals.values():
            if was_assigned_to(made) and leaf._array and leaf._array.is_reference:
                self._tensors.assign(leaf, ..., made)


def _checked_positions(name: str, positions: Sequence[int], count: int) -> list[int]:
    for position in positions:
        if not -count <= position < count:
            raise TileTypeError(
                f"{name} has {position}, but there are {count} positional arguments"
            )
    return [position % count for position in positions]


def _checked_loss(request: Gradient, returned: Any) -> Any:
    name = _name_of(request.function)
    if request.has_aux and not (isinstance(returned, tuple) and len(returned) == 2):
        raise TileTypeError(
            f"with has_aux, {name} must return a pair, but it returns {describe(returned)}"
        )
    loss = returned[0] if request.has_aux else returned
    if not is_float(loss) or getattr(loss, "ndim", 0) > 0:
        advice = (
            "pass has_aux=True" if isinstance(loss, tuple) else "take a sum or a mean of floats"
        )
        raise TileTypeError(
            f"a gradient needs a float of rank 0, but {name} returns {describe(loss)}; {advice}"
        )
    return loss


def expand_gradient(
    translator: TensorTranslator,
    request: Gradient,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Any:
    tensors, job = translator.tensors, Differentiation(translator)
    positions = _checked_positions("argnums", request.positions, len(arguments))
    given, flattened = list(arguments), {}
    for position in dict.fromkeys(positions):
        leaves, unflatten = flatten(arguments[position])
        for leaf in leaves:
            is_array = isinstance(leaf, Tile) and getattr(leaf, "_array", None)
            is_input = is_array or (leaf is arguments[position] and leaf is not None)
            if is_input and not is_float(leaf) and not request.allows_integers:
                raise TileTypeError(
                    f"a gradient is with respect to floats, but argument {position} holds "
                    f"{describe(leaf)}; cast it, or pass allow_int=True to get zeros for it"
                )
        leaves = [job.independent(leaf) if is_float(leaf) else leaf for leaf in leaves]
        given[position], flattened[position] = unflatten(leaves), (leaves, unflatten)
    returned = job.call(request.function, given, keywords)
    job.backward([_checked_loss(request, returned)], [1])

    def gradient_of(position: int, leaf: Any) -> Any:
        if is_float(leaf):
            return job.gradient(leaf)
        is_data = getattr(leaf, "_array", None) or leaf is given[position]
        return _zeros_like(tensors, leaf) if is_data and isinstance(leaf, OPERANDS) else leaf

    gradients = tuple(
        flattened[at][1]([gradient_of(at, leaf) for leaf in flattened[at][0]]) for at in positions
    )
    job.write_back()
    result = gradients[0] if request.is_single else gradients
    if request.gives_value:
        return returned, result
    return (result, returned[1]) if request.has_aux else result


def _stop_gradient(translator: TensorTranslator, /, x: Any) -> Any:
    tensors = translator.tensors

    def stopped(leaf: Tile) -> Tile:
        return _like(tensors, leaf, tensors.core.emit("stop_gradient", _value_of(tensors, leaf)))

    leaves, unflatten = flatten(x)
    return unflatten(stopped(leaf) if is_float_tile(leaf) else leaf for leaf in leaves)


# ---- Functions with a gradient of their own ----


def _by_position(
    translator: TensorTranslator,
    function: Any,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> dict[str, Any]:
    """A value for each parameter, in order."""
    function = plain_function(function)
    if isinstance(function, Closure):
        names, defaults = list(parameter_names(function.node)), function.defaults
    else:
        parameters = inspect.signature(function).parameters.values()
        names = [each.name for each in parameters]
        defaults = {
            each.name: translator.host.convert(each.default)
            for each in parameters
            if each.default is not each.empty
        }
    given = defaults | keywords | dict(zip(names, arguments, strict=False))
    if given.keys() != set(names) or len(arguments) + len(keywords) > len(names):
        raise TileTypeError(f"{_name_of(function)} takes the arguments ({', '.join(names)})")
    return {name: given[name] for name in names}


def _cotangent_leaves(primal: Any, given: Any, subject: str) -> Iterator[tuple[Any, Any]]:
    """Each float of `primal`, with what `given` has in its place. None covers a whole part."""
    node = tree_node(primal) if is_structure(primal) else None
    if node is None:
        yield from [(primal, given)] * is_float_tile(primal)
        return
    other = tree_node(given) if is_structure(given) else None
    is_sequence = (
        isinstance(primal, tuple) and isinstance(given, tuple) and len(primal) == len(given)
    )
    if given is not None and not is_sequence and (other is None or other.key != node.key):
        raise TileTypeError(f"{subject} has {describe(given)} for {describe(primal)}")
    parts = other.children if other else [None] * len(node.children)
    for child, part in zip(node.children, parts, strict=True):
        yield from _cotangent_leaves(child, part, subject)


def _checked_cotangent(tensors: TensorBuilder, primal: Tile, given: Any, subject: str) -> Tile:
    if given is None:
        given = _zeros_like(tensors, primal)
    if not isinstance(given, OPERANDS) or getattr(given, "shape", ()) != primal.shape:
        raise TileTypeError(f"{subject} has {describe(given)} for {describe(primal)}")
    return _value_of(
        tensors, given if is_float(given) else tensors.emit("astype", given, primal.dtype, None)
    )


@contextlib.contextmanager
def _region(tensors: TensorBuilder, operation: str, structure: Any) -> Iterator[tuple[int, Any]]:
    """Opens an op on a structure's floats. Gives it, and the structure as its region sees it."""
    leaves, unflatten = flatten(structure)
    floats = tuple(_value_of(tensors, leaf) for leaf in leaves if is_float_tile(leaf))
    op = tensors.core.emit(operation, floats)
    inside = iter(tensors.emit("enter", op, 0))
    yield (
        op,
        unflatten(
            _like(tensors, leaf, next(inside)) if is_float_tile(leaf) else leaf for leaf in leaves
        ),
    )
    tensors.emit("leave")


def _yield(tensors: TensorBuilder, op: int, values: Sequence[Tile]) -> None:
    tensors.emit("carry", tensors.emit("yield", op), tuple(values))


def _build_pullback(
    translator: TensorTranslator,
    bwd: Any,
    known: tuple[Any, ...],
    inputs: tuple[Any, ...],
    result: Any,
) -> None:
    tensors, subject = translator.tensors, f"the result of {_name_of(bwd)}"
    known = _snapshot(tensors, known)
    leaves, unflatten = flatten(result)
    result = unflatten(
        _zeros_like(tensors, leaf) if isinstance(leaf, Tile) and not is_float(leaf) else leaf
        for leaf in leaves
    )
    with _region(tensors, "open_pullback", result) as (op, cotangent):
        given = translator.call(bwd, (*known, cotangent), {})
        if not isinstance(given, tuple) or len(given) != len(inputs):
            raise TileTypeError(
                f"{subject} must be a tuple with a gradient for each of {len(inputs)} arguments, "
                f"but it is {describe(given)}"
            )
        pairs = _cotangent_leaves(inputs, given, subject)
        _yield(tensors, op, [_checked_cotangent(tensors, *pair, subject) for pair in pairs])
    tensors.emit("close", op)


def _fixed_names(custom: CustomVjp, names: list[str]) -> set[str]:
    """The parameters that get no gradient."""
    if unknown := set(custom.fixed_names) - set(names):
        raise TileTypeError(f"nondiff_argnames has '{unknown.pop()}', which is not a parameter")
    positions = _checked_positions("nondiff_argnums", custom.fixed_positions, len(names))
    return {*custom.fixed_names, *(names[position] for position in positions)}


def _call_forward(
    translator: TensorTranslator, fwd: Any, arguments: tuple[Any, ...], inputs: tuple[Any, ...]
) -> tuple[Any, Any]:
    pair = translator.call(fwd, arguments, {})
    if not (isinstance(pair, tuple) and len(pair) == 2):
        raise TileTypeError(
            f"{_name_of(fwd)} must return a pair of the result and the residuals, but it returns "
            f"{describe(pair)}"
        )
    if any(was_assigned_to(leaf) for leaf in flatten(inputs)[0] if is_float_tile(leaf)):
        raise TileTypeError(f"{_name_of(fwd)} assigns to an argument; return a new array instead")
    return pair[0], pair[1]


def _build_custom_vjp(
    translator: TensorTranslator, rules: tuple[Any, Any], named: dict[str, Any], fixed: set[str]
) -> Any:
    """The op's results are the floats of the function's result, and then its other arrays."""
    tensors, (fwd, bwd) = translator.tensors, rules
    varied = {name: value for name, value in named.items() if name not in fixed}
    constants = [value for name, value in named.items() if name in fixed]
    with _region(tensors, "open_custom_vjp", tuple(varied.values())) as (op, inputs):
        arguments = tuple((named | dict(zip(varied, inputs, strict=True))).values())
        result, residuals = _call_forward(translator, fwd, arguments, inputs)
        leaves, unflatten = flatten(result)
        tiles = [leaf for leaf in leaves if isinstance(leaf, Tile)]
        floats = [_value_of(tensors, tile) for tile in tiles if is_float(tile)]
        others = [tensors.use(tile) for tile in tiles if not is_float(tile)]
        _build_pullback(translator, bwd, (*constants, residuals), inputs, result)
        _yield(tensors, op, floats + others)
    results = tensors.emit("close", op)
    sources = {True: iter(results), False: iter(results[len(floats) :])}
    return unflatten(
        _like(tensors, leaf, next(sources[is_float(leaf)])) if isinstance(leaf, Tile) else leaf
        for leaf in leaves
    )


def expand_custom_vjp(
    translator: TensorTranslator,
    custom: CustomVjp,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Any:
    if translator.gradient_depth == 0:
        return translator.call(translator.host.convert(custom.function), arguments, keywords)
    rules = translator.host.attribute(custom, "rules")
    if rules is None:
        raise TileValueError(f"{_name_of(custom)} has no gradient yet; give it one with defvjp")
    named = _by_position(translator, custom, arguments, keywords)
    # Any call of such a function in `fwd` or `bwd` is for a differentiation around this one.
    with _deeper(translator, -1):
        return _build_custom_vjp(translator, rules, named, _fixed_names(custom, list(named)))


def _without_translator(make: Callable[..., Any]) -> Callable[..., Any]:
    return lambda translator, /, *arguments, **keywords: make(*arguments, **keywords)


# What stands for each public function inside a tensor function, by its `id`.
_BUILTINS: dict[int, Callable[..., Any]] = {
    id(grad): _without_translator(functools.partial(Gradient, False)),
    id(value_and_grad): _without_translator(functools.partial(Gradient, True)),
    id(custom_vjp): _without_translator(CustomVjp),
    id(stop_gradient): _stop_gradient,
}


def find_builtin(function: Any) -> Callable[..., Any] | None:
    """What takes the translator and then the arguments, if `function` is about gradients."""
    if type(function) is MethodType and function.__func__ is CustomVjp.defvjp:
        return _without_translator(function)
    return _BUILTINS.get(id(function))
