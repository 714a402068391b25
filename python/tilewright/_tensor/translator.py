"""The front end's interpreter, with whole arrays for values. `TensorBuilder` does the building."""

from __future__ import annotations

import ast
import contextlib
import functools
from types import MethodType
from typing import Any

from .. import _core
from .._arguments import Parameters, Translation
from .._errors import Span, TileError, TileTypeError, TileValueError
from .._frontend import debugging, mutation, translating
from .._frontend.formatting import Text
from .._frontend.loops import Unrolling
from .._frontend.static import unstacked
from .._frontend.structures import Method
from .._frontend.translator import Translator
from .._frontend.values import is_dataclass
from .._frontend.watching import class_attribute
from .._host.autotuning import Tuned
from .._host.kernels import kernel
from .._host.signatures import Rule
from .._language.scattered import gather
from .._language.tiles import Tile
from .._mesh import Mesh, MeshAxis, local_shape
from .._numpy import frontend as numpy_frontend
from . import (
    Transform,
    differentiation,
    empty,
    jit,
    launches,
    numpy_code,
    placing,
    reshard,
    subscripts,
)
from .builder import TensorBuilder, cast_back
from .integers import translate_with_integers
from .masks import Masked
from .numpy_code import NumPyUse, Promotions
from .probes import WholeArrayCapture
from .python_numbers import is_float_tile, is_weak_float, python_type
from .unrolling import translate_with_unrolling
from .wording import speak_of_arrays


def _builds_list(node: ast.expr) -> bool:
    """Whether a list that this gives is made on the spot, and was not held somewhere."""
    if isinstance(node, ast.Subscript):
        return isinstance(node.slice, ast.Slice)
    if isinstance(node, ast.IfExp):
        return _builds_list(node.body) and _builds_list(node.orelse)
    return isinstance(node, (ast.List, ast.ListComp, ast.BinOp, ast.Call))


def _copy(translator: Translator, array: Tile, /, order: str = "C") -> Tile:
    return array.astype(array.dtype)


def _item(translator: Translator, array: Tile, /) -> Tile:
    scalar = array.item()
    return numpy_code.as_python_number(scalar) if numpy_code.is_numpy_code() else scalar


def _tolist(translator: Translator, array: Tile, /) -> Any:
    from .._numpy.operands import known

    numpy_code.note_numpy_call()
    if not array.shape:
        return _item(translator, array)
    if isinstance(constant := known(array), list):
        return translator.host.convert(constant)
    return translator.host.as_list(tuple(_tolist(translator, row) for row in unstacked(array)))


_ARRAY_METHODS = {"copy": Method(_copy), "item": Method(_item), "tolist": Method(_tolist)}


