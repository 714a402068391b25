"""The shapes and dtypes of a function's results, for tensors that have no data.

The function is translated for example sizes, but not compiled. If some sizes are symbolic it is
translated again with a dim for each, so that PyTorch need not specialise on them. A function that
does not translate that way fixes them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from .._arguments import Argument, ArrayArgument, Parameters, RecordArgument, Slot, TupleArgument
from .._core import Dim
from .._errors import TileError, TileTypeError
from .._host import devices
from .._host.interop import StandIns
from .._host.structures import items_of, leaves, map_leaves
from .._language.dtypes import find_dtype
from .._language.signatures import Tensor
from .._tensor import jit
from .._tensor.results import Form, Node, Results
from .layouts import assemble, in_compiler_order, take_apart

_INT32_MAX = 2**31 - 1
_ANOTHER_VALUE = 1 << 10  # added to an integer, it keeps the integer's divisibility


def by_parameter(function: jit, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """A value for each of its parameters."""
    signature = function._signature
    given = signature.defaults | kwargs
    return (*args, *(given[name] for name in signature.names[len(args) :]))


def _example(size: Any) -> int:
    hint = size.node.hint if isinstance(size, torch.SymInt) else size
    return int(size if hint is None else hint)


def _stand_ins(structure: Any, offset: int = 0) -> Any:
    def replace(leaf: Any) -> Any:
        if not torch.is_tensor(leaf):
            return _example(leaf) + offset if isinstance(leaf, torch.SymInt) else leaf
        if (dtype := find_dtype(leaf.dtype)) is None:
            raise TileTypeError(f"tensor functions have no dtype for {leaf.dtype}")
        return Tensor(tuple(map(_example, leaf.shape)), dtype)

    return StandIns().replace(map_leaves(replace, structure))


def _describe(function: jit, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Parameters:
    args, kwargs = _stand_ins((args, kwargs))
    return function._describe(devices.cpu_device(), *args, **kwargs)[1]


def _translate(function: jit, parameters: Parameters) -> Results:
    try:
        results = function._translate(parameters, devices.cpu_device()).results
    except TileError as error:
        function._locate(error)
        raise
    assert isinstance(results, Results)
    return results


def _evaluate(extent: Dim | int, sizes: dict[str, Any]) -> Any:
    """A dim prints as a Python expression."""
    return eval(str(extent), {"cdiv": lambda a, b: (a + b - 1) // b}, sizes)


class _SymbolicSizes:
    """The size that each dim stands for: the function's own, and one for each other size."""

    def __init__(self, parameters: Parameters, values: tuple[Any, ...]) -> None:
        self.by_name: dict[str, Any] = {}
        self.added: dict[str, Dim] = {}  # by PyTorch's expression
        self._annotated: list[tuple[Dim, Any]] = []
        arguments = tuple(map(self._with_dims, parameters.arguments, values))
        slots = [
            Slot(str(dim), "index", low=1, high=_INT32_MAX, dim=dim) for dim in self.added.values()
        ]
        self.parameters = parameters._replace(
            arguments=arguments, slots=(*parameters.slots, *slots)
        )
        for extent, size in self._annotated * len(self._annotated):
            self._solve(extent, size)

    def _with_dims(self, argument: Argument, value: Any) -> Argument:
        if isinstance(argument, (TupleArgument, RecordArgument)):
            items = map(self._with_dims, argument.items, items_of(value) or ())
            return argument._replace(items=tuple(items))
        if isinstance(argument, ArrayArgument):
            return argument._replace(shape=tuple(map(self._extent, argument.shape, value.shape)))
        return argument

    def _extent(self, extent: Dim | int, size: Any) -> Dim | int:
        if isinstance(extent, Dim):
            self._annotated.append((extent, size))
        elif isinstance(size, torch.SymInt) and not str(size).isdigit():
            extent = self.added.setdefault(
                str(size), Dim(f"_size_{len(self.added)}", 1, _INT32_MAX)
            )
            self.by_name[str(extent)] = size
        return extent

    def _solve(self, extent: Dim, size: Any) -> None:
        """For the one dim of an annotation that is not known yet, in which it is linear."""
        unknown = {str(dim) for dim in extent._variables()} - self.by_name.keys()
        if len(unknown) != 1:
            return
        name = unknown.pop()
        base, once, twice = (_evaluate(extent, self.by_name | {name: n}) for n in range(3))
        if once != base and twice - once == once - base:
            self.by_name[name] = (size - base) // (once - base)

    def shapes(self, results: Results) -> list[list[Any]]:
        return [[_evaluate(extent, self.by_name) for extent in shape] for shape in results.shapes]


