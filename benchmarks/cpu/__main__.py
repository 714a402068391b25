"""Times Tilewright's CPU back end and compiler beside their peers, and prints a Markdown table.

    python benchmarks/cpu [--chart FILE.svg] [WORD ...]

Every answer is checked. Peers that are not installed are skipped.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))

import chart
import indexing
import language_model
import latency
import narrow
import throughput
from measure import describe_machine, duration, processor, thread_count

SUITES = {
    **throughput.SUITES,
    **indexing.SUITES,
    **narrow.SUITES,
    **language_model.SUITES,
    **latency.SUITES,
}


def main():
    parser = argparse.ArgumentParser(prog="python benchmarks/cpu", description=__doc__)
    parser.add_argument("words", nargs="*", help=f"run only these: {', '.join(SUITES)}")
    parser.add_argument("--chart", type=Path, help="also draw the ratios to this SVG file")
    arguments = parser.parse_args()
    if unknown := set(arguments.words) - set(SUITES):
        parser.error(f"there is no {', '.join(sorted(unknown))}; choose from {', '.join(SUITES)}")

    print(describe_machine(), end="\n\n")
    print("| Work | Tilewright | Peer | Peer's time | Speed ratio |")
    print("| --- | ---: | --- | ---: | ---: |")
    rows = []
    for name in arguments.words or SUITES:
        for row in SUITES[name]():
            rows.append(row)
            cells = [row.work, duration(row.ours), row.peer, duration(row.theirs)]
            cells.append(f"{row.ratio:.2f}")
            print(f"| {' | '.join(cells)} |", flush=True)
    if arguments.chart:
        arguments.chart.write_text(chart.draw(rows, f"{processor()}, {thread_count()} threads"))


main()
