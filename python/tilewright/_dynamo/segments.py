"""A segment of a graph as a tensor function.

Tensors cross its boundary with their axes in memory order, so its arguments are row-major and its
results have PyTorch's strides. A symbolic size is a dim. If no argument has it as an extent, an
empty tensor of shape (size, 0) carries it.
"""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.node import map_arg

from .. import _core
from .._arguments import Parameters, Translation
from .._errors import (
    TileCompilerExecutionError,
    TileCompilerTimeoutError,
    TileError,
    TileRuntimeError,
    TileUnsupportedFeatureError,
    warn_once,
)
from .._host import devices
from .._host.signatures import ANY_DTYPE, Rule, Signature
from .._language.tiles import Tile
from .._tensor import jit
from .._tensor.builder import TensorBuilder
from .aten import lower, lowering_of
from .metadata import (
    Node,
    evaluate,
    example,
    expression,
    inverse,
    is_number,
    memory_order,
    spans_of,
)
from .partition import Segment, is_mutation

_SCALARS = {torch.SymInt: "int64", torch.SymFloat: "float64", torch.SymBool: "bool_"}


class _CannotCompile(Exception):
    """Tells a failure to compile, which is its cause, from one while running."""


class _IndexError(TileRuntimeError, IndexError):
    """Eager mode raises a RuntimeError for some operators, and an IndexError for others."""


def _stored_shape(node: Node) -> list[Any]:
    tensor = example(node)
    return [tensor.shape[axis] for axis in memory_order(tensor) or range(tensor.ndim)]


def is_random(node: Node) -> bool:
    return bool((lowering := lowering_of(node.target)) and lowering.is_random)


def graph(inputs: tuple[Any, ...], sizes: tuple[Any, ...], seeds: Any) -> None:
    """The name and the parameters of every segment."""


class _Translator:
    def __init__(self, builder: TensorBuilder, symbols: dict[Any, Any], seeds: Tile) -> None:
        self._builder, self._symbols, self._seeds = builder, symbols, seeds
        self._values: dict[Node, Any] = {}
        self._memory: dict[Node, Tile] = {}
        self._sites: dict[str, int] = {}
        self._draws = 0
        self.checks: dict[str, Tile] = {}  # by the name of the node whose indices each is about

    def bind(self, node: Node, parameter: Tile) -> None:
        """Its value is taken at once, as the graph may go on to overwrite it."""
        if not is_number(node):
            self._memory[node], order = parameter, memory_order(example(node))
            parameter = self._builder.copy(parameter)
            parameter = parameter.permute(inverse(order)) if order else parameter
        self._values[node] = parameter

    def value_of(self, node: Node) -> Any:
        found = self._values.get(node)
        return evaluate(example(node), self._symbols) if found is None else found

    def stored(self, node: Node, like: Node) -> Tile:
        value: Tile = self._values[node]
        return value.permute(order) if (order := memory_order(example(like))) else value

    def _next_seed(self) -> Any:
        self._draws += 1
        return self._builder.index(self._seeds, slice(self._draws - 1, self._draws))

    def run(self, node: Node) -> None:
        spans = spans_of(node)
        for file, line, *_ in spans[:1]:
            if file not in self._sites:
                self._sites[file] = self._builder.core.add_site(file)
            self._builder.core.locate(self._sites[file], line, 0, 0)
        arguments, keywords = map_arg((node.args, node.kwargs), self.value_of)
        if node.target is operator.getitem:
            self._values[node] = operator.getitem(*arguments)
            return
        if is_random(node):
            keywords = {**keywords, "seed": self._next_seed()}
        checks: list[Tile] = []
        try:
            self._values[node] = lower(node, self._symbols, arguments, keywords, checks)
        except TileError as error:
            error._reword(f"{node.target}: {error.message}")
            error._locate(spans)
            raise
        if checks:
            self.checks[node.name] = functools.reduce(operator.and_, checks)
        if is_mutation(node):
            self._builder.assign(self._memory[node.args[0]], ..., self.stored(node, node.args[0]))


