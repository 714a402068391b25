"""Reports and sites for a terminal. Every cell is a `Text`, so the user's code is never markup."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console, Group
from rich.table import Column, Table
from rich.text import Text

from . import wording
from .results import Report, Site, Span

PLAIN_WIDTH = 140
_SOURCE_WIDTH = 44


def make_table(columns: Sequence[Column | str], rows: Iterable[Sequence[str]]) -> Table:
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    table.show_header = bool(columns)
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _figures(headings: Iterable[str]) -> list[Column]:
    return [Column(heading, justify="right", no_wrap=True) for heading in headings]


def _span_rows(spans: Iterable[Span], depth: int = 0) -> Iterator[list[str]]:
    for span in spans:
        trips = f" x {span.trips:g}" if span.op == "loop" else ""
        times = map(wording.duration, (span.start_ns, span.end_ns - span.start_ns))
        yield ["  " * depth + span.op + trips, wording.place(span.file, span.line), *times]
        yield from _span_rows(span.children, depth + 1)


def _line_rows(report: Report) -> Iterator[list[str]]:
    for line in report.lines:
        code = Text(wording.source(line.file, line.line).strip())
        code.truncate(_SOURCE_WIDTH, overflow="ellipsis")
        yield [wording.place(line.file, line.line), *wording.line_cells(line), code.plain]


def report_tables(report: Report) -> Group:
    kernels, fusion = wording.kernel_rows(report), wording.fusion_rows(report)
    by_line = [Column("line", no_wrap=True), *_figures(wording.LINE_HEADINGS), Column("source")]
    return Group(
        Text(f"{report.function} on {report.target}", "bold"),
        make_table([], wording.summary(report)),
        "",
        make_table(["kernel", *_figures(wording.KERNEL_HEADINGS)], kernels),
        "",
        *([Group(make_table(wording.FUSION_HEADINGS, fusion), "")] if fusion else []),
        make_table(by_line, _line_rows(report)),
        "",
        make_table(
            ["timeline", "line", *_figures(["start", "length"])], _span_rows(report.timeline)
        ),
        *(Text(f"{wording.place(note.file, note.line)}: {note.text}") for note in report.notes),
    )


def site_tables(sites: Iterable[Site]) -> Group:
    return Group(make_table(wording.SITE_HEADINGS, map(wording.site_cells, sites)))


def plain_text(tables: Group, encoding: str = "utf-8") -> str:
    """With only such characters as `encoding` has."""
    file = io.TextIOWrapper(io.BytesIO(), encoding, errors="replace")
    Console(file=file, width=PLAIN_WIDTH, force_jupyter=False, color_system=None).print(tables)
    file.seek(0)
    return "\n".join(line.rstrip() for line in file)
