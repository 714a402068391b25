"""`TileWarning`: where it points, and how often it is given."""

import sys
import warnings

import pytest

import tilewright as tw
from tilewright._errors import warn_once


def new_function():
    return tw.jit(lambda x: x)


def test_each_function_warns_once_at_the_calling_line():
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        for function in 2 * [new_function(), new_function()]:
            warn_once(function, "write this instead")
            line = sys._getframe().f_lineno - 1
    assert [(w.category, w.filename, w.lineno) for w in given] == 2 * [
        (tw.TileWarning, __file__, line)
    ]


def test_a_warning_that_is_made_an_error_is_raised_every_time():
    function = new_function()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(2):
            with pytest.raises(tw.TileWarning, match="instead"):
                warn_once(function, "write this instead", ("model.py", 7, 0, 0))
