"""Builds exported C, and calls it through its header's own prototype."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import tilewright as tw

CC = os.environ.get("CC", "cc").split()
STRICT = ["-std=c11", "-Wall", "-Wextra", "-Werror"]
EXAMPLE = Path(__file__).parents[1] / "examples/export"
OK, BAD_ARGUMENT, UNSUPPORTED, OUT_OF_MEMORY, FAILED = range(5)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def as_tensor(array, **fields):
    sizes = ctypes.c_int64 * array.ndim
    strides = sizes(*(stride // array.itemsize for stride in array.strides))
    code = {"i": 0, "u": 1, "f": 2, "V": 4, "b": 6}[array.dtype.kind]
    tensor = DLTensor(
        array.ctypes.data,
        1,
        0,
        array.ndim,
        code,
        8 * array.itemsize,
        1,
        sizes(*array.shape),
        strides,
    )
    tensor.array = array
    for name, value in fields.items():
        setattr(tensor, name, value)
    return tensor


def _converted(declaration, value):
    kind = declaration.split()[0]
    if "grid[3]" in declaration:
        return value and (ctypes.c_int32 * 3)(*value)
    if "DLTensor" not in declaration:
        return getattr(ctypes, f"c_{kind.removesuffix('_t')}")(value)
    items = value if isinstance(value, list) else [] if value is None else [value]
    tensors = [as_tensor(item) if isinstance(item, np.ndarray) else item for item in items]
    return (DLTensor * len(tensors))(*tensors) if tensors else None


class Exported:
    """Calling it gives the status and the message."""

    def __init__(self, folder, function, *args, flags=(), **options):
        header, source = tw.export(function, *args, directory=folder, **options)
        library = source.with_suffix(".so")
        shared = ["-fPIC", "-shared", "-lm", "-ldl", "-pthread"]
        shared += ["-Wl,-z,defs"] * (sys.platform == "linux")  # which macOS implies
        subprocess.run([*CC, *STRICT, *flags, source, *shared, "-o", library], check=True)
        self.header = header.read_text()
        symbol, declarations = re.search(r"Status (\w+)\((.*?)\);", self.header, re.S).groups()
        self._declarations = declarations.split(",")[:-2]
        self._function = ctypes.CDLL(str(library))[symbol]

    def __call__(self, *values, stream=None):
        error = ctypes.create_string_buffer(1024)
        pairs = zip(self._declarations, values, strict=True)
        status = self._function(
            *(_converted(*pair) for pair in pairs), ctypes.c_void_p(stream), error
        )
        return status, error.value.decode()


def run_example(folder, target, *flags, environment=None):
    """By the two commands in the example's docstring."""
    export = [sys.executable, "-m", "tilewright", "export", f"{EXAMPLE}/model.py:classify"]
    subprocess.run([*export, "--target", target, "-o", folder], check=True)
    files = [EXAMPLE / "main.c", folder / "classify.c", "-lm", "-ldl", "-pthread"]
    subprocess.run([*CC, *STRICT, *flags, f"-I{folder}", *files, "-o", folder / "main"], check=True)
    return subprocess.run([folder / "main"], env=environment or {}, capture_output=True, text=True)


def check_example_output(output):
    def filled(step, *shape):
        return (np.arange(np.prod(shape)) * step % 101 - 50).reshape(shape) / 100

    logits = np.maximum(filled(7, 5, 32) @ filled(13, 32, 64), 0) @ filled(29, 64, 10) / 0.5
    rows = np.array(re.findall(r"class (\d), with probability (\S+)", output), float)
    np.testing.assert_array_equal(rows[:, 0], logits.argmax(1))
    np.testing.assert_allclose(rows[:, 1], np.exp(logits).max(1) / np.exp(logits).sum(1), atol=2e-5)