class SegmentFunction(jit):
    """With `has_dims` it is compiled once for all sizes, and otherwise once for each."""

    def __new__(cls, *details: Any) -> Any:
        return super().__new__(cls, graph)

    def __init__(self, segment: Segment, unbound: Sequence[Any], has_dims: bool) -> None:
        super().__init__(graph, autograd=False)
        self._segment, self._unbound, self._has_dims = segment, unbound, has_dims
        rules = [Rule(), Rule()]
        if segment.inputs:
            rules[0] = Rule("tuple", tuple(self._rule(node, has_dims) for node in segment.inputs))
        if unbound and has_dims:
            dims = (segment.symbols[symbol].dim for symbol in unbound)
            rules[1] = Rule("tuple", tuple(Rule("array", (), ANY_DTYPE, (d, 0)) for d in dims))
        self._known_signature = Signature(
            Rule("tuple", (*rules, Rule())), ("inputs", "sizes", "seeds"), {}, 3, 3
        )

    def _rule(self, node: Node, has_dims: bool) -> Rule:
        if is_number(node):
            return Rule("scalar", dtype=_SCALARS.get(type(example(node)), "float64"))
        if not has_dims:
            return Rule()
        dims = {symbol: found.dim for symbol, found in self._segment.symbols.items()}
        shape = tuple(evaluate(extent, dims) for extent in _stored_shape(node))
        return Rule("array", dtype=ANY_DTYPE, shape=shape)

    def _symbol_values(self, inputs: Sequence[Tile], sizes: Sequence[Tile]) -> dict[Any, Any]:
        found = {symbol: size.shape[0] for symbol, size in zip(self._unbound, sizes, strict=True)}
        for node, given in zip(self._segment.inputs, inputs, strict=True):
            if not is_number(node):
                found |= zip(map(expression, _stored_shape(node)), given.shape, strict=True)
        return {symbol: found[symbol] for symbol in self._segment.symbols}

    def _translate(self, parameters: Parameters, device: _core.Device) -> Translation:
        builder, segment = TensorBuilder(self.__name__, self), self._segment
        with builder.building():
            inputs, sizes, seeds = builder.parameters(parameters)
            translator = _Translator(builder, self._symbol_values(inputs, sizes), seeds)
            for node, parameter in zip(segment.inputs, inputs, strict=True):
                translator.bind(node, parameter)
            for node in segment.members:
                translator.run(node)
            results = tuple(translator.stored(node, node) for node in segment.outputs)
            return builder.finish((results, translator.checks))

    def _build(self, device: _core.Device, parameters: Parameters) -> _core.Program:
        try:
            return super()._build(device, parameters)
        except (TileCompilerExecutionError, TileCompilerTimeoutError):
            raise
        except TileError as error:
            raise _CannotCompile from error
        except TypeError as error:  # a lowering needs a number, such as a filter's size, for a dim
            if not self._has_dims:
                raise
            raise _CannotCompile from error

    def _locate(self, error: BaseException) -> None:
        """Errors have the model's lines, and `graph` would tell nobody anything."""


class CompiledSegment:
    def __init__(self, segment: Segment, fallback: bool) -> None:
        self._segment, self._fallback = segment, fallback
        shapes = (_stored_shape(node) for node in segment.inputs if not is_number(node))
        bound = {expression(extent) for shape in shapes for extent in shape}
        self.unbound = [symbol for symbol in segment.symbols if symbol not in bound]
        self._draws = sum(map(is_random, segment.members))
        self._has_dims = bool(segment.symbols)
        self._needs_seeds = self._draws or all(map(is_number, segment.inputs))
        self._stays_on_host = segment.device.type == "cpu" and devices._has_driver()
        self.function: Callable[..., Any]
        try:
            self.function = SegmentFunction(segment, self.unbound, self._has_dims)
        except TileUnsupportedFeatureError as error:
            self._retreat(error)

    def _retreat(self, error: BaseException) -> None:
        """From dims to a compile for each shape, and from there to PyTorch."""
        if self._has_dims:
            self.function = SegmentFunction(self._segment, self.unbound, False)
            self._has_dims = False
        elif self._fallback:
            warn_once(self, f"PyTorch runs a part of this model that did not compile: {error}")
            self.function = self._run_in_pytorch
        else:
            raise error from None

    def _run_in_pytorch(self, inputs: Sequence[Any], sizes: Sequence[Any], seeds: Any) -> Any:
        segment = self._segment
        symbols = SegmentFunction(segment, self.unbound, False)._symbol_values(inputs, sizes)
        values = dict(zip(segment.inputs, inputs, strict=True))
        for node in segment.inputs:
            if not is_number(node) and (order := memory_order(example(node))):
                values[node] = values[node].permute(inverse(order))
        for node in segment.members:
            arguments, keywords = map_arg(
                (node.args, node.kwargs),
                lambda each: values[each] if each in values else evaluate(example(each), symbols),
            )
            values[node] = node.target(*arguments, **keywords)
        orders = [(values[node], memory_order(example(node))) for node in segment.outputs]
        return [value.permute(order) if order else value for value, order in orders], {}

    def _call(self, inputs: Sequence[Any], sizes: Sequence[Any], seeds: Any) -> Any:
        """Beside a GPU, host arrays would go to it by default, which PyTorch's tensors never do."""
        if not self._stays_on_host or os.environ.get("TILEWRIGHT_BACKEND"):
            return self.function(inputs, sizes, seeds)
        chosen = _core.choose_device(None)
        _core.choose_device(chosen or devices.cpu_device())
        try:
            return self.function(inputs, sizes, seeds)
        finally:
            _core.choose_device(chosen)

    def run(self, inputs: Sequence[Any], sizes: Sequence[int]) -> Any:
        """With no other tensor, even empty `seeds` say where the results go."""
        device, seeds = self._segment.device, None
        if self._needs_seeds:
            seeds = torch.randint(2**63 - 1, (self._draws,), device=device)
        carriers = tuple(torch.empty(size, 0, device=device) for size in sizes)
        while True:
            try:
                results, checks = self._call(tuple(inputs), carriers, seeds)
                break
            except _CannotCompile as failure:
                self._retreat(failure.__cause__ or failure)
        for name, is_inside in checks.items():
            self._check_indices(name, is_inside)
        return results

    def _check_indices(self, name: str, is_inside: Any) -> None:
        """On a GPU it fails later, as PyTorch does, so that the host need not wait."""
        if is_inside.is_cuda:
            torch._assert_async(is_inside, f"an index of {name} is out of range")
        elif not is_inside:
            node = next(node for node in self._segment.members if node.name == name)
            raise _IndexError(f"an index of {node.target} is out of range", spans_of(node))
