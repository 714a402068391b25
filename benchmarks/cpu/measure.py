"""Fair timing of several programs that do the same work."""

import importlib.metadata
import importlib.util
import os
import platform
import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROUNDS = 5
TURN_SECONDS = 0.15
# OpenBLAS and OpenMP keep their threads spinning for a while after a call.
PAUSE_SECONDS = 0.08


@dataclass
class Row:
    work: str
    ours: float
    peer: str
    theirs: float
    relative_work: float = 1  # how much more we do than the peer, as when moving more bytes

    @property
    def ratio(self):
        return self.relative_work * self.theirs / self.ours


@dataclass
class Peer:
    name: str
    call: Callable
    check: Callable | None = None  # if its answer differs from ours
    relative_work: float = 1


def is_installed(name):
    return importlib.util.find_spec(name) is not None


def thread_count():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def take_turn(call):
    time.sleep(PAUSE_SECONDS)
    times = []
    while sum(times) < TURN_SECONDS or len(times) < 2:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def compare(work, ours, check, peers):
    """Check each call's result, then time the calls in turn. Gives a row of medians per peer."""
    if not peers:
        return []
    check(ours())
    for peer in peers:
        (peer.check or check)(peer.call())
    calls = [ours, *(peer.call for peer in peers)]
    times = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, samples in zip(calls, times, strict=True):
            samples += take_turn(call)
    own, *others = map(statistics.median, times)
    return [
        Row(work, own, peer.name, seconds, peer.relative_work)
        for peer, seconds in zip(peers, others, strict=True)
    ]


def duration(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-4 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def processor():
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def describe_machine():
    command = f"{os.environ.get('CC', 'cc')} --version"
    compiler = subprocess.run(command, shell=True, capture_output=True, text=True).stdout
    versions = [
        f"{name} {importlib.metadata.version(name)}"
        for name in ("numpy", "torch", "numba", "triton")
        if is_installed(name)
    ]
    parts = [processor(), f"{thread_count()} threads", *compiler.splitlines()[:1], *versions]
    return "; ".join(parts)
