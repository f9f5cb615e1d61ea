"""Rewrites one device's table in docs/performance.md from the rows that `compare.py --record` wrote."""

from __future__ import annotations

import argparse
import json
import re
import statistics
import sys
from pathlib import Path
from typing import Any

PAGE = Path(__file__).resolve().parent.parent / "docs/performance.md"


def milliseconds(value: float) -> str:
    return f"{value:.3f}" if value < 10 else f"{value:.1f}"


def line_of(row: dict[str, Any]) -> str:
    cells = [
        *row["case"].split(":"),
        milliseconds(row["kiln_ms"]),
        milliseconds(row["peer_ms"]),
        f"{row['lead']:.2f}x",
        f"{row['build_s']:.1f}",
        f"{row['error']:.1e}" + ("" if row["right"] else " (wrong)"),
        f"{row['arena_over_live_peak']:.2f}x",
    ]
    return f"| {' | '.join(cells)} |"


def table_of(rows: list[dict[str, Any]]) -> str:
    hardware, peers = (" and ".join(sorted({row[key] for row in rows})) for key in ("hardware", "peer"))
    leads = [row["lead"] for row in rows]
    lines = [
        f"Measured on {hardware}, against {peers}.",
        "",
        "| Model | Batch | Kiln, ms | Peer, ms | Lead | Build, s | Relative error | Arena / live peak |",
        "|---|--:|--:|--:|--:|--:|--:|--:|",
        *map(line_of, rows),
        "",
        f"The geometric mean of the leads is {statistics.geometric_mean(leads):.2f}x; the least is {min(leads):.2f}x.",
    ]
    return "\n".join(lines)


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


if __name__ == "__main__":
    main()
