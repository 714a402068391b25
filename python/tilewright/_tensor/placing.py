"""Mesh scopes and `reshard` in a tensor function. The core infers and checks the placements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from .._core import Dim
from .._errors import TileTypeError, TileValueError
from .._frontend.calls import call_directly
from .._frontend.contexts import EnteredContext
from .._language.literals import untyped
from .._language.tiles import Tile
from .._mesh import Mesh, MeshAxis, describe, local_shape, split_placement
from .builder import STORAGES
from .shared_layouts import layout_fields

if TYPE_CHECKING:
    from .._frontend.scopes import Frame
    from .._frontend.translator import Translator
    from .translator import TensorTranslator

_MAX_BLOCK_THREADS = 1024


def on_constants(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call one of our own functions, with a typed constant standing for its number."""
    return call_directly(function, arguments, {name: untyped(x) for name, x in keywords.items()})


def mesh_attribute(mesh: Mesh, name: str) -> Any:
    try:
        return getattr(mesh, name)
    except AttributeError as error:
        raise TileTypeError(str(error)) from None


def _meshes_in(contexts: Iterable[object]) -> Iterator[Mesh]:
    for context in contexts:
        if isinstance(context, EnteredContext):
            yield from [context.scope] if isinstance(context.scope, Mesh) else []
            yield from _meshes_in(context.rest)


def _open_meshes(translator: Translator) -> list[Mesh]:
    """Innermost first."""
    meshes: list[Mesh] = []
    frame: Frame | None = translator.frame
    while frame:
        meshes += _meshes_in(reversed(frame.contexts))
        frame = frame.caller
    return meshes


def _check_threads(mesh: Mesh) -> None:
    _, end, axes = describe(mesh)
    for axis in axes:
        end += (axis.extent - 1) * axis.stride
    least = end._range()[0] if isinstance(end, Dim) else end
    if least is not None and least >= _MAX_BLOCK_THREADS:
        raise TileValueError(
            f"{mesh!r} needs more than the {_MAX_BLOCK_THREADS} threads of a block"
        )


def check_scope(translator: Translator, mesh: Mesh) -> None:
    level = describe(mesh).level
    if not mesh.within(mesh):
        raise TileValueError(
            f"{mesh!r} has gaps between its {level}s, so it is no scope; slice only the outermost "
            "axis, or take one position of each axis before the one that is sliced"
        )
    if level == "thread":
        _check_threads(mesh)
    for parent in _open_meshes(translator)[:1]:
        if describe(parent).level == level and not mesh.within(parent):
            raise TileValueError(
                f"{mesh!r} does not provably lie inside {parent!r}, the scope around it"
            )
        if describe(parent).level == "thread" and level == "block":
            raise TileValueError(f"{mesh!r} cannot lie inside {parent!r}; put the blocks outside")


def _units(mesh: Mesh) -> object:
    level, start, axes = describe(mesh)
    return level, start, [(axis.extent, axis.stride) for axis in axes]


def split_fields(position: int, axis: MeshAxis) -> tuple[object, ...]:
    """As the core has them."""
    level, start, _ = describe(axis.mesh)
    return position, axis.name, level == "thread", axis.extent, axis.stride, start


def _scope_fields(mesh: Mesh) -> tuple[object, ...]:
    """A scope as one axis over all of its units."""
    level, start, axes = describe(mesh)
    return 0, "", level == "thread", math.prod(axis.extent for axis in axes), 1, start


def reshard(
    translator: TensorTranslator,
    x: Any,
    /,
    placement: Any,
    storage: Any,
    *,
    using: Any = None,
    layout: Any = None,
) -> Tile:
    array: Tile = translator.emit("typed", x)
    if not isinstance(storage, str) or storage not in STORAGES:
        raise TileValueError(f"the storage must be 'gmem', 'smem' or 'rmem', not {storage!r}")
    meshes = _open_meshes(translator)
    if not meshes and storage != "gmem":
        raise TileValueError(f"{storage} belongs to a block; put this inside `with tw.Mesh(...)`")
    if layout is not None and storage != "smem":
        raise TileValueError(f"a layout arranges 'smem', and this goes to {storage!r}")
    scopes = [_units(mesh) for mesh in meshes]
    axes = split_placement(translator.with_mesh_axes(placement), array.ndim)
    for axis in itertools.chain(*axes):
        if _units(axis.mesh) not in scopes:
            raise TileValueError(
                f"the axis {axis.name} is of {axis.mesh!r}, whose scope is not open here; "
                "put this inside its `with`"
            )
    placed: Tile = translator.emit(
        "reshard",
        array,
        STORAGES.index(storage),
        tuple(split_fields(at, axis) for at, split in enumerate(axes) for axis in split),
        tuple(map(_scope_fields, reversed(meshes))),
        () if layout is None else layout_fields(layout, _block_share(array, axes)),
        using,
    )
    return placed


def _block_share(array: Tile, axes: list[tuple[MeshAxis, ...]]) -> tuple[int | Dim, ...]:
    blocks = [tuple(a for a in split if describe(a.mesh).level == "block") for split in axes]
    return local_shape(array.shape, blocks)
