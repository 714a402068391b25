"""Libraries written for cuTile reach past its public module."""

import subprocess
import sys

PROGRAM = """
import tilewright as tw
tw.compat.install()

import cuda.tile._stub as stub
from cuda.tile._datatype import float8_e4m3fn
from cuda.tile._numeric_semantics import RoundingMode

assert (stub.load, float8_e4m3fn, RoundingMode) == (tw.load, tw.float8_e4m3fn, tw.RoundingMode)

def copy(x): ...
assert tw.kernel(copy)._pyfunc is copy
"""


def test_public_names_come_from_the_modules_that_define_them_in_cutile():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
