"""Registers a tensor function with `torch.library`, once for each layout of its arguments.

    f(x, {"w": weight}, eps=0.1)   ->   tilewright::f.<digest>(Tensor, Tensor, float) -> Tensor[]

The fake comes from translating the function, and the backward is another such function. That one
computes again what it needs of the forward pass, so autograd saves only the arguments.
"""

from __future__ import annotations

import hashlib
import inspect
import keyword
import re
import threading
import types
from typing import Any

import torch
from torch.autograd import forward_ad

from .._errors import TileTypeError
from .._host.constants import constant_identity
from .._language.dtypes import BY_NAME, DType
from . import fakes
from .backward import Backward
from .layouts import Layout, kinds_of, merge, take_apart
from .recorded import BY_ID, Recorded

_SCHEMA_TYPES = {"tensor": "Tensor", "int": "SymInt", "float": "float"}

_OPERATORS: dict[tuple[str, str], Operator] = {}  # by name and overload
_TRACED = types.SimpleNamespace()
_REGISTERING = threading.Lock()


def _operator_name(name: str) -> str:
    """One that can be an attribute of `torch.ops.tilewright`, in the code that PyTorch writes."""
    name = re.sub(r"\W", "_", name, flags=re.ASCII).strip("_")
    is_usable = name.isidentifier() and not keyword.iskeyword(name) and name != "name"
    return name if is_usable else f"function_{name}"


class Operator:
    def __init__(self, function: Recorded, layout: Layout, constants: tuple[Any, ...]) -> None:
        self.function, self.layout, self.constants = function, layout, constants
        self.kinds = [kind for kind in kinds_of(layout) if kind != "constant"]
        self.latest = threading.local()  # the `layout` and `constants` of this thread's last result
        self.name = _operator_name(function.__name__)
        self.overload = self._free_overload()
        self.parameters = ", ".join(
            f"{_SCHEMA_TYPES[kind]} a{at}" for at, kind in enumerate(self.kinds)
        )
        defined = torch.library.custom_op(
            f"tilewright::{self.name}.{self.overload}",
            self._run,
            mutates_args=(),
            schema=f"({self.parameters}) -> Tensor[]",
        )
        defined.register_fake(self._run_fake)
        backward = Backward(self)
        defined.register_autograd(backward, setup_context=backward.save)
        _OPERATORS[self.name, self.overload] = self

    def _free_overload(self) -> str:
        """The same in every process, as PyTorch's caches and exported programs go by name."""
        plain = inspect.unwrap(self.function.__wrapped__)
        described = [plain.__qualname__, plain.__code__.co_code, plain.__code__.co_consts]
        text = re.sub(r"0x\w+", "", repr([*described, self.layout, self.constants]))
        overload = stem = "v" + hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
        while (self.name, overload) in _OPERATORS:
            overload = f"{stem}_{len(_OPERATORS)}"
        return overload

    def arguments(self, operands: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = merge(self.layout, operands, self.constants)
        return args, kwargs

    def _tensors_of(self, result: Any) -> list[torch.Tensor]:
        leaves: list[Any] = []
        layout = take_apart(result, leaves)
        self.latest.layout = _with_numbers_as_constants(layout)
        self.latest.constants = tuple(leaf for leaf in leaves if not torch.is_tensor(leaf))
        return [leaf for leaf in leaves if torch.is_tensor(leaf)]

    def _run(self, *operands: Any) -> list[torch.Tensor]:
        args, kwargs = self.arguments(operands)
        with torch.no_grad():
            return self._tensors_of(self.function._call_directly(*args, **kwargs))

    def _run_fake(self, *operands: Any) -> list[torch.Tensor]:
        args, kwargs = self.arguments(operands)
        return self._tensors_of(fakes.fake_result(self.function, args, kwargs))


def _with_numbers_as_constants(layout: Layout) -> Layout:
    if isinstance(layout, str):
        return layout if layout == "tensor" else "constant"
    return *layout[:2], tuple(map(_with_numbers_as_constants, layout[2]))


# TorchDynamo runs these two as it traces, and takes what they give as constants. That of
# PyTorch 2.11 passes them no instances, so a function goes by its id and a dtype as (DType, name).


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _find_operator(function_id: int, layout: Layout, *given: Any) -> tuple[str, str]:
    function = BY_ID[function_id]
    constants = tuple(BY_NAME[each[1]] if type(each) is tuple else each for each in given)
    try:
        key = layout, constant_identity(constants)
    except TypeError as error:
        raise TileTypeError(
            f"beside PyTorch's tensors, {function.__name__} takes only numbers, constants and "
            f"structures of them, but one argument is none of these ({error})"
        ) from None
    with _REGISTERING:
        if key not in function._operators:
            function._operators[key] = Operator(function, layout, constants)
    return function._operators[key].name, function._operators[key].overload


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _publish_result(name: str, overload: str) -> str:
    """TorchDynamo can guard on a class only if it has read that from an object of ours."""
    latest, attribute = _OPERATORS[name, overload].latest, f"result_{len(vars(_TRACED))}"
    setattr(_TRACED, attribute, (latest.layout, latest.constants))
    return attribute


def _latest_result(name: str, overload: str) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return getattr(_TRACED, _publish_result(name, overload))
    latest = _OPERATORS[name, overload].latest
    return latest.layout, latest.constants


def _refuse_tangents(function: Recorded, operands: list[Any]) -> None:
    """PyTorch would drop them without a word."""
    duals = (forward_ad.unpack_dual(each) for each in operands if torch.is_tensor(each))
    if any(dual.tangent is not None for dual in duals):
        raise TileTypeError(
            f"{function.__name__} has no forward-mode derivative; use backward() or "
            "torch.autograd.grad"
        )


def call(function: Recorded, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    leaves: list[Any] = []
    layout = take_apart((args, kwargs), leaves)
    kinds = kinds_of(layout)
    if "tensor" not in kinds:
        return function._call_directly(*args, **kwargs)
    constants = [leaf for leaf, kind in zip(leaves, kinds, strict=True) if kind == "constant"]
    operands = [leaf for leaf, kind in zip(leaves, kinds, strict=True) if kind != "constant"]
    if not torch.compiler.is_dynamo_compiling():
        _refuse_tangents(function, operands)
    constants = [(DType, each.name) if isinstance(each, DType) else each for each in constants]
    name, overload = _find_operator(id(function), layout, *constants)
    results = getattr(getattr(torch.ops.tilewright, name), overload)(*operands)
    if torch.compiler.is_dynamo_compiling():
        # PyTorch's caches go by the graph's text, which must change if the results do.
        results = [result.view(result.shape).to(result.dtype) for result in results]
    result_layout, result_constants = _latest_result(name, overload)
    return merge(result_layout, results, result_constants)
