"""Reports and sites as HTML, for a notebook or a page that stands alone.

There are no scripts and nothing is fetched. All text passes through `escape`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from html import escape

from . import charts, grids, wording
from .results import Line, Report, Site

_LONGEST_GAP = 8  # lines of source with no cost that are shown between two with some

# Colours are inherited or translucent, so that they suit a light or a dark notebook.
_STYLE = """<style>
.tilewright { font: 13px/1.45 system-ui, sans-serif; }
.tilewright h2, .tilewright h3 { margin: 1.1em 0 .4em; }
.tilewright table { border-collapse: collapse; }
.tilewright th, .tilewright td { padding: 1px 8px; text-align: left; vertical-align: top; }
.tilewright th { border-bottom: 1px solid #8886; white-space: nowrap; }
.tilewright td { white-space: pre-wrap; }
.tilewright .figures th, .tilewright .figures td { text-align: right; white-space: pre; }
.tilewright .figures .code { text-align: left; font: 12px/1.55 ui-monospace, monospace; }
.tilewright .ruled td { border-bottom: 1px solid #8883; }
.tilewright .row { display: flex; flex-wrap: wrap; gap: 0 40px; align-items: flex-start; }
.tilewright .wide { overflow-x: auto; }
.tilewright .note { border-left: 3px solid #e69f00; padding-left: 8px; margin: 4px 0; }
</style>"""


def _cells(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _table(kind: str, headings: Sequence[str], rows: Iterable[str]) -> str:
    head = f"<tr>{_cells('th', headings)}</tr>" if headings else ""
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="wide"><table class="{kind}">{head}{body}</table></div>'


def _plain_table(kind: str, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return _table(kind, headings, (_cells("td", row) for row in rows))


def _source_row(file: str, number: int, line: Line | None, total_ns: float) -> str:
    share = 100 * line.time_ns / total_ns if line and total_ns else 0
    bar = f"background: linear-gradient(90deg, #e69f0066 {share:.1f}%, #0000 0)"
    figures = wording.line_cells(line) if line else [""] * len(wording.LINE_HEADINGS)
    code = escape(f"{number:4}  {wording.source(file, number)}")
    return f'{_cells("td", figures)}<td class="code" style="{bar}">{code}</td>'


def _source_html(report: Report) -> str:
    rows = []
    for file, lines in itertools.groupby(report.lines, lambda line: line.file):
        rows.append(f'<td colspan="{len(wording.LINE_HEADINGS)}"></td>')
        rows[-1] += f'<td class="code"><b>{escape(wording.file_name(file))}</b></td>'
        previous = None
        for line in lines:
            gap = range((previous or line.line) + 1, line.line)
            if len(gap) > _LONGEST_GAP:
                rows.append("<td>&nbsp;</td>")
            else:
                rows += [_source_row(file, number, None, 0) for number in gap]
            rows.append(_source_row(file, line.line, line, report.time_ns))
            previous = line.line
    return _table("figures", [*wording.LINE_HEADINGS, ""], rows)


def _report_body(report: Report) -> str:
    notes = "".join(
        f'<p class="note">{escape(wording.place(note.file, note.line))}: {escape(note.text)}</p>'
        for note in report.notes
    )
    kernels = ["kernel", *wording.KERNEL_HEADINGS]
    rows = wording.fusion_rows(report)
    fusion = (
        f"<h3>Fusion</h3>{_plain_table('ruled', wording.FUSION_HEADINGS, rows)}" if rows else ""
    )
    return (
        f"<h2>{escape(report.function)} on {escape(report.target)}</h2>{notes}"
        f'<div class="row"><div><h3>Cost</h3>{_plain_table("", [], wording.summary(report))}'
        f"<h3>Occupancy</h3>{_plain_table('figures', kernels, wording.kernel_rows(report))}</div>"
        f"<div><h3>Roofline</h3>{charts.roofline(report)}</div></div>"
        f"{fusion}<h3>Source</h3>{_source_html(report)}"
        f"<h3>Timeline</h3>{charts.timeline(report)}"
    )


def _sites_body(sites: Sequence[Site]) -> str:
    table = _plain_table("ruled", wording.SITE_HEADINGS, map(wording.site_cells, sites))
    placements = "".join(
        f"<div><p><b>{escape(wording.place(site.file, site.line))}</b> {escape(site.detail)}</p>"
        f"{grids.placement_html(site.placement)}</div>"
        for site in sites
        if site.placement and any(site.placement.splits)
    )
    return table + (placements and f'<h3>Placements</h3><div class="row">{placements}</div>')


def _framed(body: str) -> str:
    return f'{_STYLE}<div class="tilewright">{body}</div>'


def report_html(report: Report) -> str:
    return _framed(_report_body(report))


def sites_html(sites: Sequence[Site]) -> str:
    return _framed(_sites_body(sites))


def page_html(report: Report, sites: Sequence[Site]) -> str:
    body = _framed(f"{_report_body(report)}<h3>Instructions</h3>{_sites_body(sites)}")
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width"><meta name="color-scheme" '
        f'content="light dark"><title>{escape(report.function)} on {escape(report.target)}</title>'
        f'</head><body style="margin: 0 24px 24px">{body}</body></html>\n'
    )
