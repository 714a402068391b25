"""Tile kernels in Python, compiled in milliseconds for CUDA GPUs and CPUs."""

# ruff: noqa: F403

import typing as _typing

from . import compat as compat
from . import ir as ir
from . import layout as layout
from . import random as random
from . import sim as sim
from ._analysis import analyze as analyze
from ._analysis import candidates as candidates
from ._core import Dim as Dim
from ._core import exact_quotient as exact_quotient
from ._errors import *
from ._export import export as export
from ._host import *
from ._language import *
from ._language.elementwise import *
from ._mesh import Mesh as Mesh
from ._mesh import local_shape as local_shape
from ._tensor import empty as empty
from ._tensor import jit as jit
from ._tensor import reshard as reshard
from ._tensor.gradients import *

__version__ = "0.2.0"

if not _typing.TYPE_CHECKING:  # which would take every name to exist

    def __getattr__(name: str) -> object:
        from ._host.debugging import refuse_attribute

        refuse_attribute(name)
