"""What `tw.analyze` and `tw.candidates` return: the core's tuples, with names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

LEVELS = ("gmem", "smem", "rmem")


@dataclass(frozen=True)
class Traffic:
    """The bytes that all blocks together read from and write to one level of memory."""

    read: int
    written: int


@dataclass(frozen=True)
class Line:
    """The cost of one line of source. `peak` is what is live while it runs."""

    file: str
    line: int
    flops: int
    time_ns: float
    traffic: dict[str, Traffic]
    peak: dict[str, int]


@dataclass(frozen=True)
class Span:
    """A stretch of the predicted time. A loop's `children` are the spans of its first trip.

    A span covers its operation in all blocks. A load that runs ahead gets only the time that is
    spent waiting for it.
    """

    op: str
    file: str
    line: int
    start_ns: float
    end_ns: float
    trips: float
    """How often a loop runs: the mean, if blocks differ."""
    children: tuple[Span, ...]


@dataclass(frozen=True)
class Occupancy:
    """How one of the call's kernels fills the machine. `time_ns` is for all its launches."""

    file: str
    line: int
    launches: int
    blocks: int
    flops_per_block: int
    """The flops of one block's whole tiles."""
    threads: int
    shared_bytes: int
    registers: int
    """An estimate for one thread. The driver allocates them."""
    resident_blocks: int
    """The blocks that one multiprocessor holds at once."""
    waves: float
    time_ns: float
    lines: tuple[tuple[str, int], ...] = ()
    """The files and lines of a tensor function that were fused into this kernel."""


@dataclass(frozen=True)
class Temporary:
    """An array that a tensor function stores between kernels, and why it was not fused away."""

    file: str
    line: int
    bytes: int
    reason: str


@dataclass(frozen=True)
class Note:
    """Something that the analysis had to assume, or that the author should know."""

    file: str
    line: int
    text: str


@dataclass(frozen=True)
class Report:
    """What one call costs. Print it, or show it in a notebook. Times are predictions."""

    function: str
    """The name of the kernel or the tensor function."""
    target: str
    """The machine that the report is for."""
    flops: int
    """The float arithmetic of the whole call.

    A matmul is twice its result's elements times its contraction. Other float arithmetic is one for
    each element of the result, even `exp`, and a reduction one for each element of its input. Casts
    and comparisons are free. A kernel counts its whole tiles. A tensor function counts its whole
    arrays, however they are tiled, padded or split.
    """
    flops_per_block: int
    """The flops of one block. Among several kernels, it is of the one whose blocks do most."""
    traffic: dict[str, Traffic]
    """The bytes moved in `"gmem"`, `"smem"` and `"rmem"`: global, shared and register memory.

    Each operation reads its operands and writes its result where they are held. A literal costs its
    width, and a reshape, a transpose or a broadcast nothing. Shared traffic covers placed values,
    matmul operands and TMA stores, but not changes of layout or the partial results of reductions.
    """
    peak: dict[str, int]
    """The most bytes in use at each level.

    For `"rmem"` that is the tiles that are live at once in a block, for `"smem"` what a launch asks
    for, and for `"gmem"` the size of a launch's arrays.
    """
    distinct_bytes: int
    """The global bytes that a perfect cache would still move, added over launches."""
    compute_ns: float
    """The time that the flops would take at the hardware's peak."""
    memory_ns: float
    """The time that the distinct bytes would take at the hardware's peak."""
    roofline_ns: float
    """The greater of `compute_ns` and `memory_ns`, which no code can beat."""
    bound: Literal["compute", "memory"]
    """Which of the two is greater."""
    time_ns: float
    """The predicted time of the call."""
    launches: int
    """The number of kernel launches in the call."""
    timeline: tuple[Span, ...]
    """The predicted time, operation by operation."""
    lines: tuple[Line, ...]
    """The cost of each line. A launch's fixed cost is on none; it is the `launch` span."""
    kernels: tuple[Occupancy, ...]
    """The kernels that the call launches."""
    notes: tuple[Note, ...]
    """Each assumption that was needed, and each hint or placement that was not obeyed.

    A note also warns if registers spill, or if the call cannot fit the GPU's memory.
    """
    temporaries: tuple[Temporary, ...] = ()
    """The arrays that a tensor function stores between its kernels."""
    device_bytes: int = 0
    """The most global memory that the call holds at once: arguments, results and temporaries.

    Views count their gaps, and count once where they overlap.
    """

    def __repr__(self) -> str:
        from .tables import plain_text, report_tables

        return plain_text(report_tables(self))

    def _repr_html_(self) -> str:
        from .pictures import report_html

        return report_html(self)


