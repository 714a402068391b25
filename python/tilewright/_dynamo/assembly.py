"""Writes the graph that PyTorch runs: calls of segments, and whatever stays between them."""

from __future__ import annotations

import operator
from typing import Any

import torch

from .metadata import Node, example, inverse, is_dense, is_number, memory_order, unusual_strides
from .partition import Segment, is_mutation
from .segments import CompiledSegment

aten = torch.ops.aten

# Methods are several times quicker to call than ATen's operators. Unlike `view`, `reshape` also
# works on a result of ours that lacks the gaps which PyTorch's would have.
_METHODS = {
    aten.view.default: "reshape",
    aten._unsafe_view.default: "reshape",
    aten.permute.default: "permute",
    aten.expand.default: "expand",
}


def _with_gaps(tensor: Any, strides: tuple[int, ...]) -> Any:
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


class _Assembler:
    def __init__(self, fallback: bool) -> None:
        self.graph = torch.fx.Graph()
        self.segments: dict[str, CompiledSegment] = {}
        self._fallback = fallback
        self._values: dict[Node, Node] = {}

    def value_of(self, node: Node) -> Node:
        """Copies the node at its first use."""
        if node not in self._values:
            if method := _METHODS.get(node.target):
                made = self.graph.call_method(method, torch.fx.map_arg(node.args, self.value_of))
            else:
                made = self.graph.node_copy(node, self.value_of)
            self._values[node] = made
        return self._values[node]

    def _argument(self, node: Node, device: Any) -> Node:
        value = self.value_of(node)
        if is_number(node):
            return value
        if example(node).device != device:
            return self.graph.call_method("to", (value, device))
        order = memory_order(example(node))
        return self.graph.call_method("permute", (value, order)) if order else value

    def _size(self, node: Node, axis: int | None) -> Node:
        value = self.value_of(node)
        return value if axis is None else self.graph.call_method("size", (value, axis))

    def _restrided(self, value: Node, node: Node) -> Node:
        """What leaves the graph has PyTorch's gaps, and its strides for axes of extent 1."""
        strides = any(user.op == "output" for user in node.users) and unusual_strides(example(node))
        if not strides:
            return value
        if is_dense(example(node)):
            return self.graph.call_method("as_strided", (value, [*example(node).shape], strides))
        return self.graph.call_function(_with_gaps, (value, strides))

    def call(self, segment: Segment) -> None:
        name = f"segment_{len(self.segments)}"
        compiled = self.segments[name] = CompiledSegment(segment, self._fallback)
        arguments = [self._argument(node, segment.device) for node in segment.inputs]
        sizes = [self._size(*segment.symbols[symbol][1:]) for symbol in compiled.unbound]
        results = self.graph.call_method("run", (self.graph.get_attr(name), arguments, sizes))
        for position, node in enumerate(segment.outputs):
            value = self.graph.call_function(operator.getitem, (results, position))
            if order := memory_order(example(node)):
                value = self.graph.call_method("permute", (value, inverse(order)))
            self._values[node] = self._restrided(value, node)
        for node in filter(is_mutation, segment.members):
            self._values[node] = self.value_of(node.args[0])


def assemble(module: Any, steps: list[Segment | Node], fallback: bool) -> Any:
    assembler = _Assembler(fallback)
    for step in steps:
        if isinstance(step, Segment):
            assembler.call(step)
        else:
            assembler.value_of(step)
    attributes = {
        node.target: operator.attrgetter(node.target)(module)
        for node in module.graph.find_nodes(op="get_attr")
    }
    return torch.fx.GraphModule(attributes | assembler.segments, assembler.graph)
