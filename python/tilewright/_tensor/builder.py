"""Builds a tensor function from calls alone, with no source text.

    builder = TensorBuilder("total")
    with builder.building():
        x, count = builder.parameters(parameters)
        (total,) = builder.loop(0, count, 1, lambda i, total: [total + builder.index(x, i)], [x[0]])
        translation = builder.finish(tw.exp(total))

Values are `Tile`s, and the functions of the language work on them. A parameter is a reference to
memory, which is read anew wherever it is used. So is every computed array, as any may be assigned
to later; the core turns those that never are back into values.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from .._arguments import ArrayArgument, Parameters, Slot, Translation
from .._core import Builder
from .._errors import Span, TileTypeError, TileUnsupportedFeatureError, warn_once
from .._frontend.host import Host
from .._frontend.parameters import parameter_values
from .._frontend.values import describe
from .._host.signatures import Rule
from .._language.compiler import CURRENT
from .._language.dtypes import int32
from .._language.reductions import sum as sum_of
from .._language.tiles import Tile
from . import assignments, masks, results, subscripts
from .aliases import Aliases, ArrayState, Interval, Update
from .carried import shared_writes
from .extents import Extents
from .python_numbers import mark_as_numpys, mark_as_pythons
from .weak_floats import emit_with_weak_floats, weaken

_USE_SLICES = "subscript the array instead, as in x[i : i + 4]"
_KERNELS_ONLY = {
    **dict.fromkeys(["load", "store", "extract", "insert", "num_tiles", "at_tile"], _USE_SLICES),
    **dict.fromkeys(["bid", "num_blocks"], "a tensor function has no grid; see tw.Mesh"),
    **dict.fromkeys(
        ["at_indices", "at_slices", "pack_to_bytes", "unpack_from_bytes", "mma_scaled"],
        "write that step as a @tw.kernel",
    ),
    "print": "use print, with an f-string",
}

# In NumPy these share memory with their operand.
_VIEWS = {
    "reshape",
    "expand_dims",
    "permute",
    "transpose",
    "broadcast_to",
    "reshard",
    "typed",
    "window",
}

STORAGES = ("gmem", "smem", "rmem")  # as the core numbers them

_KINDS = "buif"  # each holds the values of those before it
_ANY_RESULT = Rule()


def _state(value: Any) -> ArrayState | None:
    return getattr(value, "_array", None) if type(value) is Tile else None


def _axes_of_view(operation: str, rank: int, arguments: tuple[Any, ...]) -> list[int]:
    """The operand's axis for each of the view's; empty if they do not correspond."""
    if operation == "permute":
        return [int(axis) % rank for axis in arguments[1]]
    axes = list(range(rank)) if operation in ("transpose", "typed") else []
    if operation == "transpose":
        first, second = map(int, arguments[1] or (0, -1))
        axes[first], axes[second] = axes[second], axes[first]
    return axes


def cast_back(target: Any, result: Any) -> Any:
    """Checks NumPy's `same_kind` rule for an augmented assignment, which then narrows `result`."""
    if not isinstance(target, (Tile, masks.Masked)) or result.dtype is target.dtype:
        return result
    source, wanted = (_KINDS.index(each.dtype._kind) for each in (result, target))
    if source > wanted:
        raise TileTypeError(
            f"this update gives {result.dtype}, which an array of {target.dtype} cannot hold; "
            f"cast it with .astype(tw.{target.dtype})"
        )
    return result


