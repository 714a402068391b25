"""The front end's interpreter, with whole arrays for values.

A parameter is a reference to memory, which is read anew wherever it is used. So is any other array
that is assigned to by subscript. That shows only at the assignment, so the interpreter then notes
where the array was made, and starts again.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

from .._arguments import ArrayArgument, Slot, Translation
from .._errors import TileTypeError, TileUnsupportedFeatureError
from .._frontend import translating
from .._frontend.calls import run_outermost
from .._frontend.parameters import parameter_values
from .._frontend.translator import Translator
from .._host.signatures import read_result
from .._language.dtypes import int32
from .._language.reductions import sum as sum_of
from .._language.scattered import gather
from .._language.tiles import Tile
from .._mesh import Mesh, MeshAxis, local_shape
from . import jit, placing, reshard, results, subscripts

if TYPE_CHECKING:
    from .._host.describing import Facts

Site = tuple[object, ...]

_USE_SLICES = "subscript the array instead, as in x[i : i + 4]"
_KERNELS_ONLY = {
    **dict.fromkeys(["load", "store", "extract", "insert", "num_tiles", "at_tile"], _USE_SLICES),
    **dict.fromkeys(["bid", "num_blocks"], "a tensor function has no grid; see tw.Mesh"),
    **dict.fromkeys(
        ["at_indices", "at_slices", "pack_to_bytes", "unpack_from_bytes", "mma_scaled"],
        "write that step as a @tw.kernel",
    ),
    "print": "return the value and print it",
}

# NumPy would write through these to another array, or they may stand for one.
_VIEWS = {"reshape", "expand_dims", "permute", "transpose", "broadcast_to", "reshard", "typed"}


class TensorTranslator(Translator):
    def __init__(self, name: str, variables: set[Site]) -> None:
        super().__init__(name, has_dims=True)
        self.emit_plainly = self.builder.emit
        self.emit = self._emit_reading
        self.emit_plainly("begin_tensor_function")
        self._variables = variables
        self._references: dict[int, Tile] = {}  # these go by `id`
        self._mesh_axes: dict[int, tuple[Tile, MeshAxis]] = {}
        self._origins: dict[int, tuple[Tile, Site]] = {}

    # ---- References ----

    def reference(self, operation: str, *arguments: object) -> Tile:
        made: Tile = self.emit_plainly(operation, *arguments)
        self._references[id(made)] = made
        return made

    def read(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self.read, value))
        return self.emit_plainly("read", value) if self.is_reference(value) else value

    def _emit_reading(self, operation: str, /, *arguments: Any) -> Any:
        if operation in _KERNELS_ONLY:
            raise TileUnsupportedFeatureError(
                f"this works only in a kernel; {_KERNELS_ONLY[operation]}"
            )
        if operation == "assert_" and isinstance(arguments[0], Tile) and arguments[0].shape:
            arguments = (sum_of((arguments[0] == 0).astype(int32)) == 0, *arguments[1:])
        # An exit's block has ended, so the exit reads for itself.
        given = arguments if operation == "carry" else self.read(arguments)
        made = self.emit_plainly(operation, *given)
        if type(made) is not Tile or not made.shape or operation in _VIEWS:
            return made
        site = self.frame.file, self.frame.node.lineno, self.frame.node.col_offset, operation
        if site in self._variables:
            return self.reference("variable", made)
        self._origins[id(made)] = made, site
        return made

    # ---- Mesh axes, which are values too ----

    def _coordinate(self, axis: MeshAxis) -> Tile:
        coordinate: Tile = self.emit_plainly("coordinate", (placing.split_fields(0, axis),))
        self._mesh_axes[id(coordinate)] = coordinate, axis
        return coordinate

    def with_mesh_axes(self, placement: Any) -> Any:
        if type(placement) is tuple:
            return tuple(map(self.with_mesh_axes, placement))
        return self._mesh_axes.get(id(placement), (None, placement))[1]

    # ---- The interpreter's hooks ----

    def is_reference(self, value: Any) -> bool:
        return id(value) in self._references

    def augment(self, operator: type[ast.AST], left: Any, right: Any) -> Any:
        result = super().augment(operator, left, right)
        if not self.is_reference(left):
            return result
        self.emit_plainly("write", left, left.shape, self.read(result))
        return left

    def takes_result(self) -> bool:
        return True

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Mesh):
            found = placing.mesh_attribute(owner, name)
            return self._coordinate(found) if isinstance(found, MeshAxis) else found
        if isinstance(owner, Tile) and name == "T":
            return owner.permute(tuple(reversed(range(owner.ndim))))
        if isinstance(owner, Tile) and name == "mT":
            return owner.transpose(-2, -1)
        return super().attribute(owner, name)

    def subscript(self, container: Any, index: Any) -> Any:
        if isinstance(container, Mesh):
            return placing.on_constants(container.__getitem__, index)
        if isinstance(container, Tile):
            return subscripts.select(self, self.read(container), index)
        return super().subscript(container, index)

    def assign_item(self, container: Any, index: Any, value: Any) -> None:
        if self.is_reference(container):
            subscripts.assign(self, container, index, value)
        elif id(container) in self._origins:
            self._variables.add(self._origins[id(container)][1])
        elif isinstance(container, Tile):
            raise TileTypeError(
                "only a parameter or a newly computed array can be assigned to by subscript, and "
                "this is a slice, a reshaping, or the outcome of a branch or a loop; assign to the "
                "array itself with all the indices at once, as in x[i, j] = ..."
            )
        else:
            super().assign_item(container, index, value)

    def open_scope(self, manager: Any) -> None:
        if isinstance(manager, Mesh):
            placing.check_scope(self, manager)
        else:
            super().open_scope(manager)

    def call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        is_mesh_method = type(function) is MethodType and isinstance(function.__self__, Mesh)
        if function is Mesh or function is local_shape or is_mesh_method:
            return placing.on_constants(function, *self.with_mesh_axes(arguments), **keywords)
        if own := _OWN_MEANINGS.get(id(function)):
            return placing.on_constants(own, self, *arguments, **keywords)
        if function is len and len(arguments) == 1 and getattr(arguments[0], "_shape", ()):
            return arguments[0].shape[0]
        if isinstance(function, jit):
            function = function.__wrapped__
        return super().call(function, arguments, keywords)


_OWN_MEANINGS: dict[int, Callable[..., Tile]] = {
    id(reshard): placing.reshard,
    id(gather): subscripts.gather,
}


def _translate_once(function: jit, parameters, variables: set[Site]) -> Translation:
    arguments, slots = parameters[:2]
    translator = TensorTranslator(function.__name__, variables)

    def make_array(array: ArrayArgument, _: tuple[Slot, ...], read: Callable[[int], Tile]) -> Tile:
        strides = [
            size.substitute or size.known or read(size.slot)
            for size in array.strides
            if not array.is_row_major
        ]
        return translator.reference("argument", read(array.pointer), array.shape, tuple(strides))

    with translating(translator):
        values = parameter_values(translator.host, arguments, slots, make_array)
        returned = run_outermost(translator, function.__wrapped__, values)
        promised = read_result(function.__wrapped__, function._annotation_scope)
        made = results.emit_results(translator, returned, promised)
        translator.emit("yield", None)
        return Translation(translator.builder.finish(), translator.host.guards(), made)


def translate(function: jit, facts: Facts) -> Translation:
    variables: set[Site] = set()
    while True:
        known = len(variables)
        translation = _translate_once(function, facts, variables)
        if len(variables) == known:
            return translation
