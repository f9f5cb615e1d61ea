"""`make bench` changes its own part of the page and nothing else."""

import json
import subprocess
import sys
from pathlib import Path

import tables


def test_a_table_replaces_the_text_between_its_markers():
    row = {"kiln_ms": 0.25, "build_s": 12, "error": 0.002, "arena_over_live_peak": 1.1, "hardware": "H", "peer": "P"}
    rows = [
        {**row, "case": "a:1", "peer_ms": 0.25, "lead": 1, "right": True},
        {**row, "case": "b:8", "peer_ms": 1, "lead": 4, "right": False},
    ]
    Path("rows").write_text("\n".join(map(json.dumps, rows)))
    Path("page").write_text("<!-- cpu -->\nkept\n<!-- /cpu -->\n<!-- cuda -->\nstale\n<!-- /cuda -->\nend\n")
    subprocess.run([sys.executable, tables.__file__, "cuda", "rows", "--page", "page"], check=True)
    page = Path("page").read_text()
    assert page.startswith("<!-- cpu -->\nkept\n<!-- /cpu -->\n<!-- cuda -->\nMeasured on H, against P.")
    assert "| b | 8 | 0.250 | 1.000 | 4.00x | 12.0 | 2.0e-03 (wrong) | 1.10x |" in page
    assert page.endswith("is 2.00x; the least is 1.00x.\n<!-- /cuda -->\nend\n")