class TensorTranslator(Translator):
    is_tensor = has_weak_floats = True

    def __init__(self, function: jit, device: _core.Device, numpy_use: NumPyUse) -> None:
        self.device, self.numpy_use = device, numpy_use
        self.tensors = TensorBuilder(function.__name__, function, self.spans)
        super().__init__(self.tensors.core, has_dims=True)
        self.emit = self._emit
        self.gradient_depth = 0  # how many differentiations the current line is in
        self._has_placements = False
        self._promotions = Promotions()
        self._run_time_numbers: list[tuple[Span, ...]] = []  # where `isinstance` met one
        self._mesh_axes: dict[int, tuple[Tile, MeshAxis]] = {}  # by `id`

    def _emit(self, operation: str, /, *arguments: Any) -> Any:
        result = self.tensors.emit(operation, *arguments)
        self.host.heap.follow(operation, arguments, result)
        return result

    def finish(self, returned: Any, promised: Rule) -> Translation:
        translation = self.tensors.finish(returned, promised)
        for spans in self._run_time_numbers:
            self.tensors.warn(
                "this number is known only at run time, so here it is no instance of Python's "
                "class. To test it as Python would, write type(x) is int, or the like",
                spans,
            )
        for message, spans in self._promotions.warnings() if self.numpy_use.is_seen else ():
            self.tensors.warn(message, spans)
        return translation._replace(guards=self.host.guards(), probes=(*self.probes,))

    # ---- Mesh axes, which are values too ----

    def _coordinate(self, axis: MeshAxis) -> Tile:
        coordinate: Tile = self.emit("coordinate", (placing.split_fields(0, axis),))
        self._mesh_axes[id(coordinate)] = coordinate, axis
        return coordinate

    def with_mesh_axes(self, placement: Any) -> Any:
        if type(placement) is tuple:
            return tuple(map(self.with_mesh_axes, placement))
        return self._mesh_axes.get(id(placement), (None, placement))[1]

    # ---- The interpreter's hooks ----

    def note_difference(self, message: str) -> None:
        self.tensors.warn(message)

    def note_run_time_number(self, value: Any) -> None:
        if isinstance(value, Tile):
            self._run_time_numbers.append(tuple(self.spans()))

    def stand_in(self, value: Any) -> Any:
        return numpy_code.stand_in(value.values if isinstance(value, Masked) else value)

    def operate(self, name: str, symbol: str, left: Any, right: Any) -> Any:
        """Integers and bools that our rules refuse to combine follow NumPy's."""
        try:
            made = super().operate(name, symbol, left, right)
        except (TileTypeError, TileValueError):
            if not numpy_frontend.may_promote(left, right):
                raise
            if python_type(left) is python_type(right) is bool:  # which add as integers
                return super().operate(name, symbol, self.emit("number", left, False), right)
            return numpy_frontend.apply_operator(symbol, left, right)
        self._promotions.note(self.spans(), symbol, left, right, made)
        return numpy_code.corrected(symbol, left, right, made)

    def is_reference(self, value: Any) -> bool:
        return self.tensors.is_in_place(value)

    def update(self, left: Any, result: Any) -> Any:
        if isinstance(left, Tile) and hasattr(left, "_array"):
            self._promotions.forget(self.spans())  # as the array decides the dtype
            if result.dtype is not left.dtype and numpy_code.is_numpy_code():
                result = cast_back(left, result).astype(left.dtype)
        return self.tensors.update(left, result)

    def update_item(self, container: Any, index: Any, left: Any, result: Any) -> None:
        if isinstance(container, Tile):
            self.assign_item(container, index, cast_back(left, result))
        elif isinstance(container, (tuple, dict)) and self.is_reference(left):
            self.update(left, result)
        else:
            super().update_item(container, index, left, self.update(left, result))

    def is_computed(self, tile: Tile) -> bool:
        state = getattr(tile, "_array", None)
        return state is None or (state.is_reference and not state.is_in_place)

    def whole(self, tile: Tile) -> Tile:
        is_number = not tile.shape and (is_weak_float(tile) or not is_float_tile(tile))
        if is_number or not self._has_placements or self.is_reference(tile):
            return tile
        return placing.reshard(self, tile, (None,) * tile.ndim, "gmem")

    def is_mesh_axis(self, value: Any) -> bool:
        return id(value) in self._mesh_axes

    def capture(self) -> WholeArrayCapture:
        return WholeArrayCapture(self)

    def print_line(self, line: Text) -> None:
        debugging.print_line(self, line)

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
        if isinstance(owner, Tile) and name in _ARRAY_METHODS:
            return MethodType(_ARRAY_METHODS[name], owner)
        if isinstance(
            member := class_attribute(type(owner), name), functools.cached_property
        ) and is_dataclass(type(owner)):
            return self.call(member.func, (owner,), {})
        method = self._compiled_method(owner, name) or mutation.find_method(self, owner, name)
        return method or super().attribute(owner, name)

    def _compiled_method(self, owner: Any, name: str) -> MethodType | None:
        """One that is itself a tensor function, bound to `owner`."""
        member = class_attribute(type(owner), name)
        if isinstance(member, (jit, Tuned)) and isinstance(member.__get__(owner), MethodType):
            return MethodType(self.host.attribute(type(owner), name), owner)
        return None

    def subscript(self, container: Any, index: Any) -> Any:
        if isinstance(container, Mesh):
            return placing.on_constants(container.__getitem__, index)
        if isinstance(container, Tile):
            return self.tensors.index(container, self._as_index(index))
        if isinstance(container._kernel if isinstance(container, Tuned) else container, kernel):
            return launches.Launcher(container, index)
        if self.host.is_list(container) and isinstance(index, slice):
            return self.host.as_list(super().subscript(container, index))
        return super().subscript(container, index)

    def assign_item(self, container: Any, index: Any, value: Any) -> None:
        if isinstance(container, Tile):
            self.tensors.assign(container, self._as_index(index), value)
        elif method := mutation.find_method(self, container, "__setitem__"):
            self.call(method, (index, value), {})
        else:
            super().assign_item(container, index, value)

    def _as_index(self, index: Any) -> Any:
        """The interpreter holds lists as tuples, but as a whole index NumPy tells them apart."""
        node = self.frame.node
        if not self.host.is_list(index) or not isinstance(node, ast.Subscript):
            return index
        if _builds_list(node.slice):
            return list(index)
        array, held = ast.unparse(node.value), ast.unparse(node.slice)
        self.tensors.warn(
            f"the list {held} counts as a tuple here, with an index for each axis, where NumPy "
            f"would select along the first axis. For that write {array}[{held}, ...]; for this, "
            f"{array}[tuple({held})]",
            self.spans(),
        )
        return index

    def open_scope(self, manager: Any) -> None:
        if isinstance(manager, Mesh):
            placing.check_scope(self, manager)
        else:
            super().open_scope(manager)

    def call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        function = self._compiled_method(function, "__call__") or function
        if type(function) is MethodType and isinstance(function.__func__, (jit, Tuned)):
            function, arguments = function.__func__, (function.__self__, *arguments)
        is_mesh_method = type(function) is MethodType and isinstance(function.__self__, Mesh)
        if function is Mesh or function is local_shape or is_mesh_method:
            return placing.on_constants(function, *self.with_mesh_axes(arguments), **keywords)
        if function is reshard:
            self._has_placements = True
            function = functools.partial(placing.reshard, self)
            return placing.on_constants(function, *arguments, **keywords)
        if function is gather:
            return placing.on_constants(subscripts.gather, *arguments, **keywords)
        if function is empty:
            return placing.on_constants(self.tensors.empty, *arguments, **keywords)
        if isinstance(function, kernel):
            function()  # which says that it needs a grid
        if isinstance(function, launches.Launcher):
            try:
                return launches.launch(self, function, arguments, keywords)
            except TileError as error:
                error._is_about_kernel = True
                raise
        if isinstance(function, Tuned) and isinstance(function._kernel, jit):
            positional, keywords = function._complete(0, arguments, keywords)
            function, arguments = function._kernel, tuple(positional)
        if isinstance(function, jit):
            function = function._body
        if isinstance(function, Transform):
            result = function.expand(self, arguments, keywords)
            return self.check_for_nans(result, (*arguments, *keywords.values()), False)
        if builtin := differentiation.find_builtin(function):
            return placing.on_constants(builtin, self, *arguments, **keywords)
        return super().call(function, arguments, keywords)


def translate(function: jit, parameters: Parameters, device: _core.Device) -> Translation:
    """It may take several tries to settle integers' roles, loops to unroll and NumPy's use."""
    numpy_use = NumPyUse()

    def once(given: Parameters, unrolling: Unrolling) -> Translation:
        translator = TensorTranslator(function, device, numpy_use)
        translator.checks_nans, translator.unrolling = given.checks_nans, unrolling
        with contextlib.suppress(numpy_code.Restart), translating(translator):
            values = translator.tensors.parameters(given, translator.host)
            return translator.finish(*function._run(translator, values))
        return once(given, unrolling)

    def attempt(given: Parameters) -> Translation:
        try:
            return translate_with_unrolling(functools.partial(once, given))
        except TileError as error:
            speak_of_arrays(error)
            raise

    return translate_with_integers(function, parameters, attempt)
