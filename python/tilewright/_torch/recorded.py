"""`@tw.jit(autograd=True)`."""

from __future__ import annotations

import functools
import sys
import weakref
from typing import TYPE_CHECKING, Any

from .._errors import TileTypeError
from .._tensor import jit

if TYPE_CHECKING:
    from .._host.signatures import Rule
    from .._tensor.translator import TensorTranslator

BY_ID: weakref.WeakValueDictionary[int, Recorded] = weakref.WeakValueDictionary()


class Recorded(jit):
    """A tensor function that passes PyTorch's tensors to an operator that autograd records."""

    def __init__(self, function: object = None, /, **hints: object) -> None:
        super().__init__(function, **hints)
        self._operators: dict[object, Any] = {}  # by the layout of the arguments
        BY_ID[id(self)] = self
        if self._is_method:
            self.__class__ = RecordedMethod

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if "torch" not in sys.modules:
            return self._call_directly(*args, **kwargs)
        from .operators import call

        return call(self, args, kwargs)

    _call_directly = jit.__call__

    def _run(self, translator: TensorTranslator, values: list[Any]) -> tuple[Any, Rule]:
        from .._frontend.structures import flatten
        from .._tensor.differentiation import was_assigned_to

        outcome = super()._run(translator, values)
        for array in filter(was_assigned_to, flatten(tuple(values))[0]):
            memory = array._array.regions[0].memory
            raise TileTypeError(
                f"with autograd=True a function cannot change its argument '{memory.parameter}'; "
                "work on a copy, and return that",
                memory.writes[0].spans,
            )
        return outcome


class RecordedMethod(Recorded):
    """Only methods have this `__get__`: PyTorch 2.11 would call it on a module's attribute."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """TorchDynamo cannot follow `jit`'s own, which is in C."""
        if "torch" not in sys.modules or not sys.modules["torch"].compiler.is_dynamo_compiling():
            return super().__get__(instance, owner)
        return self if instance is None else functools.partial(self, instance)
