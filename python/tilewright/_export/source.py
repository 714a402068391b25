"""The exported .c file: the run time, a CPU's kernels, the data and the function."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from .._core import Program
from .linker import Namespace, link_kernel, link_runtime

_ENTRY_NAME = "tilewright_entry"

# The code must round as it does in Python's process, whatever the user's flags are.
_PROLOGUE = """\
/* Exported by Tilewright. The header of this name has the interface; do not edit either. */
#if __FINITE_MATH_ONLY__ || defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || \\
    defined(__RECIPROCAL_MATH__) || defined(__NO_SIGNED_ZEROS__)
#error "compile this file without -Ofast, -ffast-math and its parts, which would change its results"
#endif
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#else
#pragma GCC optimize("fp-contract=off", "no-math-errno", "no-strict-aliasing")
#endif
"""

_QUIET = (
    "array-bounds",
    "unused-variable",
    "unused-but-set-variable",
    "unused-label",
    "unused-parameter",
    "unused-function",
    "missing-field-initializers",
)


class _Extensions(NamedTuple):
    """A machine's compiler flags, as `target` attributes spell them."""

    macro: str  # that a compiler for this architecture defines
    architecture: str
    for_gcc: str
    for_clang: str


def _extensions(flags: Sequence[str], machine: str) -> _Extensions:
    if machine.startswith("neon"):
        named = "".join(flag[2:] for flag in flags if flag.startswith("-march="))
        return _Extensions("__aarch64__", "an Arm", named, ",".join(named.split("+")[1:]))
    features = [flag[2:] for flag in flags if re.fullmatch(r"-m\w+", flag)]
    tuning = [flag[2:] for flag in flags if "=" in flag]
    return _Extensions("__x86_64__", "an x86-64", ",".join(features + tuning), ",".join(features))


def _with_features(kernels: str, flags: Sequence[str], machine: str) -> str:
    """Only the kernels use the processor's extensions, so the check for those runs anywhere."""
    if machine.startswith("portable"):
        return kernels
    macro, architecture, for_gcc, for_clang = _extensions(flags, machine)
    check = f"""\
#ifndef {macro}
#error "this file was exported for cpu:{machine}, which is {architecture} processor"
#endif
"""
    if not for_clang:
        return check + kernels
    return f"""{check}\
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("{for_clang}"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("{for_gcc}")
#endif
{kernels}
#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif
"""


def _cpu_kernels(namespace: Namespace, programs: Sequence[Program], machine: str) -> str:
    """The first line of a kernel's source has the compiler's flags for it."""
    sources = {
        f"kernel_{variant}_{number}": source
        for variant, program in enumerate(programs)
        for number, source in enumerate(program.kernel_sources())
    }
    kernels = "\n\n".join(
        link_kernel(namespace, source, _ENTRY_NAME, name) for name, source in sources.items()
    )
    flags = next(iter(sources.values()), "").partition("\n")[0].split()
    return _with_features(kernels, flags, machine)


def source_text(programs: Sequence[Program], machine: str | None, data: str, function: str) -> str:
    """`machine` is None for a GPU, whose kernels are in `data`."""
    quiet = "".join(f'#pragma GCC diagnostic ignored "-W{warning}"\n' for warning in _QUIET)
    namespace = Namespace()
    runtime = link_runtime(namespace, "runtime/export/exported.h", data + function)
    kernels = _cpu_kernels(namespace, programs, machine) if machine else ""
    return "\n".join([_PROLOGUE + quiet, runtime, "", kernels, data, function])
