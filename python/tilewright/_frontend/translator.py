"""The state of one translation, and the dispatch that the other modules recurse through."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any, NoReturn

from .._core import Builder
from .._errors import Span, TileError, TileRecursionError, TileSyntaxError, TileTypeError
from .._language.tiles import Tile, binary
from . import (
    attributes,
    calls,
    debugging,
    expressions,
    formatting,
    mutation,
    nan_checks,
    operators,
    structures,
    suggestions,
)
from .host import Host
from .joins import tiles_in
from .loops import Unrolling
from .probes import Capture, Probe
from .scopes import Closure, Frame, Scope, Unusable, parameter_names
from .statements import STATEMENTS, assign
from .static import items_of_range, unstacked
from .values import Range, describe

# Bounds the time that translating takes. A step is one expression, counted each time that it is
# inlined or unrolled; slower work counts as several steps.
_MAX_STEPS = 100_000

EXPRESSIONS = expressions.EXPRESSIONS | structures.EXPRESSIONS
_BUILTINS = debugging.BUILTINS | mutation.BUILTINS

_UNSUPPORTED = {
    ast.Try: "`try`; kernels have no exceptions",
    ast.Match: "`match`; use `if` and `elif`",
    ast.Global: "`global`; kernels may read globals, but not assign them",
    ast.Nonlocal: "`nonlocal`; return the new value instead",
    ast.Delete: "`del`; leave the variable as it is",
    ast.Import: "`import`; import outside the kernel",
    ast.ImportFrom: "`import`; import outside the kernel",
    ast.ClassDef: "`class`; define it outside the kernel",
    ast.NamedExpr: "`:=`; assign in a statement of its own",
    ast.Set: "sets; use tuples",
    ast.SetComp: "sets; use tuples",
    ast.GeneratorExp: "generators; write tuple(... for ... in ...)",
}


def _refuse_syntax(translator: Translator, node: ast.stmt | ast.expr) -> NoReturn:
    translator.locate(node)
    what = _UNSUPPORTED.get(type(node), f"this syntax ({type(node).__name__})")
    raise TileSyntaxError(f"kernels do not support {what}")


def _as_items(iterable: Any) -> Any:
    return items_of_range(iterable) if isinstance(iterable, Range) else unstacked(iterable)


def _columns(node: ast.stmt | ast.expr) -> tuple[int, int]:
    """The first and end columns of a node. For one of several lines, (0, 0): the whole line."""
    return (node.col_offset, node.end_col_offset or 0) if node.end_lineno == node.lineno else (0, 0)


class Translator:
    is_tensor = has_weak_floats = False

    def __init__(self, builder: Builder, *, has_dims: bool) -> None:
        self.builder = builder
        self.emit: Callable[..., Any] = builder.emit
        self.host = Host(is_tensor=self.is_tensor)
        self.probes: list[Probe] = []
        self.checks_nans = False
        self.unrolling = Unrolling([])
        self.frame: Frame
        self.nesting = 0  # of run-time branches and loops
        self._steps = 0
        self._has_dims = has_dims
        self._named: set[int] | None = None  # values, while in a combine function

    # ---- Where we are ----

    def locate(self, node: ast.stmt | ast.expr) -> None:
        frame = self.frame
        frame.node = node
        self.builder.locate(frame.site, node.lineno, *_columns(node))

    def spans(self) -> Iterator[Span]:
        frame = getattr(self, "frame", None)
        while frame:
            yield frame.file, frame.node.lineno, *_columns(frame.node)
            frame = frame.caller

    def count_steps(self, steps: int) -> None:
        """Count work towards the size limit. Everything that inlines or unrolls calls this."""
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise TileRecursionError(
                f"this kernel has more than {_MAX_STEPS:,} expressions once it is inlined and "
                "unrolled; use `for ... in range(...)`, which is not unrolled"
            )

    # ---- Interpreting ----

    def execute(self, statements: list[ast.stmt]) -> bool:
        """Whether control reaches their end."""
        for statement in statements:
            if not STATEMENTS.get(type(statement), _refuse_syntax)(self, statement):
                return False
        return True

    def evaluate(self, node: ast.expr) -> Any:
        self._steps += 1
        value = EXPRESSIONS.get(type(node), _refuse_syntax)(self, node)
        if self._has_dims or self._named is not None:
            self.name(value, node)
        return value

    def assign(self, target: ast.expr, value: Any) -> None:
        assign(self, target, value)

    def name(self, value: Any, node: ast.expr) -> None:
        """Tell the core how the user spelled the values that its errors may have to mention."""
        if self._named is None:
            if type(value) is Tile and value._dtype_name == "index":
                value._name = node.id if isinstance(node, ast.Name) else ast.unparse(node)
        elif isinstance(node, ast.Name):
            for tile in tiles_in(value):
                if id(tile) not in self._named:
                    self._named.add(id(tile))
                    tile._name = node.id

    def look_up(self, name: str) -> tuple[Any, bool]:
        """The value of a name, and whether it comes from outside the kernel."""
        owner = self.frame.scope.owner_of(name)
        if not isinstance(owner, Scope):
            try:
                return self.host.variable(owner, name), True
            except TileSyntaxError as error:
                suggestions.add(error, suggestions.for_name(name))
                raise
        if name not in owner.variables:
            raise TileSyntaxError(f"the variable '{name}' is used before it is assigned")
        value = owner.variables[name]
        if type(value) is Unusable:
            self.unrolling.suspects += [value.loop] if value.loop else []
            raise TileTypeError(value.reason)
        return value, False

    # ---- What a tensor function does differently ----

    def takes_result(self) -> bool:
        """Whether anything receives what the current frame returns."""
        return self.frame.caller is not None

    def attribute(self, owner: Any, name: str) -> Any:
        frame = self.frame
        try:
            return structures.find_method(owner, name) or attributes.attribute(self, owner, name)
        except TileTypeError as error:
            if self.frame is frame:  # and not that of a property
                suggestions.add_for_attribute(error, owner, name)
            raise

    def operate(self, name: str, symbol: str, left: Any, right: Any) -> Any:
        """A binary operator on numbers and tiles. `name` is its function in the language."""
        return self.emit(name, left, right, None) if symbol == "@" else binary(name, left, right)

    def stand_in(self, value: Any) -> Any:
        """What `isinstance`, `type` and `hasattr` look at."""
        return value

    def subscript(self, container: Any, index: Any) -> Any:
        return operators.subscript(self, container, index)

    def assign_item(self, container: Any, index: Any, value: Any) -> None:
        operators.assign_item(self, container, index, value)

    def update(self, left: Any, result: Any) -> Any:
        """What `left += right` and its like assign, given `left + right`."""
        return result

    def update_item(self, container: Any, index: Any, left: Any, result: Any) -> None:
        """The same for `container[index] += right`, where that item was `left`."""
        self.assign_item(container, index, result)

    def is_reference(self, value: Any) -> bool:
        """Whether it stands for memory, which a loop can change without carrying it."""
        return False

    def is_computed(self, tile: Tile) -> bool:
        """False for a view of other values, and for memory that holds anything."""
        return True

    def whole(self, tile: Tile) -> Tile:
        """The same value, completed if each block has only a partial sum."""
        return tile

    def note_difference(self, message: str) -> None:
        """This line does not mean what it would in Python. In a kernel, that is the language."""

    def note_run_time_number(self, value: Any) -> None:
        """`isinstance` has said that it is no number, where Python would say that it is."""

    def capture(self) -> Capture:
        return Capture(self)

    def print_line(self, line: formatting.Text) -> None:
        formatting.emit_printf(self, line)

    def open_scope(self, manager: Any) -> None:
        """`with` on anything but a context manager that can be inlined."""
        raise TileTypeError(
            "`with` takes a call of a function decorated with contextlib.contextmanager, but this "
            f"is {describe(manager)}"
        )

    # ---- What the functions of the language ask for ----

    def require_kernel(self, name: str) -> Translator:
        return self

    def call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if type(function) is MethodType and type(function.__func__) is structures.Method:
            function, arguments = function.__func__, (function.__self__, *arguments)
        if builtin := structures.find_builtin(function) or _BUILTINS.get(id(function)):
            return calls.call_directly(builtin, (self, *arguments), keywords)
        suggestions.refuse_foreign(function)
        frame = self.frame
        is_checked = self.checks_nans and nan_checks.is_library_call(function)
        inputs = nan_checks.inputs_of(function, arguments, keywords) if is_checked else ()
        try:
            result = calls.call(self, function, arguments, keywords)
        except TileError as error:
            if self.frame is frame:  # and not that of a helper
                suggestions.add_for_call(error, frame.node, function, keywords)
            raise
        if (function is enumerate or function is zip) and isinstance(result, tuple) and result:
            self.host.heap.add_view(
                result, functools.partial(function, **keywords), *map(_as_items, arguments)
            )
        if is_checked:
            made = nan_checks.outputs_of(function, arguments, keywords, result)
            self.check_for_nans(made, inputs, nan_checks.is_elementwise(function))
        return result

    @contextlib.contextmanager
    def without_nan_checks(self) -> Iterator[None]:
        checks_nans, self.checks_nans = self.checks_nans, False
        yield
        self.checks_nans = checks_nans

    def check_for_nans(self, result: Any, inputs: Any, is_elementwise: bool) -> Any:
        """Gives `result` back. A combine function cannot branch, so it is checked as a whole."""
        if self.checks_nans and self._named is None:
            nan_checks.check_result(self, result, inputs, is_elementwise=is_elementwise)
        return result

    def print(self, values: tuple[Any, ...], separator: Any, end: Any) -> None:
        formatting.print_values(self, values, separator, end)

    def observe(self, read: Callable[[], Any]) -> Any:
        return self.host.observe(read)

    def combine(
        self, tiles: Any, axis: Any, function: Any, identity: Any, *, is_scan: bool, flag: Any
    ) -> Any:
        reverse, keeps_axis = (flag, True) if is_scan else (False, flag)
        op = self.emit(
            "open_combine", _signature_text(function), is_scan, tiles, identity, axis, reverse
        )
        self._named = set()
        combined = self.call(function, self.emit("enter", op, 0), {})
        self._named = None
        results = self.emit("close_combine", op, combined, keeps_axis)
        return results if isinstance(tiles, tuple) else results[0]


def _signature_text(function: Any) -> str:
    """Such as `combine(lhs, rhs)`."""
    if isinstance(function, Closure):
        return f"{function.__name__}({', '.join(parameter_names(function.node))})"
    code = getattr(function, "__code__", None)
    parameters = code.co_varnames[: code.co_argcount] if code else ["..."]
    return f"{getattr(function, '__name__', 'func')}({', '.join(parameters)})"
