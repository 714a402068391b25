"""NumPy's functions on `x[mask]`: those that work element by element, and reductions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import TileUnsupportedFeatureError
from .._language.compiler import emit
from .._tensor import masks
from .._tensor.masks import Masked
from . import reductions
from .operands import axes_of, truth

_ELEMENTWISE = """
    where clip round around fix nan_to_num isclose isposinf isneginf sinc astype asarray array copy
"""
_REDUCTIONS = "sum prod mean var std any all nansum nanprod nanmean nanvar nanstd"
_EXTREMES = {
    **dict.fromkeys(["max", "amax"], np.maximum),
    **dict.fromkeys(["min", "amin"], np.minimum),
    "nanmax": np.fmax,
    "nanmin": np.fmin,
}


def _reduce(
    name: str, run: Callable[..., Any], a: Masked, axis: Any = None, *rest: Any, **options: Any
) -> Any:
    if a.axis not in axes_of(axis, a.ndim):
        made = run(a.values, axis, *rest, **options | {"keepdims": True})
        if options.get("keepdims"):
            return Masked(made, a.mask)
        shape = reductions.reduced_shape(made, axes_of(axis, a.ndim), False)
        rank = sum(each not in axes_of(axis, a.ndim) for each in range(a.axis, a.ndim))
        flags = a.mask.flags.reshape(a.mask.flags.shape[:rank])
        return Masked(made.reshape(shape), a.mask._replace(flags=flags))
    if name in _EXTREMES and "initial" not in options:
        emit(
            "assert_", reductions.any(a.mask.flags), f"the mask selects nothing for {name} to find"
        )
        options["initial"] = reductions.identity_of(_EXTREMES[name], a.values)
    return run(a.values, axis, *rest, where=a.mask.flags, **options)


def on_selections(
    function: Any, run: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """`run` is `function` on whole arrays."""
    name = getattr(function, "__name__", "")
    if name in _ELEMENTWISE.split() or (isinstance(function, np.ufunc) and not function.signature):

        def apply(*operands: Any) -> Any:
            named = dict(zip(keywords, operands[len(arguments) :], strict=True))
            return run(*operands[: len(arguments)], **named)

        return masks.elementwise(apply, *arguments, *keywords.values())
    if name == "count_nonzero":
        return on_selections(
            np.sum,
            reductions.sum,
            (masks.elementwise(truth, arguments[0]), *arguments[1:]),
            keywords,
        )
    if name in (*_REDUCTIONS.split(), *_EXTREMES) and isinstance(arguments[0], Masked):
        return _reduce(name, run, *arguments, **keywords)
    raise TileUnsupportedFeatureError(masks.ADVICE)
