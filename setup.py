"""Builds the C core. Everything else about the package is in pyproject.toml."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

# Folding must round exactly as generated code does, so the C compiler may fuse nothing. Line tables
# would make the wheel a third larger; a backtrace still has the functions' names.
FLAGS = ["-std=c11", "-O2", "-g0", "-ffp-contract=off", "-fvisibility=hidden", "-Wall", "-Wextra"]


class ParallelBuild(build_ext):
    """Compiles the files of one extension side by side; setuptools takes them one at a time."""

    def build_extensions(self):
        compile_files = self.compiler.compile

        def compile_in_parallel(sources, **options):
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return list(pool.map(lambda path: compile_files([path], **options)[0], sources))

        self.compiler.compile = compile_in_parallel
        super().build_extensions()


class BuildWithSources(build_py):
    """`tw.export` writes parts of the core into the C that it makes, so a wheel carries them."""

    def run(self):
        super().run()
        unused = shutil.ignore_patterns("analysis", "binding", "sim", "*.py")
        copy = Path(self.build_lib, "tilewright/_export/csrc")
        shutil.copytree("csrc", copy, ignore=unused, dirs_exist_ok=True)


def files(pattern):
    return sorted(str(path) for path in Path("csrc").rglob(pattern))


core = Extension(
    "tilewright._core",
    sources=files("*.c"),
    depends=files("*.h"),
    include_dirs=["csrc", numpy.get_include()],
    define_macros=[("_GNU_SOURCE", None)],
    extra_compile_args=[*FLAGS, "-pthread"],
    extra_link_args=["-pthread"],
    libraries=["m", "dl"],
)

setup(ext_modules=[core], cmdclass={"build_ext": ParallelBuild, "build_py": BuildWithSources})
