"""What a tensor function returns, checked against its annotation."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._errors import TileTypeError
from .._frontend.values import OPERANDS, describe
from .._host.buffers import numpy_dtype
from .._host.signatures import Rule
from .._language.dtypes import BY_NAME, index
from .._language.signatures import Tensor

if TYPE_CHECKING:
    from collections.abc import Callable

    from .._language.tiles import Tile


class Results(NamedTuple):
    structure: object  # None, the number of a result, or a tuple of such
    numpy_dtypes: tuple[np.dtype[Any], ...]
    has_floats: bool


def _check(value: Any, rule: Rule, typed: Tile | None) -> None:
    if rule.dtype and not (value is None and rule.allows_none):
        promised = Tensor(rule.shape, BY_NAME[rule.dtype])
        actual = describe(value) if typed is None else Tensor(typed.shape, typed.dtype)
        if actual != promised:
            raise TileTypeError(f"the result is {actual}, but its annotation says {promised}")
    if rule.kind == "tuple" and not (isinstance(value, tuple) and len(value) == len(rule.items)):
        raise TileTypeError(
            f"the annotation promises {len(rule.items)} results, but this is {describe(value)}"
        )


def emit_results(emit: Callable[..., Any], returned: Any, promised: Rule) -> Results:
    dtypes = []

    def output(value: Any, rule: Rule) -> object:
        typed = emit("typed", value) if isinstance(value, OPERANDS) else None
        _check(value, rule, typed)
        if isinstance(value, tuple):
            items = [output(item, rule.item(position)) for position, item in enumerate(value)]
            return tuple.__new__(type(value), items)
        if value is None:
            return None
        if typed is None:
            raise TileTypeError(
                f"a tensor function returns arrays, numbers and tuples, not {describe(value)}"
            )
        emit("output", typed)
        dtypes.append(numpy_dtype("int64" if typed.dtype is index else typed.dtype.name))
        return len(dtypes) - 1

    structure = output(returned, promised)
    return Results(structure, tuple(dtypes), any(dtype.kind not in "biu" for dtype in dtypes))
