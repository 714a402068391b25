"""The C interface of an exported function: its header, and the function that implements it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from .linker import core_text

_C_TYPES = {"bool_": "bool", "float64": "double", "index": "int64_t"}
# Words that C, C++ or their usual headers have taken.
_RESERVED = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class
compl concept const consteval constexpr constinit continue decltype default delete do double else
enum errno explicit export extern false float for friend goto if inline int linux long mutable
namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
requires restrict return short signed sizeof static static_assert stderr stdin stdout struct
switch template this thread_local throw true try typedef typeid typename typeof union unix
unsigned using virtual void volatile while xor xor_eq complex imaginary noreturn EOF I INFINITY NAN
NULL DLTensor TilewrightError"""

# The common headers of standard C, and the others that an exported file includes.
SYSTEM_HEADERS = """alloca assert complex cpuid ctype dlfcn endian errno features fenv float
inttypes limits locale math pthread sched setjmp signal stdalign stdarg stdatomic stdbool stddef
stdint stdio stdlib string strings threads time unistd wchar"""

# The part of DLPack's ABI that is needed, for a program that does not have its header.
_DLPACK = """\
#if !defined(DLPACK_DLPACK_H_) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

#if !defined(DLPACK_DLPACK_H_) && !defined(TILEWRIGHT_DLPACK)
#define TILEWRIGHT_DLPACK
typedef enum { kDLCPU = 1, kDLCUDA = 2, kDLCUDAHost = 3, kDLCUDAManaged = 13 } DLDeviceType;
typedef enum {
    kDLInt = 0, kDLUInt = 1, kDLFloat = 2, kDLBfloat = 4, kDLBool = 6,
    kDLFloat8_e4m3fn = 10, kDLFloat8_e5m2 = 12, kDLFloat8_e8m0fnu = 14
} DLDataTypeCode;
typedef struct { DLDeviceType device_type; int32_t device_id; } DLDevice;
typedef struct { uint8_t code, bits; uint16_t lanes; } DLDataType;
typedef struct {
    void *data;
    DLDevice device;
    int32_t ndim;
    DLDataType dtype;
    int64_t *shape, *strides; /* strides count elements; NULL means row-major */
    uint64_t byte_offset;
} DLTensor;
#endif"""


class Parameter(NamedTuple):
    name: str  # as Python writes it, such as `layers[0].bias`
    kind: str  # "number", "array", "list" or "result"
    dtype: str
    shape: str
    is_written: bool
    fixed: int | None  # the one value that an integer may have
    is_size: bool


class Interface(NamedTuple):
    symbol: str
    target: str
    parameters: Sequence[Parameter]
    takes_grid: bool


def _is_real(parameter: Parameter) -> bool:
    return "float" in parameter.dtype


def _declarations(parameter: Parameter, name: str) -> list[str]:
    if parameter.kind == "number":
        usual = "float" if _is_real(parameter) else f"{parameter.dtype}_t"
        return [f"{_C_TYPES.get(parameter.dtype, usual)} {name}"]
    return [f"const DLTensor *{name}", *[f"int32_t {name}_count"] * (parameter.kind == "list")]


def _prototype(interface: Interface, names: Sequence[str]) -> str:
    pairs = zip(interface.parameters, names, strict=True)
    declared = [text for pair in pairs for text in _declarations(*pair)]
    declared += ["const int32_t grid[3]"] * interface.takes_grid
    declared += ["void *stream", "TilewrightError *error"]
    return f"TilewrightStatus {interface.symbol}(\n    " + ",\n    ".join(declared) + ")"


def _c_names(parameters: Sequence[Parameter]) -> list[str]:
    taken, names = {*_RESERVED.split(), "grid", "stream", "error"}, []
    for parameter in parameters:
        name = re.sub(r"[^A-Za-z0-9]+", "_", parameter.name).strip("_")
        name = name if name[:1].isalpha() and not name.endswith("_t") else f"x_{name}_"
        while name in taken or f"{name}_count" in taken:
            name += "_"
        taken |= {name, f"{name}_count"} if parameter.kind == "list" else {name}
        names.append(name)
    return names


def _describe(parameter: Parameter) -> str:
    if parameter.kind == "number":
        if parameter.fixed is not None:
            return f"{parameter.dtype}; it must be {parameter.fixed}"
        return parameter.dtype + "; a size, so it cannot be negative" * parameter.is_size
    shape = re.sub(r"[^ -~]|[\\?]|\*(?=/)|(?<=/)\*", "_", parameter.shape)
    use = (
        "a result" if parameter.kind == "result" else "written" if parameter.is_written else "read"
    )
    return f"{'arrays of ' * (parameter.kind == 'list')}{parameter.dtype}[{shape}], {use}"


def header_text(interface: Interface) -> str:
    names, guard = _c_names(interface.parameters), f"TILEWRIGHT_EXPORT_{interface.symbol}_H"
    width = max(map(len, names), default=0)
    table = "".join(
        f" *   {name:{width}}  {_describe(parameter)}\n"
        for name, parameter in zip(names, interface.parameters, strict=True)
    )
    status = core_text("runtime/export/status.h")
    return f"""\
/* Exported by Tilewright for {interface.target}. Build it with your program:
 *
 *     cc -O2 main.c {interface.symbol.removeprefix("tw_")}.c -lm -ldl -pthread
 */
#ifndef {guard}
#define {guard}

#include <stdbool.h>
#include <stdint.h>

{_DLPACK}

{status[status.index("#ifndef") :]}
#ifdef __cplusplus
extern "C" {{
#endif

/* Any thread may call this. On failure it fills in `error`, unless that is NULL.
 * `stream` is a cudaStream_t, or NULL for the default one; a CPU ignores it.
 *
{table} */
{_prototype(interface, names)};

#ifdef __cplusplus
}}
#endif

#endif
"""


def _argument(parameter: Parameter, name: str) -> str:
    if parameter.kind == "number":
        return f"{{.real = {name}}}" if _is_real(parameter) else f"{{.integer = (int64_t){name}}}"
    return f"{{.tensors = {name}{f', .integer = {name}_count' * (parameter.kind == 'list')}}}"


def function_text(interface: Interface) -> str:
    names = [f"argument{number}" for number in range(len(interface.parameters))]
    arguments = ", ".join(map(_argument, interface.parameters, names)) or "{0}"
    grid = "grid" if interface.takes_grid else "NULL"
    return f"""\
__attribute__((visibility("default"))) {_prototype(interface, names)} {{
    const ExportedArgument arguments[] = {{{arguments}}};
    return exported_call(&the_export, arguments, {grid}, stream, error);
}}
"""
