"""Turns generated C into a function in this process, through the disk cache.

The first line of the source names the processor features that it needs, as compiler flags. So the
source and the compiler's own files decide the machine code, and they are the two halves of the key.
"""

from __future__ import annotations

import _ctypes
import contextlib
import ctypes
import math
import os
import selectors
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tilewright._errors import TileCompilerExecutionError, TileCompilerTimeoutError, TileValueError
from tilewright._host import cache, system

_ENTRY_NAME = "tilewright_entry"
_MOST_COMPILERS = 8
_LONGEST_WAIT_SECONDS = 60.0
_FLAGS_PREFIX = "// flags:"
_USUAL_COMPILERS = ("cc", "gcc", "clang")

# The source is already vectorised, fused and hoisted, so -O2 would mostly add compile time.
_FLAGS = ["-O1", "-falign-loops=32", "-ffp-contract=off", "-fno-math-errno", "-fno-stack-protector"]


class _Job(NamedTuple):
    key: str
    command: list[str]
    source: str


class Library:
    """One kernel's machine code in this process. It is unloaded when nothing refers to it."""

    def __init__(self, path: Path) -> None:
        library = ctypes.CDLL(str(path))
        weakref.finalize(self, _ctypes.dlclose, library._handle).atexit = False
        self.address = ctypes.c_void_p.from_buffer(library[_ENTRY_NAME]).value or 0


def _load_cached(path: Path | None) -> Library | None:
    with contextlib.suppress(OSError):  # another process has just trimmed it
        return Library(path) if path else None
    return None


def _source_key(source: str) -> str:
    return cache.make_key([source, _FLAGS, system.library_flags(), os.uname().machine])


def _job_for(source: str, compiler: list[str]) -> _Job:
    features = source.partition("\n")[0].removeprefix(_FLAGS_PREFIX).split()
    command = [*compiler, *_FLAGS, *system.library_flags(), "-pipe", "-x", "c", "-", *features]
    builder = cache.make_key([compiler, *map(_identify, compiler)])
    return _Job(f"{_source_key(source)}-{builder[:32]}", command, source)


def load_all(sources: Sequence[str], timeout: float | None) -> list[Library]:
    """With no compiler that works, what any other has left in the cache will do."""
    _check_thread_setting()
    try:
        return _load_or_build(sources, _find_compiler(), timeout)
    except TileCompilerExecutionError as error:
        found = [_load_cached(cache.find(_source_key(source))) for source in sources]
        if None in found:
            raise TileCompilerExecutionError(
                f"the kernel is not in the cache at {cache.directory().parent}, and {error.message}"
            ) from error.__cause__
        return [library for library in found if library]


def _load_or_build(
    sources: Sequence[str], compiler: list[str], timeout: float | None
) -> list[Library]:
    jobs = [_job_for(source, compiler) for source in sources]
    libraries = {job.key: each for job in jobs if (each := _load_cached(cache.find(job.key)))}
    missing = {job.key: job for job in jobs if job.key not in libraries}
    try:
        libraries |= _build_all(list(missing.values()), timeout) if missing else {}
    except OSError as error:
        raise TileCompilerExecutionError(
            f"it could not be built and loaded with `{shlex.join(compiler)}`: {error}. "
            "Check CC, and that TMPDIR has free space and may hold programs"
        ) from error
    return [libraries[job.key] for job in jobs]


def _advice() -> str:
    """With the command that installs a compiler on this system, if that is known."""
    command = system.command_to_install_compiler()
    how = f" with `{command}`" if command else " with this system's package manager"
    return f"Install gcc or clang{how}, or set CC to the command of one"


def _check_thread_setting() -> None:
    """The pool reads this where it cannot raise, and every first launch passes here before."""
    setting = os.environ.get("TILEWRIGHT_NUM_THREADS", "").strip()
    if setting and not (setting.isascii() and setting.isdigit() and int(setting) > 0):
        raise TileValueError(
            f"TILEWRIGHT_NUM_THREADS is {setting!r}; set it to a positive integer, or unset it"
        )


def _find_compiler() -> list[str]:
    setting = os.environ.get("CC", "")
    try:
        words = [setting] if shutil.which(setting) else shlex.split(setting)
    except ValueError as error:
        raise TileCompilerExecutionError(f"CC is {setting!r}: {error}. {_advice()}") from None
    for name in words[:1] or _USUAL_COMPILERS:
        if path := shutil.which(name):
            return [path, *words[1:]]
    cause = f"CC is {setting!r}, which was not found" if words else "none is on PATH"
    raise TileCompilerExecutionError(
        f"the CPU back end needs a C compiler, but {cause}. {_advice()}"
    )


def _identify(word: str) -> object:
    """What changes when the program that `word` names is upgraded. CC may be `ccache gcc`."""
    if path := shutil.which(word):
        status = os.stat(path)
        return os.path.realpath(path), status.st_size, status.st_mtime_ns
    return None


class _Compiler:
    """One run of the C compiler. Leaving its `with` stops it, and the driver's children too."""

    def __init__(self, job: _Job, folder: str, timeout: float | None) -> None:
        self.job, self._timeout = job, timeout
        self._deadline = time.monotonic() + (timeout or math.inf)
        self._library, self._output = Path(folder, f"{job.key}.so"), bytearray()
        with tempfile.TemporaryFile("w+", errors="replace", dir=folder) as source:
            source.write(job.source)
            source.seek(0)
            self._process = subprocess.Popen(
                [*job.command, "-o", str(self._library)],
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def __enter__(self) -> _Compiler:
        return self

    def __exit__(self, *error: object) -> None:
        with self._process:
            if self._process.returncode is None:
                # macOS refuses to signal a group that has ended but not been waited for.
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)

    def fileno(self) -> int:
        assert self._process.stdout
        return self._process.stdout.fileno()

    def seconds_left(self) -> float:
        if time.monotonic() >= self._deadline:
            raise TileCompilerTimeoutError(
                f"the C compiler ran for more than {self._timeout} s. "
                "Raise the limit with `tw.compiler_timeout`, or unroll less in the kernel"
            )
        return self._deadline - time.monotonic()

    def has_ended(self) -> bool:
        """Call it when there is output to read."""
        piece = os.read(self.fileno(), 1 << 16)
        self._output += piece
        return not piece

    def load(self) -> Library:
        if status := self._process.wait():
            raise TileCompilerExecutionError(
                f"the C compiler `{self.job.command[0]}` failed with status {status}. {_advice()}. "
                f"It said:\n{self._output[:2000].decode(errors='replace')}"
            )
        self.__exit__()
        stored = cache.store(self.job.key, self._library.read_bytes())
        return _load_cached(stored) or Library(self._library)


def _build_all(jobs: list[_Job], timeout: float | None) -> dict[str, Library]:
    """Runs several compilers at once, from this thread, so that any error stops them all."""
    most, entries = min(system.processor_count(), _MOST_COMPILERS), {}
    running: list[_Compiler] = []
    jobs.sort(key=lambda job: len(job.source))
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tilewright-"))
        selector = stack.enter_context(selectors.DefaultSelector())
        while jobs or running:
            while jobs and len(running) < most:
                running.append(stack.enter_context(_Compiler(jobs.pop(), folder, timeout)))
                selector.register(running[-1], selectors.EVENT_READ, running[-1])
            wait = min(_LONGEST_WAIT_SECONDS, *(compiler.seconds_left() for compiler in running))
            for compiler in [ready.data for ready, _ in selector.select(wait)]:
                if compiler.has_ended():
                    selector.unregister(compiler)
                    running.remove(compiler)
                    entries[compiler.job.key] = compiler.load()
    return entries