@dataclass(frozen=True)
class Placement:
    """Where a reshard puts a value. For each axis, `splits` has the mesh axes and their extents."""

    shape: tuple[int, ...]
    splits: tuple[tuple[tuple[str, int], ...], ...]

    def _repr_html_(self) -> str:
        from .grids import placement_html

        return placement_html(self)


@dataclass(frozen=True)
class Site:
    """One operation, and the instructions that it could become."""

    op: Literal["matmul", "load", "store", "reshard", "move", "elementwise"]
    file: str
    line: int
    detail: str
    """The tile's type, or for a reshard one unit's share."""
    chosen: str
    """The instruction that the generated code has."""
    candidates: tuple[str, ...]
    """Those that would work, with the chosen one."""
    refused: dict[str, str]
    """Each other instruction, and why it would not work."""
    placement: Placement | None
    """Where a reshard puts its value."""


class Sites(list[Site]):
    """A list of sites that prints as a table."""

    def __str__(self) -> str:
        from .tables import plain_text, site_tables

        return plain_text(site_tables(self))

    def _repr_html_(self) -> str:
        from .pictures import sites_html

        return sites_html(self)


def _cost(
    flops: float, time_ns: float, read: list[float], written: list[float], peak: list[float]
) -> dict[str, Any]:
    traffic = map(Traffic, map(round, read), map(round, written))
    return {
        "flops": round(flops),
        "time_ns": time_ns,
        "traffic": dict(zip(LEVELS, traffic, strict=True)),
        "peak": dict(zip(LEVELS, map(round, peak), strict=True)),
    }


def _span(
    op: str, place: tuple[str, int], start: float, end: float, trips: float, children: list[Any]
) -> Span:
    count = int(trips) if trips.is_integer() else trips
    return Span(op, *place, start, end, count, tuple(_span(*child) for child in children))


def _occupancy(place: tuple[str, int], *figures: Any) -> Occupancy:
    launches, blocks, flops, *rest, lines = figures
    rest.append(tuple(sorted({*lines})))
    return Occupancy(*place, round(launches), round(blocks), round(flops), *rest)


def _flops_per_block(flops: int, kernels: tuple[Occupancy, ...]) -> int:
    if len(kernels) == 1:
        return flops // max(kernels[0].launches * kernels[0].blocks, 1)
    return max((kernel.flops_per_block for kernel in kernels), default=0)


def make_report(function: str, target: str, found: tuple[Any, ...]) -> Report:
    total, figures, spans, lines, launched, notes, stored = found
    device_bytes, distinct_bytes, compute_ns, memory_ns = figures
    kernels = tuple(_occupancy(*kernel) for kernel in launched)
    cost = _cost(*total)
    return Report(
        function,
        target,
        flops_per_block=_flops_per_block(cost["flops"], kernels),
        device_bytes=round(device_bytes),
        distinct_bytes=round(distinct_bytes),
        compute_ns=compute_ns,
        memory_ns=memory_ns,
        roofline_ns=max(compute_ns, memory_ns),
        bound="compute" if compute_ns > memory_ns else "memory",
        launches=sum(kernel.launches for kernel in kernels),
        timeline=tuple(_span(*span) for span in spans),
        lines=tuple(Line(*place, **_cost(*own)) for place, own in sorted(lines)),
        kernels=kernels,
        notes=tuple(Note(place[0], place[1], text) for place, text in notes),
        temporaries=tuple(
            Temporary(file, line, round(size), why) for (file, line), size, why in stored
        ),
        **cost,
    )


def _placement(shape: tuple[int, ...], cuts: list[tuple[int, str, int]]) -> Placement:
    splits = [
        [(name, parts) for at, name, parts in cuts if at == axis] for axis in range(len(shape))
    ]
    return Placement(shape, tuple(map(tuple, splits)))


def make_sites(found: tuple[Any, ...]) -> Sites:
    by_line = sorted(found, key=lambda site: site[1])
    return Sites(
        Site(
            op,
            file,
            line,
            detail,
            chosen,
            candidates=tuple(name for name, refusal in options if refusal is None),
            refused={name: refusal for name, refusal in options if refusal is not None},
            placement=placement and _placement(*placement),
        )
        for op, (file, line), detail, chosen, options, placement in by_line
    )
