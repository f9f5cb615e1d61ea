"""`make bench` changes its own part of the page and nothing else."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import tables


def test_a_table_replaces_the_text_between_its_markers():
    row = {"kiln_ms": 0.25, "build_s": 12, "error": 0.002, "arena_over_live_peak": 1.1, "hardware": "H", "peer": "P"}
    rows = [
        {**row, "case": "a:1", "peers_ms": {"onnxruntime": 0.25, "openvino": 2}, "lead": 1, "right": True},
        {**row, "case": "b:8", "peers_ms": {"onnxruntime": 3, "openvino": 1}, "lead": 4, "right": False},
    ]
    Path("rows").write_text("\n".join(map(json.dumps, rows)))
    Path("page").write_text("<!-- cpu -->\nkept\n<!-- /cpu -->\n<!-- cuda -->\nstale\n<!-- /cuda -->\nend\n")
    subprocess.run([sys.executable, tables.__file__, "cuda", "rows", "--page", "page"], check=True)
    page = Path("page").read_text()
    assert page.startswith("<!-- cpu -->\nkept\n<!-- /cpu -->\n<!-- cuda -->\nMeasured on H, against P.")
    assert "| Kiln, ms | ONNX Runtime, ms | OpenVINO, ms | Lead |" in page
    assert "| b | 8 | 0.250 | 3.000 | 1.000 | 4.00x | 12.0 | 2.0e-03 (wrong) | 1.10x |" in page
    assert page.endswith("is 2.00x; the least is 1.00x.\n<!-- /cuda -->\nend\n")


def test_the_chart_draws_each_time_as_a_share_of_the_peers():
    row = {"case": "a:8", "kiln_ms": 2, "peer_ms": 4, "floor_ms": 1, "lead": 2, "hardware": "<H>"}
    chart = ElementTree.fromstring(tables.chart_of([row]))
    peer, kiln, floor = (float(bar.get("width")) for bar in chart.findall("{*}rect")[-3:])
    assert (kiln, floor) == (peer / 2, peer / 4)
    assert "2.00x: 2.000 against 4.000 ms" in [text.text for text in chart.findall("{*}text")]
