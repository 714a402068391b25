import os
import subprocess
from pathlib import Path

import pytest
from toolkit import require_linux

ROOT = Path(__file__).parents[2]
CC = os.environ.get("CC", "cc").split()


@pytest.fixture(scope="session")
def simulated_cuda(tmp_path_factory):
    """A folder with a libcudart and a libcuda whose one GPU is a simulated H100."""
    require_linux()
    folder, source = tmp_path_factory.mktemp("cuda"), ROOT / "csrc"
    files = [Path(__file__).with_name("simulated_cudart.c"), source / "runtime/host_api.c"]
    files += [source / "target/target.c", source / "target/features.c"]
    files += [source / "runtime/system.c"]
    files += [*source.glob("base/*.c"), *source.glob("sim/*/*.c")]
    runtime, shared = folder / "libcudart.so.13", [*CC, "-shared", "-fPIC", "-Wl,--no-as-needed"]
    flags = ["-O1", "-std=c11", "-D_GNU_SOURCE", "-fvisibility=hidden", f"-I{source}"]
    soname = f"-Wl,-soname,{runtime.name}"
    subprocess.run([*shared, *flags, soname, *files, "-lm", "-o", runtime], check=True)
    subprocess.run([*shared, runtime, "-o", folder / "libcuda.so.1"], check=True)
    return folder
