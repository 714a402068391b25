"""The front end and the core speak of tiles and kernels. A tensor function has arrays instead."""

from __future__ import annotations

import re

from .._errors import TileError, TileStaticAssertionError

_WORDS = {
    "tiles and arrays": "arrays",
    "a tile": "an array",
    "tile": "array",
    "tiles": "arrays",
    "a kernel": "a tensor function",
    "kernel": "function",
    "kernels": "tensor functions",
}

# Names, quoted text, and phrases that really are about kernels.
_KEPT = (
    r"(?<!\w)'[^']*'|`(?!tiles?`)[^`]*`|[.\w]+\.\w+|\w+\(|@tw\.\w+"
    r"|only in a kernel|in a kernel$|not on tiles|a kernel needs a grid"
)
_PATTERN = re.compile(rf"{_KEPT}|\b({'|'.join(_WORDS)})\b")


# The core's name for an extent that it has bound to a run-time integer.
_BOUND_EXTENT = re.compile(r"\bscalar_\d+\b")


def speak_of_arrays(error: TileError) -> None:
    """An error in a kernel that the function launches stays as it is, as does the user's text."""
    if not error._is_about_kernel and not isinstance(error, TileStaticAssertionError):
        message = _PATTERN.sub(lambda found: _WORDS.get(found[1], found[0]), error.message)
        message = _BOUND_EXTENT.sub("<run-time value>", message)
        error._reword(re.sub(r"^Tile\.(?=\w+\(\))", ".", message))
