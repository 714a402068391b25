"""The layer over the operating system, on made-up answers from Linux and from macOS."""

import ctypes
import mmap
import re
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "csrc"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's headers")


def build_layer(folder, *flags):
    command = ["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{SOURCE}", *flags]
    subprocess.run([*command, SOURCE / "runtime/system.c", "-o", folder / "system.so"], check=True)
    return ctypes.CDLL(str(folder / "system.so"))


@pytest.fixture(scope="module")
def linux(tmp_path_factory):
    return build_layer(tmp_path_factory.mktemp("linux"))


V1 = {"cpu,cpuacct/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "files", "processors"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 0),
        ("0::/", {"cpu.max": "5000 100000"}, 1),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "200000 50000"}, 4),
        ("5:memory:/x\n3:cpu,cpuacct:/x", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "200000"}, 2),
        ("3:cpu,cpuacct:/", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, 0),
        ("nonsense", {}, 0),
    ],
)
def test_a_containers_quota(linux, tmp_path, groups, files, processors):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert linux.system_processor_limit(bytes(tmp_path)) == processors


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="has none")
@pytest.mark.parametrize("size", [1 << 20, 8 << 20])
def test_only_the_whole_pages_of_a_large_allocation_become_huge(linux, size):
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    linux.system_prefer_huge_pages(ctypes.c_void_p(start + 64), ctypes.c_size_t(size - 128))
    listing = Path("/proc/self/smaps").read_text()
    areas = re.findall(r"^(\w+)-(\w+) .*?VmFlags:([^\n]*)", listing, re.M | re.S)
    huge = [
        (int(low, 16) - start, int(high, 16) - start) for low, high, flags in areas if "hg" in flags
    ]
    expected = [(mmap.PAGESIZE, size - mmap.PAGESIZE)] if size > 4 << 20 else []
    assert [(low, high) for low, high in huge if high > 0 and low < size] == expected


# Answers from the environment, in the sizes that macOS gives.
SYSCTL = """
#include <stdlib.h>
#include <string.h>
static int sysctlbyname(const char *name, void *answer, size_t *size, void *new, size_t new_size) {
    const char *text = getenv(name);
    if (!text)
        return -1;
    int number = atoi(text);
    size_t needed = *text > '9' ? strlen(text) + 1 : sizeof number;
    if (needed > *size)
        return -1;
    memcpy(answer, *text > '9' ? (const void *)text : &number, *size = needed);
    return 0;
}
"""
DOTPROD, I8MM, BF16 = 16, 32, 64


@pytest.fixture(scope="module")
def macos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("macos")
    (folder / "sys").mkdir()
    (folder / "sys/sysctl.h").write_text(SYSCTL)
    return build_layer(folder, "-U__linux__", "-D__APPLE__", f"-I{folder}")


@pytest.mark.parametrize(
    ("levels", "cores"),
    [
        ({"Performance": 8, "Efficiency": 2}, 8),
        ({"Super": 6, "Performance": 12}, 18),
        ({"Standard": 3}, 3),
        ({}, 0),
    ],
)
def test_a_macs_efficiency_cores_are_left_out(macos, monkeypatch, levels, cores):
    monkeypatch.setenv("hw.nperflevels", str(len(levels)))
    for level, (kind, count) in enumerate(levels.items()):
        monkeypatch.setenv(f"hw.perflevel{level}.name", kind)
        monkeypatch.setenv(f"hw.perflevel{level}.logicalcpu", str(count))
    assert macos.system_processor_limit(b"") == cores


def test_a_macs_cache_and_instructions(macos, monkeypatch):
    assert (macos.system_l2_bytes(b""), macos.system_arm_dot_products()) == (0, DOTPROD)
    monkeypatch.setenv("hw.perflevel0.l2cachesize", str(12 << 20))
    monkeypatch.setenv("hw.perflevel0.cpusperl2", "4")
    monkeypatch.setenv("hw.optional.arm.FEAT_I8MM", "1")
    monkeypatch.setenv("hw.optional.arm.FEAT_BF16", "0")
    assert (macos.system_l2_bytes(b""), macos.system_arm_dot_products()) == (
        3 << 20,
        DOTPROD | I8MM,
    )
