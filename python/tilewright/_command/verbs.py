"""The verbs that compile a function without running it."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
from pathlib import Path

from .. import _core
from .._analysis import pictures, tables
from .._analysis.calls import split_positional
from .._errors import TileValueError
from .output import Output
from .reading import read_call, read_described

FORMS = {
    "ir": "the optimised IR",
    "c": "C for this machine's CPU",
    "ptx": "PTX for the target (the default, unless that is cpu)",
    "passes": "the IR after each pass",
}


def analyze(options: argparse.Namespace) -> Output:
    """Report flops, traffic, the roofline and a predicted timeline."""
    call = read_call(options)
    report = call.report(options.target)
    if options.html:
        page = pictures.page_html(report, call.sites(options.target))
        Path(options.html).write_text(page, encoding="utf-8")
    if options.json:
        return Output(json.dumps(dataclasses.asdict(report), indent=2))
    return Output(tables.report_tables(report))


def candidates(options: argparse.Namespace) -> Output:
    """List the instructions chosen, those that would work, and why the rest are refused."""
    sites = read_call(options).sites(options.target)
    if options.json:
        return Output(json.dumps({"sites": list(map(dataclasses.asdict, sites))}, indent=2))
    return Output(tables.site_tables(sites))


def emit(options: argparse.Namespace) -> Output:
    """Print the generated PTX or C, the IR, or the IR after each pass."""
    call, target = read_call(options), options.target
    if options.form == "c":
        target = "cpu"
    elif options.form == "ptx" and target == "cpu":
        raise TileValueError("--ptx needs a GPU as the target, not cpu")
    elif options.form == "passes":
        os.environ["TILEWRIGHT_CHECK_PASSES"] = "1"  # which also keeps the text of each
    program = call.program(target)
    if options.form == "passes":
        passes = _core.program_passes(program)
        return Output("\n".join(f"# after {name}\n{text}" for name, text in passes))
    return Output(program.ir() if options.form == "ir" else program.source())


def export(options: argparse.Namespace) -> Output:
    """Write FUNCTION.h and FUNCTION.c, which need neither Python nor Tilewright."""
    from .._export.exporting import write_export

    function, arguments, grid, dims = read_described(options)
    if dims:
        raise TileValueError(
            f"an exported function finds its dims from its arrays, so leave out --dim {dims[0][0]}"
        )
    args, kwargs = split_positional(function, arguments)
    paths = write_export(function, args, kwargs, options.output, options.target, grid, options.name)
    return Output("\n".join(map(str, paths)))
