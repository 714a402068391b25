"""The tutorial notebook, executed on a real IPython kernel."""

import base64
import pickle
import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

TUTORIAL = Path(__file__).parents[2] / "examples" / "tutorial.ipynb"

PICKLE = "import base64, pickle; print(base64.b64encode(pickle.dumps(apply)).decode())"
REDEFINE = "@tw.kernel\ndef show(x):\n    print('redefined')\nshow[1](x)"
BOTH = """import contextlib, io
with contextlib.redirect_stdout(io.StringIO()) as text:
    first[1](x), timed[1](x)
print(text.getvalue())"""
TIMED = "%%time\n@tw.kernel\ndef timed(x):\n    print('timed', {}, end=' ')\n"


@pytest.fixture(scope="module")
def output_of():
    """The last output of the last cell that holds some text."""
    notebook = nbformat.read(TUTORIAL, 4)
    timed = [TIMED.format(1), "first = timed", TIMED.format(2), BOTH]
    notebook.cells += map(nbformat.v4.new_code_cell, [PICKLE, REDEFINE, *timed])
    NotebookClient(notebook, timeout=120).execute()
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    return lambda text: next(cell for cell in reversed(cells) if text in cell.source).outputs[-1]


def test_redefining_a_helper_or_a_kernel_takes_effect(output_of):
    assert "[0., 0., 0., 1., 2.]" in output_of("tw.maximum").data["text/plain"]
    assert "[4., 1., 0., 1., 4.]" in output_of("tile * tile").data["text/plain"]
    assert output_of("redefined").text == "redefined\n"


def test_kernels_can_be_defined_in_timed_cells(output_of):
    assert output_of("first[1]").text == "timed 1 timed 2 \n"


def test_print_reaches_the_cell(output_of):
    assert output_of("show[2]").text.splitlines() == [
        "block 0 has [-2.0, -1.0, 0.0, 1.0]",
        "block 1 has [2.0, 0.0, 0.0, 0.0]",
    ]


@pytest.mark.parametrize(
    ("cell", "error", "line"),
    [
        ("clash[1]", "TileTypeError", "+ tw.load(x, (0,), (8,))"),
        ("racy[2]", "SimulationError", "tw.full"),
    ],
)
def test_an_error_quotes_the_cells_line_and_none_of_ours(output_of, cell, error, line):
    output = output_of(cell)
    assert output.ename == error
    assert line in output.evalue and "^" in output.evalue
    assert not re.search(r"tilewright/\w+/", "".join(output.traceback))


def test_kernels_display_their_code(output_of):
    page = output_of('target="h100"').data["text/html"]
    assert "<summary>IR</summary>" in page and ".entry" in page


def test_a_cells_kernel_runs_in_another_process(output_of):
    kernel = pickle.loads(base64.b64decode(output_of("pickle.dumps").text))
    x = np.arange(4, dtype=np.float32)
    kernel[1](x, x, 4)
    assert x.tolist() == [0, 1, 4, 9]
