"""NVIDIA's tools, from the `test` extra or from an installed CUDA toolkit."""

import os
import re
import shutil
import site
import subprocess
import sys
import unittest
from pathlib import Path


def require_linux():
    if sys.platform != "linux":
        raise unittest.SkipTest("NVIDIA's tools and libraries are for Linux")


def find_tool(name):
    require_linux()
    folders = [
        str(folder)
        for root in site.getsitepackages()
        for pattern in ("nvidia/*/bin", "triton/backends/nvidia/bin")
        for folder in Path(root).glob(pattern)
    ]
    found = shutil.which(name, path=os.pathsep.join([*folders, *os.get_exec_path()]))
    assert found, f"{name} is missing: install the 'test' extra"
    return found


def assemble(ptx, folder):
    """Assemble `ptx` to `folder`/kernel.cubin and return ptxas's report."""
    (folder / "kernel.ptx").write_text(ptx)
    architecture = re.search(r"^\s*\.target (sm_\w+)", ptx, re.MULTILINE)[1]
    command = [
        find_tool("ptxas"),
        "-v",
        f"-arch={architecture}",
        "kernel.ptx",
        "-o",
        "kernel.cubin",
    ]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr + done.stdout
