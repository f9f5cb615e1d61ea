"""Compares the output of `kiln run --json`, on standard input, with what PyTorch gave for seven.png."""

import json
import sys
from pathlib import Path

expected = json.loads(Path(__file__).with_name("seven.json").read_text())
(top,) = json.load(sys.stdin)["outputs"][0]["top"]
difference = max(abs(entry["probability"] - expected[entry["label"]]) for entry in top)
if top[0]["label"] != max(expected, key=expected.get) or difference > 1e-3:
    sys.exit(f"Kiln gives {top}, but PyTorch gave {expected}")
print(f"The probabilities are within {difference:.0e} of PyTorch's.")