def _symbolic_shapes(function: jit, sizes: _SymbolicSizes, example: Results) -> Any:
    """None if the function needs the sizes themselves."""
    try:
        results = _translate(function, sizes.parameters)
    except TileError:
        return None
    if results.structure != example.structure or results.integer_guards != example.integer_guards:
        return None
    shapes = sizes.shapes(results)
    examples = [
        [list(map(_example, shape)) for shape in each] for each in (shapes, sizes.shapes(example))
    ]
    return shapes if examples[0] == examples[1] else None


def _specialise(sizes: Iterator[Any]) -> None:
    for size in sizes:
        if isinstance(size, torch.SymInt):
            int(size)


def _depends_on_integers(function: jit, given: Any, results: Results) -> bool:
    """Whether more than the values in its results depend on an integer argument."""
    keys = {
        function._identify(*args, **kwargs)
        for args, kwargs in (_stand_ins(given), _stand_ins(given, _ANOTHER_VALUE))
    }
    return len(keys) > 1 or bool(results.integer_guards) or _returns_argument(results.structure)


def _returns_argument(node: Node | int) -> bool:
    return isinstance(node, Node) and (
        node.form is Form.ARGUMENT or any(map(_returns_argument, node.children))
    )


def _build(node: Node | int, arrays: list[Any], numbers: dict[int, Any]) -> Any:
    """As the launch path does for a real call."""
    if isinstance(node, int):
        return arrays[node]
    detail: Any = node.detail
    if node.form in (Form.CONSTANT, Form.ARGUMENT):
        return detail if node.form is Form.CONSTANT else numbers[detail]
    kinds = {Form.TUPLE: (detail, None), Form.LIST: (list, None), Form.DICT: (dict, detail)}
    items = [_build(child, arrays, numbers) for child in node.children]
    return assemble((*kinds.get(node.form, detail), ("item",) * len(items)), iter(items))


def _with_fixed_integers(parameters: Parameters, results: Results) -> Parameters:
    """An integer that is used as an extent is a dim, which PyTorch's sizes know nothing of."""
    from .._tensor.integers import Role, _Integers

    roles = {slot: Role.CONSTANT for slot, _ in results.integer_guards}
    return _Integers(parameters).with_roles(roles)


def fake_result(function: jit, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    parameters = _describe(function, args, kwargs)
    results = _translate(function, parameters)
    if _depends_on_integers(function, (args, kwargs), results):
        _specialise(leaves((args, kwargs)))
    if results.integer_guards:
        parameters = _with_fixed_integers(parameters, results)
        results = _translate(function, parameters)
    tensors = list(filter(torch.is_tensor, leaves((args, kwargs))))
    sizes = _SymbolicSizes(parameters, by_parameter(function, args, kwargs))
    shapes = _symbolic_shapes(function, sizes, results) if sizes.added else None
    if shapes is None:
        _specialise(sizes.by_name[str(dim)] for dim in sizes.added.values())
        shapes = sizes.shapes(results)
    model = next((tensor for tensor in tensors if tensor.device.type != "cpu"), tensors[0])
    arrays = [
        model.new_empty(shape, dtype=getattr(torch, dtype.name))
        for shape, dtype in zip(shapes, results.numpy_dtypes, strict=True)
    ]
    return _build(results.structure, arrays, dict(parameters.numbers))


def symbolic_axes(function: jit, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """For each leaf of the result that is an array, which of its extents are dims."""
    parameters = _describe(function, args, kwargs)
    results = _translate(function, parameters)
    flags = [bytes(isinstance(extent, Dim) for extent in shape) for shape in results.shapes]
    found: list[Any] = []
    layout = take_apart(_build(results.structure, flags, dict(parameters.numbers)), found)
    return in_compiler_order(layout, iter(found))
