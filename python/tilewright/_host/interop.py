"""Other libraries' arrays and streams, where the C launch path cannot read them by itself."""

from __future__ import annotations

import contextlib
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core import example_extent
from .._errors import TileTypeError, warn_once
from .._language.dtypes import BY_NAME, find_dtype
from .._language.signatures import Tensor
from .buffers import numpy_dtype
from .signatures import Signature
from .structures import map_leaves

DLPACK_VERSION = (1, 1)
_DLPACK_GPUS = (2, 13)  # CUDA's own memory, and managed memory
_LEGACY_STREAM = 1
_NO_WAIT = -1


class Fields(NamedTuple):
    """An array that comes by address, not by DLPack."""

    address: int
    dtype: str
    axes: tuple[tuple[int, int], ...]  # extent and stride, in elements
    is_read_only: bool = False
    is_on_device: bool = False
    stream: int | None = None  # in which its library may still be using it


class HostAllocator(NamedTuple):
    """Makes arrays in host memory without running any Python."""

    empty_strided: Callable[[tuple[int, ...], tuple[int, ...], Any], object]
    dtypes: dict[str, object]  # the library's, by our names


class Adapter(NamedTuple):
    """How to read the arrays of one type."""

    exchange: object  # the capsule of DLPack's C functions, which spare us the next two
    export: Callable[[Any, int], object]  # gives a capsule, `Fields`, or None if it is no array
    current_stream: Callable[[int], int] | None = None  # None if `export` orders the stream itself
    is_read_only: bool = False
    check_strided: Callable[[Any], None] | None = None  # for an array with no contiguous axis
    check_mask: Callable[[Any, object, str], None] | None = None  # takes the kernel and a name
    mark_written: Callable[[tuple[Any]], None] | None = None  # for a library with autograd
    check_detached: Callable[[Any, str], None] | None = None  # of an array that needs gradients
    allocate: Callable[[Any, tuple[int, ...], str], object] | None = None  # an array beside one
    adopt: Callable[[Any, object], object] | None = None  # a result, if it cannot allocate one
    host_allocator: HostAllocator | None = None  # quicker than `allocate`, where it applies


def adapter_for(kind: type) -> Adapter:
    exchange = getattr(kind, "__dlpack_c_exchange_api__", None)
    libraries = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if kind is _StandIn:
        return Adapter(None, lambda array, stream: array.fields)
    if issubclass(kind, np.ndarray):
        return Adapter(None, _export, check_mask=_check_mask if hasattr(kind, "mask") else None)
    if "torch" in libraries and hasattr(kind, "__dlpack__"):
        return _torch_adapter(exchange)
    if "cupy" in libraries and hasattr(kind, "__dlpack__"):
        return Adapter(
            exchange,
            lambda array, stream: _to_capsule(array, stream=_NO_WAIT),
            cupy_stream,
            allocate=_allocate_in_cupy,
        )
    return Adapter(
        exchange,
        _export,
        is_read_only=bool(libraries & {"jax", "jaxlib"}),
        adopt=_adopt if hasattr(kind, "__array_namespace__") else None,
    )


def _check_mask(array: Any, function: object, name: str) -> None:
    if function is not None and np.ma.is_masked(array):
        warn_once(
            function,
            f"argument '{name}' is a masked array, but its mask is ignored. Pass "
            f"{name}.filled(value), or pass {name}.data and {name}.mask and use tw.where",
        )


def _adopt(model: Any, result: object) -> object:
    return model.__array_namespace__().from_dlpack(result)


def _allocate_in_cupy(model: Any, shape: tuple[int, ...], dtype: str) -> object:
    with model.device:
        return sys.modules["cupy"].empty(shape, numpy_dtype(dtype))


def _torch_adapter(exchange: object) -> Adapter:
    torch = sys.modules["torch"]
    # Unlike `__dlpack__`, this takes tensors that need gradients, and those of any device.
    to_capsule = torch.utils.dlpack.to_dlpack
    dtypes = {name: own for name in BY_NAME if (own := getattr(torch, name.rstrip("_"), None))}

    def allocate(model: Any, shape: tuple[int, ...], dtype: str) -> object:
        if dtype not in dtypes:
            raise TileTypeError(f"PyTorch cannot hold a result of {dtype}; cast it with tw.astype")
        # It parses separate extents a microsecond sooner than a tuple of them.
        return torch.empty(*shape or [()], dtype=dtypes[dtype], device=model.device)

    def mark_one(tensors: tuple[Any]) -> None:
        torch.autograd.graph.increment_version(*tensors)

    mark_written, host_allocator = mark_one, None
    if torch.__version__ >= "2.5":  # these skip PyTorch's argument parser and dispatcher
        mark_written = torch._C._increment_version
        host_allocator = HostAllocator(torch._C._dynamo.guards._empty_strided_cpu, dtypes)

    def check_detached(function: Any, name: str) -> None:
        if torch.is_grad_enabled() and function._hints.get("autograd") is not False:
            warn_once(
                function,
                f"argument '{name}' requires gradients, but the results of {function.__name__} "
                "are detached, so backward() will not reach it. For gradients, write "
                "@tw.jit(autograd=True), without tw.autotune. If none are wanted, call it under "
                "torch.no_grad(), or write @tw.jit(autograd=False)",
            )

    return Adapter(
        exchange,
        lambda array, stream: to_capsule(array),
        torch_stream,
        check_strided=_check_sign,
        mark_written=mark_written,
        check_detached=check_detached,
        allocate=allocate,
        host_allocator=host_allocator,
    )


