"""The driver's artefact depends on a function and a target, and on nothing of the host."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright._host import compiling, devices

SOURCE = Path(__file__).parents[2] / "csrc"

# A kind of processor that this one is not, its compiler, and its number in an ELF header.
OTHER_CPUS = {
    "x86_64": ("neon", "aarch64-linux-gnu", 183),
    "aarch64": ("avx2", "x86_64-linux-gnu", 62),
    "arm64": ("avx2", "x86_64-linux-gnu", 62),
}


@tw.jit
def two_layers(x, weight):
    return tw.sum(tw.maximum(x @ weight, 0) @ weight, 0)


def sources_for(device):
    x = np.zeros((512, 512), np.float32)
    _, parameters = two_layers._describe(device, x, x.copy())
    return compiling.make_program(two_layers, device, parameters).kernel_sources()


def test_a_tensor_function_compiles_for_a_cpu_that_is_not_the_host(tmp_path):
    machine, triple, elf_machine = OTHER_CPUS[platform.machine()]
    sources = sources_for(devices.cpu_device(machine))
    assert sources and set(sources).isdisjoint(sources_for(devices.cpu_device()))
    compilers = [f"{triple}-gcc"], ["clang", f"--target={triple}"]
    compiler = next((words for words in compilers if shutil.which(words[0])), None)
    if compiler is None:
        pytest.skip(f"needs a C compiler for {triple}")
    for source in sources:
        flags = source.splitlines()[0].split()[2:]
        command = [*compiler, *flags, "-c", "-x", "c", "-", "-o", tmp_path / "kernel.o"]
        subprocess.run(command, input=source, text=True, check=True)
        assert (tmp_path / "kernel.o").read_bytes()[18] == elf_machine


def test_the_hosts_settings_do_not_reach_another_cpus_code(monkeypatch):
    device = devices.cpu_device("avx512")
    before = sources_for(device)
    monkeypatch.setenv("TILEWRIGHT_CPU_MACHINE", "portable")
    assert sources_for(device) == before


def test_nothing_below_the_runtime_reads_the_host():
    readers = (
        r"\b(getenv|sysconf|sched_getaffinity|pool_thread_count|processor_best_machine)\((?!void)"
    )
    for layer in ("base", "algebra", "ir", "target", "passes", "codegen", "driver"):
        for path in (SOURCE / layer).rglob("*.[ch]"):
            assert not re.search(readers, path.read_text()), path