class TensorBuilder:
    def __init__(
        self, name: str, owner: object = None, spans: Callable[[], Iterable[Span]] = tuple
    ) -> None:
        """Warnings are given once for `owner`. `spans` says where in the user's code we are."""
        self.core = Builder(name.encode(errors="replace"), Tile, describe)
        self.core.emit("begin_tensor_function")
        self._owner, self._spans = owner or self, spans
        self._aliases = Aliases()
        self.extents = Extents(self.core.emit)
        self._strides: dict[int, tuple[Any, ...]] = {}  # of parameters, by the `id` of their state
        self._loops: dict[int, tuple[Any, ...]] = {}  # the operands of each
        self._loop_arguments: dict[int, tuple[Tile, ...]] = {}
        self._shared_writes: dict[tuple[Span, ...], None] = {}
        self._elements: dict[tuple[Any, ...], Tile] = {}  # integers read since anything changed
        self._exit_targets: dict[int, int] = {}
        self._carried: dict[int, list[tuple[Any, ...]]] = {}  # by each exit to an op

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        """Sends the functions of the language here."""
        token = CURRENT.set(self)
        try:
            yield
        finally:
            CURRENT.reset(token)

    @property
    def tensors(self) -> TensorBuilder:
        """How `_numpy` finds the builder, whether or not an interpreter drives it."""
        return self

    def require_kernel(self, name: str) -> Any:
        raise TileUnsupportedFeatureError(f"{name}() works only in a function with source text")

    # ---- Parameters and results ----

    def parameters(self, parameters: Parameters, host: Host | None = None) -> list[Any]:
        self.extents.note_parameters(parameters)
        return parameter_values(host, parameters.arguments, parameters.slots, self._argument)

    def _argument(
        self, array: ArrayArgument, slots: tuple[Slot, ...], read: Callable[[int], Tile]
    ) -> Tile:
        sizes = () if array.is_row_major else array.strides
        strides = tuple(size.substitute or size.known or read(size.slot) for size in sizes)
        made: Tile = self.core.emit("argument", read(array.pointer), array.shape, strides)
        made._array = self._aliases.new(array.shape, slots[array.pointer].name)
        made._array.is_in_place = True
        self._strides[id(made._array)] = strides
        return made

    def finish(self, returned: Any, promised: Rule = _ANY_RESULT) -> Translation:
        made = results.emit_results(self.emit, returned, promised)
        self.emit("yield", None)
        for update in {update.spans: update for update in self._aliases.conflicts}.values():
            self._report(update)
        for spans in self._shared_writes:
            self.warn(
                "in NumPy this would also change another name that the loop has given to the same "
                "array, but here that keeps its values. To keep them in both, give it a .copy()",
                spans,
            )
        return Translation(self.core.finish(), (), made)

    def warn(self, message: str, spans: Iterable[Span] = ()) -> None:
        warn_once(self._owner, message, next(iter(spans or self._spans()), None))

    def _report(self, update: Update) -> None:
        name = update.region.memory.parameter
        if update.result is None:
            self.warn(
                "this assignment does not reach a slice, a reshaping or a transpose that was taken "
                "before it and is used after it, though in NumPy it would. Take that afterwards, "
                "or keep the old values with .copy()",
                update.spans,
            )
            return
        if update.result.is_join:
            self.warn(
                "this assigns to a copy of what a branch chose or a loop carries, so it leaves "
                f"{repr(name) if name else 'the original'} as it was, unlike in NumPy. To keep "
                "that, start from a .copy(); to change it, assign to it by its own name",
                update.spans,
            )
            return
        other = f"'{name}'" if name else "another array that shares its memory"
        cause = f"this update makes a new array, and leaves {other} as it was, unlike in NumPy"
        advice = (
            f"assign to it by subscript, as in {name or 'x'}[i] += y or {name or 'x'}[...] += y"
        )
        if not update.result.is_read:
            raise TileTypeError(f"{cause}. Nothing reads the new one; {advice}", update.spans)
        self.warn(f"{cause}. To change that, {advice}; to keep it, write w = w + y", update.spans)

    # ---- Operations ----

    def value_of(self, argument: Any) -> Any:
        """What a reference holds now. This alone does not count as using it."""
        if not (state := _state(argument)):
            return argument
        state.last_taken = self._aliases.now()
        if state.is_live and state.origin:
            operation, operands = state.origin
            again = (
                self.index(*operands) if operation == "index" else self.emit(operation, *operands)
            )
            return self.value_of(again)
        return self.core.emit("read", argument) if state.is_reference else argument

    def use(self, argument: Any) -> Any:
        if type(argument) is tuple:
            return tuple(map(self.use, argument))
        if state := _state(argument):
            self._aliases.read(state)
        return self.value_of(argument)

    def emit(self, operation: str, /, *arguments: Any) -> Any:
        """One of the operations that csrc/binding/builder/operations.c lists."""
        if control := _CONTROL.get(operation):
            return control(self, operation, *arguments)
        if operation in _KERNELS_ONLY:
            raise TileUnsupportedFeatureError(
                f"this works only in a kernel; {_KERNELS_ONLY[operation]}"
            )
        if operation == "assert_" and isinstance(arguments[0], Tile) and arguments[0].shape:
            arguments = (sum_of((arguments[0] == 0).astype(int32)) == 0, *arguments[1:])
        if operation == "output":
            self.extents.check_result(arguments[0])
        arguments = self.extents.adapt(operation, arguments)
        if operation in _VIEWS and (base := _state(arguments[0])) and arguments[0].shape:
            if operation == "reshard" and arguments[1] != STORAGES.index("gmem"):
                self._aliases.read(base)  # a block's own storage holds a copy
                base = self._aliases.new(arguments[0].shape)
            made = self.core.emit(operation, self.value_of(arguments[0]), *arguments[1:])
            made = self.view(made, base, _axes_of_view(operation, arguments[0].ndim, arguments))
        else:
            made = emit_with_weak_floats(self.core.emit, operation, self.use(arguments))
            if type(made) is Tile and made.shape and operation not in _VIEWS:
                made = self._variable(made)
            elif operation == "reduce":
                mark_as_numpys(made)
        if state := _state(made):
            state.origin = operation, arguments
        return made

    def _weaken(self, operation: str, wide: Tile) -> Tile:
        return weaken(self.core.emit, wide)

    def _number_like(self, operation: str, number: Any, model: Tile) -> Any:
        """With the type of `model` if that holds it. Only a constant can be made at an exit."""
        if type(number) is Tile:
            return number._wide if model.dtype.name == "float64" else number
        kind, is_integer = model.dtype._kind, type(number) is int
        fits = kind == "f" or (is_integer and (kind == "i" or (kind == "u" and number >= 0)))
        return self.core.emit("full", model.shape, number, model.dtype) if fits else number

    def _variable(self, initial: Tile) -> Tile:
        variable: Tile = self.core.emit("variable", initial)
        variable._array = self._aliases.new(initial.shape)
        return variable

    def copy(self, array: Tile) -> Tile:
        made = self._variable(self.use(array))
        made._array.origin = "copy", (array,)
        return made

    def read_only(self, array: Tile) -> Tile:
        """The same value, as a view of nothing that could be assigned to."""
        made = self.view(self.core.emit("typed", self.use(array)), _state(array), ())
        if state := _state(made):
            state.constant = array._array.constant
        return made

    def view(
        self,
        made: Tile,
        base: ArrayState | None,
        axes: Sequence[int | None],
        cuts: Sequence[Interval | None] = (),
    ) -> Tile:
        """Record that NumPy's `made` would be a view. One element is a copy there too."""
        if base is None:
            return made
        state = self._aliases.view(base, axes, cuts)
        if made.shape:
            made._array = state
        else:
            self._aliases.read(state)
        return made

    # ---- Indexing and mutation ----

    def index(self, array: Tile, index: Any) -> Any:
        """NumPy's `array[index]`."""
        selection = subscripts.slice_and_pick(self, self.value_of(array), index)
        part = self.core.emit("reshape", selection.part, selection.shape)
        part = self.view(part, _state(array), selection.axes, selection.cuts)
        if selection.mask:
            return subscripts.select(self, part, selection)
        if selection.arrays:
            return subscripts.take_all(part, selection)
        if state := _state(part):
            state.origin = "index", (array, index)
        elif not part.shape:
            return self._same_element(array, index, mark_as_numpys(part))
        return part

    def _same_element(self, array: Tile, index: Any, element: Tile) -> Tile:
        """An integer that is read twice is one value, and so one extent, as in `x[w[i]:]`."""
        positions = index if type(index) is tuple else (index,)
        if element.dtype._kind not in "iu" or not all(type(x) in (int, Tile) for x in positions):
            return element
        key = array._identity, *((x._identity,) if type(x) is Tile else x for x in positions)
        earlier = self._elements.setdefault(key, element)
        return earlier if earlier._is_visible else element

    def is_in_place(self, array: Any) -> bool:
        """Whether an update changes its memory, so that a loop need not carry it."""
        state = _state(array)
        return bool(state and state.is_in_place)

    def assign(self, array: Tile, index: Any, value: Any, update: str = "assign") -> None:
        """NumPy's `array[index] = value`, or with an `update` such as "add", its `ufunc.at`."""
        assignments.assign(self, array, index, value, update)

    def note_write(
        self, array: Tile, axes: Sequence[int | None], cuts: Sequence[Interval | None] = ()
    ) -> None:
        state: ArrayState = array._array
        was_read, spans = state.is_read, tuple(self._spans())
        self._elements.clear()
        self._aliases.write(state, self._aliases.view(state, axes, cuts), spans)
        if state.is_join:
            self._aliases.write_copy(state, spans)
        state.is_in_place, state.is_read = True, was_read

    def may_have_changed(self, array: ArrayState) -> bool:
        """Since it was made. A loop's body may yet turn out to assign to it."""
        is_exposed = array.is_reference and self._aliases.is_from_before_loop(array)
        return is_exposed or array.is_changed_since(0)

    def make_live(self, view: ArrayState) -> None:
        if not view.is_live and self._aliases.is_from_before_loop(view, view.last_taken):
            raise TileTypeError(
                "this view was taken before the loop, which both reads it and assigns to it; take "
                "it inside the loop, or give the array all the indices at once, as in x[i, j]"
            )
        view.is_live = view.is_in_place = True

    def update(self, array: Any, result: Any) -> Any:
        """What the name of `array` holds after an augmented assignment that computed `result`."""
        if self.is_in_place(array):
            self.assign(array, ..., cast_back(array, result))
            return array
        if (target := _state(array)) and (made := _state(result)):
            self._aliases.miss(target, made, tuple(self._spans()))
        return result

    # ---- Memory for kernels ----

    def empty(self, shape: Any, dtype: Any) -> Tile:
        made: Tile = self.core.emit("empty", shape, dtype)
        made._array = self._aliases.new(made.shape)
        made._array.is_in_place = True
        return made

    def has_strides(self, array: Tile) -> bool:
        """Whether it is a parameter that is not row-major."""
        return bool(self._strides.get(id(_state(array))))

    def memory_of(self, array: Tile) -> tuple[Tile, tuple[Any, ...]]:
        """A reference to the array, or to a copy if it has no memory, and the strides of that."""
        state, value = _state(array), self.use(array)
        dense = tuple(math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim))
        if state and state.is_reference:
            return array, self._strides.get(id(state)) or dense
        return self.core.emit("variable", value), dense

    def note_kernel_write(self, array: Tile, name: str) -> None:
        state = _state(array)
        if not (state and state.is_reference):
            raise TileTypeError(
                f"the kernel writes to '{name}', which here is a slice or a reshaping. Pass the "
                "whole array, or one from tw.empty"
            )
        self.note_write(array, range(array.ndim))
        state.is_read = True

    # ---- Control flow ----

    def branch(
        self,
        condition: Any,
        if_true: Callable[[], Iterable[Any]],
        if_false: Callable[[], Iterable[Any]],
    ) -> tuple[Tile, ...]:
        """The values that one of the two functions gives. They must agree in types."""
        op = self.emit("open_if", self.emit("truth", condition))
        for region, arm in enumerate((if_true, if_false)):
            self.emit("enter", op, region)
            self._end_region("yield", op, arm())
        return tuple(self.emit("close", op))

    def loop(
        self,
        start: Any,
        stop: Any,
        step: Any,
        body: Callable[..., Iterable[Any]],
        carried: Iterable[Any],
    ) -> tuple[Tile, ...]:
        """`for i in range(start, stop, step): carried = body(i, *carried)`."""
        op = self.emit("open_for", self.emit("range", start, stop, step) + self._typed(carried))
        self._end_region("next", op, body(*self.emit("enter", op, 0)))
        return tuple(self.emit("close", op))

    def while_loop(
        self, test: Callable[..., Any], body: Callable[..., Iterable[Any]], carried: Iterable[Any]
    ) -> tuple[Tile, ...]:
        """`while test(*carried): carried = body(*carried)`."""
        op = self.emit("open_loop", self._typed(carried))
        current = self.emit("enter", op, 0)
        check = self.emit("open_if", self.emit("truth", test(*current)))
        for region, (target, values) in enumerate([(check, ()), (op, current)]):
            self.emit("enter", check, region)
            self._end_region("yield", target, values)
        self.emit("close", check)
        self._end_region("next", op, body(*current))
        return tuple(self.emit("close", op))

    def _typed(self, values: Iterable[Any]) -> tuple[Tile, ...]:
        return tuple(self.emit("typed", value) for value in values)

    def _end_region(self, exit: str, target: int, values: Iterable[Any]) -> None:
        typed = self._typed(values)
        self.emit("carry", self.emit(exit, target), typed)
        self.emit("leave")

    # ---- The core's own control operations, which the above and the interpreter are made of ----

    def _open_loop(self, operation: str, operands: tuple[Any, ...]) -> int:
        op: int = self.core.emit(operation, self.use(operands))
        self._loops[op] = operands
        return op

    def _join(self, joins: Sequence[Tile], paths: Sequence[Sequence[Any]]) -> tuple[Tile, ...]:
        """Each array becomes a variable, so that it can be assigned to."""
        made = list(joins)
        for position, join in enumerate(joins, -len(joins)):
            if join.shape:
                self.extents.check_outcome(join)
                sources = [_state(path[position]) for path in paths]
                made[position] = self.core.emit("variable", join)
                made[position]._array = self._aliases.join(filter(None, sources))
        return tuple(made)

    def _enter(self, operation: str, op: int, region: int) -> tuple[Tile, ...]:
        arguments: tuple[Tile, ...] = self.core.emit(operation, op, region)
        self._aliases.enter(op if op in self._loops else None)
        is_counted = len(self._loops.get(op, ())) > len(arguments) > 0
        if is_counted:
            self.extents.note_control_flow(mark_as_pythons(arguments[0]), self._loops[op])
        else:
            self.extents.note_control_flow()
        self._elements.clear()
        if op in self._loops:
            arguments = self._loop_arguments[op] = self._join(arguments, [self._loops[op]])
        return arguments

    def _exit(self, operation: str, target: int) -> int:
        exit: int = self.core.emit(operation, target)
        self._exit_targets[exit] = target
        self._aliases.exit(target)
        self.extents.note_control_flow()
        return exit

    def _carry(self, operation: str, exit: int, values: tuple[Any, ...]) -> None:
        """Its block may have ended, so an exit reads references for itself."""
        self.core.emit(operation, exit, values)
        self._carried.setdefault(self._exit_targets[exit], []).append(values)
        for state in filter(None, map(_state, values)):
            state.is_read = True
            if state.is_live:
                raise TileTypeError(
                    "a view that has been assigned to cannot outlast this branch or trip; use the "
                    "array that it was taken from, or another name for it"
                )

    def _leave(self, operation: str) -> None:
        self.core.emit(operation)
        self._aliases.leave()

    def _close(self, operation: str, op: int) -> tuple[Tile, ...]:
        joins: tuple[Tile, ...] = self.core.emit(operation, op)
        paths = self._carried.pop(op, [])
        if op in self._loops:
            self._check_carried(op, paths)
        self._aliases.close(op)
        self._elements.clear()
        return self._join(joins, [path for path in paths if len(path) == len(joins)])

    def _check_carried(self, loop: int, paths: list[tuple[Any, ...]]) -> None:
        arguments, operands = self._loop_arguments[loop], self._loops[loop]
        first = 0 if len(arguments) == len(operands) else 1  # after a counter
        carried = [*map(_state, arguments[first:])]
        initial, writes = [*map(_state, operands[3 * first :])], self._aliases.writes_in(loop)
        for path in (path for path in paths if len(path) == len(carried)):
            for write, original in shared_writes(carried, initial, [*map(_state, path)], writes):
                if original:
                    self._aliases.miss_original(original, write)
                else:
                    self._shared_writes[write.spans] = None

    def _close_combine(self, operation: str, *arguments: Any) -> tuple[Tile, ...]:
        made = self.core.emit(operation, *self.use(arguments))
        self._aliases.leave()
        return tuple(self._variable(each) if each.shape else each for each in made)


_CONTROL: dict[str, Callable[..., Any]] = {
    "open_for": TensorBuilder._open_loop,
    "open_loop": TensorBuilder._open_loop,
    "enter": TensorBuilder._enter,
    "yield": TensorBuilder._exit,
    "next": TensorBuilder._exit,
    "carry": TensorBuilder._carry,
    "leave": TensorBuilder._leave,
    "close": TensorBuilder._close,
    "close_combine": TensorBuilder._close_combine,
    "number_like": TensorBuilder._number_like,
    "weaken": TensorBuilder._weaken,
}