def _check_sign(tensor: Any) -> None:
    """`z.conj().imag` keeps its minus sign in a flag, which DLPack drops."""
    if tensor.is_neg():
        raise TileTypeError("PyTorch has put off negating it; pass tensor.resolve_neg()")


def torch_stream(ordinal: int) -> int:
    return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal))


def cupy_stream(ordinal: int) -> int:
    return int(sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr)


def _to_capsule(array: Any, **options: int) -> object:
    try:
        return array.__dlpack__(max_version=DLPACK_VERSION, **options)
    except TypeError:  # from before DLPack 1.0
        return array.__dlpack__(**options)


def _export(array: Any, stream: int) -> object:
    if hasattr(type(array), "__dlpack__"):
        is_on_gpu = array.__dlpack_device__()[0] in _DLPACK_GPUS
        return (
            _to_capsule(array, stream=stream or _LEGACY_STREAM) if is_on_gpu else _to_capsule(array)
        )
    interface = getattr(array, "__cuda_array_interface__", None)
    return None if interface is None else _read_interface(array, interface)


def _row_major(shape: Sequence[int]) -> tuple[tuple[int, int], ...]:
    return tuple((extent, math.prod(shape[axis + 1 :])) for axis, extent in enumerate(shape))


def _read_interface(array: object, interface: dict[str, Any]) -> Fields:
    described = np.dtype(interface["typestr"])
    # The interface can spell bfloat16 and float8 only as raw bytes.
    dtype = find_dtype(getattr(array, "dtype", None) if described.kind == "V" else described)
    if dtype is None or not described.isnative or dtype._itemsize != described.itemsize:
        raise TileTypeError(f"there is no dtype {interface['typestr']!r}")
    if interface.get("mask") is not None:
        raise TileTypeError("it has a mask")
    if interface.get("stream") == 0:
        raise TileTypeError("its stream is 0, which the CUDA Array Interface forbids")
    shape, strides = interface["shape"], interface.get("strides")
    axes = _row_major(shape)
    if strides is not None:
        pairs = list(zip(shape, strides, strict=True))
        if any(extent > 1 and stride % described.itemsize for extent, stride in pairs):
            raise TileTypeError(f"its strides {strides} are not whole elements")
        axes = tuple((extent, stride // described.itemsize) for extent, stride in pairs)
    address, is_read_only = interface["data"]
    is_on_device = math.prod(shape) > 0  # an empty one has no address to tell its device by
    return Fields(
        address or 0, dtype.name, axes, is_read_only, is_on_device, interface.get("stream")
    )


def stream_handle(stream: Any) -> int:
    protocol = getattr(stream, "__cuda_stream__", None)
    if protocol is not None:
        return operator.index((protocol() if callable(protocol) else protocol)[1])
    if hasattr(stream, "__index__"):
        return operator.index(stream)
    for name in ("ptr", "handle"):  # of CuPy and Numba
        with contextlib.suppress(AttributeError, TypeError):
            handle = getattr(stream, name)
            return int(getattr(handle, "value", handle) or 0)
    raise TileTypeError(
        f"the first argument of launch is a CUDA stream, its handle or None, not {stream!r}"
    )


class _StandIn:
    def __init__(self, fields: Fields) -> None:
        self.fields = fields


class StandIns:
    """Arrays for `tw.compile` that have shapes and separate addresses, but no memory."""

    _ALIGNMENT = 256

    def __init__(self) -> None:
        self._free_address = 1 << 62  # above any real array

    def replace(self, value: Any) -> object:
        """`value`, with an array for each `Tensor` in it."""
        return map_leaves(
            lambda leaf: self._make(leaf) if isinstance(leaf, Tensor) else leaf, value
        )

    def for_missing(self, signature: Signature, given: int) -> dict[str, object]:
        """By name, for the annotated arrays after the first `given` parameters."""
        return {
            name: self._make(Tensor(rule.shape, BY_NAME[rule.dtype]))
            for name, rule in list(zip(signature.names, signature.rule.items, strict=True))[given:]
            if rule.kind == "array" and rule.dtype and name not in signature.defaults
        }

    def _make(self, tensor: Tensor) -> _StandIn:
        if tensor.dtype is None:
            raise TileTypeError(f"{tensor} needs a dtype to stand in for an array")
        shape = [example_extent(extent) for extent in tensor.shape]
        fields = Fields(self._free_address, tensor.dtype.name, _row_major(shape))
        size = math.prod(shape) * tensor.dtype._itemsize
        self._free_address += size + -size % self._ALIGNMENT
        return _StandIn(fields)
