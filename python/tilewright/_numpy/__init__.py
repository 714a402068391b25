"""NumPy's functions on tiles and whole arrays, as short compositions of our own operations.

    call(np.var, x, 0, ddof=1)      centred = x - tw.sum(x, 0, keepdims=True) / n
                                    tw.sum(centred * centred, 0) / (n - 1)

`call` works wherever the functions of the language do: in a kernel, in a tensor function, or under
a bare `TensorBuilder`. Only `frontend` knows of the interpreter. The rest loads at the first call.
"""

from __future__ import annotations

from typing import Any

import numpy as np


def call(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """What `function(*arguments, **keywords)` would give if the tiles among them were NumPy's."""
    from .dispatch import dispatch

    return dispatch(function, arguments, keywords)


def can_cast(source: Any, target: Any, casting: Any) -> bool:
    """`np.can_cast`, for dtypes of any library."""
    from .operands import to_numpy

    return bool(np.can_cast(to_numpy(source), to_numpy(target), casting))
