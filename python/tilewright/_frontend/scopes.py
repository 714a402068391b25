"""Variables, the functions that a kernel defines, and the calls in progress."""

from __future__ import annotations

import ast
import functools
from collections.abc import Container, Iterable, Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from .._errors import Span, TileStaticEvalError
from .source import Definition

if TYPE_CHECKING:
    from .contexts import EnteredContext

Variables = dict[str, Any]


class Unusable(NamedTuple):
    """A variable whose values on two paths cannot be joined. Using it is an error."""

    reason: str
    loop: Span | None = None  # that could be unrolled to avoid this
    values: tuple[Any, ...] = ()


class Scope:
    """The variables of a function or a comprehension. The outermost lies in a Python function."""

    __slots__ = ("has_ended", "names", "parent", "variables")

    def __init__(self, parent: Scope | FunctionType, names: Container[str]) -> None:
        self.parent = parent
        self.names = names  # those that belong here, assigned yet or not
        self.variables: Variables = {}
        self.has_ended = False

    def owner_of(self, name: str) -> Scope | FunctionType:
        scope: Scope | FunctionType = self
        while isinstance(scope, Scope) and name not in scope.names:
            scope = scope.parent
        return scope


class Closure:
    """A `def` or a `lambda` inside a kernel."""

    def __init__(self, node: Definition, scope: Scope, defaults: Variables, file: str) -> None:
        self.node, self.scope, self.defaults, self.file = node, scope, defaults, file
        self.__name__ = getattr(node, "name", "lambda")

    def __call__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise TileStaticEvalError(
            f"'{self.__name__}' is defined in the kernel, so compile-time Python cannot call it; "
            "define it outside the kernel"
        )

    def __repr__(self) -> str:
        return f"<function {self.__name__}>"


class LocalDict(dict[Any, Any]):
    """A dict that the function has made or been given, such as a helper's `**kwargs`."""


class Path(NamedTuple):
    """One predecessor of a join: its exit op, and the variables or the value that it has."""

    exit: int
    payload: Any


class Loop:
    def __init__(self, op: int | None, is_for: bool, context_count: int) -> None:
        self.op = op  # None if it is unrolled
        self.is_for = is_for
        self.context_count = context_count  # of `with` statements around it
        self.breaks: list[Path] = []
        self.continues: list[Path] = []


class Frame:
    """One inlined call."""

    def __init__(self, scope: Scope, node: Definition, file: str, caller: Frame | None) -> None:
        self.scope, self.file, self.caller = scope, file, caller
        self.definition = node
        self.node: ast.stmt | ast.expr = node  # the code that is being interpreted
        self.depth: int = caller.depth + 1 if caller else 0
        self.site = -1
        self.is_generator = False
        self.loops: list[Loop] = []
        self.contexts: list[EnteredContext] = []
        self.result: Any = None
        # Once a `return` is inside a run-time branch or loop, all are exits from one `scope` op.
        self.return_op: int | None = None
        self.returns: list[Path] = []


# ---- Syntactic analysis: the variables that a statement assigns, and whether it returns ----


class Effects(NamedTuple):
    assigned: tuple[str, ...]
    returns: bool


def target_names(target: ast.expr | None) -> Iterator[str]:
    if isinstance(target, ast.Name):
        yield target.id
    elif isinstance(target, (ast.Tuple, ast.List)):
        for element in target.elts:
            yield from target_names(element)
    elif isinstance(target, ast.Starred):
        yield from target_names(target.value)


def _own_names(statement: ast.stmt) -> Iterable[str]:
    targets: list[ast.expr | None] = []
    if isinstance(statement, ast.FunctionDef):
        return (statement.name,)
    if isinstance(statement, ast.Assign):
        targets = [*statement.targets]
    elif isinstance(statement, (ast.AugAssign, ast.AnnAssign, ast.For)):
        targets = [statement.target]
    elif isinstance(statement, ast.With):
        targets = [item.optional_vars for item in statement.items]
    return [name for target in targets for name in target_names(target)]


def _flatten(statements: list[ast.stmt]) -> Iterator[ast.stmt]:
    pending = statements[::-1]
    while pending:
        statement = pending.pop()
        yield statement
        if isinstance(statement, (ast.If, ast.For, ast.While, ast.With)):
            pending += (statement.body + getattr(statement, "orelse", []))[::-1]


@functools.lru_cache(maxsize=4096)
def effects_of(statement: ast.stmt) -> Effects:
    statements = list(_flatten([statement]))
    names = dict.fromkeys(name for inner in statements for name in _own_names(inner))
    return Effects(tuple(names), any(isinstance(inner, ast.Return) for inner in statements))


def parameter_names(node: Definition) -> list[str]:
    signature = node.args
    every = [*signature.posonlyargs, *signature.args, signature.vararg]
    return [item.arg for item in (*every, *signature.kwonlyargs, signature.kwarg) if item]


@functools.lru_cache(maxsize=1024)
def local_names(node: Definition) -> frozenset[str]:
    body = node.body if isinstance(node, ast.FunctionDef) else []
    assigned = [name for statement in _flatten(body) for name in _own_names(statement)]
    return frozenset(parameter_names(node) + assigned)
