"""Rewrites one device's table in docs/performance.md from the rows that `compare.py --record` wrote.

Rows with a floor, which are a GPU's, also redraw the chart beside that page.
"""

from __future__ import annotations

import argparse
import html
import json
import re
import statistics
import sys
from pathlib import Path
from typing import Any

PAGE = Path(__file__).resolve().parent.parent / "docs/performance.md"
TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}


def milliseconds(value: float) -> str:
    return f"{value:.3f}" if value < 10 else f"{value:.1f}"


def times_of(row: dict[str, Any]) -> dict[str, float]:
    """By the titles of their columns."""
    limits = {title: row[key] for title, key in (("Floor", "floor_ms"), ("At peak", "peak_ms")) if key in row}
    peers = {TITLES.get(name, name): time for name, time in row["peers_ms"].items()}
    return {"Kiln": row["kiln_ms"], **peers, **limits}


def line_of(row: dict[str, Any]) -> str:
    cells = [
        *row["case"].split(":"),
        *map(milliseconds, times_of(row).values()),
        f"{row['lead']:.2f}x",
        f"{row['build_s']:.1f}",
        f"{row['error']:.1e}" + ("" if row["right"] else " (wrong)"),
        f"{row['arena_over_live_peak']:.2f}x",
    ]
    return f"| {' | '.join(cells)} |"


def table_of(rows: list[dict[str, Any]]) -> str:
    hardware, peers = (" and ".join(sorted({row[key] for row in rows})) for key in ("hardware", "peer"))
    leads = [row["lead"] for row in rows]
    times = [f"{title}, ms" for title in times_of(rows[0])]
    lines = [
        f"Measured on {hardware}, against {peers}.",
        "",
        f"| Model | Batch | {' | '.join(times)} | Lead | Build, s | Relative error | Arena / live peak |",
        "|---|" + "--:|" * (5 + len(times)),
        *map(line_of, rows),
        "",
        f"The geometric mean of the leads is {statistics.geometric_mean(leads):.2f}x; the least is {min(leads):.2f}x.",
    ]
    return "\n".join(lines)


def chart_of(rows: list[dict[str, Any]]) -> str:
    """One line for each case: the peer's time at full length, and in it Kiln's and the floor."""
    left, length, top, pitch = 190, 420, 58, 24
    bars = {"peer_ms": ("Peer", "#c9ced6"), "kiln_ms": ("Kiln", "#d9480f"), "floor_ms": ("Floor", "#343a40")}

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{html.escape(words)}</text>'

    def bar(x: float, y: float, width: float, colour: str) -> str:
        return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="16" fill="{colour}"/>'

    parts = [text(10, 20, f"Time for one run, as a share of the peer's. {rows[0]['hardware']}, FP16.")]
    for number, (title, colour) in enumerate(bars.values()):
        parts += [bar(left + 90 * number, 30, 16, colour), text(left + 90 * number + 22, 43, title)]
    for number, row in enumerate(rows):
        y = top + pitch * number
        parts.append(text(left - 8, y + 13, row["case"].replace(":", ", batch "), "end"))
        parts += [bar(left, y, length * row[key] / row["peer_ms"], colour) for key, (_, colour) in bars.items()]
        times = f"{milliseconds(row['kiln_ms'])} against {milliseconds(row['peer_ms'])} ms"
        parts.append(text(left + length + 8, y + 13, f"{row['lead']:.2f}x: {times}"))
    size = f'width="{left + length + 220}" height="{top + pitch * len(rows) + 6}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("record", type=Path)
    parser.add_argument("--page", type=Path, default=PAGE)
    options = parser.parse_args()
    rows = [json.loads(line) for line in options.record.read_text().splitlines()]
    start, end = f"<!-- {options.device} -->", f"<!-- /{options.device} -->"
    part = f"{start}\n{table_of(rows)}\n{end}"
    text, count = re.subn(f"{start}.*?{end}", lambda _: part, options.page.read_text(), flags=re.DOTALL)
    if count != 1:
        sys.exit(f"{options.page} must have {start} and {end} once, around the table")
    options.page.write_text(text)
    if "floor_ms" in rows[0]:
        options.page.with_name("gpu.svg").write_text(chart_of(rows))


if __name__ == "__main__":
    main()
