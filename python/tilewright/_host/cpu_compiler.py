"""Turns generated C into a function in this process, through the disk cache.

The first line of the source names the processor features that it needs, as compiler flags. So the
source, the command and the compiler's own files decide the machine code, and they are the key.
"""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import selectors
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tilewright._errors import TileCompilerExecutionError, TileCompilerTimeoutError, TileValueError
from tilewright._host import cache

_ENTRY_NAME = "tilewright_entry"
_MOST_COMPILERS = 8
_LONGEST_WAIT_SECONDS = 60.0
_FLAGS_PREFIX = "// flags:"
_USUAL_COMPILERS = ("cc", "gcc", "clang")

# The source is already vectorised, fused and hoisted, so -O2 would mostly add compile time.
_FLAGS = ["-O1", "-falign-loops=32", "-ffp-contract=off", "-fno-math-errno", "-fno-stack-protector"]
_LIBRARY_FLAGS = ["-fPIC", "-shared"]
if sys.platform == "linux":
    # No start-up files or libraries to read, and two mappings for each kernel instead of five.
    _LIBRARY_FLAGS += ["-nostdlib", "-Wl,-z,norelro,-z,noseparate-code"]

_ADVICE = "Install gcc or clang, or set CC to the command of one"


class _Job(NamedTuple):
    key: str
    command: list[str]
    source: str


def load_all(sources: Sequence[str], timeout: float | None) -> list[int]:
    """The address of each one's entry point, which stays loaded for good."""
    _check_thread_setting()
    compiler = _find_compiler()
    identity = [os.uname().machine, *map(_identify, compiler)]
    entries: dict[str, int] = {}
    missing: dict[str, _Job] = {}
    keys = []
    for source in sources:
        features = source.partition("\n")[0].removeprefix(_FLAGS_PREFIX).split()
        command = [*compiler, *_FLAGS, *_LIBRARY_FLAGS, "-pipe", "-x", "c", "-", *features]
        keys.append(key := cache.make_key([source, command, *identity]))
        if cached := cache.find(key):
            with contextlib.suppress(OSError):  # another process has just trimmed it
                entries[key] = _open(cached)
        if key not in entries:
            missing[key] = _Job(key, command, source)
    try:
        entries |= _build_all(list(missing.values()), timeout) if missing else {}
    except OSError as error:
        raise TileCompilerExecutionError(
            f"could not build and load the kernel with `{shlex.join(compiler)}`: {error}. "
            "Check CC, and that TMPDIR has free space and may hold programs"
        ) from error
    return [entries[key] for key in keys]


def load(source: str, timeout: float | None) -> int:
    return load_all([source], timeout)[0]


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
        raise TileCompilerExecutionError(f"CC is {setting!r}: {error}. {_ADVICE}") from None
    for name in words[:1] or _USUAL_COMPILERS:
        if path := shutil.which(name):
            return [path, *words[1:]]
    cause = f"CC is {setting!r}, which was not found" if words else "none is on PATH"
    raise TileCompilerExecutionError(f"the CPU back end needs a C compiler, but {cause}. {_ADVICE}")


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
                with contextlib.suppress(ProcessLookupError):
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

    def load(self) -> int:
        if status := self._process.wait():
            raise TileCompilerExecutionError(
                f"the C compiler `{self.job.command[0]}` failed with status {status}. {_ADVICE}. "
                f"It said:\n{self._output[:2000].decode(errors='replace')}"
            )
        self.__exit__()
        if stored := cache.store(self.job.key, self._library.read_bytes()):
            with contextlib.suppress(OSError):
                return _open(stored)
        return _open(self._library)


def _build_all(jobs: list[_Job], timeout: float | None) -> dict[str, int]:
    """Runs several compilers at once, from this thread, so that any error stops them all."""
    most, entries = min(os.cpu_count() or 1, _MOST_COMPILERS), {}
    running: list[_Compiler] = []
    jobs.sort(key=lambda job: len(job.source))
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tilewright-"))
        selector = stack.enter_context(selectors.PollSelector())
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


def _open(library: Path) -> int:
    entry = ctypes.CDLL(str(library))[_ENTRY_NAME]
    return ctypes.c_void_p.from_buffer(entry).value or 0
