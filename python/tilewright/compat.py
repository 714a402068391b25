"""Running programs that were written for cuTile Python, with no change to their imports."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec

__all__ = ["install"]

# The private modules that define cuTile's public names. Libraries import those names from them.
_DEFINING_MODULES = ("_datatype", "_numeric_semantics", "_stub")


def install() -> None:
    """Make `import cuda.tile` give Tilewright, from now on in this process.

    Other packages under `cuda`, such as `cuda.bindings`, can still be imported.
    """
    if "cuda" not in sys.modules and importlib.util.find_spec("cuda") is None:
        package = ModuleSpec("cuda", None, is_package=True)
        sys.modules["cuda"] = importlib.util.module_from_spec(package)
    tilewright = importlib.import_module("tilewright")
    sys.modules["cuda.tile"] = vars(importlib.import_module("cuda"))["tile"] = tilewright
    sys.modules["cuda.tile.tune"] = importlib.import_module("tilewright.tune")
    for name in _DEFINING_MODULES:
        sys.modules[f"cuda.tile.{name}"] = vars(tilewright)[name] = tilewright
