"""`tw.to_device`: device memory for those who have only NumPy."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._errors import TileTypeError
from .devices import facts_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

_DLPACK_CPU, _DLPACK_CUDA = 1, 2


def numpy_dtype(name: str) -> np.dtype[Any]:
    library = np if hasattr(np, name) else importlib.import_module("ml_dtypes")
    if not hasattr(library, name):
        raise TileTypeError(f"no array can hold {name}; cast it with tw.astype")
    dtype: np.dtype[Any] = np.dtype(getattr(library, name))
    return dtype


class DeviceBuffer(_core.Buffer):
    """A row-major array on a device. Kernels use it in place.

    So can other libraries, through DLPack or the CUDA Array Interface.
    """

    __slots__ = ("__weakref__",)

    @property
    def shape(self) -> tuple[int, ...]:
        """Its extent along each axis."""
        return self._facts()[2]

    @property
    def ndim(self) -> int:
        """Its number of axes."""
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype of its elements."""
        return numpy_dtype(self._facts()[1])

    @property
    def device(self) -> str:
        """Where it is, such as "cuda:0"."""
        return facts_of(self._facts()[0]).name

    def numpy(self) -> NDArray[Any]:
        """A copy on the host, once all work on the device is done."""
        self._facts()[0].wait()
        return self._read().view(self.dtype).reshape(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a device buffer cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<{self.dtype} buffer of shape {self.shape} on {self.device}>"

    def __reduce__(self) -> tuple[object, ...]:
        return to_device, (self.numpy(),)

    def __dlpack_device__(self) -> tuple[int, int]:
        """A simulated GPU's memory is the host's, and is exported as such."""
        facts = facts_of(self._facts()[0])
        return (_DLPACK_CUDA, facts.ordinal) if facts.backend == "cuda" else (_DLPACK_CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a device buffer is exported only in place; for a copy, use .numpy()")
        if stream != -1:
            self._facts()[0].wait()
        return self._export(max_version is not None and max_version[0] >= 1)

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        device, _, shape = self._facts()
        if facts_of(device).backend == "cpu":
            raise AttributeError("this buffer is on the CPU")
        device.wait()
        data = (0 if 0 in shape else self._export_address(), False)
        typestr = self.dtype.str if self.dtype.isbuiltin == 1 else f"<V{self.dtype.itemsize}"
        return {"version": 3, "shape": shape, "typestr": typestr, "data": data, "stream": None}


def buffer_class() -> type[DeviceBuffer]:
    """For the core, which makes the results of a tensor function."""
    return DeviceBuffer


def to_device(array: object) -> DeviceBuffer:
    """Copy an array to the device that `tw.backend` has chosen, by default the GPU if there is one.

    Kernels then use it in place, with no copies. `.numpy()` brings it back.
    """
    has_dlpack = hasattr(array, "__dlpack__") and not isinstance(array, DeviceBuffer)
    return _core.to_device(DeviceBuffer, array if has_dlpack else np.asarray(array))
