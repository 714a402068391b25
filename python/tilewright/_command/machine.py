"""The verbs about this machine: what it has, and what is cached on it."""

from __future__ import annotations

import argparse
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
from rich.console import Group

from .. import _core
from .._analysis import wording
from .._analysis.measuring import copy_works
from .._analysis.tables import make_table
from .._errors import TileError, TileRuntimeError
from .._host import cache as disk_cache
from .._host import cpu_compiler, devices
from .gpu_paths import check_paths
from .output import Output


class _PathError(TileRuntimeError):
    """The GPU runs kernels, but not those that take some path."""


def _try_a_kernel(name: str, device: int | None = None) -> None:
    with devices.backend(name, device=device):
        if not copy_works():
            raise TileRuntimeError("a test kernel gave a wrong answer; please report this")


def _cpu() -> str:
    _try_a_kernel("cpu")
    compiler = cpu_compiler._find_compiler()
    answer = subprocess.run([*compiler, "--version"], capture_output=True, errors="replace")
    version = answer.stdout.partition("\n")[0]
    processor = f"{platform.machine()}, {_core.cpu_thread_count()} threads"
    return f"{shlex.join(compiler)}: {version}\n{processor}"


def _sim() -> str:
    _try_a_kernel("sim")
    return "built in"


def _cuda() -> str:
    if not devices._has_driver():
        raise TileRuntimeError(
            "there is no NVIDIA driver (libcuda.so.1). If this machine has an NVIDIA GPU, install "
            "its driver, and then 'tilewright[cuda]'"
        )
    devices.cuda_device()
    lines, has_failed = [], False
    for ordinal in range(_core.query_gpus()[0]):
        _try_a_kernel("cuda", ordinal)
        facts = devices.facts_of(devices.cuda_device(ordinal))
        working, failures = check_paths(ordinal)
        lines += [f"{facts.name}, sm_{facts.capability}: {', '.join(working)}", *failures]
        has_failed |= bool(failures)
    if has_failed:
        raise _PathError("\n".join(lines))
    return "\n".join(lines)


def _diagnose(name: str, probe: Callable[[], str]) -> list[str]:
    try:
        return [name, "works", probe()]
    except _PathError as error:
        return [name, "faulty", error.message]
    except TileError as error:
        return [name, "unusable", error.message]


def doctor(options: argparse.Namespace) -> Output:
    """Try each back end, and say what was found and what to install."""
    probes = {"cpu": _cpu, "sim": _sim, "cuda": _cuda}
    rows = [
        ["python", "", f"{platform.python_version()}, with NumPy {np.__version__}"],
        *(_diagnose(name, probe) for name, probe in probes.items()),
        ["cache", "", _describe_caches()],
    ]
    return Output(Group(make_table([], rows)), any(row[1] == "faulty" for row in rows))


def _describe_cache(folder: Path) -> str:
    sizes = [path.stat().st_size for path in folder.glob("*/*")]
    return f"{len(sizes)} entries, {wording.size(sum(sizes))}, in {folder}"


def _describe_caches() -> str:
    own, *others = disk_cache.readable_directories().values()
    readable = [folder for folder in others if os.access(folder, os.R_OK)]
    return "\n".join(map(_describe_cache, [own, *readable]))


def cache(options: argparse.Namespace) -> Output:
    """Show or clear the disk cache of compiled kernels. Tuning results are left."""
    if options.action == "show":
        return Output(_describe_caches())
    folder = disk_cache.directory()
    contents = _describe_cache(folder)
    if folder.exists():
        shutil.rmtree(folder)
    return Output(f"removed {contents}")
